"""The second moments of the score, kept as square roots so that no condition number is squared."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mle_jax.lazy import scipy_special
from mle_jax.results import Bools, Floats

# The spread between this many groups of draws gives the Monte Carlo errors.
_GROUPS = 64
_FALSE_ALARM = 1e-7


@dataclass(frozen=True, eq=False)
class Scores:
    """All that is kept of the scores drawn so far, in free coordinates.

    Attributes:
        roots: For each group of draws, R such that R'R is the sum of the outer products.
        total: The sum of the scores.
        resolution: As in `Scorer`.
    """

    roots: Floats
    total: Floats
    count: int
    resolution: float

    @staticmethod
    def none(size: int, resolution: float) -> "Scores":
        return Scores(np.zeros((_GROUPS, size, size)), np.zeros(size), 0, resolution)

    @staticmethod
    def exact(root: Floats, resolution: float) -> "Scores":
        """For an information of `root.T @ root`. Its groups are alike, so it has no error."""
        return Scores(np.array([root, root]), np.zeros(len(root)), 2, resolution)

    def plus(self, scores: Floats) -> "Scores":
        filled = np.pad(scores, [(0, -len(scores) % _GROUPS), (0, 0)])
        placed = filled.reshape(-1, _GROUPS, scores.shape[1]).swapaxes(0, 1)
        # Products of roughly whitened scores lose no digits, and are much faster than a tall QR.
        basis, inverse = whitening(scores.T @ scores)
        whitened = placed @ basis
        sizes, axes = np.linalg.eigh(whitened.mT @ whitened)
        new = np.sqrt(sizes.clip(0))[..., None] * axes.mT @ inverse
        return self.joined(Scores(new, scores.sum(axis=0), len(scores), self.resolution))

    def joined(self, other: "Scores") -> "Scores":
        roots: Any = np.linalg.qr(np.concatenate([self.roots, other.roots], axis=1), mode="r")
        return Scores(roots, self.total + other.total, self.count + other.count, self.resolution)

    def information(self, directions: Floats) -> tuple[Floats, Floats]:
        """One example's information along some columns, and its Monte Carlo error."""
        along = self.roots @ directions
        return self._averaged(along.mT @ along)

    def _averaged(self, sums: Floats) -> tuple[Floats, Floats]:
        error = np.sqrt(_GROUPS) * sums.std(axis=0, ddof=1)
        return sums.sum(axis=0) / self.count, error / self.count

    def inverse(self) -> "Inverse":
        stacked = self.roots.reshape(-1, len(self.total)) / np.sqrt(max(self.count, 1))
        spread = np.linalg.norm(stacked, axis=0)
        units = np.where(spread > 0, 1 / spread, 0.0)
        _, sizes, axes = np.linalg.svd(stacked * units, full_matrices=False)
        is_seen = sizes > self.resolution * np.sqrt(len(sizes))
        factor = units[:, None] * axes[is_seen].T / sizes[is_seen]
        return Inverse(self, factor, units, axes[~is_seen].T)

    def relative_errors(self, directions: Floats) -> Floats:
        """Those of the information along each column. 0 where there is none."""
        value, error = self._averaged(((self.roots @ directions) ** 2).sum(axis=1))
        return np.where(value > 0, error / value, 0.0)


def whitening(products: Floats) -> tuple[Floats, Floats]:
    """A basis in which a matrix is as near the identity as its digits allow, and the inverse."""
    spread = np.sqrt(np.diag(products))
    units = np.where(spread > 0, 1 / spread, 0.0)
    sizes, axes = np.linalg.eigh(products * units * units[:, None])
    roots = np.sqrt(sizes.clip(1e-14))
    return units[:, None] * axes / roots, (spread[:, None] * axes * roots).T


@dataclass(frozen=True, eq=False)
class Inverse:
    """The inverse of one example's information, where it has one.

    Attributes:
        factor: Its outer product is the inverse.
        units: The inverse of each score's spread, or 0 for a score that is always 0.
        flat_steps: Directions without information, as columns, in those units.
    """

    scores: Scores
    factor: Floats
    units: Floats
    flat_steps: Floats

    @property
    def is_singular(self) -> bool:
        return bool(self.flat_steps.size)

    def undetermined(self, gradients: Floats) -> Bools:
        """Which quantities change along a direction without information."""
        scaled = gradients * self.units
        hidden = np.linalg.norm(scaled @ self.flat_steps, axis=1)
        is_unused = gradients[:, self.units == 0].any(axis=1)
        return is_unused | (hidden > 1e-6 * np.linalg.norm(scaled, axis=1))

    def relative_errors(self, gradients: Floats) -> Floats:
        """The Monte Carlo errors of the bounds on some quantities, to first order."""
        return self.scores.relative_errors(self.factor @ (gradients @ self.factor).T)

    @property
    def is_centred(self) -> bool:
        """Whether the mean score is 0, within its error."""
        distance = np.sum((self.scores.total @ self.factor) ** 2) / self.scores.count
        return bool(scipy_special.chdtrc(max(self.factor.shape[1], 1), distance) > _FALSE_ALARM)
