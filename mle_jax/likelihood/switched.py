"""Likelihoods made from another's switches, on the same rows and blocks."""

from dataclasses import dataclass, replace
from typing import Any, Self, final

import numpy as np

from mle_jax.likelihood.likelihood import Likelihood
from mle_jax.likelihood.objective import Modified
from mle_jax.results import Floats, Ints
from mle_jax.tracing import gain_from_switching, smoothed

# As a share of the width. A row's barriers together must weigh less than its log-density.
_BARRIER = 1 / 30


def can_be_smoothed(likelihood: Likelihood) -> bool:
    return any(term.summand.has_switches for term in likelihood.terms)


@final
@dataclass(frozen=True, eq=False)
class Smoothed(Modified):
    """A likelihood with its kinks rounded off and a barrier, in units of the kinks' width."""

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

    def value_and_grad(self, points: Floats, bases: Floats | None = None) -> Any:
        return tuple(part / self.width for part in self.likelihood.value_and_grad(points, bases))

    def value_grad_hessian(self, points: Floats, bases: Floats) -> Any:
        parts = self.likelihood.value_grad_hessian(points, bases)
        return tuple(part / self.width for part in parts)


def rise_from_switching(likelihood: Likelihood, anchors: Floats, points: Floats) -> Floats:
    """How much of each point's value is due to the kinks and jumps between its anchor and it."""
    both, total = np.hstack([anchors, points]), np.zeros(len(points))
    for term in likelihood.terms:
        if term.summand.has_switches:
            total += term.with_density(gain_from_switching(term.summand.density)).value(both)
    return total
