"""The delta method: errors, intervals and p-values of any quantities, from their gradients."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from mle_jax.lazy import sparse
from mle_jax.results.arrays import Floats, Ints, any_in_row, lengths
from mle_jax.results.intervals import Interval, critical_value, two_sided, wald_interval
from mle_jax.results.small_sample import MOST_DF, Joint, SmallSample


@dataclass(frozen=True, eq=False)
class Covariance:
    """The covariance of some quantities. Every Wald interval and test comes from one.

    Attributes:
        gradients: A row for each quantity and a column for each entry. It may be sparse.
        factor: A matrix whose outer product is their conventional covariance, with a row of NaN
            for each quantity that has no error.
        df_resid: The conventional degrees of freedom of t, or None for the normal distribution.
        small_sample: The rule that replaces `factor` and `df_resid` in intervals and tests, if any.
        of_entries: The factor of the entries' covariance whose columns match those of `factor`.
        of_sum: The adjusted factor and degrees of freedom that `plus` has worked out.
    """

    gradients: Any
    factor: Floats
    df_resid: int | None
    small_sample: SmallSample | None
    of_entries: Any = None
    of_sum: tuple[Floats, Floats] | None = None

    @cached_property
    def errors(self) -> Floats:
        """The conventional standard errors."""
        return lengths(self.factor)

    @property
    def adjusted_factor(self) -> Floats:
        """A matrix like `factor` that gives the errors which intervals and tests use."""
        return self._each[0]

    @cached_property
    def adjusted(self) -> Floats:
        """The standard errors that intervals and tests use."""
        return self.errors if self.small_sample is None else lengths(self.adjusted_factor)

    @cached_property
    def widening(self) -> Floats:
        """The adjusted errors over the conventional ones, or 1 where there are none."""
        is_known = self.errors > 0
        return np.divide(self.adjusted, self.errors, out=np.ones(is_known.shape), where=is_known)

    @property
    def df(self) -> Any:
        """The degrees of freedom of t, for each quantity or for all. None stands for the normal."""
        return self._each[1]

    @cached_property
    def _each(self) -> tuple[Floats, Any]:
        if self.small_sample is None:
            return self.factor, self.df_resid
        return self.of_sum or self.small_sample.each(self.gradients, self.errors)

    def plus(
        self, variances: Floats, bias: Floats | float = 1.0, df: Floats | float = np.inf
    ) -> Self:
        """The variances of the quantities, each with an independent part added.

        A small-sample rule multiplies that part by `bias`, and gives it `df` degrees of freedom.
        Both parts may rest on one estimated variance, so their noises add up in full.
        """
        factor = np.sqrt(self.errors**2 + variances)[:, None]
        if self.small_sample is None:
            return replace(self, factor=factor)
        total = (own := self.adjusted**2) + bias * variances
        share = np.divide(own, total, out=np.ones_like(total), where=total > 0)
        noise = (share / np.sqrt(self.df) + (1 - share) / np.sqrt(df)) ** 2
        return replace(
            self, factor=factor, of_sum=(np.sqrt(total)[:, None], 1 / noise.clip(1 / MOST_DF))
        )

    def lengthening(self, level: float = 0.95) -> Floats:
        """Each Wald interval's length over that of the conventional errors and the normal."""
        ratios = self.widening * critical_value(level, self.df) / critical_value(level)
        return np.where(self.errors > 0, ratios, 1.0)

    def interval(
        self,
        values: Floats,
        level: float,
        floor: Floats | float = -np.inf,
        ceiling: Floats | float = np.inf,
    ) -> Interval:
        """The Wald interval around each value, inside any limits."""
        return wald_interval(values, self.adjusted, level, floor, ceiling, self.df)

    def statistics(self, values: Floats) -> Floats:
        """Each value over its adjusted error, or NaN if it has none."""
        return values / np.where(self.adjusted > 0, self.adjusted, np.nan)

    def pvalues(self, values: Floats) -> Floats:
        """The two-sided test of each value against 0."""
        return two_sided(self.statistics(values), self.df)

    def together(self, count: int) -> Joint:
        """The reference distribution of a joint test of the quantities, whose rank is `count`."""
        if self.small_sample is None:
            return Joint(self.factor, 1.0 if self.df_resid is None else 1 / count, self.df_resid)
        joint = self.small_sample.together(self.gradients, count)
        return (
            joint._replace(factor=self.adjusted_factor) if self.small_sample.only_widens else joint
        )

    def adjusted_columns(self) -> dict[str, Floats]:
        """The columns by which a table explains its intervals, if those are adjusted."""
        if self.small_sample is None:
            return {}
        return {
            "adjusted_stderr": self.adjusted,
            "df": np.where(self.errors > 0, self.df, np.nan),
        }


def picks(positions: Ints, size: int, slopes: ArrayLike = 1.0) -> Any:
    """The gradients of some entries, times any slopes, as a sparse array."""
    data = np.broadcast_to(slopes, len(positions)).astype(float)
    return sparse.csr_array((data, positions, np.arange(len(data) + 1)), (len(data), size))


def propagated(gradients: Any, factor: Floats) -> Floats:
    """Multiply gradients by the entries' factor. A NaN spreads only to quantities that use it."""
    is_doubtful = any_in_row(np.isnan(factor))
    if not is_doubtful.any():
        return gradients @ factor
    result = gradients @ np.where(is_doubtful[:, None], 0.0, factor)
    result[abs(gradients) @ is_doubtful.astype(float) > 0] = np.nan
    return result


def factor_of(cov: Floats) -> Floats:
    """A matrix whose outer product is `cov`, with a row of NaN for each unknown error."""
    errors = np.sqrt(np.diag(cov))
    scale = np.where(errors > 0, errors, 1.0)
    sizes, axes = np.linalg.eigh(np.nan_to_num(cov / scale / scale[:, None]))
    return errors[:, None] * axes * np.sqrt(sizes.clip(0))
