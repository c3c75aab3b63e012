"""A record of all that a function can read, where that can be known for certain.

A function that calls one of Equinox's solvers takes a second to trace afresh, and compiles a little
on the way. It need not be traced again while its record stays the same.
"""

import dis
import functools
import sys
from collections.abc import Hashable
from dataclasses import is_dataclass
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import jax
import numpy as np

from mle_jax.tracing.reuse.callbacks import Same, contents, scalar_key
from mle_jax.tracing.reuse.forms import mark
from mle_jax.tracing.reuse.stale import is_in_library, is_jitted, names_in, with_nested

_SOLVERS = {"diffrax", "equinox", "lineax", "optimistix"}
# The results of these libraries depend on their arguments alone, apart from the names in `_IMPURE`.
_PURE = {"jax", "math", "mle_jax", "numpy", *_SOLVERS}
_IMPURE = {
    *("open", "input", "eval", "exec", "globals", "getattr", "vars", "__import__", "__globals__"),
    *("load", "loadtxt", "genfromtxt", "fromfile", "fromregex", "memmap", "lib", "datetime64"),
    *("random", "config", "tree_deserialise_leaves"),
}
_IMPORT = dis.opmap["IMPORT_NAME"]
# These keep the record cheap beside the trace of an ordinary function.
_MOST_OBJECTS, _MOST_BYTES = 1000, 2**20


def snapshot(*roots: Any) -> Hashable | None:
    """A key for the present state of all that the roots refer to.

    The key is None if any of that is unknown, or if none of it belongs to a library in `_SOLVERS`.
    """
    if "equinox" not in sys.modules:
        return None
    pending, record = list(roots), list[Any]()
    # The objects are kept, so that no other takes an address.
    seen: dict[int, tuple[int, Any]] = {}
    while pending:
        if key := scalar_key(item := pending.pop()):
            record.append(key)
        elif id(item) in seen:
            record.append(seen[id(item)][0])
        elif len(seen) > _MOST_OBJECTS or (opened := _opened(item)) is None:
            return None
        else:
            seen[id(item)] = len(record), item
            record.append((opened[0], len(opened[1])))
            pending += opened[1]
    has_solver = any(_is_pure_name(_module_of(item), _SOLVERS) for _, item in seen.values())
    return tuple(record) if has_solver else None


def _module_of(item: object) -> str | None:
    return item.__name__ if isinstance(item, ModuleType) else getattr(item, "__module__", None)


def _opened(item: Any) -> tuple[object, list[Any]] | None:
    """An object's key and the objects that it refers to, or None if its kind is unknown."""
    kind = type(item)
    if kind in (tuple, list):
        return kind, [*item]
    if kind is dict:
        return kind, [*item, *item.values()]
    if kind is np.ndarray and item.nbytes <= _MOST_BYTES and not item.dtype.hasobject:
        # A callback may refer to the array itself, so an equal one would not do.
        return (Same(item), item.shape, item.dtype, mark(item)), []
    if isinstance(item, jax.Array | np.dtype) or _is_pure(item):
        return Same(item), []
    if kind is FunctionType:
        return _function(item)
    if kind is MethodType:
        return kind, [item.__func__, item.__self__]
    if kind is functools.partial:
        return kind, [item.func, item.args, item.keywords, vars(item)]
    if is_jitted(item) and _is_pure_name(_module_of(kind), {"jaxlib"}):
        return kind, [item.__wrapped__]
    is_known = is_dataclass(kind) and _is_pure(kind) and hasattr(item, "__dict__")
    return (Same(kind), [vars(item)]) if is_known else None


def _function(item: FunctionType) -> tuple[CodeType, list[Any]] | None:
    """A function's code and all that it can read, or None if that cannot be known."""
    captured = [*map(contents, item.__closure__ or ()), item.__defaults__, item.__kwdefaults__]
    if _is_pure_name(item.__globals__.get("__name__")):
        return item.__code__, captured
    if not _IMPURE.isdisjoint(names := sorted(names_in(item.__code__))):
        return None
    # A function that imports a module for itself could read anything there.
    if any(_IMPORT in code.co_code[::2] for code in with_nested(item.__code__)):
        return None
    named = {name: item.__globals__[name] for name in names if name in item.__globals__}
    return item.__code__, [*captured, vars(item), named]


def _is_pure(item: object) -> bool:
    """Whether it is a module of a pure library, or a function or class that one defines."""
    if isinstance(item, ModuleType):
        return _is_pure_name(item.__name__)
    if not callable(item) or not _is_pure_name(module := _module_of(item)):
        return False
    name = getattr(item, "__name__", "")
    return name not in _IMPURE and getattr(sys.modules.get(module or ""), name, None) is item


def _is_pure_name(module: Any, libraries: set[str] = _PURE) -> bool:
    is_listed = isinstance(module, str) and is_in_library(module, libraries)
    return is_listed and _IMPURE.isdisjoint(module.split("."))
