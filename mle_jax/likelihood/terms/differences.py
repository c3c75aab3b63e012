"""Derivatives by central differences along a basis."""

from typing import NamedTuple

import numpy as np

from mle_jax.likelihood.objective import Objective, rounding
from mle_jax.linalg import in_basis
from mle_jax.results import Array, Floats
from mle_jax.runtime import GradientMode

# This is the step of a difference. In a whitened basis, its unit is a standard error.
_STEP = 1e-3
_MOST_SHRINKS = 12


def gradient_by_differences(
    objective: Objective, points: Floats, bases: Floats | None
) -> tuple[Floats, Floats]:
    """The value, and the gradient from differences of values: in the bases if there are any."""
    if bases is None:
        scales = np.where(objective.logarithmic | (points == 0), 1.0, abs(points)) / 100
        bases = scales[..., None] * np.eye(points.shape[1])
        value, gradient = gradient_by_differences(objective, points, bases)
        return value, gradient / scales
    stencil = _stencil(objective, points, bases)
    return stencil.centre[:, 0], stencil.differences()[..., 0]


def hessian_by_differences(
    objective: Objective, points: Floats, bases: Floats
) -> tuple[Floats, Floats, Floats]:
    """The value, gradient and Hessian. The last is from gradients, if those are exact."""
    stencil = _stencil(objective, points, bases)
    value = stencil.centre[:, 0]
    if objective.mode.gradient == "differences":
        hessian = _second_differences(objective, points, bases, stencil)
        return value, stencil.differences()[..., 0], hessian
    hessian = stencil.differences()[..., 1:] @ bases
    return value, in_basis(bases, stencil.centre[:, 1:]), (hessian + hessian.mT) / 2


def score_calls(
    mode: GradientMode, points: Floats, bases: Floats
) -> tuple[str, list[tuple[Floats, ...]]]:
    """The kernel, and the arguments of each call of it, that the rows' scores come from."""
    if mode != "differences":
        return "scores", [(points, bases)]
    moves = _STEP * np.moveaxis(bases, -1, 0)
    return "rows", [(points + move,) for move in (*moves, *-moves)]


def as_scores(mode: GradientMode, results: list[Array]) -> Array:
    """The rows' scores, from the results of the calls that `score_calls` lists."""
    if mode != "differences":
        return results[0]
    xp = results[0].__array_namespace__()
    return xp.subtract(*xp.split(xp.stack(results, axis=-1), 2, axis=-1)) / (2 * _STEP)


class _Stencil(NamedTuple):
    """The value, and any exact gradient, at each point and a step either way along each axis."""

    centre: Floats
    ahead: Floats
    behind: Floats
    steps: Floats

    def differences(self) -> Floats:
        return (self.ahead - self.behind) / (2 * self.steps[..., None])

    def second_difference(self) -> Floats:
        return self.ahead[..., 0] + self.behind[..., 0] - 2 * self.centre[:, :1]


def _stencil(objective: Objective, points: Floats, bases: Floats) -> _Stencil:
    """Steps shrink until they are a small fraction of a standard error, even in a poor basis."""

    def measure(fits: np.ndarray, at: Floats) -> Floats:
        if objective.mode.gradient == "differences":
            return objective.only(fits).value(at)[:, None]
        return np.column_stack(objective.only(fits).value_and_grad(at))

    count, size = points.shape
    centre = measure(np.arange(count), points)
    # Differences of values must stand well clear of rounding.
    clearance = 1e5 if objective.mode.gradient == "differences" else 1e2
    wanted = np.maximum(_STEP**2, clearance * rounding(centre[:, :1]))
    ahead, behind = np.full((2, count, size, centre.shape[1]), np.nan)
    stencil = _Stencil(centre, ahead, behind, np.sqrt(wanted) * np.ones(size))
    unsettled = np.isfinite(centre).all(axis=1, keepdims=True) & np.ones(size, bool)
    shrink = np.ones((count, size))
    for _ in range(_MOST_SHRINKS):
        fits, axes = np.nonzero(unsettled)
        if not len(fits):
            break
        stencil.steps[fits, axes] *= shrink[fits, axes]
        moves = stencil.steps[fits, axes, None] * bases[fits, :, axes]
        ends = np.concatenate([points[fits] + moves, points[fits] - moves])
        ahead[fits, axes], behind[fits, axes] = np.split(measure(np.tile(fits, 2), ends), 2)
        excess = np.nan_to_num(abs(stencil.second_difference()) / wanted, nan=np.inf)
        unsettled &= excess > 100
        shrink = np.clip(excess, 1, 1e8) ** -0.5
    return stencil


def _second_differences(
    objective: Objective, points: Floats, bases: Floats, stencil: _Stencil
) -> Floats:
    """The Hessian from values alone. Each pair of axes takes two more points."""
    count, size = points.shape
    first, second = np.triu_indices(size, 1)
    moves = stencil.steps[..., None] * bases.mT
    second_difference = stencil.second_difference()
    mixed = np.zeros((count, size, size))
    if size > 1:
        pairs = moves[:, first] + moves[:, second]
        corners = points[:, None] + np.concatenate([pairs, -pairs], axis=1)
        fits = np.repeat(np.arange(count), corners.shape[1])
        values = objective.only(fits).value(corners.reshape(-1, size)).reshape(count, 2, -1)
        both = values.sum(axis=1) - 2 * stencil.centre
        twice = both - second_difference[:, first] - second_difference[:, second]
        mixed[:, first, second] = twice / 2
    scaled = mixed + mixed.mT + second_difference[..., None] * np.eye(size)
    return scaled / stencil.steps[:, None] / stencil.steps[..., None]
