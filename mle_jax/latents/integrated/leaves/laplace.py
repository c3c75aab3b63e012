"""Laplace's method over latent leaves: their modes, the value there, and its exact gradient."""

from dataclasses import dataclass
from functools import cached_property
from typing import final

import numpy as np

from mle_jax.latents.integrated.leaves.joint import Joint, JointExpansion
from mle_jax.latents.integrated.marginal_term import Integral
from mle_jax.latents.integrated.modes import TOLERANCE, tolerances
from mle_jax.linalg import Cholesky
from mle_jax.results import Floats

_MOST_STEPS, _MOST_SHORTENINGS = 200, 20
# A search fails after more steps than this that gain less than this share of the loss.
_MOST_IDLE_STEPS, _NO_GAIN = 2, 1e-9
# An old factor goes on serving while each step shrinks the decrement to this share.
_CONTRACTION = 1e-4
# It is tried only if the Hessian's size has changed by less than this share.
_ALIKE = 0.02
# An indefinite Hessian gets these multiples of its diagonal added, until it can be factored.
_DAMPINGS = 4.0 ** np.arange(-5, 20)
# This is the step of a forward difference, in standard errors.
_STEP = 1e-3


@final
@dataclass(frozen=True, eq=False)
class LatentModes:
    """Where a search for the modes ended.

    Attributes:
        factor: The factor of the Hessian there, or None if that is no maximum.
    """

    vector: Floats
    at: JointExpansion
    factor: Cholesky | None

    @property
    def are_found(self) -> bool:
        return self.factor is not None

    @cached_property
    def loss(self) -> float:
        """The negative log of the integral by Laplace's method, or NaN without a maximum."""
        if self.factor is None:
            return np.nan
        return (
            self.at.losses.sum() + (self.factor.logdet - len(self.vector) * np.log(2 * np.pi)) / 2
        )

    @property
    def sds(self) -> Floats:
        """The conditional standard deviation of each entry."""
        assert self.factor is not None
        return np.sqrt(self.factor.selected_inverse[self.factor.layout.diagonal])


@final
@dataclass(frozen=True, eq=False)
class LatentIntegral(Integral[LatentModes]):
    """The integral of some terms over their latent leaves."""

    joint: Joint

    @property
    def is_by_differences(self) -> bool:
        return any(each.is_by_differences for each in self.joint.rows)

    def value_and_gradient(
        self, point: Floats, near: LatentModes | None = None
    ) -> tuple[float, Floats]:
        """The value depends on the point directly, and through the modes by way of the Hessian."""
        modes = self.modes(point, near)
        if (factor := modes.factor) is None:
            return np.nan, point * np.nan
        in_point, in_modes = self.joint.laplace(point, modes.vector, factor.selected_inverse)
        change = factor.solve(in_modes)
        # The search ends a little off the modes, which changes the determinant to first order.
        value = modes.loss - float(change @ modes.at.gradient)
        return value, in_point - self.joint.shift(point, modes.vector, change)

    def responses(self, point: Floats, axes: Floats) -> Floats:
        """How the modes move along each column of `axes`, which is about a standard error long."""
        modes = self.modes(point)
        assert modes.factor is not None
        ahead, behind = (
            [self.joint.gradient(point + move, modes.vector) for move in moves.T]
            for moves in (_STEP * axes, -_STEP * axes)
        )
        changes = np.reshape(np.subtract(behind, ahead), (-1, len(modes.vector)))
        return modes.factor.solve(changes.T / (2 * _STEP))

    def _search(self, point: Floats, near: LatentModes | None) -> LatentModes:
        return self.search_from(point, near.vector if near else self.joint.start, near)

    def search_from(
        self, point: Floats, vector: Floats, near: LatentModes | None = None
    ) -> LatentModes:
        """Take Newton steps. The factor of `near` may save factoring a Hessian."""
        at, last, idle = self.joint.expansion(point, vector), np.inf, 0
        factor, factored = (near.factor, near.at.hessians) if near else (None, None)
        at_worst = tolerances(self.is_by_differences)[1]
        for _ in range(_MOST_STEPS):
            if not _is_finite(at):
                break
            is_own = bool(factor) and factored is not None and np.array_equal(factored, at.hessians)
            # An old factor predicts the modes, and takes the last small steps that it can.
            may_serve = is_own or (factored is not None and _is_alike(factored, at.hessians))
            step = -factor.solve(at.gradient) if factor and may_serve else None
            if step is None or not (
                is_own or TOLERANCE < -at.gradient @ step < _CONTRACTION * last
            ):
                is_own = (factor := self.factored(at)) is not None
                if (factor := factor or self._damped(at)) is None:
                    break
                factored, step = at.hessians if is_own else None, -factor.solve(at.gradient)
            decrement = -float(at.gradient @ step)
            if decrement < TOLERANCE or last / 4 < decrement < at_worst:
                return LatentModes(vector, at, factor if is_own else None)
            if not (moved := self._line_search(point, vector, at, step)):
                break
            # Far from any sensible parameters, rounding leaves the steps without gain or end.
            idle += (
                at.losses.sum() - moved[1].losses.sum() < _NO_GAIN * abs(at.losses).sum()
                and decrement > last / 2
            )
            if idle > _MOST_IDLE_STEPS:
                break
            (vector, at), last = moved, decrement
        return LatentModes(vector, at, None)

    def factored(self, at: JointExpansion, ridge: float = 0.0) -> Cholesky | None:
        """The factor of the Hessian with a share of its diagonal added, if that is definite."""
        layout, hessian = self.joint.layout, self.joint.hessian(at)
        if ridge:
            hessian[layout.diagonal] *= 1 + ridge
        return layout.factored(hessian)

    def _damped(self, at: JointExpansion) -> Cholesky | None:
        """The factor of an indefinite Hessian with a diagonal that makes it definite."""
        layout, diagonal = self.joint.layout, abs(self.joint.diagonal(at))
        sizes = diagonal + (diagonal.mean() or 1.0) / 100
        for damping in _DAMPINGS:
            hessian = self.joint.hessian(at)
            hessian[layout.diagonal] = diagonal + damping * sizes
            if factor := layout.factored(hessian):
                return factor
        return None

    def _line_search(
        self, point: Floats, vector: Floats, at: JointExpansion, step: Floats
    ) -> tuple[Floats, JointExpansion] | None:
        loss, decrement = at.losses.sum(), -at.gradient @ step
        # Near the modes, rounding or a solver's jumps may hide the gain of a good step.
        is_near = decrement < tolerances(self.is_by_differences)[0]
        for length in 0.25 ** np.arange(_MOST_SHORTENINGS):
            there = self.joint.expansion(point, trial := vector + length * step)
            slack = 1.0 if is_near else 1e-15 * abs(at.losses).sum() - 1e-4 * length * decrement
            if _is_finite(there) and there.losses.sum() <= loss + slack:
                return trial, there
        return None


def _is_finite(at: JointExpansion) -> bool:
    return bool(np.isfinite(at.losses.sum() + at.gradient.sum() + at.hessians.sum()))


def _is_alike(first: Floats, second: Floats) -> bool:
    """Whether two Hessians are so alike that the factor of one is worth trying for the other."""
    return bool(abs(1 - second @ first / (first @ first)) < _ALIKE)
