"""The small-sample rule for a sandwich, from each unit's leverage.

In a whitened basis, a unit has a score s and a share H of the information. The fit draws its score
toward 0, and (I - H)⁻¹ s undoes that, as leaving the unit out would. The sandwich of those scores
is divided by the expectation that it has if the model is right, and the same shares give
Satterthwaite's degrees of freedom (Bell and McCaffrey 2002; Hansen 2024). Without leverage, all of
this tends to the conventional sandwich and the normal distribution.

Arrays may have a leading axis of fits, if they have no strata and at most `EXACT_AXES` axes.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, final

import numpy as np

from mle_jax.lazy import scipy_linalg
from mle_jax.linalg import norm
from mle_jax.results import Bools, Floats, Ints, Noise
from mle_jax.runtime import sums_by_code

# The noise of every quantity is exact up to so many axes, in about (EXACT_AXES**4) / 2 numbers.
EXACT_AXES = 8
# Only a quantity's largest units vary together enough to change its degrees of freedom.
_CORRELATED_UNITS = 64
# A noise is 1 over the degrees of freedom. Under this, it moves no 95 % interval by a thousandth.
_NO_NOISE = 5e-4
# A noise or a share below this is rounding.
_TINY = 1e-12
# Axes follow the shares above this size, where the degrees of freedom matter most, and at most so
# many of them, which bounds the work.
_LARGE_SHARE, _MOST_FOLLOWED = 1 / 16, 2**12
# A share from differences is known to about this, so one that is this near 1 is 1.
BY_DIFFERENCES = 1e-3


class Strata(NamedTuple):
    """Each unit's stratum, and 1 / (n - 1) for a stratum of n units. That is 0 outside strata."""

    codes: Ints
    shares: Floats

    def others(self, values: Floats, power: int = 1) -> Floats:
        """Sum, for each unit, the values of the others in its stratum, times its share**power."""
        slots = np.zeros(self.codes.max() + 1)
        totals = sums_by_code(np.ones(len(values)), values, self.codes, slots)
        return (totals[self.codes] - values) * self.shares[:, None] ** power


class Leverages(NamedTuple):
    """The units with the most leverage, and what is needed of the others.

    Attributes:
        sizes: The eigenvalues of each unit's share of the information.
        vectors: The eigenvectors of each share, as rows.
        in_levels: For each eigenvalue, the leverage that absorbed levels add.
        scores: Each unit's weighted score.
        precision: A leverage within this of 1 is 1, so that the unit alone decides that direction.
        copies: How many identical units each stands for.
        others: The mean leverage of the units that are left out.
    """

    sizes: Floats
    vectors: Floats
    in_levels: Floats
    scores: Floats
    precision: float
    copies: Floats
    others: float = 0.0
    strata: Strata | None = None

    def semidefinite(self) -> "Leverages":
        """Return the shares without negative eigenvalues, rescaled to add up as before.

        In a curved model a unit's Hessian is partly its residual, of either sign. One share can
        then be near 1 by chance, and would pass for a unit that decides a direction.
        """
        negative = _total(self.copies[..., None] * (-self.sizes).clip(0), self.vectors)
        matters = np.linalg.trace(negative) > BY_DIFFERENCES
        if not matters.any():
            return self
        excess, axes = np.linalg.eigh(negative * matters[..., None, None])
        shrinking = (axes / np.sqrt(1 + excess)[..., None, :] @ axes.mT)[..., None, :, :]
        roots = np.sqrt(self.sizes.clip(0))[..., None] * self.vectors @ shrinking
        sizes, turn = np.linalg.eigh(roots @ roots.mT)
        vectors = turn.mT @ roots
        has_size = (sizes > _TINY)[..., None]
        vectors *= has_size / norm(vectors).clip(1e-300)[..., None]
        # A root of size 0 is only rounding, but absorbed levels still add leverage along its axis.
        emptied = ~has_size * (turn.mT @ self.vectors)
        vectors += emptied - emptied @ vectors.mT @ vectors
        was_one = (abs(1 - self.sizes) < self.precision).any(axis=-1, keepdims=True)
        sizes = np.where(was_one & (sizes > 1 - BY_DIFFERENCES), 1.0, sizes.clip(0))
        in_levels = (self.in_levels[..., None, :] @ turn**2)[..., 0, :]
        return self._replace(sizes=sizes, vectors=vectors, in_levels=in_levels)


