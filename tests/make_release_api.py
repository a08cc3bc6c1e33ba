"""Prints what the installed release offers at its public import paths, as JSON for `test_api.py`.

Usage, with the release first on the import path: python make_release_api.py > FILE
"""

import contextlib
import importlib
import inspect
import json

import pydantic

MODULES = ("", ".agent", ".agent.config.efficientzero", ".model", ".config.settings", ".engine.context")
MODULES += (".replay", ".errors")


def parameters(value):
    """The name, kind and default of each. None for what cannot be called."""
    with contextlib.suppress(TypeError, ValueError):
        return [
            [name, parameter.kind.name, None if parameter.default is parameter.empty else repr(parameter.default)]
            for name, parameter in inspect.signature(value).parameters.items()
        ]


def is_ours(value):
    return getattr(value, "__module__", "").startswith("lzero_ext")


def members(value):
    """Without those that it inherits from other libraries."""
    names = {name for base in getattr(value, "__mro__", ()) if is_ours(base) for name in vars(base)}
    return sorted(name for name in names - {"model_config"} if not name.startswith("_"))


def offered():
    """By `module:name` or `module:name.member`."""
    found = {}
    for module in (importlib.import_module(f"lzero_ext{path}") for path in MODULES):
        defined = [name for name, value in vars(module).items() if is_ours(value) and inspect.isclass(value)]
        for name in getattr(module, "__all__", defined):
            value, key = getattr(module, name), f"{module.__name__}:{name}"
            found[key] = parameters(value)
            if inspect.isclass(value) and issubclass(value, pydantic.BaseModel):  # their defaults are tuned
                found[key] = [[field, "KEYWORD_ONLY", "..."] for field in value.model_fields]
            found |= {f"{key}.{member}": parameters(getattr(value, member)) for member in members(value)}
    return found


if __name__ == "__main__":
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in offered().items())
    print("{\n" + ",\n".join(lines) + "\n}")
