"""When a Python function that compiled code calls can stand in for another.

Compiled code keeps the function that it was traced with, and runs it at each call. So that function
sees the present globals, and the present contents of any array or list that it closes over. Two
functions act alike if they have the same code, the same globals and closures that hold equal
constants or the very same objects.
"""

import dataclasses
import functools
from types import CellType, FunctionType, MethodType
from typing import Any

import jax
import numpy as np

_DESCRIPTIONS = (np.dtype, jax.ShapeDtypeStruct, jax.tree_util.PyTreeDef)
# These wrap a callback in closures whose lists and dicts are new each time and never change.
_WRAPPING = ("jax._src.debugging", "equinox._errors", "equinox._callback")
# Equinox keeps the traceback of the call here, only for the text of its error.
_IGNORED = ("equinox._errors", "stack")


class Callback:
    """A key for a function. Once the function's closure has changed, it equals no other key."""

    def __init__(self, function: Any) -> None:
        self._function, self._state = function, _state(function, ())
        self._hash, self._has_changed = hash(self._state), False

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Callback) or self._state != other._state:
            return False
        return self is other or (self._is_current() and other._is_current())

    def _is_current(self) -> bool:
        # A change is final, or a cache could come to hold two equal keys.
        self._has_changed = self._has_changed or _state(self._function, ()) != self._state
        return not self._has_changed


class Same:
    """A key for one object. It keeps the object, so that no other takes its address."""

    def __init__(self, item: Any) -> None:
        self._item = item

    def __hash__(self) -> int:
        return id(self._item)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and self._item is other._item


def scalar_key(item: object) -> tuple[type, object] | None:
    """A key for a number, a string or None. Any other object has no key."""
    if type(item) in (float, complex) or isinstance(item, np.number | np.bool_):
        return type(item), np.asarray(item).tobytes()
    return (type(item), item) if type(item) in (bool, int, str, bytes, type(None)) else None


def _state(item: Any, within: tuple[int, ...]) -> object:
    """A key for the present state of an object that a callback refers to.

    `within` holds the addresses of the objects that lead here, so that a cycle ends.
    """
    if key := scalar_key(item):
        return key
    kind = type(item)
    if isinstance(item, _DESCRIPTIONS):
        return kind, item
    if id(item) in within:
        return within.index(id(item))
    if (parts := _parts(item)) is None:
        return Same(item)
    states = tuple(_state(part, (*within, id(item))) for part in parts)
    if kind is FunctionType:
        return item.__code__, Same(item.__globals__), states
    return kind, states


def _parts(item: Any) -> list[Any] | None:
    """The parts of a function or of an immutable container, or None for any other object."""
    extra = _frozen(getattr(item, "__dict__", None))
    if isinstance(item, tuple):
        return [*item, extra] if extra else [*item]
    if type(item) is FunctionType:
        cells = zip(item.__code__.co_freevars, item.__closure__ or (), strict=True)
        module = item.__globals__.get("__name__")
        closure = [contents(cell) for name, cell in cells if (module, name) != _IGNORED]
        closure = list(map(_frozen, closure)) if module in _WRAPPING else closure
        return [*closure, item.__defaults__, _frozen(item.__kwdefaults__), extra]
    if type(item) is MethodType:
        return [item.__func__, item.__self__]
    if isinstance(item, functools.partial):
        return [item.func, item.args, _frozen(item.keywords), extra]
    if getattr(getattr(type(item), "__dataclass_params__", None), "frozen", False):
        return [*(getattr(item, field.name, None) for field in dataclasses.fields(item)), extra]
    return None


def contents(cell: CellType) -> Any:
    """The value of a closure's variable, or the cell itself if it has none yet."""
    try:
        return cell.cell_contents
    except ValueError:
        return cell


def _frozen(item: Any) -> Any:
    """A dict or a list as a tuple, so that it is compared by its contents."""
    if type(item) is dict:
        return tuple(item.items())
    return tuple(item) if type(item) is list else item
