"""An objective with some of its coordinates held."""

from dataclasses import dataclass
from typing import Self, final

import numpy as np

from mle_jax.likelihood.objective import Objective, Way
from mle_jax.results import Bools, Floats, Ints


@final
@dataclass(frozen=True, eq=False)
class Pinned(Objective):
    """One fit as a function of its `free` coordinates, with the rest held as in `anchor`."""

    whole: Objective
    anchor: Floats
    free: Bools

    @property
    def logarithmic(self) -> Bools:  # type: ignore[override]
        return self.whole.logarithmic[self.free]

    @property
    def way(self) -> Way:  # type: ignore[override]
        return self.whole.way

    def only(self, fits: Ints) -> Self:
        return self

    def points(self, parts: Floats) -> Floats:
        points = np.tile(self.anchor, (len(parts), 1))
        points[:, self.free] = parts
        return points

    def bases(self, parts: Floats) -> Floats:
        """Square bases, as the kernels take them, with zero columns at the end."""
        bases = np.zeros((len(parts), len(self.free), len(self.free)))
        bases[:, self.free, : parts.shape[-1]] = parts
        return bases

    def value(self, points: Floats) -> Floats:
        return self.whole.value(self.points(points))

    def slope(self, points: Floats, bases: Floats | None = None) -> tuple[Floats, Floats]:
        if bases is None:
            value, slope = self.whole.slope(self.points(points))
            return value, slope[:, self.free]
        value, slope = self.whole.slope(self.points(points), self.bases(bases))
        return value, slope[:, : points.shape[1]]

    def curvature(self, points: Floats, bases: Floats) -> tuple[Floats, Floats, Floats]:
        size = points.shape[1]
        value, slope, hessian = self.whole.curvature(self.points(points), self.bases(bases))
        return value, slope[:, :size], hessian[:, :size, :size]
