"""Reads settings from YAML, JSON, TOML and Python files, and from `key=value` text. Nothing read here is executed."""

import io
import itertools
import json
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, ScalarNode, YAMLError

from lzero_ext.config.literals import parse_python
from lzero_ext.config.nested import MAX_DEPTH, MAX_VALUES, merge, nest, plain
from lzero_ext.errors import ConfigError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MAX_FILE_BYTES = 256 * 1024
_MAX_RUN_CONFIG_BYTES = 8 * 2**20  # a run's own file must fit, with the largest env.kwargs
# YAML 1.2 reads these as text, and an environment would take the text "no" for true.
_SWITCH_WORDS = re.compile(r"(yes|Yes|YES|no|No|NO|on|On|ON|off|Off|OFF)$")


def _without_duplicates(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    mapping: dict[Any, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"the key {key!r} appears twice in one section; keep one")
        mapping[key] = value
    return mapping


def _expanded_size(node: Any, known: dict[int, int]) -> int:
    """Without expanding anything, as loading would for `<<`. An alias inside its own anchor has no end."""
    if isinstance(node, ScalarNode):
        return 1
    if id(node) not in known:
        known[id(node)], children = MAX_VALUES, node.value
        if isinstance(node, MappingNode):  # ruamel.yaml overlooks a repeated key in a section that has `<<`
            _without_duplicates((key.value, None) for key, _ in children if isinstance(key, ScalarNode))
            children = itertools.chain(*children)
        known[id(node)] = 1 + sum(_expanded_size(child, known) for child in children)
    return known[id(node)]


def _parse_yaml(text: str) -> Any:
    yaml = YAML(typ="safe", pure=True)  # the C parser reads YAML 1.1, and crashes on deep nesting
    for initial in "yYnNoO":
        yaml.resolver.versioned_resolver.setdefault(initial, []).append(("tag:yaml.org,2002:bool", _SWITCH_WORDS))
    try:
        if (root := yaml.compose(text)) and _expanded_size(root, {}) > MAX_VALUES:
            raise ValueError(f"with its aliases written out, it holds more than {MAX_VALUES:,} values")
        return root and yaml.constructor.construct_document(root)
    except YAMLError as error:
        hint = "\nYAML allows no tab here; use spaces." if "'\\t'" in str(error) else ""
        raise ValueError(f"{error}{hint}") from None
    except (AssertionError, AttributeError, LookupError, OverflowError, TypeError) as error:
        raise ValueError(f"a key, an escape, a !! tag or the %YAML line is malformed ({error})") from None


def _parse_toml(text: str) -> Any:
    if any(part.count(".") > 1000 for part in re.split("[,\n]", text)):  # the parser's memory grows as their square
        raise RecursionError
    return tomllib.loads(text)


def _parse_json(text: str) -> Any:
    return json.loads(text, object_pairs_hook=_without_duplicates)


_PARSERS: dict[str, Callable[[str], Any]] = {
    ".yaml": _parse_yaml,
    ".yml": _parse_yaml,
    ".json": _parse_json,
    ".toml": _parse_toml,
    ".py": parse_python,
}


def read_config_file(location: str | os.PathLike[str]) -> dict[str, Any]:
    path = Path(location).expanduser()
    parse = _PARSERS.get(path.suffix.lower())
    if parse is None:
        raise ConfigError(f"Cannot read the config {path}: its name must end in .yaml, .yml, .json, .toml or .py.")
    limit = _MAX_RUN_CONFIG_BYTES if parse in (parse_python, _parse_json) else MAX_FILE_BYTES
    try:
        with path.open("rb") as file:
            raw = file.read(limit + 1)
        if len(raw) > limit:
            raise ValueError(f"it is larger than {limit // 1024:,} KB")
        content = plain(parse(io.TextIOWrapper(io.BytesIO(raw), json.detect_encoding(raw)).read()))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"Cannot read the config {path}: line {line} is not UTF-8; save the file as UTF-8.") from None
    except RecursionError:
        raise ConfigError(f"Cannot read the config {path}: it is nested too deeply, past {MAX_DEPTH} levels.") from None
    except (OSError, ValueError) as error:
        raise ConfigError(f"Cannot read the config {path}: {error}") from None
    if content is not None and not isinstance(content, dict):
        raise ConfigError(f"The config {path} must hold `key: value` pairs, such as `policy: {{batch_size: 64}}`.")
    if content is None or not raw.strip():
        warnings.warn(f"The config {path} is empty, so it changes nothing.", stacklevel=2)
    return content or {}


def parse_overrides(assignments: Iterable[str]) -> dict[str, Any]:
    """["policy.batch_size=32"] as {"policy": {"batch_size": 32}}. Values are read as YAML."""
    result: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not (equals and key.strip() and text.strip()):
            raise ConfigError(f"Cannot read the override {assignment!r}. Write it like policy.batch_size=32.")
        try:
            value = None if text.strip() == "None" else _parse_yaml(text)
        except (ValueError, RecursionError) as error:
            raise ConfigError(f"Cannot read the value in {assignment[:200]!r}: {error}") from None
        result = merge(result, plain(nest(key.strip(), value)))
    return result
