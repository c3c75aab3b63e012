"""Derivatives by central differences along a basis, and objectives that fall back on them."""

from abc import abstractmethod
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from mle_jax.likelihood.objective import DerivativeMode, Objective, rounding
from mle_jax.linalg import in_basis
from mle_jax.parameters import Parameters
from mle_jax.results import Bools, Floats
from mle_jax.runtime import Executables, unpacked
from mle_jax.tracing import Density

# In a whitened basis this is a fraction of a standard error, whatever the units.
_STEP = 1e-3
_MOST_SHRINKS = 12


class Differentiable(Objective):
    """An objective built on compiled kernels, which follows its `mode`."""

    executables: Executables

    @property
    def density(self) -> Density:
        return self.executables.density

    @property
    def parameters(self) -> Parameters:
        return self.density.parameters

    @property
    def logarithmic(self) -> Bools:  # type: ignore[override]
        return self.parameters.logarithmic

    def with_mode(self, mode: DerivativeMode) -> Self:
        return replace(self, mode=mode)  # type: ignore[type-var]

    @abstractmethod
    def prepare(self, *kernels: str) -> None:
        """Start compiling kernels that will be needed soon."""

    @abstractmethod
    def _summed(self, kernel: str, points: Floats, *more: Floats) -> Floats:
        """A kernel's total over each fit's rows."""

    def value_and_grad(self, points: Floats, bases: Floats | None = None) -> tuple[Floats, Floats]:
        if self.mode.gradient != "differences":
            packed = self._summed("gradient", points)
            return packed[:, 0], packed[:, 1:] if bases is None else in_basis(bases, packed[:, 1:])
        if bases is None:
            scales = np.where(self.logarithmic | (points == 0), 1.0, abs(points)) / 100
            value, gradient = self.value_and_grad(
                points, scales[..., None] * np.eye(points.shape[1])
            )
            return value, gradient / scales
        stencil = _stencil(self, points, bases)
        return stencil.centre[:, 0], stencil.differences()[..., 0]

    def value_grad_hessian(self, points: Floats, bases: Floats) -> tuple[Floats, Floats, Floats]:
        if self.mode.exact_hessian:
            return unpacked(self._summed("hessian", points, bases), points.shape[1])
        stencil = _stencil(self, points, bases)
        if self.mode.gradient == "differences":
            hessian = _second_differences(self, points, bases, stencil)
            return stencil.centre[:, 0], stencil.differences()[..., 0], hessian
        hessian = stencil.differences()[..., 1:] @ bases
        return (
            stencil.centre[:, 0],
            in_basis(bases, stencil.centre[:, 1:]),
            (hessian + hessian.mT) / 2,
        )

    def _score_calls(self, points: Floats, bases: Floats) -> tuple[str, list[tuple[Floats, ...]]]:
        """The kernel, and the arguments of each call of it, that the rows' scores come from."""
        if self.mode.gradient != "differences":
            return "scores", [(points, bases)]
        moves = _STEP * np.moveaxis(bases, -1, 0)
        return "rows", [(points + move,) for move in (*moves, *-moves)]

    def _as_scores(self, results: list[np.ndarray]) -> Floats:
        if self.mode.gradient != "differences":
            return results[0]
        return np.subtract(*np.split(np.stack(results, axis=-1), 2, axis=-1)) / (2 * _STEP)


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
        ends = measure(
            np.tile(fits, 2), np.concatenate([points[fits] + moves, points[fits] - moves])
        )
        ahead[fits, axes], behind[fits, axes] = np.split(ends, 2)
        excess = np.nan_to_num(abs(stencil.second_difference()) / wanted, nan=np.inf)
        unsettled &= excess > 100
        shrink = np.clip(excess, 1, 1e8) ** -0.5
    return stencil


def _second_differences(
    objective: Objective, points: Floats, bases: Floats, stencil: _Stencil
) -> Floats:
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
        mixed[:, first, second] = (
            both - second_difference[:, first] - second_difference[:, second]
        ) / 2
    scaled = mixed + mixed.mT + second_difference[..., None] * np.eye(size)
    return scaled / stencil.steps[:, None] / stencil.steps[..., None]
