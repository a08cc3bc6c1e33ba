"""Finds the Python state that a module's code can read.

It follows the names in the user's code to attributes, globals, closures and classes, and on to the functions there.
"""

import collections
import dis
import functools
import gc
import itertools
import random
import sys
import types
from collections.abc import Hashable, Iterable, Mapping, Sized
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

_LIBRARIES = {"torch", "numpy", "lzero_ext", *sys.stdlib_module_names}  # their code is taken to stay as it is
_STATELESS = {"torch", "numpy", "lzero_ext", "builtins", "math", "operator", "functools", "itertools", "typing"}
_PLAIN = bool, int, float, complex, str, bytes, type(None), range, slice, np.generic, torch.dtype, torch.device
_CONTAINERS = list, tuple, set, collections.deque, types.CellType, types.MethodType, functools.partial
_DECORATED = property, staticmethod, classmethod
_ALWAYS_READ = {"forward", "backward", "training", "__call__", "__getattr__", "__getitem__", "__wrapped__"}
_BY_ANY_NAME, _WAYS_OUTSIDE = {"getattr", "vars", "__dict__"}, {"open", "eval", "exec", "globals", "__import__"}
_WITHOUT_SETTINGS = nn.Linear, nn.ModuleList, nn.Sequential
_MOST_ENTRIES = 2000  # of one container or array. More would take too long to look at in every call
_MOST_CODE = 200  # functions, classes and modules. More means that a large library, such as pandas, is being read
_TORCHS_OWN = set(vars(nn.Module())) - {"training"}


class Source(NamedTuple):
    layer: nn.Module  # whose code or attributes lead there
    is_own: bool  # an attribute of the layer, or a part of one, rather than a global or a closure


def is_foreign(layer: nn.Module) -> bool:
    return _package(type(layer)) not in ("torch", "lzero_ext")


