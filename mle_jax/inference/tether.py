"""A likelihood with quantities tied to targets by a spring: the engine of every profile.

Wherever the spring and the likelihood balance, the point is the best one with its own values of
the quantities. So it lies exactly on the profile, and nothing has to be reparameterized.
"""

from dataclasses import dataclass, replace
from typing import Self, final

import numpy as np
from scipy import special

from mle_jax.inference.quantities import Quantities
from mle_jax.likelihood import Likelihood, Objective, Way, identities
from mle_jax.optimize import feasible, grind, landing, minimize
from mle_jax.parameters import Layout
from mle_jax.results import Bools, Floats, Ints

_BEND_STEP = 1e-4


@dataclass(frozen=True, eq=False)
class Gauge:
    """Quantities as functions of the free point, on log or logit scales that have no edge.

    Attributes:
        chosen: For each fit, the positions of the quantities that it reads.
    """

    layout: Layout
    quantities: Quantities
    chosen: Ints

    def read(self, points: Floats, bases: Floats) -> tuple[Floats, Floats]:
        """The readings, and their gradients in the bases."""
        entries, fits = self.layout.values(points), np.arange(len(points))[:, None]
        values = self.quantities.values(entries)[fits, self.chosen]
        gradients = self.quantities.gradients(entries)[fits, self.chosen]
        readings, stretch = self.reading_of(values)
        return readings, stretch[..., None] * gradients @ self.layout.jacobian(points, bases)

    def reading_of(self, values: Floats) -> tuple[Floats, Floats]:
        """The readings for values of the quantities, and their derivatives."""
        floor, ceiling = self.limits
        below, above = (values - floor).clip(1e-300), (ceiling - values).clip(1e-300)
        logs = [np.where(np.isfinite(gap), np.log(gap), 0.0) for gap in (below, above)]
        return (
            np.where(self.is_log, logs[0] - logs[1], values),
            np.where(self.is_log, 1 / below + 1 / above, 1.0),
        )

    def value_of(self, readings: Floats) -> Floats:
        floor, ceiling = self.limits
        return np.select(
            [np.isfinite(ceiling - floor), np.isfinite(floor), np.isfinite(ceiling)],
            [
                floor + (ceiling - floor) * special.expit(readings),
                floor + np.exp(readings),
                ceiling - np.exp(-readings),
            ],
            readings,
        )

    def only(self, fits: Ints) -> "Gauge":
        return replace(self, chosen=self.chosen[fits])

    @property
    def limits(self) -> tuple[Floats, Floats]:
        return self.quantities.floor[self.chosen], self.quantities.ceiling[self.chosen]

    @property
    def is_log(self) -> Bools:
        return np.isfinite(self.limits[0]) | np.isfinite(self.limits[1])


@final
@dataclass(frozen=True, eq=False)
class Tethered(Objective):
    """The likelihood plus `((reading - target) / slack)² / 2` for each quantity of each fit."""

    likelihood: Likelihood
    gauge: Gauge
    targets: Floats
    slack: Floats

    @property
    def inside(self) -> Floats:
        return feasible(self.likelihood, self.likelihood.layout.start)

    @property
    def logarithmic(self) -> Bools:  # type: ignore[override]
        return self.likelihood.logarithmic

    @property
    def way(self) -> Way:  # type: ignore[override]
        return self.likelihood.way

    def only(self, fits: Ints) -> Self:
        return replace(
            self, gauge=self.gauge.only(fits), targets=self.targets[fits], slack=self.slack[fits]
        )

    def value(self, points: Floats) -> Floats:
        every = self.only(np.arange(len(points)) % len(self.targets))
        pull = every._pull(points, np.zeros((*points.shape, 1)))[0]
        return self.likelihood.value(points) + (pull**2).sum(axis=-1) / 2

    def slope(self, points: Floats, bases: Floats | None = None) -> tuple[Floats, Floats]:
        value, slope = self.likelihood.slope(points, bases)
        pull, leverage = self._pull(points, identities(points) if bases is None else bases)
        return value + (pull**2).sum(axis=-1) / 2, slope + (pull[..., None] * leverage).sum(axis=1)

    def curvature(self, points: Floats, bases: Floats) -> tuple[Floats, Floats, Floats]:
        value, slope, hessian = self.likelihood.curvature(points, bases)
        pull, leverage = self._pull(points, bases)
        # The quantities' own curvature matters only to the speed of convergence.
        reach = np.where(self.logarithmic, 1.0, abs(points) + (points == 0))[..., None]
        steps = _BEND_STEP / np.maximum(abs(bases / reach).max(axis=1), 1.0)
        bends = [
            (self._pull(points + step[:, None] * axis, bases)[1] - leverage) / step[:, None, None]
            for step, axis in zip(steps.T, np.moveaxis(bases, -1, 0), strict=True)
        ]
        bend = np.nan_to_num(np.einsum("fq,ifqj->fij", pull, bends))
        return (
            value + (pull**2).sum(axis=-1) / 2,
            slope + (pull[..., None] * leverage).sum(axis=1),
            hessian + leverage.mT @ leverage + (bend + bend.mT) / 2,
        )

    def _pull(self, points: Floats, bases: Floats) -> tuple[Floats, Floats]:
        readings, gradients = self.gauge.read(points, bases)
        return (readings - self.targets) / self.slack, gradients / self.slack[..., None]

    def settle(self, starts: Floats) -> Floats:
        """The point of balance for each fit, or its start if that is impossible."""
        state = minimize(self, starts, steps=100, tolerance=1e-12)
        is_done = state.decrement < 1e-6
        points = np.where(
            (is_done & state.frame.is_definite)[:, None], landing(state)[0], state.point
        )
        for fit in np.flatnonzero(~is_done & np.isfinite(state.value)):
            points[fit] = grind(
                self.only(np.array([fit])), points[fit], self.inside, lambda point, value: None
            )[0]
        return points
