"""All the checked rows of a fit: held in memory, or read again for each pass."""

import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mle_jax.data.designs import SparseDesign
from mle_jax.data.readers.series import read_column
from mle_jax.data.readers.sources import Source
from mle_jax.data.rounding import check_precision
from mle_jax.data.rows import Rows, Schema, checked_rows
from mle_jax.results import InputError, Ints, Path

# A subsample takes one row in this many, and a stream's is thinned to stay within these bytes.
_SAMPLE_ONE_IN = 12
_SAMPLE_BYTES = 2**27
# A stream of up to this many rows is kept whole, since a twelfth would be too few to check or plot.
_FEW_ROWS = 2**12
# A design effect within this of 1 comes from equal weights, and differs only by rounding.
_EQUAL_WEIGHTS = 1e-9
_CHANGED = (
    "The stream changed between passes, or can be read only once. Its function must start afresh "
    "on every call and give the same rows in the same order, so seed anything random in it."
)


class Counts(NamedTuple):
    """The size of a data set.

    Attributes:
        rows: How many rows were kept.
        examples: How many examples they stand for.
        weight: The sum of the examples' weights.
        squares: The sum of their squares.
        dropped: How many rows were dropped for a missing value.
    """

    rows: int
    examples: float
    weight: float
    squares: float
    dropped: int = 0

    @property
    def design_effect(self) -> float:
        """Kish's design effect, which is the mean squared weight over the squared mean weight."""
        return self.squares * self.examples / self.weight**2 if self.rows else 1.0

    @property
    def has_unequal_weights(self) -> bool:
        # Signed weights may add up to 0 in a part of the rows, so nothing is divided by the sum.
        return self.squares * self.examples > (1 + _EQUAL_WEIGHTS) * self.weight**2


@dataclass(frozen=True, eq=False)
class _Reread:
    """A stream, with what its first pass showed.

    Attributes:
        checksum: A digest of its rows, which each later pass must reproduce.
        dtypes: Every type in which each field arrived.
        large: The fields that held integers past 2**53.
    """

    source: Source
    schema: Schema
    checksum: int
    dtypes: list[set[np.dtype]]
    large: set[Path]

    def __iter__(self) -> Iterator[Rows]:
        checksum = 0
        for rows, _ in _pieces(self.source, self.schema):
            checksum += _checksum(rows)
            yield rows
        if checksum % 2**64 != self.checksum:
            raise InputError(_CHANGED)


