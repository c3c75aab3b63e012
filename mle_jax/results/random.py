"""What a record keeps of random effects."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np

from mle_jax.results.arrays import Floats
from mle_jax.results.small_sample import Noise, SmallSample

if TYPE_CHECKING:
    import pandas as pd

Integration: TypeAlias = Literal["exact", "reml", "laplace", "quadrature"]


@dataclass(frozen=True, eq=False)
class RandomEffects:
    """The random effects of one grouping factor, given the data and the estimates.

    Attributes:
        name: The factor's name. A combination of columns is joined by colons.
        levels: The label of each level.
        columns: A name for each effect of a level. A single number has none.
        modes: The most likely effects, with a row for each level and a column for each effect.
        sds: Their conditional standard deviations.
    """

    name: str
    levels: tuple[Hashable, ...]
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
    """What format 2 and its pickles hold in place of a `SmallSample`.

    Each matrix has a row and a column for each entry of the parameters.

    Attributes:
        cov: The covariance that is corrected.
        unbiased: That covariance without its downward bias.
        deviations: Independent parts of the sampling error of `cov`, each over √2.
        sds: The entries that are known to be standard deviations of effects.
        model: The covariance under the model, if there are clusters. `deviations` then describe it.
    """

    cov: Floats
    unbiased: Floats
    deviations: tuple[Floats, ...]
    sds: tuple[int, ...] = ()
    model: Floats | None = None

    def migrated(self) -> SmallSample:
        """Convert this to a `SmallSample` that gives the same intervals."""
        model = np.nan_to_num(self.cov if self.model is None else self.model)
        scale = np.sqrt(np.where(model.diagonal() > 0, model.diagonal(), 1))[:, None]
        sizes, axes = np.linalg.eigh(model / scale / scale.T)
        is_kept = sizes > np.finfo(float).eps * len(sizes)
        roots, axes = np.sqrt(sizes[is_kept]), axes[:, is_kept]
        whitening = axes / roots / scale
        cov, unbiased, *deviations = (
            whitening.T @ np.nan_to_num(each) @ whitening
            for each in (self.cov, self.unbiased, *self.deviations)
        )
        spread = np.reshape(deviations, (len(deviations), *cov.shape))
        noise = Noise(np.eye(len(cov)), spread)
        rule = SmallSample.of(scale * axes * roots, unbiased, [noise], expected=cov)
        return replace(rule, sds=self.sds, only_widens=True)