@final
@dataclass(frozen=True, eq=False)
class Jackknife:
    """The rule for one way of dividing the examples into units.

    Attributes:
        meat: The sum over all units of the products of their scores, centred within any strata.
            The units may have more axes than it, which are absorbed levels.
    """

    units: Leverages
    meat: Floats

    @cached_property
    def covariance(self) -> Floats:
        """The sandwich of the scores that leaving out each unit would give."""
        units, (inflations, _) = self.units, self._undone
        along = (units.vectors @ units.scores[..., None]).mT * (inflations - 1)[..., None, :]
        scores = units.scores[..., self._reported]
        deleted = scores + (along @ units.vectors[..., self._reported])[..., 0, :]
        others = (self.meat - self._spread(scores)) / (1 - units.others) ** 2
        return self._spread(deleted) + others

    @cached_property
    def expected(self) -> Floats:
        """The mean of `covariance` if the model is right."""
        units, means = self.units, self._undone[1]
        inflation = 1 / (1 - units.others)
        excess = units.copies[..., None] * (means - inflation * units.sizes)
        total = inflation * np.eye(self._reported.stop)
        total = total + _total(excess, units.vectors[..., self._reported])
        if units.strata is not None:
            between = _between_units(units.strata, means, units.vectors)
            total += between[self._reported, self._reported]
        return total

    @property
    def decided(self) -> Floats:
        """Columns that span the directions which one unit decides, each as long as its share."""
        sizes, vectors = self.units.sizes[self._is_alone], self.units.vectors[self._is_alone]
        return vectors[:, self._reported].T * np.sqrt(sizes.clip(0))

    @cached_property
    def overlap(self) -> Floats:
        """A matrix whose trace over some contrasts bounds the noise of their covariance."""
        means = abs(self._undone[1])
        weights = self._noise_weights[..., None] * means * (means + means.sum(-1, keepdims=True))
        if (strata := self.units.strata) is not None:
            weights = weights * (1 + strata.shares[:, None])
        return _total(weights, self.units.vectors[..., self._reported])

    def noise(self, natural: Floats, expected: Floats) -> Noise:
        """Return the noise of the variances. `natural` is the whitened basis in the entries."""
        axes = np.linalg.eigh(self.overlap)[1][..., -EXACT_AXES:]
        noise = Noise(axes, self._deviations(axes))
        if natural.ndim == 2 and (noise.deviations**2).sum() < _NO_NOISE:
            return noise._replace(deviations=noise.deviations[:0])
        if self.units.vectors.shape[-1] == axes.shape[-1]:
            return noise
        if len(axes) > EXACT_AXES:
            noise = self._in_many_axes()
        means = np.einsum("ij,ij->i", natural @ expected, natural)
        directions = natural / np.sqrt(np.where(means > 0, means, np.inf))[:, None]
        exact, form = self._inverse_df(directions), noise.along(directions)
        return noise._replace(corrections=np.log(exact.clip(_TINY) / form.clip(_TINY)))

    def _in_many_axes(self) -> Noise:
        """Return the noise of a wide model, in a form that does not depend on its coding.

        The axes follow the largest shares. Beyond the first few, the form is averaged over the
        signs of z. That loses nothing if the shares have common eigenvectors, as those within the
        levels of a factor do.
        """
        means, size = self._undone[1].clip(0), self._reported.stop
        roots = self.units.vectors[..., self._reported] * np.sqrt(means)[..., None]
        axes = _following(roots.reshape(-1, size), self.overlap)
        squares = np.square(roots.reshape(-1, size) @ axes)
        weights = self._noise_weights.repeat(means.shape[1])
        diagonals = squares.reshape(roots.shape).sum(axis=1)
        off_diagonal = (squares.T * weights @ squares) * (1 - np.eye(size))
        moments = diagonals.T * self._noise_weights @ diagonals + 2 * off_diagonal
        # Pairs of units and strata add to that, by a factor that is exact along each axis.
        factors = np.sqrt(self._inverse_df(axes.T) / moments.diagonal().clip(_TINY**2))
        moments *= np.outer(factors, factors)
        moments[:EXACT_AXES, :EXACT_AXES] = 0
        return Noise(axes, self._deviations(axes[:, :EXACT_AXES]), moments)

    @property
    def _reported(self) -> slice:
        """The axes that are not absorbed levels."""
        return slice(self.meat.shape[-1])

    @cached_property
    def _is_alone(self) -> Bools:
        """Whether a unit alone decides the direction of each of its eigenvectors."""
        return abs(1 - self.units.in_levels - self.units.sizes) < self.units.precision

    @cached_property
    def _undone(self) -> tuple[Floats, Floats]:
        """The factor on the score along each eigenvector, and the score's mean square after it."""
        left = 1 - self.units.in_levels - self.units.sizes
        # Without such a unit the others have no maximum, so its score stays as it is.
        inflations = 1 / np.where(self._is_alone | (left < 0), 1, left)
        return inflations, np.where(self._is_alone, 0, self.units.sizes * inflations)

    @cached_property
    def _noise_weights(self) -> Floats:
        """Each unit's weight in the noise, which grows where absorbed levels correlate scores."""
        return self.units.copies / (1 - self.units.in_levels.max(axis=-1))

    def _spread(self, scores: Floats) -> Floats:
        """Sum the outer products of the units' scores, centred within any strata."""
        strata = self.units.strata
        centred = scores if strata is None else scores - strata.others(scores)
        return (scores * self.units.copies[..., None]).mT @ centred

    def _noise_factors(self, means: Floats) -> Floats:
        """Return the factor on each unit's mean square, in half the variance of their sum."""
        strata, weighted = self.units.strata, means * self._noise_weights[..., None]
        return weighted if strata is None else weighted + strata.others(means, 2)

    def _deviations(self, frame: Floats) -> Floats:
        """Return `Noise.deviations` within the orthonormal columns of `frame`.

        With A = H (I - H)⁻¹ for each unit, half the variance of the estimate along c is the sum of
        (c A c)² over the units and of (c A A' c)² over the pairs of them.
        """
        size, fits = frame.shape[-1], frame.shape[:-2]
        within = self.units.vectors[..., self._reported] @ frame[..., None, :, :]
        means = within.mT * self._undone[1][..., None, :] @ within
        flat, squares = (each.reshape(*fits, -1, size**2) for each in (means, means @ means))
        copies = self.units.copies[..., None]

        def crossed(matrix: Floats) -> Floats:
            return matrix.reshape(*fits, *[size] * 4).swapaxes(-2, -3).reshape(matrix.shape)

        products = crossed((flat * copies).mT @ flat)
        pairs = crossed(products @ products) - (squares * copies).mT @ squares
        symmetric = _symmetric_basis(size)
        total = symmetric @ (flat.mT @ self._noise_factors(flat) + pairs) @ symmetric.T
        sizes, axes = np.linalg.eigh(total)
        roots = axes * np.sqrt(sizes.clip(0))[..., None, :]
        return (roots.mT @ symmetric).reshape(*fits, -1, size, size)

    def _inverse_df(self, directions: Floats) -> Floats:
        """Return 1 / df along each of some whitened directions, by the sums of `_deviations`."""
        vectors, copies = self.units.vectors, self.units.copies
        flat = vectors.reshape(-1, vectors.shape[-1])[:, self._reported]
        along = (directions @ flat.T).reshape(-1, *vectors.shape[:2])
        moved = along * self._undone[1]
        means = np.einsum("dur,dur->du", along, moved)
        inverses = np.einsum("du,ud->d", means, self._noise_factors(means.T))
        count = min(_CORRELATED_UNITS, len(vectors))
        for k, largest in enumerate(np.argpartition(-copies * means**2, count - 1)[:, :count]):
            images = (moved[k, largest, None] @ vectors[largest])[:, 0]
            pairs, counts = (images @ images.T) ** 2, copies[largest]
            inverses[k] += counts @ pairs @ counts - counts @ pairs.diagonal()
        return inverses


