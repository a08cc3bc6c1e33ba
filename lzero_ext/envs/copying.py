"""Copies an environment many times over, each time without its randomness, so that no copy knows the future.

A snapshot is a pickle that never leaves memory, which loads several times as fast as `copy.deepcopy` copies. An engine,
such as MuJoCo's or ALE, is left out of it: one spare instance is set to the saved state instead.
"""

import copy
import copyreg
import functools
import io
import pickle
import random
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import torch
from gymnasium.envs.registration import EnvSpec

from lzero_ext.envs.interface import layers_of

_GENERATORS = np.random.Generator, np.random.RandomState, random.Random, torch.Generator
_CONSTANTS = type, types.CodeType, types.ModuleType, weakref.ref, np.dtype, np.ufunc, EnvSpec
_FOREIGN_CONSTANTS = ("mujoco", "MjModel"), ("pyspiel", "Game")
_DISPLAYS = "pygame", "glfw", "gymnasium.envs.mujoco.mujoco_rendering", "matplotlib"  # a copy is never rendered
_PLAIN = int, float, str, bytes, tuple, list, dict, set, np.ndarray, types.FunctionType, types.MethodType, *_GENERATORS

Part = Callable[[], Any]  # gives a copy something that is not in the pickle


class Snapshot(NamedTuple):
    pickled: bytes
    parts: list[Part]


class Copier:
    """For one environment. Loading a copy spoils the one before, since they take turns with the spare engines."""

    def __init__(self) -> None:
        self._generators = [np.random.default_rng(0), np.random.RandomState(0), random.Random(0), torch.Generator()]
        self._spares: dict[int, tuple[Any, Any]] = {}  # by the id of an engine, which is kept alive beside its spare
        self._in_use, self.seed = set[int](), 0

    def save(self, env: Any) -> Snapshot:
        file = io.BytesIO()
        (saver := _Saver(file, self)).dump(env)
        return Snapshot(file.getvalue(), saver.parts)

    def load(self, snapshot: Snapshot) -> Any:
        env = _Loader(snapshot).load()
        for layer in layers_of(env):  # its own `__setstate__` or `restore_state` may have brought a generator back
            attributes = getattr(layer, "__dict__", {})
            attributes.update({name: self.own(x) for name, x in attributes.items() if type(x) in _GENERATORS})
        if attributes.get("render_mode"):
            attributes["render_mode"] = None
        return env

    def own(self, generator: Any) -> Any:
        """The one of that kind which all copies draw from."""
        index = next(index for index, kind in enumerate(_GENERATORS) if isinstance(generator, kind))
        if index not in self._in_use:
            self._in_use.add(index)
            self._reseed(index)
        return self._generators[index]

    def reseed(self, seed: int) -> None:
        """The global generators of Python and NumPy too, so the caller has to restore them."""
        self.seed = seed
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        torch.default_generator.manual_seed(seed)
        for index in self._in_use:
            self._reseed(index)

    def new_seed(self) -> int:
        return int(self.own(self._generators[0]).integers(2**32))

    def has_drawn(self) -> bool:
        def next_numbers() -> list[float]:
            ours: list[Any] = [self._generators[index] for index in self._in_use]
            return [
                torch.rand((), generator=each).item() if isinstance(each, torch.Generator) else each.random()
                for each in (*ours, random, np.random, torch.default_generator)
            ]

        now = next_numbers()
        self.reseed(self.seed)
        return now != next_numbers()

    def spare_for(self, engine: Any, make: Callable[[Any], Any]) -> Any:
        if id(engine) not in self._spares:
            spare = make(engine)
            self._spares |= {id(engine): (engine, spare), id(spare): (spare, spare)}
        return self._spares[id(engine)][1]

    def _reseed(self, index: int) -> None:
        generator: Any = self._generators[index]
        seed = self.seed ^ 0x5BD1E995  # or it would repeat the global one of its kind
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = np.random.PCG64(seed).state
        else:
            (generator.manual_seed if isinstance(generator, torch.Generator) else generator.seed)(seed)


def _take(index: int) -> Any:
    """Stands for a snapshot's parts, until `_Loader` replaces it."""


