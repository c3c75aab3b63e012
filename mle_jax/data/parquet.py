"""Parquet files and Arrow datasets, read in chunks.

An Arrow dataset casts every file to the types of the first, which loses values. Here each file is
read in its own types.
"""

import contextlib
import functools
import operator
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np

from mle_jax.data.columns import Column, Content, all_null, deferred
from mle_jax.results import InputError, listing

_CHUNK_ROWS = 2**17
# Rows read from a column whose type does not show what it holds.
_SAMPLE_ROWS = 2**10
_NULL_KEY = "__HIVE_DEFAULT_PARTITION__"
_RAGGED = "lists of different lengths"
_WRITE_AGAIN = "Write it again, or pass mle.stream a list of the files that can be read"


@contextlib.contextmanager
def _reading(what: object, remedy: str = _WRITE_AGAIN) -> Iterator[None]:
    import pyarrow as pa

    try:
        yield
    except (OSError, UnicodeError, pa.ArrowException) as error:
        reason = str(error).strip().rstrip(".")
        raise InputError(f"Cannot read {what}: {reason}. {remedy}.") from None


@dataclass(frozen=True, eq=False)
class _File:
    """An Arrow fragment, the type of each column and partition key, and a filter for its rows."""

    fragment: Any
    types: dict[str, Any]
    condition: Any = None

    def __str__(self) -> str:
        return _name_of(self.fragment)

    def scanner(self, names: Sequence[str], size: int = _CHUNK_ROWS) -> Any:
        import pyarrow as pa
        import pyarrow.dataset as ds

        # Arrow's threads would read ahead without limit.
        return self.fragment.scanner(
            schema=pa.schema(self.types),
            columns={name: ds.field(name) for name in names},
            filter=self.condition,
            batch_size=size,
            batch_readahead=0,
            fragment_readahead=0,
            use_threads=False,
        )

    def reading(self, names: Sequence[str]) -> contextlib.AbstractContextManager[None]:
        return _reading(f"{listing(names)} in {self}" if names else self)

    def batches(self, names: Sequence[str], size: int = _CHUNK_ROWS) -> Iterator[Any]:
        with self.reading(names):
            yield from filter(len, self.scanner(names, size).to_batches())

    def columns(self, name: str, size: int = _CHUNK_ROWS) -> Iterator[Column]:
        """The chunks of one column that hold any value."""
        arrays = (batch[name] for batch in self.batches([name], size))
        return (Column.read(name, array) for array in arrays if _has_value(array))

    def head(self, name: str, size: int) -> Any:
        with self.reading([name]):
            return self.scanner([name]).head(size)[name]


def _has_value(array: Any) -> bool:
    import pyarrow.compute as pc

    # `null_count` misses a null that a dictionary holds as one of its values.
    return bool(pc.count(array).as_py())


def _name_of(fragment: Any) -> str:
    return getattr(fragment, "path", "a table of the dataset")


class _Sample(NamedTuple):
    """Some rows of a column in one file, or none if its Arrow type `kind` shows what it holds."""

    file: _File
    kind: Any
    column: Column

    @property
    def holds(self) -> str:
        """Words that are the same for all types that can share a column."""
        import pyarrow as pa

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


def _empty(name: str, kind: Any) -> Column:
    import pyarrow as pa

    return Column.read(name, pa.chunked_array([], kind))


def _contrast(*samples: _Sample) -> str:
    return " but ".join(f"{sample.holds} in {sample.file}" for sample in samples)