def _following(vectors: Floats, matrix: Floats) -> Floats:
    """Orthonormal axes, each along the longest of some rows that the earlier axes leave.

    Eigenvectors of the symmetric `matrix` complete them.
    """
    sizes = norm(vectors) ** 2
    count = np.clip((sizes > _LARGE_SHARE).sum(), 1, _MOST_FOLLOWED)
    longest = vectors[np.argsort(-sizes)[:count]]
    _, order, rank, _ = scipy_linalg.lapack.dpstrf(longest @ longest.T, tol=_NO_NOISE)
    axes = np.linalg.qr(longest[order[:rank] - 1].T, "complete")[0]
    axes[:, rank:] = axes[:, rank:] @ np.linalg.eigh(axes[:, rank:].T @ matrix @ axes[:, rank:])[1]
    return axes


def _total(weights: Floats, vectors: Floats) -> Floats:
    """The weighted sum of the outer products of all units' vectors."""
    flat = vectors.reshape(*vectors.shape[:-3], -1, vectors.shape[-1])
    return (flat * weights.reshape(*flat.shape[:-1], 1)).mT @ flat


def _between_units(strata: Strata, means: Floats, vectors: Floats) -> Floats:
    """What centring adds to the expectation, since the scores of two units are correlated."""
    total = -_total(strata.shares[:, None] * means**2, vectors)
    order = np.argsort(strata.codes, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(strata.codes[order])) + 1):
        flat = vectors[members].reshape(-1, len(total))
        scaled = flat * means[members].reshape(-1, 1)
        total += strata.shares[members[0]] * np.linalg.multi_dot([scaled.T, flat, flat.T, scaled])
    return total


def _symmetric_basis(size: int) -> Floats:
    """Orthonormal rows that span the symmetric matrices, flattened."""
    rows, columns = np.triu_indices(size)
    basis = np.zeros((len(rows), size, size))
    basis[range(len(rows)), rows, columns] = basis[range(len(rows)), columns, rows] = 1
    flat = basis.reshape(len(rows), -1)
    return flat / norm(flat)[:, None]
