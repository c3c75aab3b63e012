"""A model on its design, with the samplers that say how its data arise."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from mle_jax.data import InputTable, Rows, Schema, Stack, checked_rows
from mle_jax.inference.handle import Handle
from mle_jax.inference.simulation.replicates import Drawn, Replicates
from mle_jax.inference.simulation.samplers import (
    drawing_any,
    of_all_data,
    of_summand,
    samplers_of,
)
from mle_jax.inference.simulation.simulator import Sampler, Simulator
from mle_jax.lazy import sparse
from mle_jax.likelihood import (
    Likelihood,
    Model,
    Observations,
    Summand,
    empty_rows,
    is_effect,
    naming_term,
)
from mle_jax.parameters import Parameters
from mle_jax.results import Floats, InputError, Ints, trees
from mle_jax.runtime import Placement
from mle_jax.tracing import takes

_MOST_ROWS = 10**8
_BYTES_A_CHUNK = 2**20


@dataclass(frozen=True, eq=False)
class Source:
    """The design of one summand, and what draws its rows.

    Attributes:
        covariates: The columns that a conditional sampler is given, in the structure of the data.
        design: The row of each example. A row comes as often as it counts.
    """

    term: Observations
    summand: Summand
    rows: Rows
    covariates: Any
    design: Ints

    @staticmethod
    def of(term: Observations, summand: Summand, rows: Rows, table: InputTable | None) -> "Source":
        density = summand.density
        if table is not None and summand.kind == "example" and not term.spec.has_sets:
            covariates = numeric(table.arrays(rows.positions))
        else:
            pairs = zip(rows.on_host().columns, density.fields, strict=True)
            columns = [np.asarray(column, field.dtype) for column, field in pairs]
            # The row of a model with random effects is a pair, whose second part holds those.
            structure = density.structure[0] if term.spec.mixed else density.structure
            covariates = replace(density, structure=structure).row(columns)
        design = np.repeat(np.arange(len(rows)), rows.frequencies.round().astype(int))
        return Source(term, summand, rows, covariates, design)

    def rows_from(self, examples: Any) -> Rows:
        """Check that drawn examples are complete, and return them as rows with effects of 0."""
        fields, table = self.summand.density.fields, InputTable.read(examples, {})
        if self.term.spec.mixed:
            table = self.term.spec.mixed.with_effects(table)
        try:
            return checked_rows(table, Schema(fields, False))[0]
        except InputError as error:
            fault = str(error).partition(". ")[0].rstrip(".")
            raise InputError(
                "The sampler must return one whole example, with no NaN. Check that the parameters "
                f"are valid and the covariates complete. {fault}."
            ) from None

    @property
    def row_bytes(self) -> int:
        """The memory that one drawn row takes."""
        return sum(8 * math.prod(field.shape) for field in self.summand.density.fields)

    @cached_property
    def width(self) -> int:
        """The number of random effects that a row has."""
        return sum(map(is_effect, self.summand.density.fields))

    @cached_property
    def groups(self) -> Ints:
        """Number the sets of rows that their random effects link, and give that of each row."""
        from scipy.sparse.csgraph import connected_components

        first, *others = self.term.groupings
        labels = first.codes
        for grouping in others:
            shift, size = labels.max() + 1, labels.max() + 1 + len(grouping.labels)
            links = (np.ones(len(labels)), (labels, shift + grouping.codes))
            labels = connected_components(sparse.coo_array(links, (size, size)))[1][labels]
        return labels

    def effects(self, rng: np.random.Generator, drawn: Drawn) -> Floats:
        """Draw standard normal effects for the levels of each data set, and give each row's."""
        assert drawn.copies is not None
        sizes = drawn.stack.sizes
        member, copies = np.repeat(np.arange(len(sizes)), sizes), drawn.copies.max() + 1
        parts = []
        for each in self.term.groupings:
            normals = rng.normal(size=(len(sizes), copies, len(each.labels), math.prod(each.shape)))
            parts.append(normals[member, drawn.copies, each.codes[drawn.origins]])
        return np.hstack(parts)


