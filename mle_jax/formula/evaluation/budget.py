"""The work that one expression of a loaded formula may do, charged before each operation.

The unit is a cell, which is the 8 bytes of one number. This module imports pandas, so import it
lazily.
"""

import decimal
import itertools
import math
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mle_jax.formula.limits import MOST_CELLS, MOST_COLUMNS, MOST_DIGITS

_PASSES = 4  # An expression may go over the widest design and its own constants this many times.
_FEWEST_ROWS = 250  # An operation on fewer rows takes about as long as on this many.
_CELL_CHARACTERS = 8  # Text counts as one cell for this many characters.


class TooMuchWork(ValueError):
    """An operation would take more time or memory than any design that a fit accepts."""


class Extent(NamedTuple):
    """An upper bound on the array that a value would become.

    Attributes:
        entry: The cells of its largest entry.
        has_objects: Whether it holds text or other Python objects, whose operators may repeat,
            format or grow them.
    """

    shape: tuple[int, ...] = ()
    entry: int = 1
    has_objects: bool = False

    @property
    def cells(self) -> int:
        return math.prod(self.shape) * self.entry


def size_of(value: Any) -> Extent:
    """Measure a value. A number with too many digits is refused."""
    if isinstance(value, np.ndarray | pd.Series | pd.api.extensions.ExtensionArray | pd.DataFrame):
        if getattr(value, "dtype", np.dtype(object)).kind in "biufcmM":
            return Extent(value.shape)
        entries = distinct(np.asarray(value, object).ravel())
        return Extent(value.shape, max((size_of(e).cells for e in entries), default=1), True)
    if isinstance(value, str | bytes):
        return Extent((), 1 + len(value) // _CELL_CHARACTERS, True)
    if isinstance(value, dict):
        keys, values = size_of([*value]), size_of([*value.values()])
        return Extent(values.shape, max(values.entry, keys.entry), True)
    if isinstance(value, list | tuple | set | frozenset):
        sizes = set(map(size_of, distinct(value)))
        # NumPy keeps an integer beyond 64 bits as an object.
        has_objects = any(each.has_objects or each.entry > 1 for each in sizes)
        entry = max((each.entry for each in sizes), default=1)
        return Extent((len(value), *_broadcast(sizes)), entry, has_objects)
    if isinstance(value, int):
        check_digits(value.bit_length() * math.log10(2))
        return Extent((), 1 + value.bit_length() // 64)
    if isinstance(value, decimal.Decimal):
        check_digits(abs(value.adjusted()) + len(value.as_tuple().digits))
        return Extent(has_objects=True)
    return Extent()


def distinct(items: Collection[Any]) -> Iterable[Any]:
    """Give each object once, since a repeated list holds the same ones many times."""
    return dict(zip(map(id, items), items, strict=True)).values()


def check_digits(count: float) -> None:
    if count > MOST_DIGITS:
        raise TooMuchWork(f"A number in a loaded formula may have at most {MOST_DIGITS:,} digits.")


class Budget:
    """The cells that one evaluation may still use. An operation on single columns is free."""

    def __init__(self, rows: int, constants: Iterable[Any]) -> None:
        self._rows = rows
        widest = min(MOST_COLUMNS * max(rows, _FEWEST_ROWS), MOST_CELLS)
        self._left = _PASSES * (widest + sum(size_of(each).cells for each in constants))

    def charge(self, cells: float) -> None:
        """Spend some cells, and raise `TooMuchWork` if too few are left."""
        if cells > self._rows:
            self._left -= math.ceil(min(cells, self._left + 1))
        if self._left < 0:
            raise TooMuchWork(
                "A loaded formula may not compute values that are far larger than a design of "
                f"{MOST_COLUMNS:,} columns. Make the term a column of the frame, and fit again."
            )

    def collection(self, items: Iterable[Any]) -> list[Any]:
        """Gather the items of a list, which holds them all at once."""
        gathered: list[Any] = []
        for item in items:
            # Only the first column is free, so that many cannot pile up.
            self.charge(size_of(item).cells * (1 + bool(gathered)))
            gathered.append(item)
        return gathered

    def elementwise(self, name: str, operands: Sequence[Any]) -> None:
        """Charge for an operator or function of each entry, under the name of its ufunc."""
        sizes = list(map(size_of, operands))
        cells = math.prod(_broadcast(sizes)) * max((each.entry for each in sizes), default=1)
        # An empty operand makes the result empty, but the others are still read.
        cells = max([cells, *(each.cells for each in sizes)])
        if name in ("power", "remainder", "mod") and any(each.has_objects for each in sizes):
            raise TypeError("In a loaded formula, ** and % take only numbers.")
        if name == "power" and all(isinstance(each, int | np.integer) for each in operands):
            base, exponent = map(int, operands[:2])
            check_digits(math.log10(max(abs(base), 1)) * min(exponent, 10 * MOST_DIGITS))
        if name == "multiply":
            for (repeated, other), size in zip((operands, operands[::-1]), sizes, strict=True):
                is_list = isinstance(repeated, list | tuple) and isinstance(other, int | np.integer)
                cells *= _most_repeats(other) if is_list or size.has_objects else 1
        self.charge(cells)

    def lookup(self, data: Any, tables: Sequence[Any]) -> None:
        """Charge for finding each entry in some tables, which at worst compares every pair."""
        extent, cells = size_of(data), sum(size_of(each).cells for each in tables)
        self.charge(extent.cells + cells * max(math.prod(extent.shape) - self._rows, 1))

    def basis(self, data: Any, columns: int, passes: int = 1) -> None:
        """Charge for going over `columns` arrays that are each as large as the data."""
        self.charge(max(size_of(data).cells, _FEWEST_ROWS) * columns * passes)


def _broadcast(sizes: Iterable[Extent]) -> tuple[int, ...]:
    """Give the longest length along each axis, which bounds a list of uneven parts too."""
    axes = itertools.zip_longest(*(each.shape[::-1] for each in sizes), fillvalue=1)
    return tuple(map(max, axes))[::-1]


def _most_repeats(count: Any) -> int:
    """Say how often text or a list is repeated if `count` multiplies it."""
    entries = np.asarray(count, object).ravel()
    return max([1, *(int(each) for each in entries if isinstance(each, int | np.integer))])