@dataclass(frozen=True, eq=False)
class _SharedColumn:
    """One column across all files."""

    name: str
    files: list[_File]

    @cached_property
    def _by_type(self) -> dict[Any, list[_File]]:
        found: dict[Any, list[_File]] = {}
        for file in self.files:
            if self.name in file.types:
                found.setdefault(file.types[self.name], []).append(file)
        return found

    @cached_property
    def _samples(self) -> list[_Sample]:
        """One for each type. Values are read only where the types leave a question open."""
        typed = [
            _Sample(fs[0], kind, _empty(self.name, kind)) for kind, fs in self._by_type.items()
        ]
        holds, contents = {s.holds for s in typed}, {s.column.content for s in typed}
        lacks_length = any(0 in s.column.shape[1:] for s in typed)
        if len(holds) == 1 and not lacks_length and not contents >= {"bool", "int"}:
            return typed
        # A type with only nulls has no say, since writers give those an arbitrary one.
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
        """The type that a function may insist on. Each chunk is later checked to fit it."""
        found = {sample.column.content for sample in self._samples}
        if "bool" in found:
            # Booleans that other files store as 0 and 1 stay booleans, so that `~flag` holds.
            whole = (s.column.values() for s in self._samples if s.column.content == "int")
            if all(np.isin(np.ma.filled(values, 0), (0, 1)).all() for values in whole):
                return "bool"
        return "int" if "int" in found else self._samples[0].column.content

    def head(self, file: _File, size: int) -> Column:
        """The first rows of a file, as a column that shows what all files hold."""
        sample, clash = self._samples[0], self._clash

        def read() -> Column:
            return self.chunk(file, file.head(self.name, size) if self.name in file.types else size)

        if clash or sample.holds == _RAGGED:
            # A function that uses text is refused by the column's name, which here says where.
            return deferred(f"{self.name} ({_contrast(sample, *clash)})", "text", (size,), read)
        return deferred(self.name, self._content(), (size, *sample.column.shape[1:]), read)

    def chunk(self, file: _File, array: Any) -> Column:
        """An array from a file, or the number of rows if the file lacks this column."""
        sample = self._samples[0]
        if isinstance(array, int):
            return self._nulls(f"{self.name} (no such column in {file})", array)
        if not _has_value(array):
            return self._nulls(self.name, len(array))
        found = _Sample(file, array.type, Column.read(self.name, array))
        if found.holds == _RAGGED:
            raise InputError(f"{self.name} holds {_contrast(found)}. Pad them to one length.")
        if clash := [found] if found.holds != sample.holds else self._clash:
            raise InputError(
                f"{self.name} holds {_contrast(sample, *clash)}. Write it with one type and shape "
                "in all files."
            )
        with file.reading([self.name]):
            values = found.column.values()
        if found.column.content == "text" or len(self._samples) == 1:
            return found.column
        return Column.read(self.name, self._widened(file, values))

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

    def _widened(self, file: _File, values: np.ndarray) -> np.ndarray:
        """Numbers in a type that joins those of the other files without rounding."""
        if values.dtype.kind == "f" and self._largest < 2**53:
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

    _open: Callable[[], list[_File]]

    @staticmethod
    def at(paths: Sequence[Any]) -> "Parquet":
        """Files, and folders whose `key=value` subfolders name partitions."""
        found = [entry for path in paths for entry in _listed(os.fspath(path))]
        return Parquet(lambda: _partitioned(found))

    @staticmethod
    def of(dataset: Any) -> "Parquet":
        return Parquet(lambda: _fragments(dataset))

    @cached_property
    def _files(self) -> list[_File]:
        # The types of an empty file are arbitrary.
        return [file for file in self._open() if next(file.batches([]), None) is not None]

    @cached_property
    def _columns(self) -> dict[str, _SharedColumn]:
        names = dict.fromkeys(name for file in self._files for name in file.types)
        return {name: _SharedColumn(name, self._files) for name in names}

    def first(self) -> dict[str, Column] | None:
        """The first rows, with the columns of all files. Each column is read only on use."""
        if not self._files:
            return None
        size = len(next(self._files[0].batches([])))
        return {name: column.head(self._files[0], size) for name, column in self._columns.items()}

    def chunks(self, names: Sequence[str] | None) -> Iterator[dict[str, Column]]:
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


class _Location(NamedTuple):
    """A file, with the text of each partition key in its path, or None for a null."""

    path: str
    filesystem: Any
    keys: dict[str, str | None]


