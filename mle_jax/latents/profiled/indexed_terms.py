"""Terms whose rows reach many parameters by an index: as they are, and with those profiled out."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar, final

import numpy as np

from mle_jax.data import Rows, is_positive_total, no_total
from mle_jax.latents.levels import FADED, FittedLevels
from mle_jax.latents.profiled.indexed_rows import IndexedRows
from mle_jax.latents.profiled.level_fits import LevelFits
from mle_jax.latents.profiled.passes import Derivatives
from mle_jax.likelihood import (
    BlockTerm,
    ClusterSums,
    OverRows,
    PointwiseTerm,
    RowSample,
    Term,
    powers_of_rows,
    sampled_rows,
)
from mle_jax.linalg import Curvature
from mle_jax.parameters import Parameters
from mle_jax.results import Floats, Ints, listing
from mle_jax.runtime import Executables, GradientMode, is_well_conditioned

T = TypeVar("T")
# Resamples of fewer levels give intervals that are much too short.
_FEWEST_UNITS = 20


class LevelsTerm(PointwiseTerm):
    """A term that works on all its rows at once, through their sparse designs."""

    @property
    @abstractmethod
    def indexed(self) -> IndexedRows:
        """The rows, with a sparse design for each predictor."""

    @abstractmethod
    def placed(self, point: Floats) -> Floats:
        """The levels and the shared coordinates at a point, in the order of `indexed`."""

    @abstractmethod
    def directions(self, point: Floats, basis: Floats) -> Floats:
        """The columns of a basis as moves in that order."""

    @property
    @abstractmethod
    def direct(self) -> Ints:
        """The term's own coordinates that are used outside the predictors."""

    def row_hessians(self, point: Floats) -> Floats:
        """Each row's second derivatives, as `Derivatives.in_each` describes them."""
        return self.indexed.passes.downloaded(self.indexed.derivatives(self.placed(point)).in_each)

    def refitted_curvature(self, point: Floats) -> Curvature | None:
        """The Hessian of the levels that it refits at every point, if it has any there."""
        return None

    @abstractmethod
    def _has_scores(self, mode: GradientMode) -> bool:
        """Whether the sparse designs give the scores in this mode."""

    @abstractmethod
    def _in_basis(self, point: Floats, at: Derivatives, basis: Floats) -> Floats:
        """The Hessian in a basis."""

    def outer_products(self, mode: GradientMode, point: Floats, basis: Floats) -> Floats:
        if not self._has_scores(mode):
            return super().outer_products(mode, point, basis)
        rows, count = self.indexed.rows, len(self.indexed.designs)
        scores, weights = self.indexed.passes.scores(self.placed(point)), self.scale * rows.weights

        def total(weights: Floats) -> Floats:
            weighted = weights * scores
            products = weighted[count:] @ scores[count:].T, weighted[:, None] * scores[:count]
            return self._in_basis(point, Derivatives(scores, scores, *products), basis)

        plain = total(weights)
        is_equal = not self.counts.has_unequal_weights
        return np.array([plain if is_equal else total(weights**2 / rows.frequencies), plain])

    def example_scores(self, mode: GradientMode, point: Floats, basis: Floats) -> Floats:
        if not self._has_scores(mode):
            return super().example_scores(mode, point, basis)
        return self.indexed.scores_along(self.placed(point), self.directions(point, basis))

    def cluster_sums(
        self, mode: GradientMode, point: Floats, basis: Floats, consume: Callable[[ClusterSums], T]
    ) -> Iterator[T]:
        import pandas as pd

        if not self._has_scores(mode):
            return super().cluster_sums(mode, point, basis, consume)
        indexed = self.indexed
        codes, labels = pd.factorize(indexed.rows.clusters)
        scores = indexed.passes.scores(self.placed(point)) * indexed.rows.weights
        directions = self.directions(point, basis)
        sums = indexed.on_host.sums_by_code(scores, codes, len(labels), directions)
        return iter([consume(iter([(sums, labels)]))])

    def row_sample(self, mode: GradientMode, point: Floats) -> RowSample | None:
        if not self._has_scores(mode) or not (few := sampled_rows(self)):
            return super().row_sample(mode, point)
        rows = self.indexed.on(few, _places(few.data.held, self.data.held))
        return _LevelsSample(self.data.counts.rows / few.counts.rows, self, rows, point)

    def _joined(
        self, point: Floats, at: Derivatives, value: float, gradient: Floats, basis: Floats | None
    ) -> Floats:
        """Pack the value and gradient, and given a basis the Hessian, as the kernels do."""
        if basis is None:
            return np.append(value, gradient)
        return np.concatenate([[value], gradient @ basis, self._in_basis(point, at, basis).ravel()])


