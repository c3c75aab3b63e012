"""Parquet files and Arrow datasets, read in chunks.

An Arrow dataset casts every file to the types of the first, which loses values. Here each file is
read in its own types. This module imports pyarrow, so import it lazily.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds

from mle_jax.data.columns import LARGEST_EXACT, Column, Content, all_null, deferred
from mle_jax.data.readers.files import File, fragments, has_value, listed, partitioned
from mle_jax.data.readers.series import read_column
from mle_jax.results import InputError, listing

# So many rows are read from a column whose type does not show what it holds.
_SAMPLE_ROWS = 2**10
_RAGGED = "lists of different lengths"


class _Sample(NamedTuple):
    """Some rows of a column in one file, or none if its Arrow type `kind` shows what it holds."""

    file: File
    kind: pa.DataType
    column: Column

    @property
    def holds(self) -> str:
        """Describe the content, in words that are the same for all types that can be joined."""

        if self.column.content != "text":
            row = self.column.shape[1:]
            return f"lists of {' by '.join(map(str, row))} numbers" if row else "numbers"
        kind = self.kind.value_type if pa.types.is_dictionary(self.kind) else self.kind
        if kind.num_fields:
            return "lists or records" if _empty("", kind).content == "text" else _RAGGED
        if getattr(kind, "tz", None):
            return "times with a zone"
        if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
            return "dates"
        for ending, words in {"string": "text", "binary": "bytes"}.items():
            if ending in str(kind):
                return words
        return str(kind).partition("[")[0]


def _empty(name: str, kind: pa.DataType) -> Column:

    return read_column(name, pa.chunked_array([], kind))


def _contrast(*samples: _Sample) -> str:
    """Say what each sample holds and in which file, for a message."""
    return " but ".join(f"{sample.holds} in {sample.file}" for sample in samples)


@dataclass(frozen=True, eq=False)
class _SharedColumn:
    """One column across all files."""

    name: str
    files: list[File]

    @cached_property
    def _by_type(self) -> dict[pa.DataType, list[File]]:
        by_type: dict[pa.DataType, list[File]] = {}
        for file in self.files:
            if self.name in file.types:
                by_type.setdefault(file.types[self.name], []).append(file)
        return by_type

    @cached_property
    def _samples(self) -> list[_Sample]:
        """A sample of each type. Values are read only where the types leave a question open."""
        typed = [
            _Sample(fs[0], kind, _empty(self.name, kind)) for kind, fs in self._by_type.items()
        ]
        holds, contents = {s.holds for s in typed}, {s.column.content for s in typed}
        lacks_length = any(0 in s.column.shape[1:] for s in typed)
        if len(holds) == 1 and not lacks_length and not contents >= {"bool", "int"}:
            return typed
        # A type with only nulls is ignored, since writers give those an arbitrary one.
        read = (
            next(
                (_Sample(f, kind, c) for f in fs for c in f.columns(self.name, _SAMPLE_ROWS)), None
            )
            for kind, fs in self._by_type.items()
        )
        return [sample for sample in read if sample] or typed[:1]

    @cached_property
    def _clash(self) -> list[_Sample]:
        """A sample that cannot share a column with the first, if there is one."""
        return [other for other in self._samples if other.holds != self._samples[0].holds][:1]

    def _content(self) -> Content:
        """Choose the content that the function is traced with. Each chunk must later fit it."""
        contents = {sample.column.content for sample in self._samples}
        if "bool" in contents:
            # Booleans that other files store as 0 and 1 stay booleans, so that `~flag` holds.
            whole = (s.column.values() for s in self._samples if s.column.content == "int")
            if all(np.isin(np.ma.filled(values, 0), (0, 1)).all() for values in whole):
                return "bool"
        return "int" if "int" in contents else self._samples[0].column.content

    def head(self, file: File, size: int) -> Column:
        """Give the first rows of a file, as a column whose content stands for all files."""
        sample, clash = self._samples[0], self._clash

        def read() -> Column:
            return self.chunk(file, file.head(self.name, size) if self.name in file.types else size)

        if clash or sample.holds == _RAGGED:
            # A function that uses text is refused by the column's name, which here says where.
            return deferred(f"{self.name} ({_contrast(sample, *clash)})", "text", (size,), read)
        return deferred(self.name, self._content(), (size, *sample.column.shape[1:]), read)

    def chunk(self, file: File, array: pa.Array | pa.ChunkedArray | int) -> Column:
        """Read and check a file's array, which is the number of rows if it lacks this column."""
        sample = self._samples[0]
        if isinstance(array, int):
            return self._nulls(f"{self.name} (no such column in {file})", array)
        if not has_value(array):
            return self._nulls(self.name, len(array))
        current = _Sample(file, array.type, read_column(self.name, array))
        if current.holds == _RAGGED:
            raise InputError(f"{self.name} holds {_contrast(current)}. Pad them to one length.")
        if clash := [current] if current.holds != sample.holds else self._clash:
            raise InputError(
                f"{self.name} holds {_contrast(sample, *clash)}. Write it with one type and shape "
                "in all files."
            )
        with file.reading([self.name]):
            values = current.column.values()
        if current.column.content == "text" or len(self._samples) == 1:
            return current.column
        return read_column(self.name, self._widened(file, values))

    def _nulls(self, name: str, size: int) -> Column:
        like = self._samples[0].column
        dtype = like.values().dtype if like.content == "text" else bool
        return all_null(name, (size, *like.shape[1:]), dtype)

    @cached_property
    def _largest(self) -> int:
        """The largest magnitude of an integer, or 0 if NumPy would not join them as floats."""
        dtypes = [sample.column.values().dtype for sample in self._samples]
        if np.result_type(*dtypes, np.int64).kind != "f":
            return 0
        long = (
            np.ma.filled(column.values(), 0)
            for sample, dtype in zip(self._samples, dtypes, strict=True)
            if dtype in (np.int64, np.uint64)
            for file in self._by_type[sample.kind]
            for column in file.columns(self.name)
        )
        return max(
            (max(-int(v.min(initial=0)) - 1, int(v.max(initial=0))) for v in long), default=0
        )

    def _widened(self, file: File, values: np.ndarray) -> np.ndarray:
        """Convert numbers to a type that joins those of the other files without rounding."""
        if values.dtype.kind == "f" and self._largest < LARGEST_EXACT:
            return values
        nulls = np.ma.getmaskarray(values) | np.isnan(np.ma.getdata(values))
        exact = np.where(nulls, False, np.ma.getdata(values))
        with np.errstate(invalid="ignore"):
            whole = exact.astype(np.int64 if self._largest < 2**63 else np.uint64)
        if (wrong := whole != exact).any():
            raise InputError(
                f"{self.name} holds {exact[wrong][0]} in {file}, and integers past 2**53 in other "
                "files. No type holds both exactly. Write it with one type in all files."
            )
        return np.ma.masked_array(whole, nulls)


