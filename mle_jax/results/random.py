"""What a record keeps of random effects."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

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
        index.names = self.name.split(":", index.nlevels - 1)
        columns = pd.MultiIndex.from_product([parts, self.columns]) if self.columns else parts
        return pd.DataFrame(np.hstack([self.modes, self.sds]), index, columns)


@dataclass(frozen=True, eq=False)
class FewGroups:
    """How intervals allow for variances that were estimated from few groups.

    Each matrix has a row and a column for each entry of the parameters.

    Attributes:
        cov: The covariance from the likelihood's curvature.
        unbiased: The same without the downward bias of maximum likelihood's variances.
        deviations: Independent parts of the sampling error of `cov`, each over √2.
    """

    cov: Floats
    unbiased: Floats
    deviations: tuple[Floats, ...]

    def of(self, gradients: Floats | None = None) -> tuple[Floats, Floats]:
        """What each quantity's error is multiplied by, and Satterthwaite's degrees of freedom.

        The default is the entries themselves.
        """

        def variances(matrix: Floats) -> Floats:
            return (
                matrix.diagonal() if gradients is None else (gradients @ matrix * gradients).sum(1)
            )

        return self.from_variances(np.array([variances(each) for each in self.matrices]))

    @property
    def matrices(self) -> tuple[Floats, ...]:
        return self.cov, self.unbiased, *self.deviations

    @staticmethod
    def from_variances(variances: Floats) -> tuple[Floats, Floats]:
        """As `of`, from each quantity's quadratic form in each of the `matrices`."""
        shares = variances[1:] / np.where(variances[0] > 0, variances[0], np.inf)
        return np.sqrt(shares[0].clip(1)), 1 / (shares[1:] ** 2).sum(axis=0).clip(1e-9, 1)
