"""An objective with some of its coordinates held."""

from dataclasses import dataclass, replace
from typing import Self, final

import numpy as np

from mle_jax.likelihood.objective import Modified, Objective
from mle_jax.results import Bools, Floats, Ints


@final
@dataclass(frozen=True, eq=False)
class Pinned(Modified):
    """An objective as a function of its `free` coordinates, with the rest held at `anchors`.

    A single row of anchors serves any number of points.
    """

    likelihood: Objective
    anchors: Floats
    free: Bools

    @property
    def logarithmic(self) -> Bools:  # type: ignore[override]
        return self.likelihood.logarithmic[self.free]

    def only(self, fits: Ints) -> Self:
        anchors = self.anchors if len(self.anchors) == 1 else self.anchors[fits]
        return replace(self, likelihood=self.likelihood.only(fits), anchors=anchors)

    def points(self, parts: Floats) -> Floats:
        """Points in all coordinates, from their free parts."""
        points = np.broadcast_to(self.anchors, (len(parts), len(self.free))).copy()
        points[:, self.free] = parts
        return points

    def bases(self, parts: Floats) -> Floats:
        """Bases of the free coordinates, padded with zeros to the square that kernels take."""
        bases = np.zeros((len(parts), len(self.free), len(self.free)))
        bases[:, self.free, : parts.shape[-1]] = parts
        return bases

    def value(self, points: Floats) -> Floats:
        return self.likelihood.value(self.points(points))

    def value_and_grad(self, points: Floats, bases: Floats | None = None) -> tuple[Floats, Floats]:
        if bases is None:
            value, gradient = self.likelihood.value_and_grad(self.points(points))
            return value, gradient[:, self.free]
        value, gradient = self.likelihood.value_and_grad(self.points(points), self.bases(bases))
        return value, gradient[:, : points.shape[1]]

    def value_grad_hessian(self, points: Floats, bases: Floats) -> tuple[Floats, Floats, Floats]:
        size = points.shape[1]
        in_all = self.points(points), self.bases(bases)
        value, gradient, hessian = self.likelihood.value_grad_hessian(*in_all)
        return value, gradient[:, :size], hessian[:, :size, :size]
