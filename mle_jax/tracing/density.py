"""The user's function, traced for their parameters and columns."""

import functools
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mle_jax.data import Column, Field, InputTable, from_parts
from mle_jax.parameters import Parameters, refusing_training_mode
from mle_jax.results import Array, InputError, Path, refuse_traced, trees
from mle_jax.tracing.complaints import Text, check_is_not_scipys, explain, text_is_used
from mle_jax.tracing.program import Program
from mle_jax.tracing.reuse.caches import recently_made
from mle_jax.tracing.reuse.recognition import recognize
from mle_jax.tracing.reuse.snapshots import snapshot
from mle_jax.tracing.traces import FLOAT64, precision, trace, unjitted

_INT64 = np.dtype(np.int64)
_TRACING_ERRORS = (TypeError, LookupError, ValueError, AttributeError)

# Traces are kept by a snapshot of the function, so an unchanged one is not traced again.
_unchanged = recently_made(16)


@dataclass(frozen=True, eq=False)
class Density:
    """A log-density as it stood when it was traced.

    Attributes:
        program: What it computes.
        constants: The arrays that it closes over, and then the start of each latent leaf.
        fields: The columns that it uses.
        parameters: Its parameters.
        structure: A tree like one row of the data.
        failures: The latest exception that a kernel raised, as text. Other fits may share the
            program, so it is kept here.
        most_turns: An open-ended loop that would take more turns than this gives NaN.
    """

    program: Program
    constants: list[Array]
    fields: tuple[Field, ...]
    parameters: Parameters
    structure: Any
    failures: list[str] = field(default_factory=list)
    most_turns: int = 2**31 - 1

    @property
    def as_written(self) -> "Density":
        """The same density with its program as written, before the rewrites."""
        written, constants = self.program.as_written, self.constants[len(self.program.hoisted) :]
        return replace(self, program=written, constants=[*written.hoisted, *constants])

    def row(self, columns: Sequence[Array]) -> Any:
        """One array for each field, arranged as in the data. Unused columns are None."""
        given = _by_path(self.fields, columns)
        return trees.map_with_path(lambda path, _: given.get(path), self.structure)

    def retracer(self, function: Callable[..., Any], table: InputTable) -> Callable[[], "Density"]:
        """A call that traces its function again at the same types. It keeps none of the table."""
        floats = {field.path for field in self.fields if not field.is_complex} - _kept(self)
        columns = {
            path: Column(c.name, "float" if path in floats else c.content, c.shape, _no_values)
            for path, c in table.columns.items()
        }
        empty = InputTable(table.row, columns, {})
        return functools.partial(Density.trace, function, self.parameters, empty, large=_kept(self))

    @staticmethod
    def trace(
        function: Callable[..., Any],
        parameters: Parameters,
        table: InputTable,
        dtype: np.dtype = FLOAT64,
        large: Collection[Path] = (),
        is_vector: bool = False,
    ) -> "Density":
        """Trace `function(params, row)`, which returns one number unless `is_vector`.

        `large` names columns that hold integers past 2**53 in rows beyond this table.
        """
        check_is_not_scipys(function)
        if not callable(function):
            raise InputError(
                "The first argument must be a function log_density(params, example); "
                f"got {type(function).__name__}."
            )
        with precision(dtype):
            return _Tracer(unjitted(function), parameters, table, dtype, is_vector).density(large)