class Reach:
    def __init__(self, module: nn.Module, follows_code: bool) -> None:
        """Unless it `follows_code`, it finds only the layers and their tensors."""
        self.is_complete = True  # false if the code may read what is not listed, such as a file or a clock
        self.sources: dict[int, Source] = {}  # of all that was visited, by id
        self.containers: list[Any] = []  # all that they hold may be read
        self.entries: dict[tuple[int, Hashable], tuple[dict, Hashable]] = {}  # each a dict and a key
        self.dicts: list[dict] = []  # to which a key may be added
        self.arrays: list[np.ndarray] = []
        self.tensors: list[Tensor] = []
        self.generators: list[Any] = []
        self._names, self._namespaces = set(_ALWAYS_READ), list[tuple[dict, Source]]()
        self._root, self._follows_code, self._code_left = module, follows_code, _MOST_CODE
        self.sources |= {id(layer): Source(layer, True) for layer in module.modules()}
        for layer in module.modules():
            self._visit_layer(layer, Source(layer, True))
        known = -1
        while known < len(self.entries):  # code that is found brings more names
            known = len(self.entries)
            for namespace, source in list(self._namespaces):
                self._add_entries(namespace, self._names, source)
                if self._names & _BY_ANY_NAME:
                    self._add_entries(namespace, _read_by_any_name(namespace), source)
        self.is_complete &= self._names.isdisjoint(_WAYS_OUTSIDE)

    def _visit_layer(self, layer: nn.Module, source: Source) -> None:
        attributes = vars(layer)
        may_grow = is_foreign(layer) or isinstance(layer, Sized)
        for part in (x for x in (layer._modules, layer._parameters, layer._buffers) if x or may_grow):
            self.sources[id(part)] = source
            self.containers.append(part)
            self._visit_all(part.values(), source)
        if not self._follows_code:
            return
        bases = [base for base in type(layer).__mro__ if _package(base) in _LIBRARIES and base not in nn.Module.__mro__]
        methods = {name for base in bases for name in vars(base) if not name.startswith("_")}
        if is_foreign(layer):
            self._names |= methods
            self.dicts.append(attributes)
            self._visit_object(layer, source)
        has_no_settings = type(layer) in _WITHOUT_SETTINGS or _package(type(layer)) == "lzero_ext"
        if bases and (layer is self._root or not has_no_settings):
            self._add_entries(attributes, [name for name in attributes if not name.startswith("_")], source)
        for name in methods if layer is self._root else methods & {"forward"}:  # one may be put in place of the class's
            self._add_entry(attributes, name, source)

    def _visit(self, x: Any, source: Source) -> None:
        if isinstance(x, _PLAIN) or id(x) in self.sources:
            return
        self.sources[id(x)] = source
        if isinstance(x, Tensor):
            self.tensors.append(x)
        elif isinstance(x, np.random.Generator | np.random.RandomState) or type(x) is random.Random:
            self.generators.append(x)
        elif isinstance(x, nn.Module):
            self._visit_layer(x, source)
        elif isinstance(x, types.ModuleType | type | types.FunctionType | types.BuiltinFunctionType | np.ufunc):
            self._visit_code(x, source._replace(is_own=False))
        elif isinstance(x, np.ndarray | dict | list | tuple | set) and getattr(x, "size", len(x)) > _MOST_ENTRIES:
            self.is_complete = False
        elif isinstance(x, np.ndarray):
            self.arrays.append(x)
        elif type(x) in (tuple, frozenset):
            self._visit_all(x, source)
        elif isinstance(x, dict):
            self.dicts.append(x)
            self._add_entries(x, x, source)
        elif isinstance(x, _CONTAINERS + _DECORATED) or (hasattr(type(x), "__slots__") and not hasattr(x, "__dict__")):
            self.containers.append(x)
            self._visit_all(gc.get_referents(x), source)
        else:
            self._visit_object(x, source)

    def _visit_all(self, things: Iterable[Any], source: Source) -> None:
        for x in things:
            self._visit(x, source)

    def _visit_object(self, x: Any, source: Source) -> None:
        if not isinstance(getattr(x, "__dict__", None), dict) or hasattr(
            type(x), "cache_info"
        ):  # which hides its results
            self.is_complete = False
        elif isinstance(x, Mapping):  # such as `os.environ`, whose own code reads its attributes
            self._visit(vars(x), source)
        else:
            self._add_namespace(vars(x), source)
        self.is_complete &= source.is_own or _package(type(x)) != "lzero_ext"  # such as an agent's count of steps
        self._visit(type(x), source)

    def _visit_code(self, x: Any, source: Source) -> None:
        is_users = _package(x) not in _LIBRARIES
        self._code_left -= is_users
        if is_users and self._code_left < 0:
            self.is_complete = False
            return
        self.is_complete &= is_users or _package(x) in _STATELESS or x is types.SimpleNamespace
        if isinstance(x, types.ModuleType) and _package(x) not in _STATELESS:
            self._add_namespace(vars(x), source)
        elif isinstance(x, type) and is_users:
            self._add_namespace(gc.get_referents(vars(x))[0], source)  # the dict behind the read-only view
            self._visit_all([base for base in x.__bases__ if _package(base) not in _LIBRARIES], source)
        elif isinstance(x, types.FunctionType):
            self._visit_all(x.__closure__ or (), source)  # a library's decorator holds the user's function there
            if x.__globals__.get("__name__", "").partition(".")[0] not in _LIBRARIES:
                self._names |= _names_in(x.__code__)
                self._add_entries(x.__globals__, _operands(x.__code__, "LOAD_GLOBAL"), source)
                self._add_entries(sys.modules, _imports_in(x.__code__, x.__globals__.get("__package__")), source)
                self.containers.append(x)  # its code, which a notebook replaces when it reloads
                self._visit_all([x.__defaults__, x.__kwdefaults__, vars(x)], source)

    def _add_namespace(self, namespace: dict, source: Source) -> None:
        """Of which only the names that some code mentions are read."""
        self.sources.setdefault(id(namespace), source)
        self._namespaces.append((namespace, source))

    def _add_entries(self, holder: dict, keys: Iterable[Hashable], source: Source) -> None:
        for key in [key for key in keys if key in holder]:
            self._add_entry(holder, key, source)

    def _add_entry(self, holder: dict, key: Hashable, source: Source) -> None:
        self.sources.setdefault(id(holder), source)
        if (id(holder), key) not in self.entries:
            self.entries[id(holder), key] = holder, key
            self._visit(dict.get(holder, key), source)


def _package(x: Any) -> str:
    name = x.__name__ if isinstance(x, types.ModuleType) else getattr(x, "__module__", None)
    return (name or "builtins").partition(".")[0]


def _read_by_any_name(namespace: dict) -> list[str]:
    """By `getattr`. Of a module or a class, only the data, since its code would lead to all that it imports."""
    if "__name__" not in namespace and "__module__" not in namespace:
        return [*namespace.keys() - _TORCHS_OWN]
    is_data = (*_PLAIN, dict, list, tuple, Tensor, np.ndarray)
    return [name for name, x in namespace.items() if isinstance(x, is_data) and not name.startswith("_")]


def _names_in(code: types.CodeType) -> set[str]:
    """Its strings too, which may be given to `getattr`."""
    inner = (_names_in(x) if isinstance(x, types.CodeType) else {x} for x in code.co_consts)
    return {name for name in set(code.co_names).union(*inner) if isinstance(name, str)} - _TORCHS_OWN


def _imports_in(code: types.CodeType, package: str | None) -> set[str]:
    """The modules that an `import` in it may give, be it absolute or relative."""
    parents = ["", *itertools.accumulate(f"{part}." for part in (package or "").split(".") if part)]
    names = _operands(code, "IMPORT_NAME")
    return {f"{parent}{name}".rstrip(".") for parent in parents for name in names} | {x.split(".")[0] for x in names}


def _operands(code: types.CodeType, operation: str) -> set[str]:
    inner = (_operands(x, operation) for x in code.co_consts if isinstance(x, types.CodeType))
    return {x.argval for x in dis.get_instructions(code) if x.opname == operation}.union(*inner)
