"""A term whose random effects are integrated out."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar, final

import numpy as np

from mle_jax.data import Rows
from mle_jax.latents.integrated.absorbed_levels import resampled_levels
from mle_jax.latents.integrated.cells import Cells
from mle_jax.latents.integrated.conditional import ConditionalRows
from mle_jax.latents.integrated.marginal import Marginal
from mle_jax.latents.integrated.marginal_term import STEP, MarginalTerm
from mle_jax.latents.integrated.quadrature import MOST_EFFECTS_ON_A_GRID, node_count
from mle_jax.latents.levels import FittedLevels
from mle_jax.likelihood import ClusterSums, OverRows, RowSample, Term
from mle_jax.likelihood.inputs.mixed import Grouping, Mixed
from mle_jax.likelihood.inputs.observations import Observations
from mle_jax.likelihood.likelihood import Likelihood
from mle_jax.linalg import HESSIAN_UP_TO
from mle_jax.results import Bools, CovType, Floats, InputError, Ints, listing
from mle_jax.runtime import GradientMode

T = TypeVar("T")
# This is the step of a central difference of values, in standard errors.
_STEP_OF_VALUES = 1e-3
# A subsample needs this many groups for each parameter to give a useful start.
_GROUPS_A_PARAMETER = 20
# At most this many entries have their errors compared, since each takes a search for the modes.
_MOST_JUDGED = 20
# These limit the nodes of one level, the nodes times the cells (memory), and the nodes times the
# rows (time).
_MOST_NODES = 2**15, 2**25, 2**29


@final
@dataclass(frozen=True, eq=False, kw_only=True)
class IntegratedTerm(MarginalTerm):
    """A term with its random effects integrated out. Results for single rows have them at 0.

    Attributes:
        groupings: The factors in the order of the cells, where the one with most levels is first.
        places: The index in `groupings` of each factor, in the order that the user wrote them.
    """

    mixed: Mixed
    groupings: tuple[Grouping, ...]
    places: Ints
    marginal: Marginal

    @staticmethod
    def over(
        term: Term, observations: Observations, refits_levels: bool = True
    ) -> "IntegratedTerm":
        """Integrate the effects out of a plain term, by Laplace's method until `with_nodes`.

        Without `refits_levels`, the points of its `marginal` must include any absorbed levels.
        """
        mixed = observations.spec.log_density
        order = np.argsort([-len(each.labels) for each in observations.groupings], kind="stable")
        groupings = tuple(observations.groupings[k] for k in order)
        paths = [mixed.paths[k] for k in order]
        codes = [each.codes for each in groupings]
        held, absorbed = term.data.held, observations.spec.absorbed
        absorbed = absorbed and absorbed.of_rows(held.positions)
        rows = ConditionalRows(
            term.density, held, paths, codes, absorbed, term.counter, term.placement
        )
        _check_size(rows, groupings)
        if not (is_gaussian := rows.is_quadratic(term.density.parameters.start)):
            rows.prepare("shift")
        marginal, places = Marginal(rows, is_gaussian), np.argsort(order)
        marginal = marginal.completed(mixed.is_restricted) if refits_levels else marginal
        result = IntegratedTerm(
            **term.as_fields(), mixed=mixed, groupings=groupings, places=places, marginal=marginal
        )
        if (mixed.nodes or 1) > 1 and not (result.suits_quadrature and result.fits(mixed.nodes)):
            raise InputError(
                f"Quadrature needs one grouping factor with at most {MOST_EFFECTS_ON_A_GRID} "
                f"effects, and at most {_MOST_NODES[0]:,} nodes in all, or fewer on large data. "
                "Leave out nodes=."
            )
        return result

    @property
    def cells(self) -> Cells:
        return self.marginal.rows.cells

    @property
    def direct(self) -> Ints:
        return self.marginal.rows.direct

    @property
    def dispersion_coordinates(self) -> Bools:
        return np.isin(np.arange(self.density.parameters.size), self.direct)

    @property
    def n_levels(self) -> int:
        return self.marginal.levels.rank if self.marginal.levels else 0

    def fitted_levels(self, point: Floats) -> FittedLevels | None:
        levels, modes = self.marginal.levels, self.marginal.modes(point)
        if levels is None or not modes.are_found:
            return None
        precision, (count, width) = levels.precision(modes), levels.shape

        def responses(basis: Floats) -> Floats:
            moved = (self.marginal.modes(point + STEP * axis, modes).point for axis in basis.T)
            return np.transpose([(each - modes.point)[len(point) :] / STEP for each in moved])

        return FittedLevels(
            np.arange(count * width),
            modes.point[len(point) :],
            levels.design.flat_direction(count).repeat(width),
            levels.rank,
            levels.runaways(modes),
            lambda vectors: np.transpose([levels.solve(precision, each) for each in vectors.T]),
            responses,
        )

    @property
    def suits_quadrature(self) -> bool:
        return len(self.groupings) == 1 and self.cells.widths[0] <= MOST_EFFECTS_ON_A_GRID

    def fits(self, nodes: int) -> bool:
        """Whether a quadrature of so many nodes stays within the limits of memory and time."""
        count = max(node_count(width, nodes) for width in self.cells.widths)
        return bool((count * np.array([1, len(self.cells), self.counts.rows]) <= _MOST_NODES).all())

    def scale_coordinates(self, point: Floats) -> list[Bools]:
        """For each factor, the coordinates that matter only through its effects."""
        cells, modes = self.cells, self.marginal.modes(point)
        moved, scales = modes.point * (1 + 1e-9 * np.cos(np.arange(len(modes.point)))), []
        for span in cells.spans:
            effects = cells.gathered(modes.effects)
            effects[span] = 0
            gradient = self.marginal.rows.laplace(moved, effects, 0 * modes.at.hessians, 1)[0]
            scales.append(gradient[: len(point)] == 0)
        return scales

    def with_nodes(self, nodes: int) -> "IntegratedTerm":
        if nodes > 1:
            self.marginal.rows.prepare("at_nodes", "over_nodes")
        return replace(self, marginal=replace(self.marginal, nodes=nodes))

    def unrestricted(self) -> "IntegratedTerm":
        """The term without what REML adds, which a part of the rows may lack the rank for."""
        return replace(self, marginal=replace(self.marginal, restriction=None))

    def resampled(self, times: Floats) -> "IntegratedTerm":
        """The term with whole units repeated. `times` must repeat all rows of a unit equally."""
        codes = self.unit_codes(self.data.held)
        draws = np.zeros(codes.max() + 1, int)
        draws[codes] = np.rint(times / self.data.held.frequencies)
        return self._of_units(np.arange(len(draws)).repeat(draws))

    def _of_units(self, drawn: Ints) -> "IntegratedTerm":
        """The term of the `drawn` independent units. A unit that is drawn again gets new levels."""
        rows, unit = self.marginal.rows, self.independent_units()[self.cells.groups[0]]
        unit = unit[self.cells.codes[0]][rows.cell]
        order, sizes = np.argsort(unit, kind="stable"), np.bincount(unit)
        copy = np.repeat(np.arange(len(drawn)), sizes[drawn])
        shifts = (sizes.cumsum() - sizes)[drawn] - (sizes[drawn].cumsum() - sizes[drawn])
        chosen = order[np.arange(len(copy)) + shifts[copy]]
        levels = (codes[rows.cell[chosen]] + copy * len(codes) for codes in self.cells.codes)
        codes, old = [np.unique(each, return_inverse=True)[1] for each in levels], self.marginal
        absorbed = rows.absorbed and resampled_levels(rows.absorbed, unit, chosen, copy)
        rows = rows.resampled(chosen, codes, absorbed)
        marginal = Marginal(rows, old.is_gaussian, nodes=old.nodes).completed(bool(old.restriction))
        return replace(self, marginal=marginal)

    def subsample(self) -> "tuple[IntegratedTerm, float] | None":
        """The term of random groups, about a block or a twelfth of the rows, if that saves time."""
        rows, units = self.marginal.rows, self.independent_units().max() + 1
        parameters = self.density.program.size + self.n_levels
        share = max(0.95 * rows.size / len(rows.rows), 1 / 12)
        if share > 1 / 3 or share * units < _GROUPS_A_PARAMETER * parameters:
            return None
        drawn = np.random.default_rng(0).permutation(units)[: int(share * units)]
        some = self.unrestricted()._of_units(np.sort(drawn))
        return some, len(some.marginal.rows.rows) / self.counts.rows

    def of_groups(self, is_chosen: Bools) -> tuple["IntegratedTerm", Ints]:
        """The term of the units that hold the chosen groups, and its groups' numbers here."""
        # Absorbed levels link the groups, so a part of them would refit those to other values.
        if is_chosen.all() or self.n_levels:
            return self, np.arange(len(is_chosen))
        other = self.unrestricted()._of_units(np.unique(self.independent_units()[is_chosen]))
        ours, theirs = (term.marginal.rows.rows.positions for term in (self, other))
        by_position, numbers = np.zeros(ours.max() + 1, int), np.zeros(other.cells.group_count, int)
        by_position[ours] = self._groups_of_rows()
        numbers[other._groups_of_rows()] = by_position[theirs]
        return other, numbers

    def group_hessians(self, point: Floats, axes: Floats, step: float) -> Floats:
        """Each independent group's Hessian along whitened axes, by second differences."""
        near = self.marginal.modes(point)
        centre = self.marginal.group_values(point, near)

        def curvature(axis: Floats) -> Floats:
            ahead, behind = (
                self.marginal.group_values(point + s * axis, near) for s in (step, -step)
            )
            return (ahead + behind - 2 * centre) / step**2

        hessians, pure = np.zeros((len(centre), *[axes.shape[1]] * 2)), list(map(curvature, axes.T))
        for a, b in zip(*np.triu_indices(len(pure)), strict=True):
            both = (
                pure[a] if a == b else (curvature(axes[:, a] + axes[:, b]) - pure[a] - pure[b]) / 2
            )
            hessians[:, a, b] = hessians[:, b, a] = both
        return hessians

    def leverages_in_levels(self, codes: Ints) -> Floats:
        """The leverage that absorbed levels add to each unit, given each group's unit."""
        levels = self.marginal.levels
        return (
            levels.leverages(codes[self._groups_of_rows()]) if levels else np.zeros(codes.max() + 1)
        )

    def _groups_of_rows(self) -> Ints:
        return self.cells.groups[0][self.cells.codes[0]][self.marginal.rows.cell]

    def independent_units(self) -> Ints:
        """The unit of each independent group: its cluster, or without clusters the group itself."""
        import pandas as pd

        rows = self.marginal.rows
        if rows.rows.clusters is None:
            return np.arange(self.cells.group_count)
        clusters, units = pd.factorize(rows.rows.clusters)[0], np.zeros(self.cells.group_count, int)
        groups = self._groups_of_rows()
        units[groups] = clusters
        if (is_split := units[groups] != clusters).any():
            raise InputError(
                "Rows that share a random effect must lie in one cluster, and "
                f"{self.describe(np.sort(rows.rows.positions[is_split]))} do not. Cluster at a "
                "level that holds every grouping factor."
            )
        return units

    def unit_codes(self, rows: Rows) -> Ints:
        """The number of each row's cluster, or else of its independent group."""
        by_cell = self.independent_units()[self._groups_of_rows()]
        return by_cell[np.argsort(self.marginal.rows.rows.positions)]

    def independent_examples(self, entries: int) -> float:
        return self.cells.group_count if entries <= _MOST_JUDGED else 0

    def row_sample(self, mode: GradientMode, point: Floats) -> RowSample:
        some, _ = self.subsample() or (self, 1.0)
        return _GroupSample(self.cells.group_count / some.cells.group_count, some, point)

    def name_levels(self, marks: Sequence[Bools]) -> str:
        """Name the marked levels of each factor in a message."""
        return listing(
            f"{each.name} {listing(repr(each.labels[k]) for k in np.flatnonzero(is_marked))}"
            for each, is_marked in zip(self.groupings, marks, strict=True)
            if is_marked.any()
        )

    def _value_at(self, point: Floats) -> float:
        return self.marginal.group_values(point).sum()

    def outer_products(self, mode: GradientMode, point: Floats, basis: Floats) -> Floats:
        scores = self._group_scores(point, basis)
        return np.array([scores.T @ scores] * 2)

    def cluster_sums(
        self, mode: GradientMode, point: Floats, basis: Floats, consume: Callable[[ClusterSums], T]
    ) -> Iterator[T]:
        return iter([consume(iter([(self._group_scores(point, basis), self.independent_units())]))])

    def _group_scores(self, point: Floats, basis: Floats) -> Floats:
        """Each independent group's score in a basis, by central differences."""
        near = self.marginal.modes(point)
        behind, ahead = (
            np.transpose([self.marginal.group_values(point + move, near) for move in moves.T])
            for moves in (-_STEP_OF_VALUES * basis, _STEP_OF_VALUES * basis)
        )
        return (behind - ahead) / (2 * _STEP_OF_VALUES)


