"""Terms whose rows reach many parameters by an index: as they are, and with those profiled out."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar, final

import numpy as np

from mle_jax.data import Rows
from mle_jax.latent.profiled.indexed_rows import Derivatives, IndexedRows
from mle_jax.latent.profiled.level_fits import LevelFits
from mle_jax.likelihood.terms.by_blocks import Term
from mle_jax.likelihood.terms.pointwise import PointwiseTerm
from mle_jax.parameters import Parameters
from mle_jax.results import Bools, Floats
from mle_jax.runtime import GradientMode, is_well_conditioned

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class IndexedTerm(PointwiseTerm):
    """A `Term` that works on all rows at once, through their sparse designs."""

    @staticmethod
    def like(term: Term) -> "IndexedTerm":
        return IndexedTerm(**term.as_fields())

    @property
    def plain(self) -> Term:
        """The same term by blocks of rows, for any derivative mode, at a higher cost."""
        return Term(**self.as_fields())

    @cached_property
    def indexed(self) -> IndexedRows:
        return IndexedRows.of(self)

    @property
    def is_large(self) -> bool:
        # A subsample would miss levels.
        return False

    def value(self, points: Floats) -> Floats:
        weights = self.indexed.rows.weights
        return -self.scale * np.array([weights @ self.indexed.logs(self.placed(p)) for p in points])

    def _summed(self, kernel: str, mode: GradientMode, points: Floats, *bases: Floats) -> Floats:
        if mode != "reverse" or not all(map(is_well_conditioned, bases)):
            return super()._summed(kernel, mode, points, *bases)
        return np.array(list(map(self._packed, points, *bases)))

    def outer_products(self, mode: GradientMode, point: Floats, basis: Floats) -> Floats:
        if not self._has_scores(mode):
            return super().outer_products(mode, point, basis)
        rows, count = self.indexed.rows, len(self.indexed.designs)
        scores, weights = self.indexed.scores(self.placed(point)), self.scale * rows.weights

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
        self, mode: GradientMode, point: Floats, basis: Floats, consume: Callable[[Any], T]
    ) -> Iterator[T]:
        import pandas as pd

        if not self._has_scores(mode):
            return super().cluster_sums(mode, point, basis, consume)
        indexed = self.indexed
        codes, labels = pd.factorize(indexed.rows.clusters)
        scores = indexed.scores(self.placed(point)) * indexed.rows.weights
        sums = indexed.sums_by_code(scores, codes, len(labels), self.directions(point, basis))
        return iter([consume(iter([(sums, labels)]))])

    def placed(self, point: Floats) -> Floats:
        """A point in the order of `indexed`."""
        return np.append(point, 0.0)[self.indexed.coordinates]

    def directions(self, point: Floats, basis: Floats) -> Floats:
        """The columns of a basis, likewise."""
        return np.vstack([basis, np.zeros(basis.shape[1])])[self.indexed.coordinates]

    def _has_scores(self, mode: GradientMode) -> bool:
        return mode == "reverse"

    def _packed(self, point: Floats, basis: Floats | None = None) -> Floats:
        at = self.indexed.derivatives(self.placed(point), second=basis is not None)
        places = self.indexed.coordinates + 1
        gradient: Any = np.bincount(places, self.indexed.gradient(at), len(point) + 1)[1:]
        return self._joined(point, at, at.loss, gradient, basis)

    def _joined(
        self, point: Floats, at: Derivatives, value: float, gradient: Floats, basis: Floats | None
    ) -> Floats:
        if basis is None:
            return np.append(value, gradient)
        return np.concatenate([[value], gradient @ basis, self._in_basis(point, at, basis).ravel()])

    def _in_basis(self, point: Floats, at: Derivatives, basis: Floats) -> Floats:
        directions = self.directions(point, basis)
        return directions.T @ self.indexed.curvature(at).matvec(directions)


@final
@dataclass(frozen=True, eq=False)
class ProfiledTerm(IndexedTerm):
    """A function of the shared coordinates alone, with the levels refitted at each point."""

    levels: LevelFits

    @staticmethod
    def over(levels: LevelFits, shared: Parameters) -> "ProfiledTerm":
        term = levels.rows.term
        density = replace(term.density, parameters=shared)
        summand = term.summand._replace(density=density, is_smooth=True)
        return replace(ProfiledTerm(**term.as_fields(), levels=levels), summand=summand)

    @property
    def indexed(self) -> IndexedRows:
        return self.levels.rows

    @cached_property
    def singletons(self) -> Bools:
        """The rows that have a level to themselves, once other such rows are gone.

        Their levels fit them perfectly, so they say nothing about the coefficients.
        """
        rows = self.indexed.rows
        is_single, count = np.zeros(len(rows), bool), -1
        while self.summand.kind == "example" and count != (count := is_single.sum()):
            for factor in self.indexed.layout.factors:
                examples = factor.sums(rows.frequencies * ~is_single)
                if (is_alone := examples == 1).any():
                    is_single |= is_alone[factor.codes]
        return is_single

    def value(self, points: Floats) -> Floats:
        states = map(self.levels.at, points)
        return np.array([state.value if state else np.nan for state in states])

    def rounding_effects(self, points: Floats) -> Floats:
        """They are unknown, since its points are not those of the program."""
        return np.zeros((len(points), 2))

    def per_row(self, kernel: str, point: Floats) -> Iterator[tuple[Rows, np.ndarray]]:
        assert kernel == "rows"
        yield self.indexed.rows, self.indexed.logs(self.placed(point))

    def _summed(self, kernel: str, mode: GradientMode, points: Floats, *bases: Floats) -> Floats:
        return np.array(list(map(self._packed, points, *bases)))

    def placed(self, point: Floats) -> Floats:
        state = self.levels.at(point)
        return state.point if state else np.append(self.levels.start[: -len(point)], point)

    def directions(self, point: Floats, basis: Floats) -> Floats:
        """Each moves the levels as refitting would."""
        if (state := self.levels.at(point)) is None:
            return np.full((len(self.indexed.coordinates), basis.shape[1]), np.nan)
        return np.vstack([self.levels.curvature(state).response @ basis, basis])

    def _has_scores(self, mode: GradientMode) -> bool:
        return True

    def _packed(self, point: Floats, basis: Floats | None = None) -> Floats:
        if (state := self.levels.at(point)) is None:
            return np.full(1 + len(point) + (0 if basis is None else basis.size), np.nan)
        # The levels are a short step from their best, which this allows for.
        curvature = state.curvature if basis is None else self.levels.curvature(state)
        own, shared = np.split(state.gradient, [len(self.indexed.layout)])
        return self._joined(point, state.at, state.value, shared + own @ curvature.response, basis)

    def _in_basis(self, point: Floats, at: Derivatives, basis: Floats) -> Floats:
        return self.indexed.hessian_along(at, self.directions(point, basis))