class _Loader(pickle.Unpickler):
    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(io.BytesIO(snapshot.pickled))
        self._parts = snapshot.parts

    def find_class(self, module: str, name: str) -> Any:
        parts = self._parts
        return (lambda index: parts[index]()) if module == __name__ else super().find_class(module, name)


class _Saver(pickle.Pickler):
    def __init__(self, file: io.BytesIO, copier: Copier) -> None:
        super().__init__(file, protocol=4)  # the next one would make each array a view
        self.copier, self.parts = copier, list[Part]()
        self.seen = set[int]()  # the ids of the objects that are being copied
        self.originals: dict[int, tuple[Any, Any]] = {}  # by the id of a deep copy that is saved in an object's place

    def reducer_override(self, obj: Any) -> Any:
        if id(obj) in self.originals:  # one of its own parts refers to it
            return _same, (self.originals[id(obj)][0],)
        way = _way_for(type(obj))  # type: ignore[arg-type]
        self.seen.add(id(obj))
        if way is None or obj is _take or (found := way(obj, self)) is None:
            return NotImplemented
        if isinstance(found, tuple):
            return found
        self.parts.append(found)
        return _take, (len(self.parts) - 1,)


@functools.cache
def _way_for(kind: type) -> Callable[[Any, _Saver], Part | tuple | None] | None:
    """A way gives a `Part`, or what `__reduce__` would. None is for pickle's own."""
    ways: list[tuple[Any, Any]] = [
        (issubclass(kind, _CONSTANTS) or any(_is_a(kind, *name) for name in _FOREIGN_CONSTANTS), _shared),
        (kind is types.BuiltinFunctionType, _shared_unless_bound),
        (kind is types.FunctionType, _with_own_closure),
        (kind is types.CellType, _by_contents),
        (kind is _Kept, lambda kept, saver: _shared(kept.value, saver)),
        (kind is np.ndarray, _as_view),
        (issubclass(kind, np.ndarray | np.generic), None),
        (kind in _GENERATORS, lambda generator, saver: functools.partial(saver.copier.own, generator)),
        (issubclass(kind, (*_GENERATORS[:3], np.random.BitGenerator, np.random.SeedSequence)), _seeded_anew),
        (kind.__module__.startswith(_DISPLAYS), lambda *_: lambda: None),
        (_is_a(kind, "mujoco", "MjData") or _is_a(kind, "dm_control.mujoco", "Physics"), _by_mujoco),
        (hasattr(kind, "clone_state") and hasattr(kind, "restore_state"), _by_state),
        (hasattr(kind, "__deepcopy__"), _by_deepcopy),
        (issubclass(kind, gymnasium.utils.EzPickle), _by_attributes),  # it would be made anew, and lose its state
    ]
    return next((way for applies, way in ways if applies), None)


def _is_a(kind: type, module: str, name: str) -> bool:
    return issubclass(kind, getattr(sys.modules.get(module), name, ()))


def _shared(obj: Any, _: _Saver) -> Part:
    return lambda: obj


def _shared_unless_bound(function: Any, saver: _Saver) -> Part | None:
    return _shared(function, saver) if isinstance(function.__self__, types.ModuleType | type | None) else None


def _with_own_closure(function: Any, saver: _Saver) -> Part | tuple:
    """A lambda that refers to the environment has to refer to the copy. `copy.deepcopy` leaves it with the original."""
    for name in function.__code__.co_names:
        if isinstance(function.__globals__.get(name), gymnasium.Env):
            raise ValueError(f"{function.__name__} refers to the original by the global name {name}")
    defaults = [value if _is_copied(value, saver) else _Kept(value) for value in function.__defaults__ or ()]
    if not (function.__closure__ or any(hasattr(value, "step") for value in defaults)):
        return _shared(function, saver)
    return _rebuilt, (_Kept(function), function.__closure__, tuple(defaults))


def _rebuilt(function: Any, closure: Any, defaults: tuple) -> Any:
    other = types.FunctionType(function.__code__, function.__globals__, function.__name__, defaults, closure)
    other.__kwdefaults__ = function.__kwdefaults__
    return functools.update_wrapper(other, function)


def _by_contents(cell: Any, saver: _Saver) -> Part | tuple:
    if cell == types.CellType() or not _is_copied(cell.cell_contents, saver):
        return _shared(cell, saver)
    return types.CellType, (), [cell.cell_contents], None, None, _fill