@dataclass(frozen=True, eq=False)
class Parquet:
    """Files that hold one table.

    They are first opened in a fit, where an error in one process reaches the others.
    """

    _open: Callable[[], list[File]]

    @staticmethod
    def at(paths: Sequence[str | os.PathLike[str]]) -> "Parquet":
        """Take files, and folders whose `key=value` subfolders name partitions."""
        locations = [entry for path in paths for entry in listed(os.fspath(path))]
        if len({entry.path for entry in locations}) < len(locations):
            raise InputError("The paths name a file twice, so its rows would count twice.")
        return Parquet(lambda: partitioned(locations))

    @staticmethod
    def of(dataset: ds.Dataset) -> "Parquet":
        return Parquet(lambda: fragments(dataset))

    @cached_property
    def _files(self) -> list[File]:
        # The types of an empty file are arbitrary.
        return [file for file in self._open() if next(file.batches([]), None) is not None]

    @cached_property
    def _columns(self) -> dict[str, _SharedColumn]:
        names = dict.fromkeys(name for file in self._files for name in file.types)
        return {name: _SharedColumn(name, self._files) for name in names}

    def first(self) -> dict[str, Column] | None:
        """Give the first rows, with the columns of all files. Each is read only on use."""
        if not self._files:
            return None
        size = len(next(self._files[0].batches([])))
        return {name: column.head(self._files[0], size) for name, column in self._columns.items()}

    def chunks(self, names: Sequence[str] | None) -> Iterator[dict[str, Column]]:
        """Make one pass over the files, reading the columns in `names`, or all if that is None."""
        names = list(self._columns) if names is None else names
        if self._files and (unknown := [name for name in names if name not in self._columns]):
            raise InputError(
                f"No file has a column {listing(unknown)}. They have {listing(self._columns)}."
            )
        for file in self._files:
            for batch in file.batches([name for name in names if name in file.types]):
                yield {
                    name: self._columns[name].chunk(
                        file, batch[name] if name in file.types else len(batch)
                    )
                    for name in names
                }
