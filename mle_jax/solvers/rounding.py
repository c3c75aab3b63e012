"""Keeping a search away from points where the value is only rounding error.

Far out, a formula such as `log(1 + x) / x` loses all its digits, and can then look like a far
higher maximum.
"""

from dataclasses import dataclass, replace
from typing import Self, final

import numpy as np

from mle_jax.likelihood import Likelihood, Modified
from mle_jax.results import Floats, Ints
from mle_jax.solvers.newton.driver import minimize

# In nats: a value whose rounding may exceed this cannot be compared with those around it.
MOST_ROUNDING = 0.03
_STEPS = 100


@final
@dataclass(frozen=True, eq=False)
class Trusted(Modified):
    """A likelihood that is NaN wherever rounding could decide its value."""

    likelihood: Likelihood

    def only(self, fits: Ints) -> Self:
        return replace(self, likelihood=self.likelihood.only(fits))

    def value(self, points: Floats) -> Floats:
        return self._masked(points, self.likelihood.value(points))

    def value_and_grad(self, points: Floats, bases: Floats | None = None) -> tuple[Floats, Floats]:
        values, gradients = self.likelihood.value_and_grad(points, bases)
        return self._masked(points, values), gradients

    def value_grad_hessian(self, points: Floats, bases: Floats) -> tuple[Floats, Floats, Floats]:
        values, gradients, hessians = self.likelihood.value_grad_hessian(points, bases)
        return self._masked(points, values), gradients, hessians

    def _masked(self, points: Floats, values: Floats) -> Floats:
        # A start may be so poor that its value is huge, and then needs few digits.
        allowed = MOST_ROUNDING + 1e-9 * abs(values)
        is_trusted = self.likelihood.rounding_bound(points) < allowed
        return np.where(is_trusted, values, np.nan)


def worst_values(likelihood: Likelihood, points: Floats) -> Floats:
    """Each value plus the bound on its rounding. A gain counts only if it lowers this."""
    values = likelihood.value(points) + likelihood.rounding_bound(points)
    return np.where(np.isfinite(values), values, np.inf)


def out_of_rounding(likelihood: Likelihood, starts: Floats, points: Floats) -> Floats:
    """The points, with a new search from the start for each fit that rounding has led astray.

    A true collapse also ends in rounding, but has gained far more than that could explain.
    """
    points = points.copy()
    if len(fits := np.flatnonzero(likelihood.rounding_bound(points) > MOST_ROUNDING)):
        astray = likelihood.only(fits)
        ends = minimize(Trusted(astray), starts[fits], steps=_STEPS).point
        is_better = worst_values(astray, ends) < worst_values(astray, points[fits])
        points[fits[is_better]] = ends[is_better]
    return points
