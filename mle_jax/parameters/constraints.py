"""Smooth maps from free numbers onto each kind of constrained set.

Every map accepts leading axes, and is analytic so that `Parameters` can differentiate it on the
host by complex steps.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, final

import numpy as np

from mle_jax.results import Array, Bools, ConstraintKind, Floats

# A limit of this size or more counts as absent, since a map onto so wide a range loses all digits.
_AS_IF_INFINITE = 1e50
# A start's correlations may differ this much across the diagonal, as after rounding to float32.
_ASYMMETRY = 1e-6


class Constraint(ABC):
    """A set of allowed values for one leaf."""

    @abstractmethod
    def constrain(self, free: Array) -> Array:
        """The value that free numbers stand for."""

    @abstractmethod
    def unconstrain(self, value: Floats) -> Floats:
        """The inverse of `constrain`, for a value inside the set."""

    @abstractmethod
    def fault(self, value: Floats) -> str | None:
        """The end of the sentence "The start must ...", or None if this start is allowed."""

    def limits(self, shape: tuple[int, ...]) -> tuple[Floats | float, Floats | float]:
        """The lowest and highest value of each entry."""
        return -np.inf, np.inf

    def slack(self, value: Floats) -> Floats:
        """How far each entry is from the edge of the set."""
        floor, ceiling = self.limits(value.shape)
        return np.minimum(value - floor, ceiling - value)

    def logarithmic(self, shape: tuple[int, ...]) -> Bools | bool:
        """Which of the free numbers, of this shape, are logarithms and so have no units."""
        return True


class Joint(Constraint):
    """A constraint that ties a leaf's entries together, so that their limits do not describe it."""

    kind: ClassVar[ConstraintKind]

    @abstractmethod
    def tangent(self, value: Floats, change: Floats) -> Floats:
        """The derivative of `unconstrain` at `value` along `change`."""


@final
@dataclass(frozen=True, eq=False)
class Box(Constraint):
    """Entries between two limits, either of which may be infinite."""

    low: Floats
    high: Floats

    def constrain(self, free: Array) -> Array:
        xp = free.__array_namespace__()
        has_low, has_high, around_zero = self._forms
        low, high = np.where(has_low, self.low, 0.0), np.where(has_high, self.high, 0.0)
        below, above = (
            np.where(around_zero, 1 / np.where(around_zero, abs(end), 1), 1)
            for end in (self.low, self.high)
        )
        maps = [
            (has_low & ~has_high & ~around_zero, lambda u: low + xp.exp(u)),
            (has_high & ~has_low & ~around_zero, lambda u: high - xp.exp(-u)),
            (has_low & has_high & ~around_zero, lambda u: low + (high - low) / (1 + xp.exp(-u))),
            # These are the same curves, shifted through 0 so that small values keep their digits.
            (around_zero, lambda u: xp.expm1(u) / (below + above * xp.exp(u))),
        ]
        value = free
        for chosen, stretch in maps:
            if chosen.all():
                return stretch(free)
            if chosen.any():
                value = xp.where(chosen, stretch(xp.where(chosen, free, 0.0)), value)
        return value

    def unconstrain(self, value: Floats) -> Floats:
        has_low, has_high, around_zero = self._forms
        with np.errstate(all="ignore"):
            below = np.where(has_low, value - self.low, 1)
            above = np.where(has_high, self.high - value, 1)
            shifted = np.log1p(-value / self.low) - np.log1p(-value / self.high)
            log_ratio = np.log(below / above)
        return np.select([around_zero, has_low | has_high], [shifted, log_ratio], value)

    @cached_property
    def _forms(self) -> tuple[Bools, Bools, Bools]:
        """Which entries have a lower limit, an upper one, and a limit but also 0 inside."""
        has_low, has_high = abs(self.low) < _AS_IF_INFINITE, abs(self.high) < _AS_IF_INFINITE
        return has_low, has_high, (has_low | has_high) & (self.low < 0) & (self.high > 0)

    def fault(self, value: Floats) -> str | None:
        low, high = (np.broadcast_to(end, value.shape) for end in (self.low, self.high))
        outside = (value <= low) | (value >= high)
        if not outside.any():
            return None
        low, high = low[outside][0], high[outside][0]
        return (
            f"be above {low:g}" if high == np.inf else f"lie strictly between {low:g} and {high:g}"
        )

    def limits(self, shape: tuple[int, ...]) -> tuple[Floats | float, Floats | float]:
        return self.low, self.high

    def logarithmic(self, shape: tuple[int, ...]) -> Bools:
        return self._forms[0] | self._forms[1]


@final
class Simplex(Joint):
    """Positive entries that sum to 1 along the last axis, as log odds against the last."""

    kind = "simplex"

    def constrain(self, free: Array) -> Array:
        xp = free.__array_namespace__()
        odds = xp.concatenate([xp.exp(free), xp.ones((*free.shape[:-1], 1), free.dtype)], axis=-1)
        return odds / odds.sum(axis=-1, keepdims=True)

    def unconstrain(self, value: Floats) -> Floats:
        return np.log(value[..., :-1] / value[..., -1:])

    def tangent(self, value: Floats, change: Floats) -> Floats:
        relative = change / value
        return relative[..., :-1] - relative[..., -1:]

    def fault(self, value: Floats) -> str | None:
        inside = value.ndim and (value > 0).all() and np.allclose(value.sum(axis=-1), 1, atol=0)
        return None if inside else "be a vector of positive numbers that sum to 1"

    def limits(self, shape: tuple[int, ...]) -> tuple[Floats | float, Floats | float]:
        return 0.0, 1.0


