"""The size of a signal as one coordinate, and the fits in which it is held."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from mle_jax.inference.handle import Handle
from mle_jax.inference.limits.crossings import Crossings
from mle_jax.likelihood import Likelihood, Pinned
from mle_jax.parameters import Parameters
from mle_jax.results import Floats, InputError
from mle_jax.solvers import minimize

# The expected limits lie at these numbers of standard deviations.
BANDS = np.arange(-2.0, 3.0)
# A constraint's edge has no coordinate, so this share of the start stands for a size of 0.
_NO_SIGNAL = 1e-30
# A search cannot leave an edge, so it starts at most this far from `init` on a log or logit scale.
_FURTHEST_START = 7.0
# In nats: a fit has converged once Newton's step would gain less, and a fit is beaten by more.
_CONVERGED, _BEATEN = 1e-5, 1e-3


@dataclass(frozen=True, eq=False)
class Signal:
    """The entry of the parameters that scales a signal."""

    parameters: Parameters
    entry: int

    def __post_init__(self) -> None:
        parameters = self.parameters
        moved = parameters.entries_of(parameters.coordinates_of(self.entry))
        if moved.sum() != 1 or not parameters.floor[self.entry] <= 0 < self.ceiling:
            raise InputError(
                f"A limit is on a number that is free to rise alone from 0, and {self.name} is "
                "not. Make it a plain number, mle.positive, or mle.bounded from 0."
            )

    @property
    def name(self) -> str:
        return self.parameters.names[self.entry]

    @property
    def ceiling(self) -> float:
        return float(self.parameters.ceiling[self.entry])

    @property
    def coordinate(self) -> int:
        return self.parameters.coordinate_of(self.entry)

    def sizes(self, points: Floats) -> Floats:
        return self.parameters.values(points)[..., self.entry]

    def fitted(
        self, likelihood: Likelihood, starts: Floats, sizes: Floats | float | None
    ) -> tuple[Floats, Floats]:
        """Return the least value and its point from each start, at these sizes or at any.

        A value is NaN if its search did not converge.
        """
        first, is_free = self.parameters.start, np.ones(self.parameters.size, bool)
        near = starts.clip(first - _FURTHEST_START, first + _FURTHEST_START)
        starts = np.where(self.parameters.logarithmic, near, starts)
        if sizes is not None:
            is_free[self.coordinate] = False
            starts[:, self.coordinate] = self._points(sizes)[:, self.coordinate]
        if not is_free.any():
            return likelihood.value(starts), starts
        pinned = Pinned(likelihood, starts, is_free)
        state = minimize(pinned, starts[:, is_free], steps=100, tolerance=1e-9, stagnation=1e-7)
        return np.where(state.decrement < _CONVERGED, state.value, np.nan), pinned.points(
            state.point
        )

    def nonnegative(
        self, batch: Likelihood, starts: Floats, with_signal: Floats
    ) -> tuple[Floats, Floats]:
        """Return each fit's least value over the sizes from 0 up, and its point.

        The fit at 0 from `starts` stands if a signal only makes it worse. Any other is found from
        `with_signal`.
        """
        values, points = self.fitted(batch, starts, 0.0)
        slopes = batch.value_and_grad(points)[1][:, self.coordinate]
        if len(rising := np.flatnonzero(~(slopes >= 0) | np.isnan(values))):
            values[rising], points[rising] = self.fitted(
                batch.only(rising), with_signal[rising], None
            )
        return values, points

    def _points(self, sizes: Floats | float) -> Floats:
        values = np.tile(self.parameters.values(self.parameters.start), (np.size(sizes), 1))
        least = _NO_SIGNAL * values[0, self.entry] * (self.parameters.floor[self.entry] == 0)
        values[:, self.entry] = np.maximum(sizes, least)
        return self.parameters.free(values)


@dataclass(frozen=True, eq=False)
class SignalProfile:
    """The profile of one likelihood in the size of a signal.

    Attributes:
        best: The point of the maximum, among those whose size is not negative.
        least: The value there.
        _fits: The value and the point of each size that has been fitted.
    """

    signal: Signal
    likelihood: Likelihood
    best: Floats
    least: float
    _fits: dict[float, tuple[float, Floats]] = field(default_factory=dict)

    @staticmethod
    def of(handle: Handle, entry: int) -> "SignalProfile":
        likelihood, solution = handle.at_maximum("An upper limit"), handle.solution
        signal = Signal(likelihood.parameters, entry)
        profile = SignalProfile(signal, likelihood, solution.point, float(solution.value))
        (value,), (point,) = profile.at(np.zeros(1))
        # A maximum on an edge is only approached, so the fit at 0 may be a little better.
        if profile.estimate < 0 or value < profile.least:
            return SignalProfile(signal, likelihood, point, value, profile._fits)
        return profile

    @property
    def estimate(self) -> float:
        return float(self.signal.sizes(self.best))

    def at(self, sizes: Floats) -> tuple[Floats, Floats]:
        """Return the least value at each size, and its point."""
        if new := [size for size in sizes.tolist() if size not in self._fits]:
            known = np.array([self.best, *(point for _, point in self._fits.values())])
            nearest = abs(self.signal.sizes(known) - np.c_[new]).argmin(axis=1)
            values, points = self.signal.fitted(self.likelihood, known[nearest], np.array(new))
            self._check(new, values)
            self._fits.update(zip(new, zip(values, points, strict=True), strict=True))
        values, points = map(np.array, zip(*map(self._fits.__getitem__, sizes), strict=True))
        return values, points

    def statistics(self, sizes: Floats) -> Floats:
        """The statistic q̃ of each size, which is 0 below the estimate (Cowan and others, 2011)."""
        return 2 * (self.at(sizes)[0] - self.least).clip(0) * (sizes > self.estimate)

    @cached_property
    def spread(self) -> float:
        """Roughly the standard error of the size, which an estimate on its edge has too."""
        guess = self.estimate + abs(self.signal.sizes(self.signal.parameters.start)) or 1.0
        crossings = Crossings.of(
            lambda sizes: np.sqrt(self.statistics(sizes))[:, None],
            1.0,
            np.array([guess]),
            self.signal.ceiling,
            lambda sizes: 0.3 * (sizes - self.estimate),
        )
        if np.isinf(size := crossings.limits[0]):
            raise InputError(
                f"The data exclude no value of {self.signal.name}, since the other parameters make "
                "up for it. Constrain them with a term of their own."
            )
        return float(size - self.estimate)

    def _check(self, sizes: list[float], values: Floats) -> None:
        for size, value in zip(sizes, values, strict=True):
            where = f"with {self.signal.name} held at {size:.4g}"
            if np.isnan(value):
                raise InputError(
                    f"The fit {where} found no regular maximum. Use mle.bounded or mle.positive "
                    "to keep each parameter where the density is defined."
                )
            if value < self.least - _BEATEN:
                raise InputError(
                    f"The likelihood is higher {where}, so the fit is a local maximum. Fit again "
                    "from there, or with starts=20."
                )
