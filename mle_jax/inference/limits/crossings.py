"""Finding where several rising curves cross one height, from few evaluations of them all."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.optimize import brentq

from mle_jax.results import Floats, InputError

# Sizes grow by this factor until every curve has crossed, up to this multiple of the first ones.
_GROWTH, _FURTHEST = 2.0, 1e9
_MOST_ROUNDS = 100
# The last size that is tried is this share of a constraint's upper bound.
_BELOW_CEILING = 1 - 1e-9


@dataclass(frozen=True, eq=False)
class Crossings:
    """Curves that start from 0 at size 0, as far as they are known.

    Attributes:
        sizes: The sizes at which the curves are known, in rising order.
        heights: A row for each size, and a column for each curve.
        target: The height to be crossed.
        ceiling: The largest size that there is.
    """

    sizes: Floats
    heights: Floats
    target: float
    ceiling: float

    @staticmethod
    def of(
        curves: Callable[[Floats], Floats],
        target: float,
        first: Floats,
        ceiling: float,
        tolerance: Callable[[Floats], Floats],
    ) -> "Crossings":
        """Evaluate the curves at each estimated crossing, until all are near sizes tried."""
        last = min(_FURTHEST * first.max(), _BELOW_CEILING * ceiling)
        sizes = np.append(0.0, np.unique(first.clip(max=last)))
        heights = np.pad(curves(sizes[1:]), [(1, 0), (0, 0)])
        for _ in range(_MOST_ROUNDS):
            crossings, tried = Crossings(sizes, heights, target, ceiling), list(sizes[1:])
            is_open = crossings.limits >= ceiling
            for size in crossings.limits[~is_open]:
                if abs(np.subtract(tried, size)).min() > abs(tolerance(size)):
                    tried.append(size)
            if is_open.any() and sizes[-1] < last:
                tried.append(min(_GROWTH * sizes[-1], last))
            if not len(new := np.array(tried[len(sizes) - 1 :])):
                return crossings
            order = np.append(sizes, new).argsort()
            sizes, heights = np.append(sizes, new)[order], np.vstack([heights, curves(new)])[order]
        raise InputError("The search for the limit did not settle. See fit.plot_profile.")

    @cached_property
    def interpolated(self) -> PchipInterpolator:
        return PchipInterpolator(self.sizes, self.heights)

    @cached_property
    def limits(self) -> Floats:
        """The last crossing of each curve, or the ceiling if it ends below the target."""
        return np.array(list(map(self._last_crossing, range(self.heights.shape[1]))))

    def _last_crossing(self, curve: int) -> float:
        below = np.flatnonzero(self.heights[:, curve] <= self.target)[-1]
        if len(ends := self.sizes[below : below + 2]) == 1:
            return self.ceiling
        return brentq(
            lambda size: self.interpolated(size)[curve] - self.target, *ends, xtol=1e-12 * ends[1]
        )