@dataclass(frozen=True, eq=False)
class Experiment:
    """A model whose data can be drawn again.

    Its unit is what a larger data set has more of: an example, a group that is independent of the
    others, or else the whole experiment.

    Attributes:
        point: The true parameters, in free coordinates.
        sample: The user's sampler, or a dict with one for each term.
        tables: The tables of some terms, whose samplers may read columns that the density does not.
    """

    model: Model
    placement: Placement
    point: Floats
    sample: Any
    tables: Mapping[str | None, InputTable] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for term in self.model.terms:
            spec = term.spec
            if spec.absorbed:
                raise InputError(
                    "A sampler draws each row from the parameters, which do not hold the absorbed "
                    "levels. Write the factor in the formula, as C(name). The bootstrap works "
                    "without sample=."
                )
            is_fixed = spec.whole or spec.is_series or self.parameters.latent
            if spec.is_extended and is_fixed:
                raise InputError(
                    "An expected_count beside a series, mle.whole or latent leaves cannot be "
                    "simulated, since their sampler draws arrays of fixed lengths. Draw the data "
                    "sets yourself, and fit them with mle.fit_many."
                )
            if not term.data.counts.rows:
                raise InputError(
                    f"A simulation needs rows in every term, and {term.label} has none."
                )

    @staticmethod
    def of(handle: Handle, sample: Any, point: Floats | None = None) -> "Experiment":
        """The experiment that gave a fit its data, at the estimates unless `point` is given."""
        handle.require_independent_rows("Simulating from the model", "Leave out sample=.")
        if not handle.is_local:
            raise InputError("A simulation needs all rows in one process's memory.")
        point = handle.solution.point if point is None else point
        return Experiment(handle.model, handle.checked().placement, point, sample)

    @property
    def parameters(self) -> Parameters:
        return self.model.parameters

    @cached_property
    def sources(self) -> list[Source]:
        return [
            Source.of(term, summand, part.held, self.tables.get(term.name))
            for term in self.model.terms
            for summand, part in term.with_data
        ]

    @cached_property
    def unit(self) -> Literal["example", "group", "experiment"]:
        (spec, *others), source = (term.spec for term in self.model.terms), self.sources[0]
        if others or spec.is_extended or spec.whole or self.parameters.latent:
            return "experiment"
        if spec.mixed:
            return "group" if source.groups.any() else "experiment"
        return "group" if spec.wrapper else "example"

    @cached_property
    def units(self) -> list[Ints]:
        """For each source, the number of the unit that each of its examples belongs to."""
        if self.unit == "experiment":
            return [np.zeros(len(each.design), int) for each in self.sources]
        if (source := self.sources[0]).width:
            return [source.groups[source.design]]
        lengths = np.cumsum([0, *(len(each.design) for each in self.sources)])
        return list(map(np.arange, lengths[:-1], lengths[1:]))

    def __len__(self) -> int:
        """The number of units in the design."""
        return int(max(each.max() for each in self.units)) + 1

    def examples(self, source: Source) -> float:
        """The number of rows that the design is expected to give for a source."""
        if not source.term.spec.is_extended:
            return len(source.design)
        # A group or an event stands for the same share of the expected count as of the rows.
        part = self._likelihood.named(source.term.name)
        return len(source.design) * expected_count(part, self.point) / part.n

    @property
    def sizes(self) -> list[float]:
        """The number of rows that each of the model's summands is expected to have."""
        examples = map(self.examples, self.sources)
        return [next(examples) if each.has_data else 1 for each in self.model.summands]

    def sampler(self, source: Source) -> tuple[Sampler, Any]:
        """The sampler of a source's rows and its covariates, as `Simulator` takes them."""
        names, spec = self.model.names, source.term.spec
        sample = samplers_of(self.sample, names)[names.index(source.term.name)]
        used = dict.fromkeys(
            f.path[0] for f in source.term.schema.fields if f.path and not is_effect(f)
        )
        sample = drawing_any(sample, list(used))
        # A sampler that takes no row may still leave a table's covariates as they are.
        has_others = isinstance(source.covariates, Mapping) and len(source.rows) > 1
        if (
            spec.has_groups
            or spec.whole
            or not takes(sample, 2)
            or (has_others and not spec.is_extended)
        ):
            return of_summand(spec, sample), source.covariates
        return sample, None

    def draw(self, rng: np.random.Generator, count: int, size: int | None = None) -> Replicates:
        """Draw `count` data sets of `size` units, by default those of the design.

        A data set takes the whole design as often as it fits, and then units of it at random.
        """
        size = len(self) if size is None else size
        repeats, left = divmod(size, len(self))
        if size / len(self) * sum(map(self.examples, self.sources)) > _MOST_ROWS:
            raise InputError(f"A simulated data set may hold at most {_MOST_ROWS:,} examples.")
        chosen = np.tile(np.arange(len(self)), (count, repeats))
        if left:
            extra = [np.sort(rng.choice(len(self), left, replace=False)) for _ in range(count)]
            chosen = np.hstack([chosen, extra])
        if self.parameters.latent:
            each = self._at_once(rng, count, size)
        else:
            each = [self._of_source(rng, k, chosen) for k in range(len(self.sources))]
        drawn: dict[str | None, list[Drawn]] = {term.name: [] for term in self.model.terms}
        for source, rows in zip(self.sources, each, strict=True):
            drawn[source.term.name].append(rows)
        return Replicates(self.model, drawn, repeats)

    def in_chunks(
        self, rng: np.random.Generator, count: int, size: int | None = None
    ) -> Iterator[Replicates]:
        """Draw data sets that are to be fitted in turn, a few at a time."""
        each = sum(self.examples(source) * source.row_bytes for source in self.sources)
        step = max(1, int(_BYTES_A_CHUNK / (1 + each * (size or len(self)) / len(self))))
        return (self.draw(rng, min(step, count - done), size) for done in range(0, count, step))

    def _of_source(self, rng: np.random.Generator, number: int, chosen: Ints) -> Drawn:
        """Draw the rows of one source, for the units in each row of `chosen`."""
        source, units = self.sources[number], self.units[number]
        counts = np.bincount(units, minlength=len(self))
        if (counts == 1).all():
            origins = source.design[np.argsort(units)][chosen.ravel()]
            sizes, lengths = np.full(len(chosen), chosen.shape[1]), counts[:1]
        else:
            lengths = counts[chosen.ravel()]
            shifts = (counts.cumsum() - counts)[chosen.ravel()] - (lengths.cumsum() - lengths)
            places = np.arange(lengths.sum()) + shifts.repeat(lengths)
            origins = source.design[np.argsort(units, kind="stable")][places]
            sizes = lengths.reshape(chosen.shape).sum(axis=1)
        if source.term.spec.is_extended:
            times = rng.poisson(self.examples(source) / len(source.design), len(origins))
            origins, sizes = origins.repeat(times), times.reshape(len(chosen), -1).sum(axis=1)
        drawn, effects = Drawn(Stack(source.rows, sizes), origins), None
        if source.width:
            copies = np.tile(np.arange(chosen.shape[1]) // len(self), len(chosen))
            effects = source.effects(rng, drawn := drawn._replace(copies=copies.repeat(lengths)))
        with naming_term(source.term.name):
            examples = self.simulators[number].draw(rng, origins, effects)
            return drawn._replace(stack=Stack(source.rows_from(examples), sizes), examples=examples)

    def _at_once(self, rng: np.random.Generator, count: int, size: int) -> list[Drawn]:
        """Draw the rows of all sources by the one sampler of a model with latent leaves."""
        if size != 1:
            raise InputError(
                "Latent leaves tie all rows together, so a data set is the one design. For another "
                "size, give the leaves and the terms that size."
            )
        by_term, drawn = self.simulators[0].draw(rng, np.zeros(count, int)), []
        for source in self.sources:
            length = len(source.design)

            def flat(_: Any, column: np.ndarray, source: Source = source) -> np.ndarray:
                return column if source.term.spec.whole else column.reshape(-1, *column.shape[2:])

            examples = trees.map_with_path(flat, by_term[source.term.name or ""])
            with naming_term(source.term.name):
                rows = (
                    source.rows_from(examples)
                    if source.rows.columns
                    else empty_rows(count * length)
                )
                if len(rows) != count * length:
                    raise InputError(f"The sampler must return {length:,} rows, as the data has.")
            stack = Stack(rows, np.full(count, length))
            drawn.append(Drawn(stack, np.tile(source.design, count), None, examples))
        return drawn

    @cached_property
    def simulators(self) -> list[Simulator]:
        """The compiled sampler of each source, or with latent leaves the one of all."""
        params, simulators = self.parameters.tree(self.point), []
        if self.parameters.latent:
            data = {source.term.name or "": _as_one_row(source) for source in self.sources}
            sample = of_all_data(self.sample, self.model.is_joint)
            return [Simulator(sample, params, data, self.placement)]
        for source in self.sources:
            sample, covariates = self.sampler(source)
            with naming_term(source.term.name):
                simulators.append(
                    Simulator(sample, params, covariates, self.placement, source.width)
                )
        return simulators

    @cached_property
    def _likelihood(self) -> Likelihood:
        return self.model.likelihood(self.placement)


def expected_count(likelihood: Likelihood, point: Floats) -> float:
    """Return the total of the likelihood's expected counts at a point."""
    counts = likelihood.of_kind("count")
    total = counts.at(point) / float(likelihood.unit) if counts.terms else 0.0
    for term in likelihood.terms:
        if density := term.summand.expected:
            total -= Likelihood.of(density, term.data, term.placement).at(point)
    return total


def numeric(columns: Any) -> Any:
    """A tree of columns, with None in place of those that hold no numbers."""
    return trees.map_with_path(lambda _, c: c if c.dtype.kind in "fibc" else None, columns)


def _as_one_row(source: Source) -> Any:
    """All the covariates of a source, with a leading axis of length 1."""
    if source.term.spec.wrapper:
        raise InputError(
            "The sampler of latent leaves draws plain rows, and not groups or series. Write "
            f"{source.term.label} with mle.whole."
        )
    if source.term.spec.whole:
        return source.covariates
    return trees.map_with_path(lambda _, column: column[source.design][None], source.covariates)
