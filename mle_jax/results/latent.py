"""What a record keeps of latent leaves."""

from collections.abc import Hashable
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from mle_jax.results.arrays import Floats
from mle_jax.results.random import RandomEffects


@dataclass(frozen=True, eq=False)
class LatentLeaf:
    """One latent leaf, given the data and the estimates.

    Attributes:
        modes: Its most likely values, in its own shape.
        sds: Their conditional standard deviations.
        labels: The labels along each of its axes, if the user gave any.
        is_flat: Whether it is known to have no prior, as the coefficients of REML.
    """

    name: str
    modes: Floats
    sds: Floats
    labels: tuple[tuple[Hashable, ...], ...] = ()
    is_flat: bool = False

    def as_effects(self) -> RandomEffects:
        """The leaf as effects, with a level for each place along its first axis."""
        axes: list[Any] = list(self.labels or map(range, self.modes.shape or (1,)))
        columns = tuple(", ".join(map(str, each)) for each in product(*axes[1:]) if each)
        modes, sds = (np.reshape(each, (len(axes[0]), -1)) for each in (self.modes, self.sds))
        return RandomEffects(self.name, axes[0], columns, modes, sds)
