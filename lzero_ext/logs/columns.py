"""Which of a table's columns play which role. One is taken unasked only where its name leaves no doubt."""

import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from gymnasium import spaces

from lzero_ext.envs.masks import MASK_KEY
from lzero_ext.errors import ConfigError
from lzero_ext.logs.options import ROLES, Choice, DoubtError
from lzero_ext.logs.records import Roles

# Patterns for what `key_of` makes of a name. Those of the vectors may have a suffix, as in obs_0 or obs_speed.
_OBSERVATION, _ID = "observations?|obs|states?", "(_?(id|idx|index|no|num|number))?"
_VECTORS = {"action_mask": "action_?masks?|masks?", "observation": _OBSERVATION, "action": "actions?|acts?"}
_SINGLES = {
    "reward": "rewards?|rews?",
    "terminated": "(is_)?(terminated|terminals?|terminations?)",
    "truncated": "(is_|infos?_)?(time_?limit_)?(truncated|truncations?|trunc|timed?_?outs?)",
    "done": "(is_|episode_)?dones?",
    "continuing": "no[nt]_?(dones?|terminals?|terminated)",
    "first": "is_first|episode_starts?",
    "episode": f"(episodes?|ep|trajectory|traj){_ID}",
    "source": f"(env|worker){_ID}|run_id",
    "step": "(time_?)?step",
}
_NEXT, _FINAL = "next|new|prime|tp1", "final|terminal"
# Words that qualify a name: such a column is about the observation or the action, or is another step's.
_QUALIFIERS = (
    f"{_NEXT}|{_FINAL}|prev|previous|last|mean|std|noise|noisy|masks?|name|label|id|index|count|time|timestamp|date|raw"
    "|source|type|space"
)
_POLICY_WORDS = "(log)?(p|probs?)|probability|log|logits?|dist|value|q|entropy"  # in an observation, p is a pressure


def key_of(name: Any) -> str:
    """The same for obs_0, Obs 0 and obs[0], and for isDone and is_done."""
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", str(name))).replace("+", " plus ")
    return "_".join(re.findall(r"[^\W_]+", spaced.casefold()))


def listed(names: Any) -> list[str]:
    """The names in a value of `columns`."""
    if isinstance(names, Mapping):
        return [name for part in names.values() for name in listed(part)]
    several = hasattr(names, "__iter__") and not isinstance(names, str)
    return [str(name) for name in (names if several else [names]) if name is not None and name != ""]


def is_header(names: Sequence[str], given: Mapping[str, Any]) -> bool:
    keys, wanted = [key_of(name) for name in names], listed(given.get("reward"))
    is_reward = re.compile(re.escape(key_of(wanted[0])) if wanted else _SINGLES["reward"]).fullmatch
    return len(keys) > 2 and any(map(is_reward, keys))


def assign(title: str, names: list[str], given: Mapping[str, Any], observations: Any, actions: Any) -> Roles:
    """The last two are the spaces, or None. A Dict's columns come in the order of its keys."""
    roles: Roles = {}
    space_of = {"observation": observations, "action": actions}
    for role, chosen in given.items():
        wanted = _in_order(role, chosen, space_of.get(role.removeprefix("next_")))
        roles[role] = [_find(title, name, names) for name in wanted]
    for role in (*_VECTORS, *_SINGLES, "next_observation"):
        taken = {name for found in roles.values() for name in found}
        free = [name for name in names if name not in taken or role in ("episode", "step")]
        if role == "reward" and not any(re.fullmatch(_SINGLES[role], key_of(name)) for name in free):
            free = roles["observation"]
        if role in given:
            pass
        elif role in _SINGLES:
            roles[role] = [name for name in free if re.fullmatch(_SINGLES[role], key_of(name))]
        elif role == "next_observation":
            roles[role] = _next_observation(roles["observation"], free)
        elif isinstance(space_of.get(role), spaces.Dict):
            roles[role] = _named_after_keys(role, space_of[role], free)
        else:
            roles[role] = _vector(title, role, free, space_of.get(role))
        if not roles[role] and role in ("observation", "action", "reward"):
            raise DoubtError(f"{title} has no column for the {role}. It has {names}.", Choice(role, "NAME"))
        for name in roles[role]:
            _find(title, name, names)  # refuses a name that two columns have
        may_be_several = role in ("episode", "source") or (role == "step" and role in given)
        if len(roles[role]) > 1 and role in _SINGLES and not may_be_several:
            raise DoubtError(f"{title} has {roles[role]} for the {role}.", *(Choice(role, x) for x in roles[role]))
    return {role: roles[role] for role in ROLES}


def match_by_name(title: str, roles: Roles, earlier: Roles, given: Mapping[str, Any]) -> None:
    """Put each vector's columns in the order that they had in earlier tables. `earlier` learns any that it lacks."""
    for role in _VECTORS:
        both = roles[role], earlier.get(role, [])
        keys, wanted = ([_without_stem(name) for name in names] for names in both)
        if len(set(keys)) < len(keys):  # only their case or their signs tell them apart
            keys, wanted = both
        if role in given or not wanted:
            if any(key in wanted and wanted.index(key) != place for place, key in enumerate(keys)):
                raise DoubtError(
                    f"{title} is to have {roles[role]} for the {role}, but the agent has learnt from {earlier[role]}, "
                    "in that order. Rename the columns if they now mean something else.",
                    Choice(role, earlier[role], "if they do not"),
                )
            earlier[role] = roles[role] or both[1]
        elif keys and keys != wanted:
            if sorted(wanted) != sorted(keys):
                raise DoubtError(
                    f"{title} has {roles[role]} for the {role}, but earlier logs had {earlier[role]}.",
                    Choice(role, roles[role], "if these are the same, in that order"),
                )
            for moved in (role, "next_observation") if role == "observation" else (role,):
                if roles[moved] and moved not in given:
                    roles[moved] = [roles[moved][keys.index(key)] for key in wanted]


