"""From a fall in the profile log-likelihood to a chi-squared statistic, and back.

Under robust errors the fall is divided by the ratio of the robust to the model's variance, as in
Rao and Scott (1984). In a linear model it is a function of t or F, whose distribution is exact.
"""

from dataclasses import dataclass

import numpy as np

from mle_jax.inference.handle import Handle
from mle_jax.inference.intervals.quantities import Quantities
from mle_jax.lazy import scipy_special
from mle_jax.likelihood import rounding
from mle_jax.results import Covariance, Estimate, Floats, critical_value

# How many rounding errors of the log-likelihood one standard error must span.
_RESOLVED = 30
# A model that is not linear gets this many examples, at which the fall is half the square of t.
_NOT_LINEAR = 1e15


@dataclass(frozen=True, eq=False)
class Scaling:
    """The scaling of the profiles of some quantities.

    Attributes:
        model: A factor of the quantities' covariance under the model.
        reported: A factor of the covariance that the fit reports for them.
        n: A linear model's number of examples, or with random effects each quantity's own.
        covariance: The quantities' covariance, which gives their degrees of freedom.
    """

    model: Floats
    reported: Floats
    n: Floats | float
    covariance: Covariance

    @staticmethod
    def of(estimate: Estimate, handle: Handle, quantities: Quantities) -> "Scaling":
        gradients = np.where(estimate.fixed, 0, quantities.gradients(estimate.values[None])[0])
        n: Floats | float = _NOT_LINEAR if estimate.bias_factors is None else estimate.n
        if estimate.is_robust and handle.factor is not None:
            solution, covariance = handle.solution, estimate._covariance(gradients)
            model = handle.likelihood.parameters.jacobian(solution.point, solution.basis)
            scaling = Scaling(gradients @ model, covariance.adjusted_factor.copy(), n, covariance)
            # Rows of tiny weight change the log-likelihood by less than its rounding.
            scaling.reported[scaling.ratios < _RESOLVED * rounding(solution.value)] = np.nan
            return scaling
        # Only each quantity's ratio counts, and its scale where two are combined.
        sizes = np.linalg.norm(gradients * np.nan_to_num(estimate.errors), axis=1)
        same = np.diag(np.where(sizes > 0, sizes, 1.0))
        covariance = Covariance(gradients, same, estimate.df_resid, estimate.small_sample)
        if (df := covariance.df) is None:
            return Scaling(same, same, n, covariance)
        n = df * covariance.widening**2 if estimate.small_sample else n
        return Scaling(same, same * np.reshape(n / df, (-1, 1)) ** 0.5, n, covariance)

    @property
    def ratios(self) -> Floats:
        """Each quantity's reported variance over the model's, or NaN if it has no robust error."""
        model, reported = ((factor**2).sum(axis=1) for factor in (self.model, self.reported))
        return np.where(model > 0, reported / np.where(model > 0, model, 1), reported + 1)

    def cutoffs(self, level: float) -> Floats:
        """The fall in log-likelihood at the ends of each quantity's interval."""
        df = self.covariance.df
        squares = self.ratios * critical_value(level, df) ** 2
        return (squares if df is None else self.n * np.log1p(squares / self.n)) / 2

    def statistics(self, falls: Floats, departures: Floats) -> Floats:
        """Chi-squared statistics for falls at these departures of the quantities from the fit."""
        if np.isnan(self.reported).any():
            return falls * np.nan
        sizes = np.linalg.norm(self.model, axis=1, keepdims=True)
        model, reported = (
            ((np.linalg.pinv(factor / sizes) @ (departures.T / sizes)) ** 2).sum(axis=0)
            for factor in (self.model, self.reported)
        )
        ratios = np.where(reported > 0, model / np.where(reported > 0, reported, 1), self.ratios[0])
        if self.covariance.df is None:
            return 2 * falls / ratios
        n, count = np.min(self.n), departures.shape[1]
        squares = n * np.expm1(2 * falls / n) / ratios
        return scipy_special.chdtri(count, self.covariance.together(count).pvalues(squares, count))