def _fill(cell: Any, contents: list[Any]) -> None:
    (cell.cell_contents,) = contents


def _is_copied(value: Any, saver: _Saver) -> bool:
    """Of what a function refers to. Any other object is taken for a tool, such as a logger or an agent."""
    return isinstance(value, _PLAIN) or id(value) in saver.seen or isinstance(value, gymnasium.Env)


def _as_view(array: np.ndarray, _: _Saver) -> tuple | None:
    """So that `self.position = self.state[:2]` goes on following the state."""
    base = array.base
    if type(base) is not np.ndarray or not base.flags.forc or array.dtype.hasobject or not array.size:
        return None
    return np.ndarray, (array.shape, array.dtype, base, array.ctypes.data - base.ctypes.data, array.strides)


def _seeded_anew(source: Any, saver: _Saver) -> tuple:
    """A user's own class of generator, or what generators are made from."""
    return (
        _made_anew,
        (type(source), _Kept(saver.copier)),
        getattr(source, "__dict__", None),
        None,
        None,
        _set_attributes,
    )


def _made_anew(kind: Any, copier: Copier) -> Any:
    seed = copier.new_seed()
    base: Any = next((base for base in _GENERATORS if issubclass(kind, base)), None)
    if base is None:
        return kind(seed)
    made = base.__new__(kind)
    base.__init__(made, np.random.PCG64(seed) if base is np.random.Generator else seed)
    return made


def _by_attributes(obj: Any, _: _Saver, attributes: dict[str, Any] | None = None) -> tuple:
    state = attributes or {name: value for name, value in vars(obj).items() if not name.startswith("_ezpickle_")}
    return copyreg.__newobj__, (type(obj),), state, None, None, _set_attributes  # type: ignore[attr-defined]


def _set_attributes(obj: Any, attributes: dict[str, Any]) -> None:
    vars(obj).update(attributes)


class _Kept(NamedTuple):
    """Has its value passed on to each copy as it is."""

    value: Any


def _same(obj: Any) -> Any:
    return obj


def _by_deepcopy(obj: Any, saver: _Saver) -> Part | tuple:
    """What its `__deepcopy__` shares stays shared, but its generators are still replaced."""
    other = copy.deepcopy(obj)
    if type(obj).__new__ is not object.__new__ or not getattr(other, "__dict__", None):  # its state is native
        return functools.partial(copy.deepcopy, other)
    if other is obj:
        return _shared(obj, saver)
    saver.originals[id(other)] = obj, other
    is_shared = {name for name, x in vars(other).items() if x is vars(obj).get(name) and type(x) not in _GENERATORS}
    return _by_attributes(obj, saver, {name: _Kept(x) if name in is_shared else x for name, x in vars(other).items()})


def _by_state(engine: Any, saver: _Saver) -> Part:
    copier, state = saver.copier, copy.deepcopy(engine.clone_state())
    spare = copier.spare_for(engine, copy.deepcopy)

    def restored() -> Any:
        spare.restore_state(copy.deepcopy(state))
        copier.reseed(copier.seed)  # the state may hold that of its generator
        return spare

    return restored


def _by_mujoco(engine: Any, saver: _Saver) -> Part:
    mujoco, is_physics = sys.modules["mujoco"], hasattr(engine, "named")
    spare = saver.copier.spare_for(engine, lambda _: engine.copy(share_model=True) if is_physics else copy.copy(engine))
    data, spare_data = (each.data.ptr if is_physics else each for each in (engine, spare))
    model, everything = data.model, mujoco.mjtState.mjSTATE_INTEGRATION
    mujoco.mj_getState(model, data, state := np.empty(mujoco.mj_stateSize(model, everything)), everything)
    # After a step, these are still those of the state before it, and an environment may read them.
    stale = {name: getattr(data, name).copy() for name in ("xpos", "xipos", "site_xpos", "geom_xpos")}

    def restored() -> Any:
        mujoco.mj_setState(model, spare_data, state, everything)
        if is_physics:  # it makes a step's second half first
            mujoco.mj_step1(model, spare_data)
        for name, positions in stale.items():
            getattr(spare_data, name)[...] = positions
        return spare

    return restored