@dataclass(frozen=True, eq=False)
class Data:
    """Rows that can be gone over any number of times, in the same order.

    Attributes:
        counts: The size of all of them.
        _rows: All the rows if they are in memory, or else a stream's subsample.
        _stream: What reads the rows again, if they are not in memory.
        dropped: The positions of the rows that were dropped. A stream does not keep them.
    """

    counts: Counts
    _rows: Rows
    _stream: _Reread | None = None
    dropped: Ints | tuple[()] = ()

    @staticmethod
    def of(rows: Rows, dropped: Ints | tuple[()] = ()) -> "Data":
        return Data(_counted(rows, len(dropped)), rows, dropped=dropped)

    @staticmethod
    def read(source: Source, schema: Schema, rng: np.random.Generator) -> "Data":
        """Check every row. For a stream this is one pass, which also draws its subsample."""
        if source.in_memory:
            return Data.of(*checked_rows(source.first, schema))
        counts, checksum, one_in = Counts(0, 0.0, 0.0, 0.0), 0, _SAMPLE_ONE_IN
        kept: list[Rows] = []
        first: list[Rows] = []
        kept_bytes, are_numbers, large = 0, set(), set()
        dtypes: list[set[np.dtype]] = [set() for _ in schema.fields]
        for rows, dropped in _pieces(source, schema):
            counts = Counts(*map(operator.add, counts, _counted(rows, dropped)))
            checksum += _checksum(rows)
            if rows.clusters is not None and len(rows):
                are_numbers.add(rows.clusters.dtype.kind in "biuf")
            for field, column, met in zip(schema.fields, rows.columns, dtypes, strict=True):
                met.add(column.dtype)
                if column.dtype.kind in "iu" and not read_column("", column).exact_as_float():
                    large.add(field.path)
            if counts.rows <= _FEW_ROWS:
                first.append(rows)
            kept.append(thinned(rows, one_in, rng))
            kept_bytes += _bytes(kept[-1])
            if kept_bytes > _SAMPLE_BYTES:
                kept, one_in = [thinned(part, 2, rng) for part in kept], 2 * one_in
                kept_bytes = sum(map(_bytes, kept))
        if len(are_numbers) > 1:
            raise InputError(
                "clusters holds numbers in some chunks and text in others. Use one type."
            )
        if not kept:
            raise InputError(_CHANGED)
        sample = Rows.joined(first if counts.rows <= _FEW_ROWS else kept)
        return Data(counts, sample, _Reread(source, schema, checksum % 2**64, dtypes, large))

    def check_rounding(self, schema: Schema, sizes: Ints | None = None) -> None:
        """Refuse columns that are too coarsely rounded. `sizes` cuts the rows into groups."""
        columns = [c.dense if isinstance(c, SparseDesign) else c for c in self._rows.columns]
        dtypes = self._stream.dtypes if self._stream else None
        check_precision([field.name for field in schema.fields], columns, dtypes, sizes)

    @property
    def large_integers(self) -> set[Path]:
        """The fields of a stream that hold integers past 2**53 in any chunk."""
        return self._stream.large if self._stream else set()

    @property
    def resident(self) -> Rows | None:
        """All rows, if they are in the memory of the host or of an accelerator."""
        return None if self._stream else self._rows

    @cached_property
    def held(self) -> Rows:
        """The rows in the host's memory: all of them, or a stream's subsample."""
        return self._rows.on_host()

    def head(self, count: int) -> Rows:
        """Give the first rows of `held`, without downloading the others."""
        return self._rows[:count].on_host()

    def sample(self, rng: np.random.Generator, most: int) -> Rows:
        """Draw a twelfth of the rows, or about `most` if fewer. A stream gives its subsample."""
        one_in = max(_SAMPLE_ONE_IN, self.counts.rows // most)
        return self._rows if self._stream else thinned(self._rows, one_in, rng)

    def few(self, rng: np.random.Generator, most: int) -> Rows:
        """Draw at most `most` rows, evenly spread over the data."""
        return thinned(self._rows, max(1, -(-len(self._rows) // most)), rng)

    def batches(self, size: int, on_host: bool = True) -> Iterator[Rows]:
        """Make one pass over all rows, `size` at a time. The last batch may be shorter."""
        return _regrouped(self._stream or [self.held if on_host else self._rows], size)


def thinned(rows: Rows, one_in: int, rng: np.random.Generator) -> Rows:
    """Draw one row from each run of `one_in`, so that sorted data is evenly covered."""
    starts = np.arange(0, len(rows), one_in)
    chosen = starts + rng.integers(one_in, size=len(starts))
    return rows[chosen[chosen < len(rows)]]


def _pieces(source: Source, schema: Schema) -> Iterator[tuple[Rows, int]]:
    """Yield the checked rows of each chunk, with the number of rows that it dropped."""
    offset = 0
    names = [field.path[0] for field in schema.fields if field.path]
    for table in source.tables(names):
        rows, dropped = checked_rows(table, schema, offset)
        # A stream may refill one buffer, while its last chunk is still being computed.
        yield (rows.copy() if source.is_stream else rows.on_host()), len(dropped)
        offset += len(table)


def _regrouped(pieces: Iterable[Rows], size: int) -> Iterator[Rows]:
    """Cut and join pieces of any lengths into batches of `size` rows."""
    pending: list[Rows] = []
    room = size
    for piece in pieces:
        start = 0
        while len(piece) - start >= room:
            yield Rows.joined([*pending, piece[start : start + room]])
            pending, start, room = [], start + room, size
        if start < len(piece):
            pending.append(piece[start:])
            room -= len(piece) - start
    if pending:
        yield Rows.joined(pending)


def _counted(rows: Rows, dropped: int) -> Counts:
    if rows.is_unweighted:
        return Counts(len(rows), len(rows), len(rows), len(rows), dropped)
    examples, weight = float(rows.frequencies.sum()), float(rows.weights.sum())
    return Counts(
        len(rows), examples, weight, float((rows.weights**2 / rows.frequencies).sum()), dropped
    )


def _bytes(rows: Rows) -> int:
    return sum(
        array.nbytes for array in (*rows.columns, rows.weights, rows.frequencies, rows.positions)
    )


def _checksum(rows: Rows) -> int:
    """Compute a number that depends on each row and its position, but not on where chunks end."""
    mixed = np.zeros(len(rows), np.uint64)
    for array in (*rows.columns, rows.weights):
        words = np.asarray(array, np.float64).view(np.uint64)
        mixed *= np.uint64(0x9E3779B97F4A7C15)
        mixed += np.einsum(words, list(range(words.ndim)), [0])
        mixed ^= mixed >> np.uint64(32)
    return int(mixed @ (2 * rows.positions + 1).view(np.uint64))
