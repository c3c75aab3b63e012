"""The second moments of the score, kept as square roots so that no condition number is squared."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mle_jax.lazy import scipy_special
from mle_jax.results import Array, Bools, Floats

# The spread between this many groups of draws gives the Monte Carlo errors.
_GROUPS = 64
# Each test of a sampler may blame a correct one with this probability.
FALSE_ALARM = 1e-7
# A combination of exact scores is only rounding error if it is this small, relative to its parts.
RESOLUTION = 1e-13
# A quantity is undetermined if more than this share of its gradient lies along flat directions.
_HIDDEN_SHARE = 1e-6


@dataclass(frozen=True, eq=False)
class ScoreSums:
    """The sums that are kept of the scores drawn so far, in free coordinates.

    Attributes:
        roots: For each group of draws, a matrix R such that R'R is the sum of the outer products.
        total: The sum of the scores.
        count: The number of scores.
        resolution: The relative size below which a combination of scores is only their error.
        noise: If the sums do not come in groups, matrices whose squares add up to the variance of
            the information's error.
    """

    roots: Floats
    total: Floats
    count: int
    resolution: float
    noise: Floats | None = None

    @staticmethod
    def none(size: int, resolution: float) -> "ScoreSums":
        return ScoreSums(np.zeros((_GROUPS, size, size)), np.zeros(size), 0, resolution)

    @staticmethod
    def exact(root: Floats, resolution: float) -> "ScoreSums":
        """Sums that give the information `root.T @ root`, in two equal groups, so with no error."""
        return ScoreSums(np.array([root, root]), np.zeros(len(root)), 2, resolution)

    @staticmethod
    def weighted(
        parts: Sequence["ScoreSums"], weights: Sequence[float], known: Floats
    ) -> "ScoreSums":
        """Sums whose information is a weighted total of that of others, plus `known.T @ known`."""
        groups, size, _ = parts[0].roots.shape
        pairs = zip(parts, weights, strict=True)
        roots = [part.roots * np.sqrt(weight * groups / part.count) for part, weight in pairs]
        stacked = np.concatenate([*roots, np.broadcast_to(known, (groups, *known.shape))], axis=1)
        resolution = max(part.resolution for part in parts)
        joined: Array = np.linalg.qr(stacked, mode="r")
        return ScoreSums(joined, np.zeros(size), groups, resolution, parts[0].noise)

    def plus(self, scores: Floats) -> "ScoreSums":
        """These sums with more scores added, given as a row for each draw."""
        filled = np.pad(scores, [(0, -len(scores) % _GROUPS), (0, 0)])
        placed = filled.reshape(-1, _GROUPS, scores.shape[1]).swapaxes(0, 1)
        # Products of roughly whitened scores lose no digits, and are much faster than a tall QR.
        basis, inverse = whitening(scores.T @ scores)
        whitened = placed @ basis
        new = square_root(whitened.mT @ whitened) @ inverse
        return self.joined(ScoreSums(new, scores.sum(axis=0), len(scores), self.resolution))

    def joined(self, other: "ScoreSums") -> "ScoreSums":
        """The sums over the draws of both."""
        roots: Array = np.linalg.qr(np.concatenate([self.roots, other.roots], axis=1), mode="r")
        return ScoreSums(roots, self.total + other.total, self.count + other.count, self.resolution)

    def information(self, directions: Floats) -> tuple[Floats, Floats]:
        """One example's information along some columns, and its Monte Carlo error."""
        along = self.roots @ directions
        value, error = self._averaged(along.mT @ along)
        if self.noise is not None:
            error = np.linalg.norm(directions.T @ self.noise @ directions, axis=0)
        return value, error

    def _averaged(self, sums: Floats) -> tuple[Floats, Floats]:
        """The mean over all draws, and its Monte Carlo error, from each group's sum."""
        error = np.sqrt(_GROUPS) * sums.std(axis=0, ddof=1)
        return sums.sum(axis=0) / self.count, error / self.count

    def inverse(self) -> "InverseInformation":
        """Invert the information in the directions where it is above the resolution."""
        stacked = self.roots.reshape(-1, len(self.total)) / np.sqrt(max(self.count, 1))
        spread = np.linalg.norm(stacked, axis=0)
        units = np.where(spread > 0, 1 / spread, 0.0)
        _, sizes, axes = np.linalg.svd(stacked * units, full_matrices=False)
        is_seen = sizes > self.resolution * np.sqrt(len(sizes))
        factor = units[:, None] * axes[is_seen].T / sizes[is_seen]
        return InverseInformation(self, factor, units, axes[~is_seen].T)

    def relative_errors(self, directions: Floats) -> Floats:
        """The relative Monte Carlo error of the information along each column, or 0 without any."""
        value, error = self._averaged(((self.roots @ directions) ** 2).sum(axis=1))
        if self.noise is not None:
            error = np.linalg.norm(((self.noise @ directions) * directions).sum(axis=1), axis=0)
        return np.where(value > 0, error / value, 0.0)


def square_root(products: Floats) -> Floats:
    """A matrix R such that R'R is the given one, which may be singular or a stack of matrices."""
    sizes, axes = np.linalg.eigh(products)
    return np.sqrt(sizes.clip(0))[..., None] * axes.mT


def whitening(products: Floats) -> tuple[Floats, Floats]:
    """A basis in which a matrix is as near the identity as its digits allow, and its inverse."""
    spread = np.sqrt(np.diag(products))
    units = np.where(spread > 0, 1 / spread, 0.0)
    sizes, axes = np.linalg.eigh(products * units * units[:, None])
    roots = np.sqrt(sizes.clip(1e-14))
    return units[:, None] * axes / roots, (spread[:, None] * axes * roots).T


@dataclass(frozen=True, eq=False)
class InverseInformation:
    """The inverse of one example's information, in the directions where it has one.

    Attributes:
        sums: The sums that the information comes from.
        factor: A matrix F such that F F' is the inverse. Its columns number the rank.
        units: The reciprocal of each score's spread, or 0 for a score that is always 0.
        flat_steps: The directions without information, as columns, in those units.
    """

    sums: ScoreSums
    factor: Floats
    units: Floats
    flat_steps: Floats

    @property
    def is_singular(self) -> bool:
        return bool(self.flat_steps.size)

    def undetermined(self, gradients: Floats) -> Bools:
        """Mark the quantities that change along a direction without information."""
        scaled = gradients * self.units
        hidden = np.linalg.norm(scaled @ self.flat_steps, axis=1)
        is_unused = gradients[:, self.units == 0].any(axis=1)
        return is_unused | (hidden > _HIDDEN_SHARE * np.linalg.norm(scaled, axis=1))

    def relative_errors(self, gradients: Floats) -> Floats:
        """The relative Monte Carlo errors of the bounds on some quantities, to first order."""
        return self.sums.relative_errors(self.factor @ (gradients @ self.factor).T)

    @property
    def is_centred(self) -> bool:
        """Whether the mean score is 0, within its error."""
        distance = np.sum((self.sums.total @ self.factor) ** 2) / self.sums.count
        return bool(scipy_special.chdtrc(max(self.factor.shape[1], 1), distance) > FALSE_ALARM)
