"""The likelihood plus a quadratic penalty that draws quantities toward targets.

Every profile is computed in this way. The minimum is the best point that has those values of the
quantities, so it lies exactly on the profile, and nothing has to be reparameterized.
"""

from dataclasses import dataclass, replace
from typing import Self, final

import numpy as np

from mle_jax.inference.intervals.quantities import Quantities
from mle_jax.lazy import scipy_special
from mle_jax.likelihood import Likelihood, Modified, Pinned
from mle_jax.linalg import identities
from mle_jax.parameters import Parameters
from mle_jax.results import Bools, Floats, Ints
from mle_jax.solvers import Monitor, feasible, final_newton_step, minimize, minimize_nonsmooth

# A profile's value may have this much rounding error, in nats, which barely moves an end.
_MOST_ROUNDING = 1e-3
# So many points are tried on the way to where a runaway coordinate loses its digits.
_POINTS_TO_ROUNDING = 33
# The step for the quantities' second derivatives, in standard errors at most.
_DIFFERENCE_STEP = 1e-4


@dataclass(frozen=True, eq=False)
class LinkScale:
    """Quantities as functions of the free point, on log or logit scales that have no edge.

    Attributes:
        chosen: For each fit, the positions of the quantities that it reads.
    """

    parameters: Parameters
    quantities: Quantities
    chosen: Ints

    def read(self, points: Floats, bases: Floats) -> tuple[Floats, Floats]:
        """Return the quantities on the link scale, and their gradients in the bases."""
        entries, fits = self.parameters.values(points), np.arange(len(points))[:, None]
        values = self.quantities.values(entries)[fits, self.chosen]
        gradients = self.quantities.gradients(entries)[fits, self.chosen]
        linked, stretch = self.forward(values)
        return linked, stretch[..., None] * gradients @ self.parameters.jacobian(points, bases)

    def forward(self, values: Floats) -> tuple[Floats, Floats]:
        """Carry values of the quantities to the link scale, with the link's derivatives."""
        floor, ceiling = self.limits
        below, above = (values - floor).clip(1e-300), (ceiling - values).clip(1e-300)
        logs = [np.where(np.isfinite(gap), np.log(gap), 0.0) for gap in (below, above)]
        return (
            np.where(self.is_log, logs[0] - logs[1], values),
            np.where(self.is_log, 1 / below + 1 / above, 1.0),
        )

    def inverse(self, linked: Floats) -> Floats:
        floor, ceiling = self.limits
        return np.select(
            [np.isfinite(ceiling - floor), np.isfinite(floor), np.isfinite(ceiling)],
            [
                floor + (ceiling - floor) * scipy_special.expit(linked),
                floor + np.exp(linked),
                ceiling - np.exp(-linked),
            ],
            linked,
        )

    def only(self, fits: Ints) -> "LinkScale":
        return replace(self, chosen=self.chosen[fits])

    @property
    def limits(self) -> tuple[Floats, Floats]:
        return self.quantities.floor[self.chosen], self.quantities.ceiling[self.chosen]

    @property
    def is_log(self) -> Bools:
        return np.isfinite(self.limits[0]) | np.isfinite(self.limits[1])


