"""What a record keeps so that intervals and tests can allow for errors that few units decide.

A unit is a row, a cluster, a group or a survey unit. Arrays may have a leading axis of fits.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mle_jax.lazy import scipy_special
from mle_jax.results.arrays import Floats, lengths

# More degrees of freedom than this are the normal distribution to every printed digit.
MOST_DF = 1e9
# A joint test's F keeps at least this many denominator degrees of freedom, if the units allow.
# Matching two moments cannot tell how heavy the tail is below that.
_TAIL_DF = 3


class Joint(NamedTuple):
    """The reference distribution of a joint test.

    Attributes:
        factor: A factor of the covariance that Wald's statistic takes.
        scale: What that statistic is multiplied by.
        df: The denominator's degrees of freedom of F, or None for the chi-squared distribution.
    """

    factor: Floats
    scale: float
    df: float | None

    def pvalues(self, statistics: Any, count: int) -> Any:
        """The chance of a larger Wald statistic, in a test of `count` restrictions."""
        if self.df is None:
            return scipy_special.chdtrc(count, statistics)
        return scipy_special.fdtrc(count, self.df, self.scale * statistics)


class Noise(NamedTuple):
    """How much an estimated variance varies between samples, which gives Satterthwaite's df.

    Take a whitened gradient c, scaled so that the estimate has a mean of 1, and z = c @ axes. Then
    1 / df is a quartic form in z: the sum of (z @ D @ z)² over the deviations D, plus z² @ M @ z².

    Attributes:
        axes: Orthonormal whitened directions.
        deviations: Independent parts of the covariance's sampling error, each over √2. They may
            cover only the first axes.
        moments: The matrix M, which stands in for deviations along the other axes.
        corrections: If the form is approximate, the log of each entry's true 1 / df over its value.
    """

    axes: Floats
    deviations: Floats
    moments: Floats | None = None
    corrections: Floats | None = None

    def along(self, directions: Floats) -> Floats:
        """The quartic form of each scaled gradient."""
        z = directions @ self.axes
        first = z[..., : self.deviations.shape[-1]]
        forms = (_dot(first @ each, first) for each in np.moveaxis(self.deviations, -3, 0))
        total = sum((form**2 for form in forms), np.zeros(z.shape[:-1]))
        return total if self.moments is None else total + _dot(z**2 @ self.moments, z**2)

    def over_span(self, directions: Floats) -> float:
        """The mean of the form over the sphere that scaled, uncorrelated gradients span."""
        z, count = directions @ self.axes, len(directions)
        first = z[:, : self.deviations.shape[-1]]
        forms = first @ self.deviations @ first.T
        total = (np.linalg.trace(forms) ** 2).sum() + 2 * (forms**2).sum()
        if self.moments is not None:
            products = z.T @ z
            squares = products.diagonal()
            total += squares @ self.moments @ squares + 2 * (self.moments * products**2).sum()
        return float(total) / (count * (count + 2))

    def scaled(self, factor: float) -> "Noise":
        """The noise whose 1 / df is `factor` times this one's."""
        moments = None if self.moments is None else self.moments * factor
        return self._replace(deviations=self.deviations * factor**0.5, moments=moments)