def _listed(path: str) -> list[_Location]:
    from pyarrow import fs

    with _reading(path, remedy="Check the path"):
        if "://" in path:
            filesystem, root = fs.FileSystem.from_uri(path)
        else:
            filesystem, root = fs.LocalFileSystem(), Path(path).expanduser().absolute().as_posix()
        kind = filesystem.get_file_info(root).type
        if kind == fs.FileType.File:
            return [_Location(root, filesystem, _keys(root))]
        entries = filesystem.get_file_info(fs.FileSelector(root, True, recursive=True))
    found = []
    for name in sorted(entry.path for entry in entries if entry.is_file):
        inside = name.removeprefix(root)
        # Writers keep markers, checksums and unfinished work under such names.
        *folders, last = inside.split("/")
        plain = [folder for folder in folders if "=" not in folder]
        if not any(part.startswith(("_", ".")) for part in [*plain, last]):
            found.append(_Location(name, filesystem, _keys(inside)))
    if not found:
        raise InputError(f"Cannot read {path}: it is not a Parquet file or a folder with any.")
    return found


def _keys(path: str) -> dict[str, str | None]:
    pairs = (folder.split("=", 1) for folder in path.split("/")[:-1] if "=" in folder)
    return {unquote(key): None if text == _NULL_KEY else unquote(text) for key, text in pairs}


def _opened(fragment: Any) -> _File:
    with _reading(_name_of(fragment)):
        schema = fragment.physical_schema
    if repeated := [name for name, count in Counter(schema.names).items() if count > 1]:
        raise InputError(
            f"{_name_of(fragment)} has several columns called {listing(repeated)}. Give each "
            "column a name of its own."
        )
    return _File(fragment, {field.name: field.type for field in schema})


def _partitioned(locations: list[_Location]) -> list[_File]:
    """The files, each with a column for every key that it has only in its path."""
    import pyarrow.dataset as ds

    # Buffering ahead would hold whole files in memory.
    options = ds.ParquetFragmentScanOptions(pre_buffer=False)
    make = ds.ParquetFileFormat(default_fragment_scan_options=options).make_fragment
    files = [_opened(make(at.path, at.filesystem)) for at in locations]
    keys = {
        key: _parsed(
            [at.keys.get(key) for at in locations],
            [file.types[key] for file in files if key in file.types][:1],
        )
        for key in dict.fromkeys(key for at in locations for key in at.keys)
    }
    for number, (at, file) in enumerate(zip(locations, files, strict=True)):
        if own := {key: keys[key][number] for key in at.keys if key not in file.types}:
            tests = (
                ds.field(key) == value if value.is_valid else ds.field(key).is_null()
                for key, value in own.items()
            )
            files[number] = _File(
                make(at.path, at.filesystem, functools.reduce(operator.and_, tests)),
                file.types | {key: value.type for key, value in own.items()},
            )
    return files


def _parsed(texts: list[str | None], stored: list[Any]) -> Any:
    """A key's values, in its type inside the files or else the first type that parses them all."""
    import pyarrow as pa

    array = pa.array(texts, pa.string())
    # Codes such as "01" and "1" must stay apart, but writers spell one float as "1" or "1.0".
    distinct = len({text.lower().removesuffix(".0") for text in texts if text is not None})
    for kind in (*stored, pa.int64(), pa.uint64(), pa.float64(), pa.bool_()):
        with contextlib.suppress(pa.ArrowException):
            values = array.cast(kind.value_type if pa.types.is_dictionary(kind) else kind)
            if kind in stored or len(values.drop_null().unique()) == distinct:
                return values
    return array


def _fragments(dataset: Any) -> list[_File]:
    """The files of an Arrow dataset, under its filter and any types that the user gave it."""
    import pyarrow.dataset as ds

    # Arrow has no public way to the filter or the fragments of a filtered dataset.
    condition = dataset._scan_options.get("filter")
    with _reading("the dataset", remedy="Check its filter"):
        files = [_opened(fragment) for fragment in dataset._get_fragments(condition)]
    if not files:
        return []
    # An inferred schema has the types of the first file, so any others are the user's.
    inferred = _opened(next(iter(dataset._get_fragments(None)))).types
    schema = {field.name: field.type for field in dataset.schema}
    given = {name: kind for name, kind in schema.items() if inferred.get(name, kind) != kind}

    def typed(file: _File) -> _File:
        keys = ds.get_partition_keys(file.fragment.partition_expression)
        known = {name: schema[name] for name in schema if name in keys or condition is not None}
        return replace(file, types=known | file.types | given, condition=condition)

    return list(map(typed, files))
