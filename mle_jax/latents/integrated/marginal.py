"""The likelihood with its random effects integrated out, and the exact gradient of that value.

The value depends on the parameters directly, through the modes, and through the Hessian there.
One pass gives the partial derivatives, and the implicit function theorem adds those of the modes.
"""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import final

import numpy as np

from mle_jax.latents.integrated.absorbed_levels import FLAT_PRIOR, AbsorbedLevels
from mle_jax.latents.integrated.cells import ByLevel
from mle_jax.latents.integrated.conditional import ConditionalRows
from mle_jax.latents.integrated.marginal_term import Integral
from mle_jax.latents.integrated.modes import Modes, find_modes
from mle_jax.latents.integrated.precision import Precision
from mle_jax.latents.integrated.quadrature import Correction
from mle_jax.latents.integrated.restricted import Restriction
from mle_jax.results import Bools, Floats, Integration, Ints

# This is the step of a forward difference, in standard errors.
_STEP = 1e-3
# A derivative in the effects that changes by less than this share of itself has only been rounded.
_UNCHANGED = 1e-10


@final
@dataclass(frozen=True, eq=False)
class Marginal(Integral[Modes]):
    """The integral of a term over its random effects.

    Attributes:
        is_gaussian: Whether the loss is quadratic in the effects.
        levels: Any absorbed levels, which are refitted together with the modes.
    """

    rows: ConditionalRows
    is_gaussian: bool
    restriction: Restriction | None = None
    levels: AbsorbedLevels | None = None

    def completed(self, reml: bool) -> "Marginal":
        """The likelihood that refits any absorbed levels, and with `reml` is the restricted one."""
        levels = self.rows.absorbed and AbsorbedLevels(self.rows, self.rows.absorbed)
        return replace(
            self, levels=levels, restriction=Restriction(self.rows, levels) if reml else None
        )

    @property
    def integration(self) -> Integration:
        if self.is_gaussian:
            return "reml" if self.restriction else "exact"
        return "laplace" if self.nodes == 1 else "quadrature"

    @property
    def is_by_differences(self) -> bool:
        return self.rows.is_by_differences

    def _key(self, point: Floats) -> Hashable:
        # The best levels depend on the nodes, and the modes at given levels do not.
        return point.tobytes(), self.levels and self.nodes

    def _search(self, point: Floats, near: Modes | None) -> Modes:
        if self.levels is None:
            return self._at(point.copy(), near)
        modes = self._at(self.levels.following(point, near), near)
        # What REML adds does not depend on the levels.
        objective = replace(self, restriction=None)._value_and_gradient
        modes = modes._replace(solve_levels=near and near.solve_levels)
        return self.levels.refitted(modes, self._at, objective)

    def _at(self, point: Floats, near: Modes | None) -> Modes:
        """The modes at a point that includes any levels."""
        effects = near.effects if near else self.rows.cells.zeros()
        return find_modes(self.rows, point, effects, near and near.precision, self.is_gaussian)

    def joint(self, point: Floats) -> tuple[Precision, Ints]:
        """The Hessian in the effects and any levels, and the index there of each factor."""
        modes = self.modes(point)
        if self.levels is None:
            return modes.precision, np.arange(len(modes.effects))
        return self.levels.precision(modes), self.levels.places

    def group_values(self, point: Floats, near: Modes | None = None) -> Floats:
        """The value of each independent group. What REML adds is divided equally among them."""
        if not (modes := self.modes(point, near)).are_found:
            return np.full(len(modes.values), np.nan)
        return self._values(modes, self._corrections(modes))

    def value_and_gradient(self, point: Floats, near: Modes | None = None) -> tuple[float, Floats]:
        """The total value and its exact gradient."""
        value, gradient = self._value_and_gradient(self.modes(point, near))
        if self.levels:
            # This removes what the levels' distance from their maximum adds to the gradient.
            return value, gradient[: len(point)] - gradient[len(point) :] @ self.levels.slopes
        return value, gradient[: len(point)]

    def _value_and_gradient(self, modes: Modes) -> tuple[float, Floats]:
        rows, cells, point = self.rows, self.rows.cells, modes.point
        if not modes.are_found:
            return np.nan, point * np.nan
        corrections = self._corrections(modes)
        parts = [each.adjoints() for each in corrections]
        effects = cells.gathered(modes.effects)
        matrices = sum((part.hessians for part in parts), modes.precision.covariances)
        by_row = self.restriction and self.restriction.at(modes)[1]
        gradient, by_cell = rows.laplace(point, effects, matrices, 1 - len(parts), by_row)
        gradient = sum((part.coordinates for part in parts), gradient)
        if not self.is_gaussian:
            in_modes = zip(
                modes.effects, cells.summed(by_cell), *(p.effects for p in parts), strict=True
            )
            change = modes.precision.solve([np.sum(addends, axis=0) for addends in in_modes])
            gradient -= rows.shift(point, effects, cells.gathered(change))
        return self._values(modes, corrections).sum(), gradient

    def responses(self, point: Floats, axes: Floats) -> list[Floats]:
        """For each factor, how its modes move along each of some axes one standard error long.

        The factors are those of `joint`, and so are the units of any levels.
        """
        modes, cells = self.modes(point), self.rows.cells
        effects = cells.gathered(modes.effects)

        def along(axis: Floats) -> ByLevel:
            if self.levels:
                other = self.modes(point + _STEP * axis, modes)
                moves = [(a - b) / _STEP for a, b in zip(other.effects, modes.effects, strict=True)]
                of_levels = (other.point - modes.point)[len(point) :] / _STEP
                return self.levels.joined(moves, of_levels / FLAT_PRIOR)
            there = self.rows.expansion(point + _STEP * axis, effects).gradients
            return modes.precision.solve(cells.summed((modes.at.gradients - there) / _STEP))

        moves = list(map(along, axes.T))
        return [
            np.reshape([each[factor] for each in moves], (-1, *at_mode.shape))
            for factor, at_mode in enumerate((self.levels or self.rows).cells.zeros())
        ]

    def noise_coordinates(self, point: Floats, errors: Floats) -> tuple[Bools, bool]:
        """The coordinates that only scale a Gaussian's residuals, and whether any weighs its rows.

        A coordinate with an error of 0 is not tried.
        """
        is_noise, weighs = np.zeros((2, len(point)), bool)
        if not self.is_gaussian:
            return is_noise, False
        modes = self.modes(point)
        point, effects = modes.point, self.rows.cells.gathered(modes.effects)
        here = self.rows.expansion(point, effects)
        sizes = np.trace(here.hessians)
        for k in self.rows.direct[errors[self.rows.direct] > 0]:
            there = self.rows.expansion(
                point + _STEP * errors[k] * (np.arange(len(point)) == k), effects
            )
            weighs[k] = _differ(moved := np.trace(there.hessians), sizes)
            is_noise[k] = weighs[k] and not _differ(there.gradients * sizes, here.gradients * moved)
        return is_noise, bool(weighs.any())

    def _corrections(self, modes: Modes) -> list[Correction]:
        factors = range(len(modes.effects) if self.nodes > 1 else 0)
        return [Correction(self.rows, modes, factor, self.nodes) for factor in factors]

    def _values(self, modes: Modes, corrections: list[Correction]) -> Floats:
        values = modes.laplace
        if corrections:
            values = values + self.rows.cells.by_group([each.values for each in corrections])
        if self.restriction:
            values = values + self.restriction.at(modes)[0] / len(values)
        return values


def _differ(first: Floats, second: Floats) -> bool:
    return bool(abs(first - second).max() > _UNCHANGED * abs(second).max())