@final
@dataclass(frozen=True, eq=False)
class PenalizedProfile(Modified):
    """The likelihood plus `((linked - target) / slack)² / 2` for each quantity of each fit."""

    likelihood: Likelihood
    link: LinkScale
    targets: Floats
    slack: Floats

    def only(self, fits: Ints) -> Self:
        return replace(
            self, link=self.link.only(fits), targets=self.targets[fits], slack=self.slack[fits]
        )

    def value(self, points: Floats) -> Floats:
        every = self.only(np.arange(len(points)) % len(self.targets))
        residuals = every._residuals(points, np.zeros((*points.shape, 1)))[0]
        return self.likelihood.value(points) + (residuals**2).sum(axis=-1) / 2

    def value_and_grad(self, points: Floats, bases: Floats | None = None) -> tuple[Floats, Floats]:
        value, gradient = self.likelihood.value_and_grad(points, bases)
        bases = identities(points) if bases is None else bases
        residuals, jacobian = self._residuals(points, bases)
        pull = (residuals[..., None] * jacobian).sum(axis=1)
        return value + (residuals**2).sum(axis=-1) / 2, gradient + pull

    def value_grad_hessian(self, points: Floats, bases: Floats) -> tuple[Floats, Floats, Floats]:
        value, gradient, hessian = self.likelihood.value_grad_hessian(points, bases)
        residuals, jacobian = self._residuals(points, bases)
        # The quantities' own curvature matters only to the speed of convergence.
        reach = np.where(self.logarithmic, 1.0, abs(points) + (points == 0))[..., None]
        steps = _DIFFERENCE_STEP / np.maximum(abs(bases / reach).max(axis=1), 1.0)
        changes = [
            (self._residuals(points + step[:, None] * axis, bases)[1] - jacobian)
            / step[:, None, None]
            for step, axis in zip(steps.T, np.moveaxis(bases, -1, 0), strict=True)
        ]
        second_difference = np.nan_to_num(np.einsum("fq,ifqj->fij", residuals, changes))
        return (
            value + (residuals**2).sum(axis=-1) / 2,
            gradient + (residuals[..., None] * jacobian).sum(axis=1),
            hessian + jacobian.mT @ jacobian + (second_difference + second_difference.mT) / 2,
        )

    def _residuals(self, points: Floats, bases: Floats) -> tuple[Floats, Floats]:
        linked, gradients = self.link.read(points, bases)
        return (linked - self.targets) / self.slack, gradients / self.slack[..., None]

    def solve(self, starts: Floats) -> Floats:
        """Return the minimum of each fit, or its start if the likelihood is not finite there."""
        state = minimize(self, starts, steps=100, tolerance=1e-12)
        is_done = state.decrement < 1e-6
        takes_step = is_done & state.curvature.is_definite
        points = np.where(takes_step[:, None], final_newton_step(state)[0], state.point)
        for fit in np.flatnonzero(~is_done & np.isfinite(state.value)):
            one, start = self.only(np.array([fit])), points[fit]
            inside = feasible(self.likelihood, self.likelihood.parameters.start)
            points[fit] = minimize_nonsmooth(one, start, inside, Monitor(start))[0]
        lost = np.flatnonzero(~has_digits(self.likelihood, points))
        for fit in lost[has_digits(self.likelihood, starts[lost])] if len(lost) else ():
            points[fit] = self.only(np.array([fit]))._short_of_rounding(starts[fit], points[fit])
        return points

    def _short_of_rounding(self, start: Floats, end: Floats) -> Floats:
        """Minimize again, holding a nuisance coordinate that ran off until rounding took over."""
        axes, bound = np.eye(len(start), dtype=bool), self.likelihood.rounding_bound
        resets = np.where(axes, start, end)
        held = axes[np.where(np.isfinite(self.value(resets)), bound(resets), np.inf).argmin()]
        if self.link.read(start[None], identities(start[None]))[1][..., held].any():
            return end
        # It may have run hundreds of times as far as its digits reach.
        shares = np.append(0, np.geomspace(1e-3, 1, _POINTS_TO_ROUNDING))[:, None]
        line = np.where(held, start + shares * (end - start), end)
        worst = np.nan_to_num(self.value(line) + 2 * bound(line), nan=np.inf, neginf=np.inf)
        rest = Pinned(self, line[worst.argmin(), None], ~held)
        state = minimize(rest, rest.anchors[:, ~held], steps=100, tolerance=1e-12)
        return rest.points(state.point)[0]


def has_digits(likelihood: Likelihood, points: Floats) -> Bools:
    """Whether each value is finite, and exact enough for a profile."""
    is_finite = np.isfinite(likelihood.value(points))
    return is_finite & (likelihood.rounding_bound(points) < _MOST_ROUNDING)