@final
class Ordered(Joint):
    """Entries that increase along the last axis, as the first and the logs of the gaps."""

    kind = "ordered"

    def constrain(self, free: Array) -> Array:
        xp = free.__array_namespace__()
        return xp.cumsum(xp.concatenate([free[..., :1], xp.exp(free[..., 1:])], axis=-1), axis=-1)

    def unconstrain(self, value: Floats) -> Floats:
        return np.concatenate([value[..., :1], np.log(np.diff(value))], axis=-1)

    def tangent(self, value: Floats, change: Floats) -> Floats:
        return np.concatenate([change[..., :1], np.diff(change) / np.diff(value)], axis=-1)

    def fault(self, value: Floats) -> str | None:
        inside = value.ndim and (np.diff(value) > 0).all()
        return None if inside else "be a strictly increasing vector"

    def slack(self, value: Floats) -> Floats:
        gaps = np.diff(value, prepend=-np.inf, append=np.inf)
        return np.minimum(gaps[..., :-1], gaps[..., 1:])

    def logarithmic(self, shape: tuple[int, ...]) -> Bools:
        return np.arange(shape[-1]) > 0


@final
class PositiveDefinite(Joint):
    """Matrices in the last two axes, as a Cholesky factor: its log diagonal, then the rest."""

    kind = "positive_definite"

    def constrain(self, free: Array) -> Array:
        xp = free.__array_namespace__()
        size = _side(free.shape[-1])
        source = np.diag(np.arange(size))
        source[np.tril_indices(size, -1)] = np.arange(size, free.shape[-1])
        entries = xp.concatenate([xp.exp(free[..., :size]), free[..., size:]], axis=-1)
        factor = xp.tril(entries[..., source])
        return factor @ factor.mT

    def unconstrain(self, value: Floats) -> Floats:
        factor = _cholesky_or_nan(value)
        rows, columns = np.tril_indices(value.shape[-1], -1)
        diagonal = np.log(np.linalg.diagonal(factor))
        return np.concatenate([diagonal, factor[..., rows, columns]], axis=-1)

    def tangent(self, value: Floats, change: Floats) -> Floats:
        factor, size = np.linalg.cholesky(value), value.shape[-1]
        inverse, (rows, columns) = np.linalg.inv(factor), np.tril_indices(size, -1)
        relative = inverse @ change @ inverse.mT * (np.tri(size) - np.eye(size) / 2)
        parts = [np.linalg.diagonal(relative), (factor @ relative)[..., rows, columns]]
        return np.concatenate(parts, axis=-1)

    def fault(self, value: Floats) -> str | None:
        remedy = "be a symmetric positive definite matrix, such as np.eye(k)"
        if value.ndim < 2 or value.shape[-1] != value.shape[-2]:
            return remedy
        # The NaN of a matrix that has no factor fails the comparison.
        spread = np.linalg.norm(_cholesky_or_nan(value), axis=-1, keepdims=True)
        return None if (abs(value - value.mT) <= _ASYMMETRY * spread * spread.mT).all() else remedy

    def limits(self, shape: tuple[int, ...]) -> tuple[Floats | float, Floats | float]:
        return np.where(np.eye(shape[-1]), 0.0, -np.inf), np.inf

    def slack(self, value: Floats) -> Floats:
        # A matrix that loses rank touches all of its entries.
        spread = np.sqrt(np.linalg.diagonal(value))[..., None]
        least = np.linalg.eigvalsh(value / spread / spread.mT)[..., :1, None]
        return np.maximum(least, 0.0) * spread * spread.mT

    def logarithmic(self, shape: tuple[int, ...]) -> Bools:
        return np.arange(shape[-1]) < _side(shape[-1])


def _side(triangle: int) -> int:
    """The side of a square matrix whose lower triangle has this many entries."""
    return (math.isqrt(8 * triangle + 1) - 1) // 2


@final
@dataclass(frozen=True, eq=False)
class Fixed(Constraint):
    """One value, which takes no free numbers."""

    value: Floats

    def constrain(self, free: Array) -> Array:
        xp = free.__array_namespace__()
        return xp.broadcast_to(self.value, free.shape[:-1] + self.value.shape)

    def unconstrain(self, value: Floats) -> Floats:
        return np.empty((*value.shape[: value.ndim - self.value.ndim], 0))

    def fault(self, value: Floats) -> str | None:
        return None

    def limits(self, shape: tuple[int, ...]) -> tuple[Floats | float, Floats | float]:
        return self.value, self.value

    def slack(self, value: Floats) -> Floats:
        return np.full(value.shape, np.inf)


def _cholesky_or_nan(matrices: Floats) -> Floats:
    """The factor of each matrix. Like any value outside its constraint, a bad one gives NaN."""
    try:
        return np.asarray(np.linalg.cholesky(matrices), float)
    except np.linalg.LinAlgError:
        if matrices.ndim == 2:
            return np.full_like(matrices, np.nan)
        return np.array(list(map(_cholesky_or_nan, matrices)))
