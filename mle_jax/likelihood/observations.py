"""A user's term, read: its checked rows, and the summands that cover them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mle_jax.data import (
    Data,
    Groups,
    InputTable,
    Roles,
    Schema,
    Source,
    Units,
    checked_rows,
    unit_numbers,
)
from mle_jax.likelihood.padding import padded_summands, row_fields
from mle_jax.likelihood.summands import Summand, Tracing, no_data
from mle_jax.likelihood.wrappers import Absorbed, FormulaDensity, Grouped, Sequential, Wrapper
from mle_jax.results import InputError, Ints


@dataclass(frozen=True, eq=False, repr=False)
class TermSpec:
    """A log-density with its data, as `mle.term` makes it."""

    log_density: Any
    data: Any
    roles: Roles = Roles()  # noqa: RUF009
    drops_missing: bool = False
    expected_count: Callable[[Any], Any] | None = None

    @property
    def wrapper(self) -> Wrapper | None:
        return self.log_density if isinstance(self.log_density, Wrapper) else None

    @property
    def absorbed(self) -> Absorbed | None:
        can_absorb = isinstance(self.log_density, FormulaDensity | Grouped)
        return self.log_density.absorbed if can_absorb else None

    @property
    def is_series(self) -> bool:
        return isinstance(self.log_density, Sequential)


@dataclass(frozen=True, eq=False)
class Observations:
    """One term of the user's.

    Attributes:
        name: None if it is the only one and was given to `fit`.
        schema: The columns that it uses.
        data: Its checked rows.
        summands: One for each padded length, and then any expected count.
        parts: The data of each summand, in which a whole group or series is one row.
        units: The groups or series, if it has any.
    """

    name: str | None
    spec: TermSpec
    schema: Schema
    data: Data
    summands: tuple[Summand, ...]
    parts: tuple[Data, ...]
    units: Units | None = None

    @staticmethod
    def read(
        name: str | None, spec: TermSpec, tracing: Tracing, rng: np.random.Generator
    ) -> "Observations":
        source = Source(spec.data, spec.roles.given())
        if spec.wrapper:
            return Observations.of_table(name, spec, tracing, in_memory(source))
        summand = tracing.summand(spec.log_density, source.first, name=name)
        schema = Schema(summand.density.fields, spec.drops_missing)
        data = Data.read(source, schema, rng)
        # A stream's first chunk does not show which columns will outgrow a float.
        if any(f.dtype.kind == "f" and f.path in data.large_integers for f in schema.fields):
            summand = tracing.summand(
                spec.log_density, source.first, data.large_integers, name=name
            )
            schema = schema._replace(fields=summand.density.fields)
            data = Data.read(source, schema, rng)
        return Observations(name, spec, schema, data, (summand,), (data,))._with_count(tracing)

    @staticmethod
    def of_table(
        name: str | None,
        spec: TermSpec,
        tracing: Tracing,
        table: InputTable,
        within: Groups | None = None,
    ) -> "Observations":
        """From a table in memory. `within` holds data sets that no group or series spans."""
        if (wrapper := spec.wrapper) is None:
            summand = tracing.summand(spec.log_density, table, name=name)
            schema = Schema(summand.density.fields, spec.drops_missing)
            rows, dropped = checked_rows(table, schema)
            data = Data.of(rows, dropped)
            return Observations(name, spec, schema, data, (summand,), (data,))._with_count(tracing)
        if spec.is_series and spec.expected_count is not None:
            raise InputError("A series has no expected_count. Subtract each step's in the step.")
        member = unit_numbers(table, wrapper.by, None if within is None else within.member)
        schema = Schema(row_fields(wrapper, tracing, table, member), spec.drops_missing)
        rows, dropped = checked_rows(table, schema)
        units = Units.of(rows.on_host(), dropped, member, spec.is_series)
        if not len(units.rows):
            raise no_rows(len(table) if len(dropped) else 0)
        if len(units.rows) < len(rows):
            dropped = np.union1d(dropped, np.setdiff1d(rows.positions, units.rows.positions))
        summands, parts = padded_summands(name, wrapper, tracing, table, schema, units)
        found = Observations(
            name, spec, schema, Data.of(units.rows, dropped), summands, parts, units
        )
        return found._with_count(tracing)

    def _with_count(self, tracing: Tracing) -> "Observations":
        if self.spec.expected_count is None:
            return self
        if self.is_clustered:
            raise InputError(
                "With clusters, each needs its own share of expected_count. Make each cluster a "
                "group with mle.grouped, and subtract its expected count in the function."
            )
        count = tracing.subtracted(self.spec.expected_count, "count", self.name)
        return replace(self, summands=(*self.summands, count), parts=(*self.parts, no_data()))

    def check_rounding(self, sizes: Ints | None = None) -> None:
        self.data.check_rounding(self.schema, sizes)

    @property
    def is_clustered(self) -> bool:
        return self.spec.roles.clusters is not None

    @property
    def is_weighted(self) -> bool:
        return self.spec.roles.sampling_weights is not None

    @property
    def label(self) -> str:
        """What messages call it."""
        return "this fit" if self.name is None else f"term {self.name!r}"


def in_memory(source: Source) -> InputTable:
    """The one table that groups and series need."""
    if not source.in_memory:
        raise InputError(
            "Groups and series need their data in memory, since their rows may lie anywhere. To "
            "stream them, pad them yourself and give each a row."
        )
    return source.first


def no_rows(dropped: int) -> InputError:
    reason = f" once the {dropped:,} with missing values are dropped" if dropped else ""
    return InputError(f"The data has no rows{reason}, or none with a weight above 0.")