@dataclass(frozen=True, eq=False)
class SmallSample:
    """The covariance that intervals and tests use, and the degrees of freedom of any quantity.

    Gradients are in the entries, with a row for each quantity. They may be a SciPy sparse array.

    Attributes:
        basis: A factor of the entries' covariance under the model, which whitens gradients.
        ratios: Along each of its columns, the estimated variance over that of the model.
        noises: The noise of each way of clustering. A quantity gets the fewest degrees of freedom.
        most_df: The degrees of freedom that a balanced design would have.
        expected: A whitened factor of the mean of the estimated covariance, if the model is right.
            Each quantity's variance is divided by its own mean. It is None if there is no bias.
        overlap: For a sandwich, a whitened matrix that bounds the noise of a joint test.
        sds: The entries that are known to be standard deviations of random effects.
        only_widens: Whether `ratios` over `expected` multiply the conventional variance, and never
            by less than 1. That is so with random effects, and for all that format 2 stored.
    """

    basis: Floats
    ratios: Floats
    noises: tuple[Noise, ...]
    most_df: Any = MOST_DF
    expected: Floats | None = None
    overlap: Floats | None = None
    sds: tuple[int, ...] = ()
    only_widens: bool = False

    @staticmethod
    def of(
        basis: Floats,
        estimated: Floats,
        noises: list[Noise],
        most_df: Any = MOST_DF,
        expected: Floats | None = None,
        overlap: Floats | None = None,
    ) -> "SmallSample":
        """Build one from whitened matrices, rotating the basis to make `estimated` diagonal."""
        ratios, turn = np.linalg.eigh(estimated)
        if expected is not None:
            sizes, axes = np.linalg.eigh(turn.mT @ expected @ turn)
            expected = axes * np.sqrt(sizes.clip(0))[..., None, :]
        return SmallSample(
            basis @ turn,
            ratios.clip(0),
            tuple(noise._replace(axes=turn.mT @ noise.axes) for noise in noises),
            np.minimum(most_df, MOST_DF),
            expected,
            None if overlap is None else turn.mT @ overlap @ turn,
        )

    def of_fit(self, fit: int) -> "SmallSample":
        """Take one fit's rule out of a batch of sandwiches."""
        assert self.expected is not None and self.overlap is not None
        noises = tuple(Noise(noise.axes[fit], noise.deviations[fit]) for noise in self.noises)
        sandwich = self.most_df[fit], self.expected[fit], self.overlap[fit]
        return SmallSample(self.basis[fit], self.ratios[fit], noises, *sandwich)

    def each(self, gradients: Any, errors: Floats) -> tuple[Floats, Floats]:
        """Return a factor with each quantity's adjusted error as a row's length, and its df.

        `errors` are the conventional ones. A quantity that has none gets no adjusted one.
        """
        whitened = gradients @ self.basis
        factor, model = whitened * np.sqrt(self.ratios)[..., None, :], lengths(whitened)
        mean = model if self.expected is None else lengths(whitened @ self.expected)
        if self.only_widens:
            scales, mean = _over(errors, np.minimum(mean, lengths(factor))), model
        else:
            scales = _over(model, mean) * np.sign(errors)
        directions = whitened * _over(1, mean)[..., None]
        inverses = [n.along(directions) * self._correction(n, whitened) for n in self.noises]
        df = 1 / np.clip(np.max(inverses, axis=0), 1 / np.asarray(self.most_df)[..., None], 1)
        return factor * scales[..., None], df

    def together(self, gradients: Any, count: int) -> "Joint":
        """The reference distribution of a test of `count` restrictions, the gradients' rank.

        A sandwich is a sum of outer products, so Wald's statistic is about Hotelling's
        (Pustejovsky and Tipton 2018). With random effects it is about F.
        """
        whitened = gradients @ self.basis
        units = whitened * _over(1, lengths(whitened))[:, None]
        contrasts = directions = np.linalg.svd(units, full_matrices=False)[2][:count]
        if self.expected is not None and not self.only_widens:
            axes, sizes, _ = np.linalg.svd(contrasts @ self.expected, full_matrices=False)
            directions = axes * _over(1, sizes) @ axes.T @ contrasts
        factor = whitened @ contrasts.T @ directions * np.sqrt(self.ratios)
        inverse = max(
            noise.over_span(directions) * np.mean(self._correction(noise, whitened))
            for noise in self.noises
        )
        if self.overlap is not None and count > 1:
            bound = np.trace(directions @ self.overlap @ directions.T) / (count * (count + 1))
            inverse = min(inverse, bound)
        df = float(1 / np.clip(inverse, 1 / self.most_df, 1))
        if self.overlap is None:
            return Joint(factor, 1 / count, df)
        df = max(df, count)
        left = df - count + 1
        tail = max(left, min(_TAIL_DF, df, self.most_df - count + 1))
        return Joint(factor, left / (df * count), tail)

    def _correction(self, noise: Noise, whitened: Floats) -> Any:
        """The factor on each quantity's form: that of an entry it follows, and 1 far from all.

        These are Shepard's weights, in the fourth power of the correlation with each entry.
        """
        if noise.corrections is None:
            return 1.0
        # Millions of levels may be among the entries, each with a row of zeros.
        is_free = (sizes := lengths(self.basis)) > 0
        entries = self.basis[is_free] / sizes[is_free, None]
        nearness = np.square(np.square(whitened @ entries.T * _over(1, lengths(whitened))[:, None]))
        weights = nearness / (1 - nearness).clip(np.finfo(float).eps)
        return np.exp(weights @ noise.corrections[is_free] / (1 + weights.sum(axis=1)))


def _dot(left: Floats, right: Floats) -> Floats:
    return np.einsum("...i,...i->...", left, right)


def _over(numerators: Any, denominators: Floats) -> Floats:
    """Divide, with 0 / 0 as 0. Only a quantity that depends on nothing has a denominator of 0."""
    return numerators / np.where(denominators > 0, denominators, 1)


def sd_intervals(sd: Floats, error: Floats, widening: Floats, df: Floats, level: float) -> Floats:
    """The low and high ends of the intervals of random effects' standard deviations.

    A group's mean has the variance of its effect plus that of its noise, and the estimate of that
    sum is a chi-squared. The standard error shows how large the noise is.
    """
    levels, tails = df * widening, np.array([[1 - level], [1 + level]]) / 2
    total_over_own = np.maximum(error / sd * np.sqrt(2 * levels), 1)
    changes = total_over_own * (levels / scipy_special.chdtri(df, tails) - 1)
    low, high = sd * np.sqrt((1 + changes).clip(0))
    # With a correlation near ±1, the estimate varies as a mean does, so reach at least t's end.
    return np.array([low, np.maximum(high, sd + scipy_special.stdtrit(df, tails[1]) * error)])