def _in_order(role: str, chosen: Any, space: Any) -> list[str]:
    """The names that the user has chosen. A Dict's follow its keys, at every depth."""
    if isinstance(space, spaces.Dict) and chosen is not None:
        keys = [key for key in space.spaces if key != MASK_KEY]
        if not isinstance(chosen, Mapping) or set(chosen) != set(keys):
            raise ConfigError(f"The {role} is a Dict, so columns[{role!r}] must give the columns of each of {keys}.")
        by_key = ((chosen[key], space[key] if isinstance(chosen[key], Mapping) else None) for key in keys)
        return [name for part, inner in by_key for name in _in_order(role, part, inner)]
    if isinstance(chosen, Mapping | set):
        raise ConfigError(f"columns[{role!r}] must be a name or a list of names, not {chosen!r}.")
    return listed(chosen)


def _find(title: str, wanted: str, names: list[str]) -> str:
    found = [name for name in names if name == wanted.strip()] or [x for x in names if key_of(x) == key_of(wanted)]
    if len(found) > 1:
        raise ConfigError(f"{title} has {len(found)} columns named {wanted!r}. Rename all but one.")
    if not found:
        raise ConfigError(f"{title} has no columns named {wanted!r}. It has {names}.")
    return found[0]


def _vector(title: str, role: str, names: list[str], space: Any) -> list[str]:
    """One family of columns: a bare name, numbered ones or worded ones. Among several, only the space can choose."""
    families: dict[tuple[str, str], list[str]] = {}
    qualified, words = [], _QUALIFIERS if role == "observation" else f"{_QUALIFIERS}|{_POLICY_WORDS}"
    for name in names:
        if match := re.fullmatch(rf"({_VECTORS[role]})((?:_|(?=\d)).+)?", key_of(name)):
            suffix = (match[2] or "").strip("_")
            kind = "worded" if re.search(r"[^\d_]", suffix) else "numbered" if suffix else "bare"
            if re.search(rf"(^|_)({words})(_|\d|$)", suffix):
                qualified.append(name)
            elif kind != "worded" or match[1] not in ("mask", "masks", "act", "acts"):  # as in act_power
                families.setdefault((match[1], kind), []).append(name)
    readings = [(kind, _by_number(found)) for (_, kind), found in families.items()]
    for (stem, kind), found in families.items():
        # Beside worded columns, a qualified one may be one more of them.
        more = families.get((stem, "numbered"), []) or [x for x in qualified if not re.search(_NEXT, key_of(x))]
        if kind == "worded" and more and (stem, "bare") not in families:
            readings.append((kind, _by_number([name for name in names if name in found + more])))
    if space is not None and len(readings) > 1:
        sized = [(kind, found) for kind, found in readings if kind == "bare" or len(found) == _size_of(space)]
        readings = sized if len(sized) == 1 and not set(sized[0][1]) & set(qualified) else readings
    is_lone_word = space is None and [(kind, len(found)) for kind, found in readings] == [("worded", 1)]
    if len(readings) > 1 or is_lone_word:
        raise DoubtError(
            f"{title} does not make clear which columns hold the {role}. It has {names}.",
            *(Choice(role, found) for _, found in readings),
            Choice(role, ["NAME", "..."], "for others"),
        )
    return readings[0][1] if readings else []


def _size_of(space: Any) -> int:
    parts = space.spaces.values() if isinstance(space, spaces.Dict) else getattr(space, "spaces", None)
    return sum(map(_size_of, parts)) if parts else math.prod(space.shape or ())


def _by_number(names: list[str]) -> list[str]:
    """Those that differ only in their numbers are sorted by them. Otherwise they stay as they stand."""
    stems = {name: re.sub(r"[\d_]+$", "", key_of(name)) for name in names}
    places = {stem: place for place, stem in enumerate(dict.fromkeys(stems.values()))}
    return sorted(names, key=lambda name: (places[stems[name]], [*map(int, re.findall(r"\d+", key_of(name)))]))


def _named_after_keys(role: str, space: spaces.Dict, names: list[str]) -> list[str]:
    patterns = [rf"(({_VECTORS[role]})_)?{re.escape(key_of(key))}(_?\d+)*" for key in space.spaces if key != MASK_KEY]
    by_key = [_by_number([name for name in names if re.fullmatch(pattern, key_of(name))]) for pattern in patterns]
    return [name for found in by_key for name in found] if all(by_key) else []


def _without_stem(name: str, marks: str = "") -> str:
    """What obs_0 and state0 have in common, and with the mark `next`, obs_next_0 too."""
    key = re.sub(rf"(^|_)({marks})(?=_|\d|$)", "", key_of(name), count=1).strip("_") if marks else key_of(name)
    return re.sub(rf"^({'|'.join(_VECTORS.values())})(_|(?=\d)|$)", "", key)


def _next_observation(observations: list[str], names: list[str]) -> list[str]:
    """The next observation's columns, if each of the observation's has one."""
    for marks in (_FINAL, _NEXT):
        marked = {_without_stem(x, marks): x for x in names if _without_stem(x, marks) != _without_stem(x)}
        if len(marked.keys() & set(map(_without_stem, observations))) == len(observations):
            return [marked[_without_stem(name)] for name in observations]
    return []
