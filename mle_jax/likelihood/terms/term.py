"""`Term`: all that a fit may ask of one part of its objective, however that part is computed."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, ClassVar, Self, TypeAlias, TypeVar

import numpy as np

from mle_jax.data import Counts, Data, Rows
from mle_jax.likelihood.inputs.summands import Summand
from mle_jax.likelihood.terms.row_samples import RowSample
from mle_jax.results import Bools, Floats, Ints, listing
from mle_jax.runtime import GradientMode, Placement, ProcessGroup
from mle_jax.tracing import Density

T = TypeVar("T")
# Sums of weighted scores with their cluster labels, for one block of rows after another.
ClusterSums: TypeAlias = Iterator[tuple[Floats, np.ndarray]]
# One block of rows after another, each with its scores.
Scores: TypeAlias = Iterator[tuple[Rows, Floats]]


@dataclass
class RowCounter:
    """A count of the rows evaluated so far, shared by a likelihood and those made from it."""

    rows: int = 0


@dataclass(frozen=True, eq=False)
class Term(ABC):
    """The negative log-likelihood of a summand on some rows, or a penalty.

    Arguments called `points` and `bases`, and the results for them, have a leading axis of fits.
    A method that a subclass does not override is answered by the `plain` term.

    Attributes:
        data: The rows that this process holds.
        counts: The counts of the rows of all processes.
        scale: The factor that multiplies its values and derivatives.
        is_sum_over_rows: Whether each row adds a part that no other row affects. Only then can a
            sample of the rows stand for them all, and many resamples be refitted as one batch.
        has_row_densities: Whether a row has a log-density and a score of its own. Rows that share
            a random effect do not.
    """

    summand: Summand
    data: Data
    placement: Placement
    counts: Counts
    processes: ProcessGroup
    scale: float
    counter: RowCounter

    is_sum_over_rows: ClassVar[bool] = True
    has_row_densities: ClassVar[bool] = True

    def as_fields(self) -> dict[str, Any]:
        """The fields that every kind of term has, to make one of another kind from."""
        return {each.name: getattr(self, each.name) for each in fields(Term)}

    @property
    @abstractmethod
    def plain(self) -> "Term":
        """The same summand as a sum over blocks of rows, with no latent parameter taken out."""

    @property
    def parts(self) -> Sequence["Term"]:
        """The user's terms that it stands for. Only latent leaves join several into one."""
        return [self]

    @property
    def name(self) -> str | None:
        return self.summand.name

    @property
    def density(self) -> Density:
        return self.summand.density

    def describe(self, positions: Ints) -> str:
        """Name some of its rows in a message."""
        rows = f"row{'s' * (len(positions) > 1)} {listing(positions)}"
        kind, where = self.summand.kind, "" if self.name is None else f" of term {self.name!r}"
        return (rows if kind == "example" else f"the {kind} beginning in {rows}") + where

    # Values and derivatives

    @abstractmethod
    def value(self, points: Floats) -> Floats:
        """The negative log-likelihood or the penalty at each point, times `scale`."""

    def summed(self, kernel: str, mode: GradientMode, points: Floats, *bases: Floats) -> Floats:
        """The total of the "gradient" kernel, or given `bases` of the "hessian" kernel."""
        if len(points) > 1:
            return self._summed(kernel, mode, points, *bases)
        # A search begins by asking again for the total that its start was checked with.
        key = kernel, mode, *(array.tobytes() for array in (points, *bases))
        if (total := self._last.get(key)) is None:
            self._last.clear()
            total = self._last[key] = self._summed(kernel, mode, points, *bases)
        return total.copy()

    @abstractmethod
    def _summed(self, kernel: str, mode: GradientMode, points: Floats, *bases: Floats) -> Floats:
        """Compute what `summed` returns: the value, gradient and any Hessian, in one row a fit."""

    @cached_property
    def _last(self) -> dict[tuple[Any, ...], Floats]:
        """The latest result of `summed`, under its arguments."""
        return {}

    def values_on_lines(self, points: Floats) -> Floats:
        """The value at each of several points of each fit."""
        return self.value(points.reshape(-1, points.shape[-1])).reshape(points.shape[:-1])

    def rounding_effects(self, points: Floats) -> Floats:
        """The most that rounding changes each value, and the part that rests on extreme numbers."""
        return self.plain.rounding_effects(points)

    def prepare(self, kernels: Sequence[str], mode: GradientMode, compiles: bool = False) -> None:  # noqa: B027
        """Start compiling kernels that will be needed: if that pays, or with `compiles` anyway."""

    # Costs

    @property
    def is_large(self) -> bool:
        """Whether to save passes by starting on a subsample of the rows. All processes agree."""
        return False

    @property
    def has_costly_rows(self) -> bool:
        """Whether to save Hessians although the rows are too few for a subsample."""
        return False

    @property
    def hessian_cost(self) -> int:
        """Roughly how many gradients take as long as one Hessian."""
        return self.plain.hessian_cost

    @property
    def rows_a_fit(self) -> float:
        """How many examples one fit of a batch evaluates."""
        return self.counts.examples

    @property
    def block_rows(self) -> int:
        """How many rows one call of a kernel takes."""
        return self.plain.block_rows

    @property
    def rows_at_once(self) -> int:
        """How many rows, over all processes, take about as long to evaluate as a single row."""
        return self.plain.rows_at_once

    # Single rows

    def per_row(self, kernel: str, point: Floats) -> Iterator[tuple[Rows, np.ndarray]]:
        """This process's rows, a block at a time in no set order, with a result for each row."""
        return self.plain.per_row(kernel, point)

    def shortfall(self, points: Floats) -> tuple[Floats, Floats]:
        """How many rows have no finite log-density, and the value of the others."""
        return self.plain.shortfall(points)

    def scores(
        self, mode: GradientMode, point: Floats, basis: Floats, consume: Callable[[Scores], T]
    ) -> Iterator[T]:
        """Each example's gradient of its log-density in a whitened basis, a block at a time.

        Each thread hands its blocks to `consume`, so the scores of all rows are never held. Those
        of a series have an axis for its steps.
        """
        return self.plain.scores(mode, point, basis, consume)

    def example_scores(self, mode: GradientMode, point: Floats, basis: Floats) -> Floats:
        """The scores of all this process's examples in one array, in order of position."""
        return self.plain.example_scores(mode, point, basis)

    def outer_products(self, mode: GradientMode, point: Floats, basis: Floats) -> Floats:
        """Sums of the outer products of the examples' scores: by squared weight, and by weight."""
        return self.plain.outer_products(mode, point, basis)

    def cluster_sums(
        self, mode: GradientMode, point: Floats, basis: Floats, consume: Callable[[ClusterSums], T]
    ) -> Iterator[T]:
        """Hand the scores' sums by cluster to `consume`, once for each thread that has blocks."""
        return self.plain.cluster_sums(mode, point, basis, consume)

    def row_sample(self, mode: GradientMode, point: Floats) -> RowSample | None:
        """Some independent examples, spread evenly over this process's, or None if it has none."""
        return self.plain.row_sample(mode, point)

    def independent_examples(self, entries: int) -> float:
        """How many examples `row_sample` stands for, or 0 if checking `entries` costs too much."""
        return self.counts.examples

    def unit_codes(self, rows: Rows) -> Ints | None:
        """The number of the cluster of each of the fit's rows, or None if they are independent."""
        import pandas as pd

        return None if rows.clusters is None else pd.factorize(rows.clusters)[0]

    # Levels that are refitted at every point

    @property
    def n_levels(self) -> int:
        """How many parameters it refits at every point, beside those of the fit."""
        return 0

    @property
    def singletons(self) -> Ints:
        """The rows that are alone in a refitted level. No count of units includes them."""
        return np.zeros(0, int)

    # Other terms like it

    def on(self, rows: Rows, own_blocks: bool = False) -> "Term":
        """The `plain` term on other rows, with the same compiled code unless `own_blocks`."""
        return self.plain.on(rows, own_blocks)

    def resampled(self, times: Floats) -> "Term":
        """The term in which each row counts as often as `times` says, which may be 0."""
        if not self.summand.has_data:
            return self
        rows = self.data.held
        weights = rows.weights / rows.frequencies * times
        return self.with_rows(replace(rows, weights=weights))

    def with_rows(self, rows: Rows) -> "Term":
        """A term of this kind and scale on other rows, all in this process."""
        return replace(replace(self, processes=ProcessGroup()).on(rows), scale=self.scale)

    def with_density(self, density: Density) -> "Term":
        """The `plain` term of another program that takes the same columns, on the same blocks."""
        return self.plain.with_density(density)

    def only(self, fits: Ints) -> Self:
        """The term of some of the fits. Unless each has rows of its own, that is this term."""
        return self

    def reread(self) -> Self:
        """A copy that holds no blocks, and so will read the user's arrays as they then are."""
        return replace(self)

    @property
    def dispersion_coordinates(self) -> Bools:
        """A formula's coordinates that all rows share alike, such as a scale or a cut point."""
        return self.density.parameters.logarithmic
