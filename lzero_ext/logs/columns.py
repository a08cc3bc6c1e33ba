"""Which of a table's columns play which part."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from gymnasium import spaces

from lzero_ext.envs.masks import MASK_KEY
from lzero_ext.errors import ConfigError
from lzero_ext.logs.cells import plain_name

# The names that are taken unless others are given. Those of the first four may have a suffix, as in obs_0.
_USUAL = {
    "observation": "observations?|obs|state",
    "next_observation": "next[_ ](observations?|obs|state)",
    "action_mask": "action[_ ]masks?|mask",
    "action": "actions?",
    "reward": "rewards?",
    "terminated": "terminated|terminals?|terminations?|done",
    "truncated": "truncated|truncations?|timeouts?",
    "episode": "episode([_ ]id)?",
    "step": "step|timestep",
}
_SEVERAL, _NEEDED = tuple(_USUAL)[:4], ("observation", "action", "reward")
ROLES = tuple(_USUAL)


def check_columns(given: Any) -> None:
    if not isinstance(given, Mapping):
        raise ConfigError(f"columns must be a dict from {', '.join(ROLES)} to names, not {given!r}.")
    if unknown := set(given) - set(ROLES):
        raise ConfigError(f"columns has {sorted(map(str, unknown))}, but takes only {', '.join(ROLES)}.")


def is_header(names: Sequence[str], given: Mapping[str, Any]) -> bool:
    wanted = [
        plain_name(name) for role in ("action", "reward") for name in _names_for(role, names, given, None) or [""]
    ]
    return all(wanted) and set(wanted) <= set(map(plain_name, names))


def assign(title: str, names: Sequence[str], given: Mapping[str, Any], space: Any) -> dict[str, list[str]]:
    """For a Dict `space`, in the order of its keys."""
    roles = {role: _names_for(role, names, given, space) for role in ROLES}
    for role, found in roles.items():
        if not found and role in _NEEDED:
            raise ConfigError(f"{title} has no column for the {role}. Name it in columns, or --{role}. It has {names}.")
        if len(found) > 1 and role not in (*_SEVERAL, "episode"):
            raise ConfigError(f"{title} has {found} for the {role}. Name one in columns, or --{role}.")
    return roles


def _names_for(role: str, names: Sequence[str], given: Mapping[str, Any], space: Any) -> list[str]:
    chosen = given.get(role)
    if role.endswith("observation") and isinstance(space, spaces.Dict):
        keys = [key for key in space.spaces if key != MASK_KEY]
        if isinstance(chosen, Mapping) and set(chosen) == set(keys):
            return [name for key in keys for name in _listed(chosen[key])]
        if role in given and chosen is not None:
            raise ConfigError(
                f"The observation is a Dict, so columns[{role!r}] must give the columns of each of {keys}."
            )
        prefix = "next[_ ]" * (role != "observation") + f"(({_USUAL['observation']})[_ .])?"
        by_key = [_matching(prefix + re.escape(plain_name(key)), names, r"([_ .]?\d+)?") for key in keys]
        return [name for found in by_key for name in found] if all(by_key) and role not in given else []
    if role in given:
        return _listed(chosen)
    found = _matching(_USUAL[role], names, r"([_ .].+|\d+|\[\d+\])?" if role in _SEVERAL else "")
    return [name for name in found if role != "action" or name not in _names_for("action_mask", names, given, None)]


def _matching(pattern: str, names: Sequence[str], suffix: str) -> list[str]:
    """By their numbers if all have one, and otherwise as they stand."""
    found = [name for name in names if re.fullmatch(f"({pattern}){suffix}", plain_name(name))]
    numbers = [re.search(r"(\d+)\]?$", name) for name in found]
    stems = {plain_name(name[: number.start()]) for name, number in zip(found, numbers, strict=True) if number}
    if len(stems) > 1 or not all(numbers):
        return found
    return sorted(found, key=lambda name: int(re.findall(r"\d+", name)[-1]))


def _listed(names: Any) -> list[str]:
    if isinstance(names, Mapping):
        raise ConfigError(f"The observation is no Dict, so give a list of columns, not {names!r}.")
    return [] if names is None else [names] if isinstance(names, str) else list(map(str, names))
