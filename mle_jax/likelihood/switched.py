"""Likelihoods that smooth or isolate another's kinks and jumps, on the same rows and blocks."""

from dataclasses import dataclass, replace
from typing import Self, final

import numpy as np

from mle_jax.likelihood.likelihood import Likelihood
from mle_jax.likelihood.objective import Modified
from mle_jax.results import Floats, Ints
from mle_jax.tracing import gain_from_switching, smoothed

# The weight of a barrier, as a share of the smoothing width. A row's barriers together must weigh
# less than its log-density.
_BARRIER = 1 / 30


def can_be_smoothed(likelihood: Likelihood) -> bool:
    """Whether some term switches between formulas, as `abs`, `where` and `maximum` do."""
    return any(term.summand.has_switches for term in likelihood.terms)


@final
@dataclass(frozen=True, eq=False)
class Smoothed(Modified):
    """A likelihood with kinks rounded over `width` and a barrier added, divided by that width."""

    likelihood: Likelihood
    width: float

    @staticmethod
    def of(likelihood: Likelihood, width: float) -> "Smoothed":
        terms = (
            term.with_density(smoothed(term.summand.density, width, _BARRIER * width))
            if term.summand.has_switches
            else term
            for term in likelihood.terms
        )
        return Smoothed(likelihood.with_terms(terms), width)

    def only(self, fits: Ints) -> Self:
        return replace(self, likelihood=self.likelihood.only(fits))

    def value(self, points: Floats) -> Floats:
        return self.likelihood.value(points) / self.width

    def value_and_grad(self, points: Floats, bases: Floats | None = None) -> tuple[Floats, Floats]:
        value, gradient = self.likelihood.value_and_grad(points, bases)
        return value / self.width, gradient / self.width

    def value_grad_hessian(self, points: Floats, bases: Floats) -> tuple[Floats, Floats, Floats]:
        value, gradient, hessian = self.likelihood.value_grad_hessian(points, bases)
        return value / self.width, gradient / self.width, hessian / self.width


def rise_from_switching(likelihood: Likelihood, anchors: Floats, points: Floats) -> Floats:
    """How much of each point's value is due to the kinks and jumps between its anchor and it."""
    both, total = np.hstack([anchors, points]), np.zeros(len(points))
    for term in likelihood.terms:
        if term.summand.has_switches:
            total += term.with_density(gain_from_switching(term.summand.density)).value(both)
    return total
