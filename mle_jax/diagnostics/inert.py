"""Coordinates that cancel out of the likelihood, so that their gradient is 0 or only rounding.

Newton's method has no scale, so it would follow that rounding until the value has no digits left.
"""

from dataclasses import dataclass
from typing import final

import numpy as np

from mle_jax.likelihood import Likelihood, rounding
from mle_jax.linalg import in_basis, squared
from mle_jax.results import Bools, Floats
from mle_jax.solvers import LEVEL, Solution, Status

# As shares of each coordinate's size: moves so alike that true gradients hardly differ.
_NUDGES = 1e-9 * np.array([1.0, 1.001, 1.002])
# A derivative that differs by a larger share between those points is only rounding.
_AGREEMENT = 0.01


def inert(likelihood: Likelihood, point: Floats) -> Bools:
    """The coordinates in which neither the gradient nor the value shows any change."""
    is_noise, is_zero = without_true_gradient(likelihood, point[None])
    return level_in(likelihood, point, (is_noise | is_zero)[0])


def level_in(likelihood: Likelihood, point: Floats, coordinates: Bools) -> Bools:
    """Which of the `coordinates` leave the value as it is, even when they move a long way."""
    is_level, value = coordinates.copy(), likelihood.at(point)
    for axis in np.flatnonzero(is_level):
        size = 3e-3 if likelihood.logarithmic[axis] else abs(point[axis]) or 1.0
        moves = np.outer([-1e3, -30, -1, 1, 30, 1e3], size * (np.arange(len(point)) == axis))
        changes = abs(likelihood.value(point + moves) - value)
        is_level[axis] = (changes < LEVEL + 10 * rounding(value)).all()
    return is_level


def without_true_gradient(likelihood: Likelihood, points: Floats) -> tuple[Bools, Bools]:
    """Which derivatives are only rounding, since nearby points disagree, and which are 0."""
    moves = (abs(points) + (points == 0)) * np.cos(np.arange(points.shape[1]))
    gradients = np.array([likelihood.value_and_grad(points + k * moves)[1] for k in _NUDGES])
    largest = abs(gradients).max(axis=0)
    return np.ptp(gradients, axis=0) > _AGREEMENT * largest, largest == 0


@final
@dataclass(frozen=True, eq=False, kw_only=True)
class Without(Likelihood):
    """A likelihood with the `held` coordinates taken out, and put at their values in `start`.

    A quadratic about `start` takes their place, which keeps the Hessian regular.
    """

    held: Bools
    start: Floats

    def value(self, points: Floats) -> Floats:
        inside, offsets = self._parts(points)
        return self._plain.value(inside) + squared(offsets) / 2

    def values_on_lines(self, points: Floats) -> Floats:
        inside, offsets = self._parts(points)
        return self._plain.values_on_lines(inside) + squared(offsets) / 2

    def value_and_grad(self, points: Floats, bases: Floats | None = None) -> tuple[Floats, Floats]:
        inside, offsets = self._parts(points)
        value, gradient = self._plain.value_and_grad(inside)
        gradient = np.where(self.held, offsets, gradient)
        gradient = gradient if bases is None else in_basis(bases, gradient)
        return value + squared(offsets) / 2, gradient

    def value_grad_hessian(self, points: Floats, bases: Floats) -> tuple[Floats, Floats, Floats]:
        (inside, offsets), held_axes = self._parts(points), bases * self.held[:, None]
        value, gradient, hessian = self._plain.value_grad_hessian(inside, bases - held_axes)
        pull = in_basis(held_axes, offsets)
        return value + squared(offsets) / 2, gradient + pull, hessian + held_axes.mT @ held_axes

    @property
    def _plain(self) -> Likelihood:
        return Likelihood(self.terms, self.mode, self.share)

    def _parts(self, points: Floats) -> tuple[Floats, Floats]:
        """The points with the held coordinates at their start, and how far those are from it."""
        return np.where(self.held, self.start, points), (points - self.start) * self.held


def marked_flat(likelihood: Likelihood, solution: Solution, held: Bools) -> Solution:
    """The solution of a `Without`, with the held coordinates marked flat and out of its basis."""
    sizes = np.where(held, 0.0, np.linalg.norm(solution.basis, axis=1))[:, None]
    axes, lengths, _ = np.linalg.svd(solution.basis / np.where(sizes > 0, sizes, np.inf))
    lengths[max(0, solution.rank - held.sum()) :] = 0.0
    is_flat = likelihood.parameters.entries_of(held) & (solution.status == 0)
    status = np.where(is_flat, Status.FLAT, solution.status).astype(np.int8)
    return solution._replace(basis=sizes * axes * lengths, status=status)
