"""Finding Parquet files, and the partition keys in their paths.

This module imports pyarrow, so import it lazily.
"""

import contextlib
import functools
import operator
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
from pyarrow import fs

from mle_jax.data.columns import Column
from mle_jax.data.readers.series import read_column
from mle_jax.results import InputError, listing

_CHUNK_ROWS = 2**17
_NULL_KEY = "__HIVE_DEFAULT_PARTITION__"
_WRITE_AGAIN = "Write it again, or pass mle.stream a list of the files that can be read"


@contextlib.contextmanager
def _reading(what: object, remedy: str = _WRITE_AGAIN) -> Iterator[None]:
    """Turn Arrow's errors into an `InputError` that names what was being read."""
    try:
        yield
    except (OSError, UnicodeError, pa.ArrowException) as error:
        reason = str(error).strip().rstrip(".")
        raise InputError(f"Cannot read {what}: {reason}. {remedy}.") from None


@dataclass(frozen=True, eq=False)
class File:
    """One file of a table.

    Attributes:
        fragment: Arrow's handle on the file.
        types: The Arrow type of each column and partition key.
        condition: The filter of the user's dataset, if it has one.
    """

    fragment: ds.Fragment
    types: dict[str, pa.DataType]
    condition: ds.Expression | None = None

    def __str__(self) -> str:
        return _name_of(self.fragment)

    def scanner(self, names: Sequence[str], size: int = _CHUNK_ROWS) -> ds.Scanner:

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

    def batches(self, names: Sequence[str], size: int = _CHUNK_ROWS) -> Iterator[pa.RecordBatch]:
        with self.reading(names):
            yield from filter(len, self.scanner(names, size).to_batches())

    def columns(self, name: str, size: int = _CHUNK_ROWS) -> Iterator[Column]:
        """Read one column in chunks, and skip those that hold only nulls."""
        arrays = (batch[name] for batch in self.batches([name], size))
        return (read_column(name, array) for array in arrays if has_value(array))

    def head(self, name: str, size: int) -> pa.ChunkedArray:
        with self.reading([name]):
            return self.scanner([name]).head(size)[name]


def has_value(array: pa.Array | pa.ChunkedArray) -> bool:
    """Whether an array holds anything but nulls."""
    # `null_count` misses a null that a dictionary holds as one of its values.
    return bool(pc.count(array).as_py())


def _name_of(fragment: ds.Fragment) -> str:
    return getattr(fragment, "path", "a table of the dataset")


class _Location(NamedTuple):
    """A file, with the text of each partition key in its path, or None for a null."""

    path: str
    filesystem: fs.FileSystem
    keys: dict[str, str | None]


def listed(path: str) -> list[_Location]:
    """Find the data files at a path, which is a file or a folder, local or a URI."""
    with _reading(path, remedy="Check the path"):
        if "://" in path:
            filesystem, root = fs.FileSystem.from_uri(path)
        else:
            filesystem, root = fs.LocalFileSystem(), Path(path).expanduser().absolute().as_posix()
        kind = filesystem.get_file_info(root).type
        if kind == fs.FileType.File:
            return [_Location(root, filesystem, _keys(root))]
        entries = filesystem.get_file_info(fs.FileSelector(root, True, recursive=True))
    locations = []
    for name in sorted(entry.path for entry in entries if entry.is_file):
        inside = name.removeprefix(root)
        # Writers keep markers, checksums and unfinished work under such names.
        *folders, last = inside.split("/")
        plain = [folder for folder in folders if "=" not in folder]
        if not any(part.startswith(("_", ".")) for part in [*plain, last]):
            locations.append(_Location(name, filesystem, _keys(inside)))
    if not locations:
        raise InputError(f"Cannot read {path}: it is not a Parquet file or a folder with any.")
    return locations


def _keys(path: str) -> dict[str, str | None]:
    """Parse the `key=value` folders of a path."""
    pairs = (folder.split("=", 1) for folder in path.split("/")[:-1] if "=" in folder)
    return {unquote(key): None if text == _NULL_KEY else unquote(text) for key, text in pairs}


def _opened(fragment: ds.Fragment) -> File:
    """Read a file's schema."""
    with _reading(_name_of(fragment)):
        schema = fragment.physical_schema
    if repeated := [name for name, count in Counter(schema.names).items() if count > 1]:
        raise InputError(
            f"{_name_of(fragment)} has several columns called {listing(repeated)}. Give each "
            "column a name of its own."
        )
    return File(fragment, {field.name: field.type for field in schema})


def partitioned(locations: list[_Location]) -> list[File]:
    """Open the files, and give each a column for every key that it has only in its path."""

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
        if added := {key: keys[key][number] for key in at.keys if key not in file.types}:
            tests = (
                ds.field(key) == value if value.is_valid else ds.field(key).is_null()
                for key, value in added.items()
            )
            files[number] = File(
                make(at.path, at.filesystem, functools.reduce(operator.and_, tests)),
                file.types | {key: value.type for key, value in added.items()},
            )
    return files


def _parsed(texts: list[str | None], stored: list[pa.DataType]) -> pa.Array:
    """Parse a key's values, as its type inside the files or else the first type that fits all."""

    array = pa.array(texts, pa.string())
    # Codes such as "01" and "1" must stay apart, but writers spell one float as "1" or "1.0".
    distinct = len({text.lower().removesuffix(".0") for text in texts if text is not None})
    for kind in (*stored, pa.int64(), pa.uint64(), pa.float64(), pa.bool_()):
        with contextlib.suppress(pa.ArrowException):
            values = array.cast(kind.value_type if pa.types.is_dictionary(kind) else kind)
            if kind in stored or len(values.drop_null().unique()) == distinct:
                return values
    return array


def fragments(dataset: ds.Dataset) -> list[File]:
    """Open the files of an Arrow dataset, under its filter and any types that the user gave it."""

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

    def typed(file: File) -> File:
        keys = ds.get_partition_keys(file.fragment.partition_expression)
        known = {name: schema[name] for name in schema if name in keys or condition is not None}
        return replace(file, types=known | file.types | given, condition=condition)

    return list(map(typed, files))
