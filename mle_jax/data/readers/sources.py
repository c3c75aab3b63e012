"""Where tables come from: memory, a memory map, or a stream."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mle_jax import data
from mle_jax.data.labels import check_label_roles, with_checked_labels
from mle_jax.data.readers.table import InputTable
from mle_jax.results import InputError

_MAPPED_CHUNK_BYTES = 2**25


@dataclass(frozen=True)
class Stream:
    """Data that is read afresh for each pass. Make one with `mle.stream`.

    Attributes:
        chunks: A function from the names of the columns needed, or None for all, to the chunks.
        first: A function that returns the first rows, or None if there are none, and reads each
            column only on use. Only a source that can skip columns has one.
    """

    chunks: Callable[[Sequence[str] | None], Iterable[Any]]
    first: Callable[[], Any] | None = None


def stream(source: Any) -> Stream:
    """Wrap data that is too large for memory, to pass to `fit` in place of an array or a table.

    Args:
        source: A function that returns an iterable of chunks, each like any `data` of `fit`.
            It is called once for each pass and must give the same rows in the same order.
            It may also be a Parquet file, a folder, a list of either, or a
            `pyarrow.dataset.Dataset`. Of those, only the columns in use are read.

    Returns:
        A stream, which the fit reads afresh for each pass over the rows.

    Examples:
        The mean of 0 to 99 is estimated from four chunks.

        >>> def chunks():
        ...     for start in range(0, 100, 25):
        ...         yield {"y": np.arange(start, start + 25.0)}
        >>> def log_density(mean, row):
        ...     return stats.norm.logpdf(row["y"], mean, 30.0)
        >>> fit = mle.fit(log_density, mle.stream(chunks), 0.0)
        >>> print(f"{fit.n:.0f} rows, mean {fit.params:.1f}")
        100 rows, mean 49.5
    """
    if callable(source):
        return Stream(lambda names: source())
    paths = source if isinstance(source, list | tuple) else [source]
    if paths and all(isinstance(path, str | os.PathLike) for path in paths):
        files = data.Parquet.at(paths)
    elif hasattr(source, "get_fragments"):
        files = data.Parquet.of(source)
    else:
        raise InputError(
            "mle.stream needs a source that it can read more than once: a function that returns "
            "the chunks, such as mle.stream(lambda: read_chunks(path)), or a Parquet path. "
            f"Got {type(source).__name__}."
        )
    return Stream(files.chunks, files.first)


class Source:
    """The user's data and roles, as tables that can be read any number of times."""

    def __init__(self, data: Any, roles: dict[str, Any]) -> None:
        self._data, self._roles = data, roles
        if isinstance(data, Iterator):
            raise InputError(
                "data is an iterator, which can be read only once. Pass arrays or a table, or "
                "mle.stream(function) with a function that returns the chunks."
            )
        for role, given in roles.items():
            if isinstance(data, Stream) and not isinstance(given, str):
                raise InputError(f"With a stream, {role} must be the name of a column.")
        self._whole = None if isinstance(data, Stream) else InputTable.read(data, roles)
        if self._whole is not None:
            check_label_roles(self._whole)
        # `first` leaves here the pass that it began, so that `tables` can go on with it.
        self._begun: Iterator[InputTable] | None = None
        self._is_first_pass = True
        columns = () if self._whole is None else self._whole.columns.values()
        self._mapped_row_bytes = sum(c.values()[:1].nbytes for c in columns if c.mapped)

    @property
    def in_memory(self) -> bool:
        return self._whole is not None and not self._mapped_row_bytes

    @property
    def is_stream(self) -> bool:
        return self._whole is None

    @cached_property
    def first(self) -> InputTable:
        """The first rows, which show the columns and their types."""
        if self._whole is not None:
            return self._whole
        if self._data.first is not None:
            if (chunk := self._data.first()) is not None:
                return InputTable.read(chunk, self._roles)
        elif (table := next(tables := self.tables(), None)) is not None:
            self._begun = itertools.chain([table], tables)
            return table
        raise InputError("The stream gave no rows.")

    def tables(self, names: Sequence[str] | None = None) -> Iterator[InputTable]:
        """Make one pass. A source that can skip columns reads only `names` and the roles."""
        if self._begun is not None:
            begun, self._begun = self._begun, None
            return begun
        if self._whole is None:
            wanted = None if names is None else list(dict.fromkeys([*names, *self._roles.values()]))
            chunks = self._data.chunks(wanted)
            tables = filter(len, (InputTable.read(chunk, self._roles) for chunk in chunks))
            is_first, self._is_first_pass = self._is_first_pass, False
            return with_checked_labels(tables) if is_first else tables
        step = max(1, _MAPPED_CHUNK_BYTES // max(1, self._mapped_row_bytes))
        return map(self._whole.cut, (np.s_[i : i + step] for i in range(0, len(self._whole), step)))
