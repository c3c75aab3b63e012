"""The one mechanism that turns records into plain values and back, for files and for pickles.

A file holds strict JSON. Reading it builds only data, and raises one of `MALFORMED` for anything
that writing could not have produced. A pickle has the same keys, but it is trusted: its arrays and
labels stay as they are, and nothing is checked.
"""

import reprlib
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, get_args

import numpy as np

from mle_jax.results import Floats

T = TypeVar("T")

MALFORMED = (ValueError, OverflowError, RecursionError)

_NOT_FINITE = ("NaN", "Infinity", "-Infinity")


class Codec(NamedTuple):
    """How one kind of value is written as JSON and read back.

    Attributes:
        write: Turns a value into JSON values.
        read: Checks JSON values and turns them back.
        packing: The codec that replaces this one in a pickle. Only values that contain a record
            need one, since a pickle holds all others as they are.
        is_required: Whether a record must have this key. If not, its field has a default.
        is_written: False for a key that only older files have.
    """

    write: Callable[[Any], Any]
    read: Callable[[Any], Any]
    packing: "Codec | None" = None
    is_required: bool = True
    is_written: bool = True

    @property
    def in_pickle(self) -> "Codec":
        """The codec of the same values in a pickle."""
        write, read, *_ = self.packing or AS_IS
        return self._replace(write=write, read=read, packing=None)


def expect(is_valid: object, wanted: str, stored: T) -> T:
    """Return `stored` if it is valid, or else raise `ValueError`."""
    if not is_valid:
        raise ValueError(f"expected {wanted}, found {reprlib.repr(stored)}")
    return stored


def _write_floats(values: Floats | float) -> Any:
    array = np.asarray(values, dtype=float)
    stored = array.astype(object)
    masks = np.isnan(array), np.isposinf(array), np.isneginf(array)
    for word, mask in zip(_NOT_FINITE, masks, strict=True):
        stored[mask] = word
    return stored.tolist()


def _read_floats(stored: object, ndim: int) -> Floats:
    array = np.array(stored, dtype=object)
    expect(array.ndim == ndim, ("a number", "a vector", "a matrix")[ndim], stored)
    for entry in array.flat:
        if type(entry) not in (float, int):
            expect(type(entry) is str and entry in _NOT_FINITE, "a number", entry)
    return array.astype(float)


def whole(least: int) -> Codec:
    wanted = f"a whole number from {least}"
    return Codec(int, lambda x: expect(type(x) is int and least <= x < 2**63, wanted, x))


def one_of(choices: object) -> Codec:
    """The codec of the words in a `Literal`."""
    words = get_args(choices)
    return Codec(str, lambda x: expect(x in words, f"one of {', '.join(words)}", x))


def or_none(codec: Codec) -> Codec:
    return Codec(
        lambda x: None if x is None else codec.write(x),
        lambda x: None if x is None else codec.read(x),
        codec.packing and or_none(codec.packing),
    )


def tuple_of(codec: Codec) -> Codec:
    return Codec(
        lambda items: [codec.write(item) for item in items],
        lambda items: tuple(map(codec.read, expect(type(items) is list, "a list", items))),
        codec.packing and tuple_of(codec.packing),
    )


def dict_of(codec: Codec) -> Codec:
    return Codec(
        lambda items: {key: codec.write(item) for key, item in items.items()},
        lambda items: {key: codec.read(items[key]) for key in _object(items)},
        codec.packing and dict_of(codec.packing),
    )


def added(codec: Codec) -> Codec:
    """Mark a key that an older format lacks. Its field then keeps its default."""
    return codec._replace(is_required=False)


def record(
    build: Callable[..., Any],
    checked: Callable[..., Any] | None = None,
    view: Callable[[Any], Any] = lambda value: value,
    **codecs: Codec,
) -> Codec:
    """The codec of a record, which is stored as an object with a key for each field.

    Args:
        build: Makes the record from its fields, which it takes as keywords.
        checked: Replaces `build` for a file, and also refuses fields that contradict each other.
        view: Gives an object that has the fields as attributes, if the record itself does not.
        **codecs: The codec of each field. Its key is its name without any leading underscore.
    """

    def of_fields(make: Callable[..., Any], codecs: dict[str, Codec]) -> Codec:
        return Codec(
            lambda value: _write_fields(view(value), codecs),
            lambda stored: make(**_read_fields(_object(stored), codecs)),
        )

    packing = of_fields(build, {field: codec.in_pickle for field, codec in codecs.items()})
    return of_fields(checked or build, codecs)._replace(packing=packing)


def _write_fields(value: object, codecs: dict[str, Codec]) -> dict[str, Any]:
    written = ((field, codec) for field, codec in codecs.items() if codec.is_written)
    return {field.lstrip("_"): codec.write(getattr(value, field)) for field, codec in written}


def _read_fields(stored: dict[str, Any], codecs: dict[str, Codec]) -> dict[str, Any]:
    fields = {}
    for field, codec in codecs.items():
        if (key := field.lstrip("_")) in stored:
            try:
                fields[field] = codec.read(stored[key])
            except MALFORMED as error:
                raise ValueError(f"{key}: {error}") from None
        elif codec.is_required:
            raise ValueError(f"{key} is missing")
    return fields


def _object(stored: Any) -> Any:
    return expect(type(stored) is dict, "an object", stored)


AS_IS = Codec(lambda value: value, lambda stored: stored)
BOOL = Codec(bool, lambda x: expect(type(x) is bool, "true or false", x))
TEXT = Codec(str, lambda x: expect(type(x) is str, "text", x))
TEXTS = tuple_of(TEXT)
COUNT = whole(0)
COUNTS = tuple_of(COUNT)
FLOAT = Codec(_write_floats, lambda x: float(_read_floats(x, 0)))
VECTOR = Codec(_write_floats, lambda x: _read_floats(x, 1))
MATRIX = Codec(_write_floats, lambda x: _read_floats(x, 2))