@dataclass(frozen=True)
class _Tracer:
    """The search for types of the columns at which the user's function can be traced."""

    function: Callable[..., Any]
    parameters: Parameters
    table: InputTable
    dtype: np.dtype
    is_vector: bool

    def density(self, large: Collection[Path]) -> Density:
        """Trace with each column as a float, if the function allows it.

        Booleans add up as `or`, and many operations refuse integers. They keep their type only
        where the function insists, as for an index or `~flag`, and where a float would round them.
        """
        columns = self.table.columns
        whole = [path for path in columns if columns[path].content in ("int", "bool")]
        try:
            density = self._attempt(set())
        except _TRACING_ERRORS:
            density = self._or_complaint(set(whole))
            density = self._widened(density, [path for path in whole if path in _kept(density)])
        used = {field.path for field in density.fields}
        inexact = {path for path in used if not columns[path].exact_as_float()} | {*large}
        # A search in float32 has no integers that long, and needs no exact differences.
        if not inexact or self.dtype != FLOAT64:
            return density
        try:
            # Other whole numbers would round a long one that they are added to.
            beside = used & {*whole} - _kept(density)
            return self._attempt(inexact | _kept(density), as_integers=beside)
        except _TRACING_ERRORS:
            return self._or_complaint(inexact | _kept(density))

    def _widened(self, density: Density, candidates: list[Path]) -> Density:
        """The trace with as many of `candidates` turned to floats as the function takes."""
        unused = self.table.columns.keys() - {field.path for field in density.fields}
        whole = {path for path in unused if self.table.columns[path].content != "float"}
        # The trace with floats alone has already failed.
        if kept := (whole | _kept(density)) - set(candidates):
            with suppress(*_TRACING_ERRORS):
                return self._attempt(kept)
        halves = [candidates[::2], candidates[1::2]] if len(candidates) > 1 else []
        return functools.reduce(self._widened, halves, density)

    def _or_complaint(self, kept: set[Path]) -> Density:
        """The result of `_attempt`, with any error explained to the user."""
        try:
            return self._attempt(kept)
        except InputError:
            raise
        except _TRACING_ERRORS as error:
            self._check_text_is_unused(kept)
            raise explain(error, self.table) from error

    def _check_text_is_unused(self, kept: set[Path]) -> None:
        """If numbers in place of the text cure the error, the text was its cause."""
        text = {path for path, column in self.table.columns.items() if column.content == "text"}
        try:
            fields = self._attempt(kept | text, text_as_numbers=True).fields
        except _TRACING_ERRORS:
            return
        if names := [field.name for field in fields if field.path in text]:
            raise text_is_used(*names)

    def _attempt(
        self, kept: set[Path], text_as_numbers: bool = False, as_integers: Collection[Path] = ()
    ) -> Density:
        """Trace once. The columns in `kept` keep their kind, and the others become floats."""
        fields = [
            Field.of(
                path, column, _INT64 if path in as_integers else self._dtype(column, path in kept)
            )
            for path, column in self.table.columns.items()
            if text_as_numbers or column.content != "text"
        ]

        def log_density(latent: list[Array], point: Array, *values: Array) -> Array:
            given = _by_path(fields, values)
            leaves = (given.get(path, Text(c.name)) for path, c in self.table.columns.items())
            row = trees.with_leaves(self.table.row, leaves)
            params = self.parameters.with_latent(self.parameters.tree(point), latent)
            with refusing_training_mode(params):
                result = self.function(params, row)
            return (result if self.is_vector else one_number(result)).astype(self.dtype)

        point = jax.ShapeDtypeStruct((self.parameters.size,), self.dtype)
        row = (jax.ShapeDtypeStruct(field.shape, field.dtype) for field in fields)
        shells = trees.map_with_path(lambda *_: 0.0, (self.parameters.template, self.table.row))
        state = snapshot(self.function, shells)
        key = state and (state, self.parameters.form, *fields, self.dtype, self.is_vector)
        users, starts = self.function, list(self.parameters.latent.values())
        latent = [jax.ShapeDtypeStruct(start.shape, self.dtype) for start in starts]

        def recognized() -> tuple[Program, list[Array], list[bool]]:
            traced = trace(log_density, latent, point, *row, users=users)[0]
            return recognize(traced, users, len(latent))

        program, constants, is_used = _unchanged(key, recognized)
        for constant in constants:
            refuse_traced("A value that the function closes over", constant)
        used = tuple(compress(fields, is_used))
        constants = [*constants, *(start.astype(self.dtype) for start in starts)]
        return Density(program, constants, used, self.parameters, self.table.row)

    def _dtype(self, column: Column, keep_kind: bool) -> np.dtype:
        if not keep_kind or column.content == "complex":
            return self.dtype
        return np.dtype(bool if column.content == "bool" else f"i{self.dtype.itemsize}")


def _by_path(fields: Sequence[Field], columns: Sequence[Array]) -> dict[Path, Array]:
    """The columns as the user's function takes them."""
    pairs = zip(fields, columns, strict=True)
    return {field.path: from_parts(array) if field.is_complex else array for field, array in pairs}


def _no_values() -> np.ndarray:
    return np.zeros(0, int)


def _kept(density: Density) -> set[Path]:
    """The columns that a density takes as integers or booleans."""
    return {field.path for field in density.fields if field.dtype.kind != "f"}


def one_number(result: object) -> Array:
    """The result of the user's function as a real scalar. Anything else is refused."""
    if not isinstance(result, jax.Array | np.ndarray | np.number | float | int):
        raise InputError(
            f"The function must return one number, the log-density; got {type(result).__name__}."
        )
    result = jnp.asarray(result)
    if result.size != 1:
        raise InputError(
            f"The function must return one number for one example, but returned shape "
            f"{result.shape}. It is given one row, not all the data. Check for `*` in place of "
            "`@`; if the entries are independent parts of one example, return their sum."
        )
    if not jnp.isrealobj(result):
        raise InputError(
            "The function returned a complex number. Return the real log-density: write it in "
            "terms of z.real and z.imag, or of jnp.abs(z - mean)."
        )
    return result.reshape(())
