"""An environment's spaces as plain values, stored with weights and data and compared when those are loaded."""

import reprlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from lzero_ext.envs.amounts import AS_GOOD_AS_INFINITE
from lzero_ext.envs.description import EnvDescription
from lzero_ext.envs.masks import MASK_KEY
from lzero_ext.errors import CheckpointError
from lzero_ext.messages import logger

_MOST_BOUNDS = 4096  # of a larger Box, only the widest are kept


def record_spaces(env: EnvDescription) -> dict[str, Any]:
    found: dict[str, Any] = {"observation": _record(env.observation_space), "action": _record(env.action_space)}
    found |= {"has_is_legal": True} if env.is_legal else {}
    found |= {"mask_kind": env.mask_kind} if env.mask_kind else {}
    return found | {"flattened_keys": list(env.flattened_keys), "running_statistics": list(env.running_statistics)}


def space_of(record: Mapping[str, Any]) -> spaces.Space:
    match record["kind"]:
        case "Dict":
            return spaces.Dict([(key, space_of(part)) for key, part in record["parts"]])
        case "Tuple":
            return spaces.Tuple([space_of(part) for _, part in record["parts"]])
        case "Box":
            low, high = np.empty(record["shape"], record["dtype"]), np.empty(record["shape"], record["dtype"])
            low.ravel()[:], high.ravel()[:] = np.array(record["low"], np.float64), np.array(record["high"], np.float64)
            return spaces.Box(low, high, dtype=record["dtype"])
        case "MultiBinary":
            return spaces.MultiBinary(record["shape"] if len(record["shape"]) != 1 else record["shape"][0])
        case "Discrete":
            return spaces.Discrete(record["n"], start=record["start"])
    return spaces.MultiDiscrete(record["n"], start=record["start"])


def spaces_to_play_without(checkpoint: Mapping[str, Any]) -> tuple[spaces.Space, spaces.Space] | None:
    """The stored spaces of an agent that was made from spaces alone, or else None."""
    if not (record := checkpoint.get("spaces")) or not record.get("stand_alone"):
        return None
    try:
        return space_of(record["observation"]), space_of(record["action"])
    except (AssertionError, KeyError, TypeError, ValueError) as error:
        raise CheckpointError(f"The stored spaces are malformed ({error!r}).") from None


def was_trained_on(checkpoint: Mapping[str, Any] | None, env: EnvDescription) -> bool:
    """Whether the checkpoint has exactly that environment's spaces."""
    stored, ours = (checkpoint or {}).get("spaces"), record_spaces(env)
    return isinstance(stored, Mapping) and all(stored.get(kind) == ours[kind] for kind in ("observation", "action"))


def require_same_spaces(stored: Any, ours: Any, what: str, may_differ: bool) -> None:
    """Either may be None, which is what earlier releases stored."""
    if not (stored and ours):
        return
    try:
        changes = changes_between(stored, ours)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise CheckpointError(f"The spaces that are stored with the {what} are malformed ({error!r}).") from None
    if changes and not may_differ:
        raise CheckpointError(
            f"The environment's spaces are not those of the {what}: {changes}. The same numbers would "
            "mean something else. Use the environment as it was, or set env.allow_changed_spaces to true."
        )
    if changes:
        logger.warning(f"The spaces have changed since the {what}: {changes}.")


def changes_between(first: Mapping[str, Any], second: Mapping[str, Any]) -> str:
    """The first few differences between two records, in words."""
    before, now = dict(_parts(first)), dict(_parts(second))
    changes = [
        f"{name} was {_as_text(before.get(name))}, and is now {_as_text(now.get(name))}"
        for name in before | now
        if before.get(name) != now.get(name)
    ]
    return "; ".join(changes[:10])


def _record(space: Any) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        parts = [[key if type(key) is int else str(key), _record(part)] for key, part in space.spaces.items()]
        return {"kind": "Dict", "parts": parts}
    if isinstance(space, spaces.Tuple):
        return {"kind": "Tuple", "parts": [[index, _record(part)] for index, part in enumerate(space.spaces)]}
    if isinstance(space, spaces.Box):
        bounds = {"low": _bounds(space.low, np.min), "high": _bounds(space.high, np.max)}
        return {"kind": "Box", **bounds, "shape": list(map(int, space.shape)), "dtype": space.dtype.name}
    if isinstance(space, spaces.Discrete):
        return {"kind": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        return {"kind": "MultiDiscrete", "n": space.nvec.tolist(), "start": space.start.tolist()}
    return {"kind": "MultiBinary", "shape": list(map(int, space.shape or ()))}


def _bounds(values: np.ndarray, widest: Any) -> Any:
    """One number if all are the same. JSON has no infinity, so that is text."""
    flat = values.ravel().astype(np.float64)
    flat = np.where(np.abs(flat) < AS_GOOD_AS_INFINITE, flat, np.copysign(np.inf, flat))
    is_one = flat.size and (flat.size > _MOST_BOUNDS or (flat == flat[0]).all())
    numbers = [x if np.isfinite(x) else str(x) for x in ([float(widest(flat))] if is_one else flat.tolist())]
    return numbers[0] if is_one else numbers


def _parts(record: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """The parts of a record that are compared, each with its name in a message."""

    def leaves(space: Mapping[str, Any], name: str) -> Iterator[tuple[str, Any]]:
        for key, part in space.get("parts", ()):
            if (name, key) != ("observation", MASK_KEY):
                yield from leaves(part, f"{name}[{key!r}]")
        if name.startswith("action") and space["kind"] == "Dict":
            yield f"the order of the {name} keys", [key for key, _ in space["parts"]]
        if "parts" not in space:
            rounded = {side: _rounded(space[side]) for side in ("low", "high") if side in space}
            yield f"the {name} space", {key: value for key, value in space.items() if key != "dtype"} | rounded

    for name in ("observation", "action"):
        yield from leaves(record[name], name)
    if record["flattened_keys"]:
        yield "the order of the flattened keys", list(record["flattened_keys"])


def _rounded(bounds: Any) -> Any:
    """So that float32 and float64 agree."""
    return list(map(_rounded, bounds)) if isinstance(bounds, list) else float(f"{np.float32(float(bounds)):.6g}")


def _as_text(part: Any) -> str:
    if not isinstance(part, dict):
        return "missing" if part is None else str(part)
    fields = (f"{key}={reprlib.repr(value)}" for key, value in part.items() if key != "kind")
    return f"{part.get('kind')}({', '.join(fields)})"
