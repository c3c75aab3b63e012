"""Reading one of the user's terms into checked rows, and the summands that cover them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mle_jax.data import (
    Data,
    Factor,
    Groups,
    InputTable,
    Roles,
    Sampling,
    Schema,
    Source,
    Units,
    checked_rows,
    unit_numbers,
)
from mle_jax.likelihood.inputs.mixed import Grouping, Mixed
from mle_jax.likelihood.inputs.padding import (
    check_unchanged,
    padded_summands,
    row_fields,
    sets_with_effects,
)
from mle_jax.likelihood.inputs.summands import Summand, Tracing, no_data
from mle_jax.likelihood.inputs.whole import Whole, check_complete
from mle_jax.likelihood.inputs.wrappers import (
    Absorbed,
    FormulaDensity,
    Grouped,
    Sequential,
    Wrapper,
)
from mle_jax.results import Floats, InputError, listing


@dataclass(frozen=True, eq=False, repr=False)
class TermSpec:
    """A log-density with its data, as `mle.term` makes it.

    Attributes:
        fitted: The term as a fit has read it, if this is a plan for that fit. Without data of its
            own, the plan takes that term's rows.
    """

    log_density: Any
    data: Any
    roles: Roles = Roles()  # noqa: RUF009
    drops_missing: bool = False
    expected_count: Callable[..., Any] | None = None
    lags: int | None = None
    fitted: "Observations | None" = None

    @property
    def wrapper(self) -> Wrapper | None:
        return self.log_density if isinstance(self.log_density, Wrapper) else None

    @property
    def formula(self) -> FormulaDensity | None:
        """The density of a formula's rows, with or without random effects."""
        density = self.mixed.function if self.mixed else self.log_density
        return density if isinstance(density, FormulaDensity) else None

    @property
    def absorbed(self) -> Absorbed | None:
        density = self.formula or self.log_density
        return density.absorbed if isinstance(density, FormulaDensity | Grouped) else None

    @property
    def absorbed_factors(self) -> tuple[Factor, ...]:
        return self.absorbed.factors if self.absorbed else ()

    def absorbing(self, absorbed: Absorbed) -> "TermSpec":
        """A formula's term with random effects, beside these absorbed factors."""
        function = replace(self.log_density.function, absorbed=absorbed)
        return replace(self, log_density=replace(self.log_density, function=function))

    @property
    def mixed(self) -> Mixed | None:
        return self.log_density if isinstance(self.log_density, Mixed) else None

    @property
    def whole(self) -> Whole | None:
        return self.log_density if isinstance(self.log_density, Whole) else None

    @property
    def has_groups(self) -> bool:
        """Whether its function ties rows together: in groups, in series or by random effects."""
        return isinstance(self.log_density, Wrapper | Mixed)

    @property
    def has_sets(self) -> bool:
        """Whether its function takes several rows at once: a group, a series or a choice set."""
        return isinstance(self.mixed.function if self.mixed else self.log_density, Wrapper)

    @property
    def is_extended(self) -> bool:
        """Whether the number of its rows is random too."""
        return self.expected_count is not None

    @property
    def is_series(self) -> bool:
        return isinstance(self.log_density, Sequential)