@final
@dataclass(frozen=True, eq=False)
class _GroupSample(RowSample):
    """A sample whose examples are independent groups, which share no random effect."""

    term: IntegratedTerm
    point: Floats

    def totals(self, over_rows: OverRows, fits: Ints, moves: Floats) -> Floats:
        marginal = self.term.marginal
        near = marginal.modes(self.point)
        logs = [-marginal.group_values(self.point + move, near) for move in moves[0]]
        return over_rows(np.ones(len(logs[0])), *logs)[None]


def _check_size(rows: ConditionalRows, groupings: Sequence[Grouping]) -> None:
    rows.cells.check_size(listing(each.name for each in groupings))
    if rows.density.program.size > HESSIAN_UP_TO:
        raise InputError(
            f"Beside random effects, a model may have {HESSIAN_UP_TO:,} parameters. Absorb a "
            "factor of many levels, or make it random too."
        )


def integrate(likelihood: Likelihood, observations: Observations, cov_type: CovType) -> Likelihood:
    """The likelihood with the random effects of one term integrated out."""
    term = likelihood.named(observations.name).term
    integrated = IntegratedTerm.over(term, observations)
    if integrated.independent_units().max() == 0 and cov_type != "observed":
        raise InputError(
            f"{cov_type.capitalize()} errors need independent groups, and these random effects "
            "link all rows, as crossed ones do. Leave out cov_type and clusters."
        )
    return likelihood.replacing(term, integrated)


def integrated_term_of(likelihood: Likelihood) -> IntegratedTerm:
    """The likelihood's one term with random effects."""
    return next(term for term in likelihood.terms if isinstance(term, IntegratedTerm))
