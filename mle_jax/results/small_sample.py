"""What a record keeps so that intervals and tests can allow for errors that few units decide.

A unit is a row, a cluster, a group or a survey unit. Arrays may have a leading axis of fits.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from mle_jax.results.arrays import Floats

# More degrees of freedom than this are the normal distribution to every printed digit.
_MOST_DF = 1e9


class Noise(NamedTuple):
    """How much an estimated variance varies between samples, which gives Satterthwaite's df.

    For a quantity with a whitened gradient c of length 1, and z = c @ axes, 1 / df is the sum of
    (z @ D @ z)² over the deviations D, plus a mean of `rest` over the entries that it depends on.

    Attributes:
        axes: The directions in which the noise is known for every quantity.
        deviations: Independent parts of the covariance's sampling error there, each over √2.
        rest: For each entry, the part of 1 / df that lies outside those directions.
    """

    axes: Floats
    deviations: Floats
    rest: Floats

    def along_axes(self, directions: Floats) -> Floats:
        """The part of 1 / df that the deviations give, for each whitened direction of length 1."""
        if not self.deviations.size:
            return np.zeros(directions.shape[:-1])
        z = directions @ self.axes
        forms = (
            np.einsum("...i,...i->...", z @ each, z) for each in np.moveaxis(self.deviations, -3, 0)
        )
        return sum((form**2 for form in forms), np.zeros(z.shape[:-1]))

    def over_span(self, directions: Floats) -> float:
        """The mean of `along_axes` over the unit sphere that orthonormal directions span."""
        z, count = directions @ self.axes, len(directions)
        forms = z @ self.deviations @ z.T
        moments = (np.linalg.trace(forms) ** 2).sum() + 2 * (forms**2).sum()
        return float(moments) / (count * (count + 2))


@dataclass(frozen=True, eq=False)
class SmallSample:
    """The covariance that intervals and tests use, and the degrees of freedom of any quantity.

    Gradients are in the entries, with a row for each quantity. They may be a SciPy sparse array.

    Attributes:
        basis: A factor of the entries' covariance under the model, which whitens gradients.
        ratios: Along each of its columns, the adjusted variance over that of the model.
        noises: One for each way of clustering. A quantity gets the fewest degrees of freedom.
        most_df: The degrees of freedom that a balanced design would have.
        overlap: For a sandwich, a whitened matrix that bounds the noise of a joint test.
        reference: If the ratios only widen the conventional errors, a whitened factor of the
            covariance that they are relative to.
        sds: The entries that are known to be standard deviations of random effects.
    """

    basis: Floats
    ratios: Floats
    noises: tuple[Noise, ...]
    most_df: Any = _MOST_DF
    overlap: Floats | None = None
    reference: Floats | None = None
    sds: tuple[int, ...] = ()

    @staticmethod
    def of(
        basis: Floats,
        adjusted: Floats,
        noises: list[Noise],
        most_df: Any = _MOST_DF,
        overlap: Floats | None = None,
        reference: Floats | None = None,
    ) -> "SmallSample":
        """Turn a whitened basis until the adjusted covariance is diagonal in it."""
        ratios, turn = np.linalg.eigh(adjusted)
        return SmallSample(
            basis @ turn,
            ratios.clip(0),
            tuple(noise._replace(axes=turn.mT @ noise.axes) for noise in noises),
            np.minimum(most_df, _MOST_DF),
            None if overlap is None else turn.mT @ overlap @ turn,
            None if reference is None else turn.mT @ reference,
        )

    def adjusted(self, gradients: Any, errors: Floats) -> Floats:
        """A factor of the quantities' adjusted covariance, given their conventional errors."""
        whitened = gradients @ self.basis
        factor = whitened * np.sqrt(self.ratios)[..., None, :]
        if self.reference is None:
            # A quantity that has no conventional error has no adjusted one.
            return np.where(errors[..., None] > 0, factor, errors[..., None])
        lengths = np.minimum(_lengths(factor), _lengths(whitened @ self.reference))
        widened = factor * (errors / np.where(lengths > 0, lengths, 1))[:, None]
        widened[lengths == 0, 0] = errors[lengths == 0]
        return widened

    def df(self, gradients: Any) -> Floats:
        """Satterthwaite's degrees of freedom of each quantity."""
        whitened = gradients @ self.basis
        lengths = _lengths(whitened)[..., None]
        directions = whitened / np.where(lengths > 0, lengths, 1)
        inverses = [n.along_axes(directions) + self._rest(n, gradients) for n in self.noises]
        least = 1 / np.asarray(self.most_df)[..., None]
        return 1 / np.clip(np.max(inverses, axis=0), least, 1)

    def joint_reference(self, gradients: Floats, count: int) -> tuple[float, float]:
        """Return (scale, df) such that scale times Wald's statistic is F(count, df).

        `count` is the rank of the gradients. A sandwich is a sum over units of outer products, so
        its statistic is about Hotelling's (Pustejovsky and Tipton 2018).
        """
        whitened = gradients @ self.basis
        directions = np.linalg.svd(whitened / _lengths(whitened).clip(1e-300)[:, None], False)[2][
            :count
        ]
        inverse = max(
            noise.over_span(directions) + np.mean(self._rest(noise, gradients))
            for noise in self.noises
        )
        if self.overlap is not None and count > 1:
            bound = np.trace(directions @ self.overlap @ directions.T) / (count * (count + 1))
            inverse = min(inverse, bound)
        df = float(1 / np.clip(inverse, 1 / self.most_df, 1))
        if self.overlap is None:
            return 1 / count, df
        df = max(df, count)
        return (df - count + 1) / (df * count), df - count + 1

    def _rest(self, noise: Noise, gradients: Any) -> Any:
        """Each entry counts by the variance that it would give the quantity alone."""
        if not noise.rest.any():
            return 0.0
        squares, variances = gradients**2, _lengths(self.basis) ** 2
        totals = squares @ variances
        return squares @ (variances * noise.rest) / np.where(totals > 0, totals, 1)


def _lengths(factor: Floats) -> Floats:
    return np.sqrt(np.einsum("...i,...i->...", factor, factor))


def sd_intervals(sd: Floats, error: Floats, widening: Floats, df: Floats, level: float) -> Floats:
    """The low and the high ends for standard deviations of random effects.

    A group's mean has the variance of its effect plus that of its noise, and the estimate of that
    sum is a chi-squared. An error shows how large the noise is.
    """
    levels, tails = df * widening, np.array([[1 - level], [1 + level]]) / 2
    total_over_own = np.maximum(error / sd * np.sqrt(2 * levels), 1)
    changes = total_over_own * (levels / special.chdtri(df, tails) - 1)
    low, high = sd * np.sqrt((1 + changes).clip(0))
    # Beside a correlation near ±1, it varies as a mean does.
    return np.array([low, np.maximum(high, sd + special.stdtrit(df, tails[1]) * error)])
