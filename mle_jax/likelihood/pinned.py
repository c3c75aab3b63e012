"""An objective with some of its coordinates held."""

from dataclasses import dataclass, replace
from typing import Self, final

import numpy as np

from mle_jax.likelihood.objective import DerivativeMode, Objective
from mle_jax.results import Bools, Floats, Ints


@final
@dataclass(frozen=True, eq=False)
class Pinned(Objective):
    """Fits as functions of their `free` coordinates, the rest held as in `anchors`.

    A single row of anchors serves any number of points.
    """

    whole: Objective
    anchors: Floats
    free: Bools

    @property
    def logarithmic(self) -> Bools:  # type: ignore[override]
        return self.whole.logarithmic[self.free]

    @property
    def mode(self) -> DerivativeMode:  # type: ignore[override]
        return self.whole.mode

    def compile(self) -> None:
        self.whole.compile()

    def only(self, fits: Ints) -> Self:
        if len(self.anchors) == 1:
            return replace(self, whole=self.whole.only(fits))
        return replace(self, whole=self.whole.only(fits), anchors=self.anchors[fits])

    def points(self, parts: Floats) -> Floats:
        points = np.broadcast_to(self.anchors, (len(parts), len(self.free))).copy()
        points[:, self.free] = parts
        return points

    def bases(self, parts: Floats) -> Floats:
        """Square bases, as the kernels take them, with zero columns at the end."""
        bases = np.zeros((len(parts), len(self.free), len(self.free)))
        bases[:, self.free, : parts.shape[-1]] = parts
        return bases

    def value(self, points: Floats) -> Floats:
        return self.whole.value(self.points(points))

    def value_and_grad(self, points: Floats, bases: Floats | None = None) -> tuple[Floats, Floats]:
        if bases is None:
            value, gradient = self.whole.value_and_grad(self.points(points))
            return value, gradient[:, self.free]
        value, gradient = self.whole.value_and_grad(self.points(points), self.bases(bases))
        return value, gradient[:, : points.shape[1]]

    def value_grad_hessian(self, points: Floats, bases: Floats) -> tuple[Floats, Floats, Floats]:
        size = points.shape[1]
        value, gradient, hessian = self.whole.value_grad_hessian(
            self.points(points), self.bases(bases)
        )
        return value, gradient[:, :size], hessian[:, :size, :size]