@dataclass(frozen=True, eq=False)
class Observations:
    """One of the user's terms, with its rows checked and its function traced.

    Attributes:
        name: Its name in `fit_joint`, or None in `fit`.
        schema: The columns that it uses.
        data: Its checked rows.
        summands: A summand for each padded length, and then one for any expected count.
        parts: The data of each summand, in which a whole group or series is one row.
        units: The groups or series, if it has any.
        groupings: The factors of its random effects, with a code for each of its rows.
        sampling: Its two-way clusters or strata, if it has any.
    """

    name: str | None
    spec: TermSpec
    schema: Schema
    data: Data
    summands: tuple[Summand, ...]
    parts: tuple[Data, ...]
    units: Units | None = None
    groupings: tuple[Grouping, ...] = ()
    sampling: Sampling | None = None

    @staticmethod
    def read(
        name: str | None, spec: TermSpec, tracing: Tracing, rng: np.random.Generator
    ) -> "Observations":
        """Read a term from any kind of data, with its two-way clusters or strata."""
        if spec.fitted and spec.data is None:
            return spec.fitted
        if spec.whole:
            return Observations._of_whole(name, spec, tracing)
        source = Source(spec.data, spec.roles.given())
        if spec.roles.is_complex and (spec.mixed or not source.in_memory):
            raise InputError(
                "Two-way clusters and strata need their rows in memory, and no random effects."
            )
        if spec.mixed:
            return Observations._with_effects(name, spec, tracing, source)
        if not (spec.wrapper or source.in_memory):
            return Observations._of_stream(name, spec, tracing, source, rng)
        term = Observations.of_table(name, spec, tracing, in_memory(source))
        return term._with_sampling(source.first) if spec.roles.is_complex else term

    def _with_sampling(self, table: InputTable) -> "Observations":
        """The term with the two-way clusters or strata of its table."""
        by = self.spec.wrapper.by if self.spec.wrapper else None
        sampling = Sampling.of(
            table, np.arange(len(table)) if by is None else unit_numbers(table, by)
        )
        if units := self.units:
            for codes in sampling.ways:
                units.check_constant("A cluster or stratum", "group", codes[units.rows.positions])
        return replace(self, sampling=sampling)

    @staticmethod
    def _of_whole(name: str | None, spec: TermSpec, tracing: Tracing) -> "Observations":
        """Read a term whose one example is all of its data."""
        if roles := spec.roles.given():
            raise InputError(f"mle.whole has no rows for {listing(roles)} to apply to.")
        function, table = spec.log_density.of_one_row(spec.data)
        fields = {"name": name, "kind": "whole", "examples_a_row": spec.log_density.n}
        summand = tracing.summand(function, table, **fields)
        check_complete([table.columns[field.path] for field in summand.density.fields])
        schema = Schema(summand.density.fields, False)
        data = Data.of(*checked_rows(table, schema))
        return Observations(name, spec, schema, data, (summand,), (data,))._with_count(tracing)

    @staticmethod
    def _of_stream(
        name: str | None, spec: TermSpec, tracing: Tracing, source: Source, rng: np.random.Generator
    ) -> "Observations":
        """Read a term of single rows from a stream or a memory map."""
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
        """Read a term from a table. `within` holds data sets that no group or series spans."""
        if (wrapper := spec.wrapper) is None:
            summand = tracing.summand(spec.log_density, table, name=name)
            schema = Schema(summand.density.fields, spec.drops_missing)
            rows, dropped = checked_rows(table, schema)
            data = Data.of(rows, dropped)
            return Observations(name, spec, schema, data, (summand,), (data,))._with_count(tracing)
        if isinstance(wrapper, Sequential) and spec.is_extended:
            wrapper = wrapper.counting(spec.expected_count)
        member = unit_numbers(table, wrapper.by, None if within is None else within.member)
        schema = Schema(row_fields(wrapper, tracing, table, member), spec.drops_missing)
        rows, dropped = checked_rows(table, schema)
        units = Units.of(rows.on_host(), dropped, member, spec.is_series)
        if not len(units.rows):
            raise no_rows(len(table) if len(dropped) else 0)
        if len(units.rows) < len(rows):
            dropped = np.union1d(dropped, np.setdiff1d(rows.positions, units.rows.positions))
        buckets = units.buckets()
        if spec.absorbed:
            # Levels are refitted within one summand.
            buckets = [(buckets[-1][0], np.arange(len(units.sizes)))]
        summands, parts = padded_summands(name, wrapper, tracing, table, schema, units, buckets)
        data = Data.of(units.rows, dropped)
        return Observations(name, spec, schema, data, summands, parts, units)._with_count(tracing)

    @staticmethod
    def _with_effects(
        name: str | None, spec: TermSpec, tracing: Tracing, source: Source
    ) -> "Observations":
        """Read a term with random effects. Its summand is the density where those are 0."""
        if spec.roles.weighting or spec.expected_count is not None:
            raise InputError(
                "Random effects take no sampling_weights, signed_weights or expected_count. "
                "freq_weights may count identical rows of a group."
            )
        if not source.in_memory:
            raise InputError("Random effects need their data in memory, and not as a stream.")
        mixed, groupings = spec.log_density, spec.log_density.read(source.first)
        if isinstance(mixed.function, Grouped):
            term = Observations._of_sets(name, spec, tracing, source.first)
        else:
            plain, table = replace(spec, log_density=mixed.of_row), mixed.with_effects(source.first)
            term = Observations.of_table(name, plain, tracing, table)
        if not term.data.counts.rows:
            raise no_rows(term.data.counts.dropped)
        (summand,), (part,) = term.summands, term.parts
        for paths, grouping in zip(mixed.paths, groupings, strict=True):
            if not {*paths} <= {field.path for field in summand.density.fields}:
                raise InputError(f"The function does not use the effects of {grouping.name}.")
            if units := term.units:
                units.check_constant(grouping.name, "set", grouping.codes[units.rows.positions])
        return replace(
            term,
            spec=spec,
            summands=(summand._replace(is_smooth=True),),
            groupings=tuple(each.of_rows(part.held.positions) for each in groupings),
        )

    @staticmethod
    def _of_sets(
        name: str | None, spec: TermSpec, tracing: Tracing, table: InputTable
    ) -> "Observations":
        """Read a term whose examples are sets of rows, each of which shares its random effects."""
        mixed: Mixed = spec.log_density
        term = Observations.of_table(name, replace(spec, log_density=mixed.at_zero), tracing, table)
        assert term.units is not None
        summand, rows = sets_with_effects(name, mixed, tracing, table, term.schema, term.units)
        return replace(term, summands=(summand,), parts=(Data.of(rows),))

    def _with_count(self, tracing: Tracing) -> "Observations":
        """The term with a summand added for any expected count. A series holds its own."""
        if not self.spec.is_extended or self.spec.is_series:
            return self
        if self.is_clustered:
            raise InputError(
                "With clusters, each needs its own share of expected_count. Make each cluster a "
                "group with mle.grouped, and subtract its expected count in the function."
            )
        count = tracing.subtracted(self.spec.expected_count, "count", self.name)
        return replace(self, summands=(*self.summands, count), parts=(*self.parts, no_data()))

    def on_units_of(self, table: InputTable, point: Floats) -> "Observations":
        """The fitted term of groups or series on other rows, without a count's own summand."""
        summand, wrapper = self.summands[0], self.spec.wrapper
        if not (isinstance(wrapper, Grouped) and wrapper.is_formula):
            # New groups or series have other lengths, so the function is traced again for them.
            self._check_units_unchanged(point)
        tracing = Tracing(summand.density.parameters, with_steps=True)
        spec = self.spec if self.spec.is_series else replace(self.spec, expected_count=None)
        return Observations.of_table(None, spec, tracing, table)

    def check_unchanged(self, again: "Observations", point: Floats) -> None:
        """Refuse the same term read on other data, if its functions have changed since."""
        if self.spec.wrapper:
            self._check_units_unchanged(point)
        elif not self.spec.whole:
            old, new = (term.summands[0].density for term in (self, again))
            check_unchanged("The log-density", old, new, self.parts[0].held, point)
        if not self.summands[-1].has_data:
            old, new = (term.summands[-1].density for term in (self, again))
            check_unchanged("The expected count", old, new, self.parts[-1].held, point)

    def _check_units_unchanged(self, point: Floats) -> None:
        summand, part = max(self.with_data, key=lambda pair: pair[1].counts.rows)
        if part.counts.rows:
            assert summand.retraced is not None
            check_unchanged(
                "The log-density", summand.density, summand.retraced(), part.held, point
            )

    @property
    def with_data(self) -> list[tuple[Summand, Data]]:
        """Each summand that has data, with that data."""
        return [pair for pair in zip(self.summands, self.parts, strict=True) if pair[0].has_data]

    @property
    def is_clustered(self) -> bool:
        return self.spec.roles.is_clustered

    @property
    def is_weighted(self) -> bool:
        return self.spec.roles.weighting is not None

    @property
    def label(self) -> str:
        """The words by which messages name the term."""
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
