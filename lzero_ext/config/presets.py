"""Presets: short YAML files of what differs from the defaults. Those that name no environment are recipes."""

from functools import cache
from pathlib import Path
from typing import Any

from lzero_ext.config.files import read_config_file
from lzero_ext.config.nested import plain
from lzero_ext.errors import ConfigError

_PACKAGE = Path(__file__).parent.parent
_FOLDER = _PACKAGE / "presets" if (_PACKAGE / "presets").is_dir() else _PACKAGE.parent / "configs"  # or a checkout


@cache
def _presets() -> dict[str, dict[str, Any]]:
    return {path.stem: read_config_file(path) for path in sorted(_FOLDER.glob("*.yaml"))}


def tuned_env_ids() -> list[str]:
    return [name for name, preset in _presets().items() if "env_id" in preset.get("env", {})]


def recipe_names() -> list[str]:
    return [name for name in _presets() if name not in tuned_env_ids()]


def env_preset(env_id: str | None) -> dict[str, Any]:
    """Empty for an environment that has none."""
    return plain(_presets()[env_id]) if env_id in tuned_env_ids() else {}


def recipe(name: object) -> dict[str, Any]:
    if str(name).lower() not in recipe_names():
        raise ConfigError(f"There is no preset {name!r}. Choose one of: {', '.join(recipe_names())}.")
    return plain(_presets()[str(name).lower()])


def preset_text(name: str) -> str:
    """The file as written, with its comments."""
    for known in _presets():
        if known.lower() == name.lower():
            return (_FOLDER / f"{known}.yaml").read_text(encoding="utf-8")
    raise ConfigError(f"There is no preset {name!r}. Choose one of: {', '.join(_presets())}.")