@final
@dataclass(frozen=True, eq=False)
class IndexedTerm(LevelsTerm):
    """A term whose levels are among the parameters of the fit.

    Attributes:
        compiled: The kernels of its reduced program, if the plain term has made them already.
    """

    compiled: Executables | None = None

    @cached_property
    def indexed(self) -> IndexedRows:
        return replace(IndexedRows.of(self), compiled=self.compiled)

    @property
    def direct(self) -> Ints:
        return self.indexed.coordinates[self.indexed.direct]

    def placed(self, point: Floats) -> Floats:
        return np.append(point, 0.0)[self.indexed.coordinates]

    def directions(self, point: Floats, basis: Floats) -> Floats:
        return np.vstack([basis, np.zeros(basis.shape[1])])[self.indexed.coordinates]

    def with_rows(self, rows: Rows) -> "IndexedTerm":
        return IndexedTerm(**super().with_rows(rows).as_fields())

    def resampled(self, times: Floats) -> "IndexedTerm":
        """A row that was not drawn is left out, since it may be impossible at the refit."""
        rows = super().resampled(times).data.held
        return self.with_rows(rows[np.flatnonzero(times)])

    def check_totals(self) -> None:
        """Refuse a level whose signed weights have no positive total, and so no maximum."""
        if (weights := self.data.held.weights).min() >= 0:
            return
        for codes, places, _ in self.indexed.layout.factors:
            totals, squares = (np.bincount(codes, w, len(places)) for w in (weights, weights**2))
            is_wrong = ~is_positive_total(totals, squares) & (squares > 0) & (places >= 0)
            coordinates = self.indexed.coordinates[places[is_wrong]]
            if len(coordinates := coordinates[coordinates >= 0]):
                parameters = self.density.parameters
                names = (parameters.names[entry] for entry in parameters.entry_of[coordinates])
                raise no_total(f" in the rows of {listing(names, most=5)}")

    def _value_at(self, point: Floats) -> float:
        return self.indexed.passes.loss(self.placed(point))

    def _summed(self, kernel: str, mode: GradientMode, points: Floats, *bases: Floats) -> Floats:
        if mode != "reverse" or not all(map(is_well_conditioned, bases)):
            return self.plain.summed(kernel, mode, points, *bases)
        return super()._summed(kernel, mode, points, *bases)

    def _derivatives_at(self, point: Floats, basis: Floats | None = None) -> Floats:
        at = self.indexed.derivatives(self.placed(point), second=basis is not None)
        places = self.indexed.coordinates + 1
        gradient: Any = np.bincount(places, self.indexed.gradient(at), len(point) + 1)[1:]
        return self._joined(point, at, at.loss, gradient, basis)

    def _has_scores(self, mode: GradientMode) -> bool:
        return mode == "reverse"

    def _in_basis(self, point: Floats, at: Derivatives, basis: Floats) -> Floats:
        directions = self.directions(point, basis)
        return directions.T @ self.indexed.curvature(at).matvec(directions)


