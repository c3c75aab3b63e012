"""The most likely random effects at given parameters, by Newton's method on all groups at once."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from mle_jax.latents.integrated.cells import ByLevel
from mle_jax.latents.integrated.conditional import ConditionalRows, Expansion
from mle_jax.latents.integrated.precision import Precision, times
from mle_jax.results import Bools, Floats

Solve: TypeAlias = Callable[[Floats], Floats]

# The search ends at this Newton decrement of all groups together, in squared standard deviations.
# The gradient then has enough digits to take differences of.
TOLERANCE = 1e-17
# This decrement is accepted for one group where rounding stops all progress.
AT_WORST = 1e-11
# Below this decrement, Newton's step is taken even if rounding hides its gain.
NEAR = 1e-6
# Below this decrement, the value that a quadratic predicts keeps its digits.
_IN_REACH = 1e3
_MOST_STEPS, _MOST_SHORTENINGS = 100, 20


class Modes(NamedTuple):
    """Where the search ended.

    Attributes:
        point: The coordinates at which it ran, followed by any absorbed levels.
        values: Each independent group's loss, plus the prior's without its constant.
        is_lost: For each group, whether its search failed.
        solve_levels: The inverse Hessian of any absorbed levels, at some point nearby.
    """

    point: Floats
    effects: ByLevel
    at: Expansion
    values: Floats
    precision: Precision
    is_lost: Bools
    solve_levels: Solve | None = None

    @property
    def is_saddle(self) -> Bools:
        """For each group, whether its Hessian is not positive definite."""
        return self.precision.cells.by_group([~each for each in self.precision.is_definite]) > 0

    @property
    def are_found(self) -> bool:
        return not self.is_lost.any() and all(each.all() for each in self.precision.is_definite)

    @property
    def loss(self) -> float:
        return self.values.sum()

    @property
    def laplace(self) -> Floats:
        """Each group's negative log-likelihood by Laplace's method."""
        return self.values + self.precision.cells.by_group(self.precision.logdets) / 2


def tolerances(is_by_differences: bool) -> tuple[float, float]:
    """`NEAR` and `AT_WORST`, which are larger where the jumps of a solver may stop progress."""
    return (1e-2, 1e-6) if is_by_differences else (NEAR, AT_WORST)


def find_modes(
    rows: ConditionalRows,
    point: Floats,
    effects: ByLevel,
    known: Precision | None = None,
    is_quadratic: bool = False,
) -> Modes:
    """Search from `effects`. `known` is a Hessian nearby, which may save factoring one."""
    cells, (near, at_worst) = rows.cells, tolerances(rows.is_by_differences)

    def evaluated(effects: ByLevel) -> tuple[Expansion, Floats]:
        at = rows.expansion(point, cells.gathered(effects))
        values = [(each**2).sum(axis=0) / 2 for each in effects]
        # A derivative that is not finite makes the value NaN.
        values[0] += cells.to_levels(0, at.losses + 0 * at.hessians.sum(axis=(0, 1)))
        return at, cells.by_group(values)

    def newton_step(precision: Precision) -> tuple[ByLevel, Floats]:
        gradient = list(map(np.add, cells.summed(at.gradients), effects))
        step = precision.solve([-each for each in gradient])
        pairs = zip(gradient, step, strict=True)
        return step, cells.by_group([-(g * s).sum(axis=0) for g, s in pairs])

    (at, values), last = evaluated(effects), np.inf
    for number in range(_MOST_STEPS):
        is_same = known is not None and np.array_equal(known.hessians, at.hessians)
        # Near its own point, an old dense factor is good for the first step.
        may_do = known is not None and (
            is_same or (not (number or is_quadratic) and cells.crossed_effects)
        )
        step, decrements = newton_step(known) if known and may_do else (effects, values + np.inf)
        if known is None or not (is_same or TOLERANCE < decrements.sum() < NEAR):
            known = Precision(cells, np.nan_to_num(at.hessians) if number == 0 else at.hessians)
            step, decrements = newton_step(known)
        total, is_lost = decrements.sum(), ~np.isfinite(values + decrements)
        has_stalled = total > last / 4 and decrements.max() < at_worst
        if is_lost.any() or total < TOLERANCE or has_stalled:
            return Modes(point, effects, at, values, known, is_lost)
        if is_quadratic and total < _IN_REACH:
            gradients = at.gradients + times(at.hessians, cells.gathered(step))
            effects, at = list(map(np.add, effects, step)), at._replace(gradients=gradients)
            return Modes(point, effects, at, values - decrements / 2, known, is_lost)
        lengths = np.ones(len(values))
        for _ in range(_MOST_SHORTENINGS):
            parts = zip(effects, step, cells.groups, strict=True)
            trial = [each + move * lengths[groups] for each, move, groups in parts]
            there, reached = evaluated(trial)
            armijo = 1e-15 * abs(values) - 1e-4 * lengths * decrements
            slack = np.where(decrements < near, 1.0, armijo)
            if not (is_lost := ~(reached <= values + slack)).any():
                break
            lengths[is_lost] /= 4
        else:
            return Modes(point, effects, at, values, known, is_lost)
        effects, at, values, last = trial, there, reached, total
    assert known is not None
    return Modes(point, effects, at, values, known, decrements >= min(at_worst, decrements.max()))
