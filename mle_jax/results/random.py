"""What a record keeps of random effects."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
from scipy import special

from mle_jax.results.arrays import Floats

if TYPE_CHECKING:
    import pandas as pd

Integration: TypeAlias = Literal["exact", "reml", "laplace", "quadrature"]


@dataclass(frozen=True, eq=False)
class RandomEffects:
    """Those of one grouping factor, given the data and the estimates.

    Attributes:
        columns: A name for each effect of a level. A single number has none.
        modes: With a row for each level and a column for each effect.
        sds: Their conditional standard deviations.
    """

    name: str
    levels: tuple[Any, ...]
    columns: tuple[str, ...]
    modes: Floats
    sds: Floats

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        index, parts = pd.Index(list(self.levels)), ["mode", "sd"]
        if len(names := self.name.split(":", index.nlevels - 1)) < index.nlevels:
            index = index.to_flat_index()
        index.names = names if len(names) == index.nlevels else [self.name]
        columns = pd.MultiIndex.from_product([parts, self.columns]) if self.columns else parts
        return pd.DataFrame(np.hstack([self.modes, self.sds]), index, columns)


@dataclass(frozen=True, eq=False)
class FewGroups:
    """How intervals allow for variances that were estimated from few groups or clusters.

    Each matrix has a row and a column for each entry of the parameters.

    Attributes:
        cov: The covariance that is corrected.
        unbiased: The same without its downward bias.
        deviations: Independent parts of the sampling error of `cov`, each over √2.
        sds: The entries that are known to be standard deviations of effects.
        model: With clusters, the covariance under the model, whose `deviations` those are.
    """

    cov: Floats
    unbiased: Floats
    deviations: tuple[Floats, ...]
    sds: tuple[int, ...] = ()
    model: Floats | None = None

    def of(self, gradients: Floats | None = None) -> tuple[Floats, Floats]:
        """What each quantity's error is multiplied by, and Satterthwaite's degrees of freedom.

        The default is the entries themselves.
        """

        def variances(matrix: Floats) -> Floats:
            return (
                matrix.diagonal() if gradients is None else (gradients @ matrix * gradients).sum(1)
            )

        return self.given(variances)

    def given(self, variances: Callable[[Floats], Floats]) -> tuple[Floats, Floats]:
        """The same, from a function that gives the quantities' variances under any covariance."""
        cov, unbiased, model, *deviations = map(variances, self.matrices)
        cov, model = (np.where(each > 0, each, np.inf) for each in (cov, model))
        spread = sum(((each / model) ** 2 for each in deviations), 0 * unbiased)
        return np.sqrt((unbiased / cov).clip(1)), 1 / spread.clip(1e-9, 1)

    @property
    def matrices(self) -> tuple[Floats, ...]:
        model = self.cov if self.model is None else self.model
        return self.cov, self.unbiased, model, *self.deviations

    def sd_intervals(self, values: Floats, errors: Floats, level: float) -> Floats:
        """The low and the high ends of `sds`.

        A group's mean has the variance of its effect plus that of its noise, and the estimate of
        that sum is a chi-squared. An error shows how large the noise is.
        """
        sd, error, widening, df = (each[list(self.sds)] for each in (values, errors, *self.of()))
        levels, tails = df * widening, np.array([[1 - level], [1 + level]]) / 2
        total_over_own = np.maximum(error / sd * np.sqrt(2 * levels), 1)
        changes = total_over_own * (levels / special.chdtri(df, tails) - 1)
        low, high = sd * np.sqrt((1 + changes).clip(0))
        # Beside a correlation near ±1, it varies as a mean does.
        return np.array([low, np.maximum(high, sd + special.stdtrit(df, tails[1]) * error)])