@final
@dataclass(frozen=True, eq=False)
class ProfiledTerm(LevelsTerm):
    """A function of the shared coordinates alone, with the levels refitted at each point."""

    levels: LevelFits

    is_sum_over_rows = False

    @staticmethod
    def over(levels: LevelFits, shared: Parameters) -> "ProfiledTerm":
        """The term of the rows of `levels`, as a function of the `shared` parameters."""
        term = levels.rows.term
        density = replace(term.density, parameters=shared)
        summand = term.summand._replace(density=density, is_smooth=True)
        return replace(ProfiledTerm(**term.as_fields(), levels=levels), summand=summand)

    @property
    def indexed(self) -> IndexedRows:
        return self.levels.rows

    @property
    def n_levels(self) -> int:
        return len(self.indexed.layout)

    @property
    def direct(self) -> Ints:
        return self.indexed.direct - self.n_levels

    def row_hessians(self, point: Floats) -> Floats:
        if (state := self.levels.at(point)) is None:
            return super().row_hessians(point)
        return self.indexed.passes.downloaded(state.at.in_each)

    def refitted_curvature(self, point: Floats) -> Curvature | None:
        state = self.levels.at(point)
        return state and self.levels.curvature(state).inner

    def fitted_levels(self, point: Floats) -> FittedLevels | None:
        if (state := self.levels.at(point)) is None:
            return None
        curvature = self.levels.curvature(state)
        of_rows = abs(np.diagonal(self.row_hessians(point)))
        signs, has_faded = curvature.inner.signs(), (of_rows < FADED * of_rows.mean()).any()
        return FittedLevels(
            (self.indexed.layout.coordinates - len(point)).clip(-1),
            self.levels.final_point(state)[: self.n_levels],
            curvature.inner.flat_direction(),
            None if np.isnan(signs).any() else int((signs != 0).sum()),
            self.levels.runaways(state) if has_faded else np.zeros(self.n_levels, bool),
            curvature.inner.solve,
            lambda basis: curvature.response @ basis,
        )

    @cached_property
    def singletons(self) -> Ints:
        """The rows that are alone in a level, or become so once other such rows are gone."""
        rows = self.indexed.rows
        is_single, count = np.zeros(len(rows), bool), -1
        while self.summand.kind == "example" and count != (count := is_single.sum()):
            for factor in self.indexed.layout.factors:
                examples = factor.sums(rows.frequencies * ~is_single)
                if (is_alone := examples == 1).any():
                    is_single |= is_alone[factor.codes]
        return np.flatnonzero(is_single)

    def unit_codes(self, rows: Rows) -> Ints | None:
        """Without clusters, many short levels are the units, since a resample would split them.

        Splitting L levels moves a scale by about L / sqrt(2 n) standard errors.
        """
        codes = max((factor.codes for factor in self.indexed.layout.factors), key=np.max)
        count = codes.max() + 1
        are_short = count >= _FEWEST_UNITS and 2 * count**2 > rows.frequencies.sum()
        if rows.clusters is None and self.summand.kind == "example" and are_short:
            return codes
        return super().unit_codes(rows)

    def resampled(self, times: Floats) -> "ProfiledTerm":
        """Every row stays, so that the levels keep their layout. A level without weight is flat."""
        rows = replace(self.indexed, term=self.indexed.term.plain.resampled(times))
        return ProfiledTerm.over(self.levels.on(rows), self.density.parameters)

    def _value_at(self, point: Floats) -> float:
        state = self.levels.at(point)
        return state.value if state else np.nan

    def rounding_effects(self, points: Floats) -> Floats:
        """Zeros: the effects are unknown, since this term's points are not the program's."""
        return np.zeros((len(points), 2))

    def per_row(self, kernel: str, point: Floats) -> Iterator[tuple[Rows, np.ndarray]]:
        assert kernel == "rows"
        yield self.indexed.rows, self.indexed.passes.logs(self.placed(point))

    def placed(self, point: Floats) -> Floats:
        state = self.levels.at(point)
        return state.point if state else np.append(self.levels.start[: -len(point)], point)

    def directions(self, point: Floats, basis: Floats) -> Floats:
        """Each direction moves the levels as refitting would."""
        if (state := self.levels.at(point)) is None:
            return np.full((len(self.indexed.coordinates), basis.shape[1]), np.nan)
        return np.vstack([self.levels.curvature(state).response @ basis, basis])

    def _has_scores(self, mode: GradientMode) -> bool:
        return True

    def _derivatives_at(self, point: Floats, basis: Floats | None = None) -> Floats:
        if (state := self.levels.at(point)) is None:
            return np.full(1 + len(point) + (0 if basis is None else basis.size), np.nan)
        # The levels are a short step from their best, which this allows for.
        curvature = state.curvature if basis is None else self.levels.curvature(state)
        inner, shared = np.split(state.gradient, [len(self.indexed.layout)])
        return self._joined(
            point, state.at, state.value, shared + inner @ curvature.response, basis
        )

    def _in_basis(self, point: Floats, at: Derivatives, basis: Floats) -> Floats:
        return self.indexed.hessian_along(at, self.directions(point, basis))


def with_designs(term: Term) -> LevelsTerm:
    """A term that has predictors, as one that works on all its rows through their designs."""
    if isinstance(term, LevelsTerm):
        return term
    if isinstance(term, BlockTerm) and term.executables.on_cpu:
        return IndexedTerm(**term.as_fields(), compiled=term.executables.reduced)
    return IndexedTerm(**term.as_fields())


@final
@dataclass(frozen=True, eq=False)
class _LevelsSample(RowSample):
    """Some rows with levels. Absorbed ones move in a straight line, as a refit's first step."""

    term: LevelsTerm
    rows: IndexedRows
    point: Floats

    def totals(self, over_rows: OverRows, fits: Ints, moves: Floats) -> Floats:
        places = self.term.placed(self.point) + self.term.directions(self.point, moves[0].T).T
        return over_rows(self.rows.rows.weights, *map(self.rows.passes.logs, places))[None]

    def score_powers(self, directions: Floats) -> Floats:
        placed = self.term.placed(self.point), self.term.directions(self.point, directions[0].T)
        return powers_of_rows(self.rows.rows, self.rows.scores_along(*placed))[None]


def _places(some: Rows, every: Rows) -> Ints | slice:
    """The index of each of some rows among all rows."""
    if len(some) == len(every):
        return slice(None)
    if isinstance(every.numbers, range) and every.numbers == range(len(every)):
        return some.positions
    order = np.argsort(every.positions, kind="stable")
    return order[np.searchsorted(every.positions, some.positions, sorter=order)]
