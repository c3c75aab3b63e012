"""Looking for what breaks the Cramér-Rao inequality, by moving one coordinate at a time."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mle_jax.efficiency.score_sums import FALSE_ALARM
from mle_jax.efficiency.simulated.known_model import SimulationModel
from mle_jax.efficiency.simulated.scorer import Scorer
from mle_jax.lazy import scipy_special
from mle_jax.likelihood import Likelihood
from mle_jax.results import Bools, Floats, InputError, Ints

# A probing step should change no log-density by more than this many nats, so more is a jump.
_SMALL = 0.05
_BISECTIONS = 30
# The sampler is compared with the density this many standard errors of one example from the truth.
_STRIDE = 0.7
# Each comparison takes new draws, so at most this many coordinates are compared.
_MOST_COMPARED = 16
# The variance of the score is tested over a step of this many standard errors of one example.
_SHORT = 0.2
# A wrong variance must be off by this share, and by this many of its own Monte Carlo errors.
_LEAST_GAP, _ERRORS = 0.005, 6
_DRAWS_FOR_VARIANCES, _MOST_BATCHES = 2**19, 8
# With a higher kurtosis, rare draws carry the variance, and the test's own error is unknown.
_MOST_KURTOSIS = 100


class _Side(NamedTuple):
    """What a step to one side of the true parameters showed.

    Attributes:
        shrinks: Whether the support loses some draws.
        grows: Whether it gains some.
        contradicts: Whether the sampler disagrees with the density.
    """

    shrinks: bool
    grows: bool = False
    contradicts: bool = False


@dataclass(frozen=True, eq=False)
class Pilot:
    """A first batch of draws, on which the conditions of the bound are checked.

    Attributes:
        positions: The row of the covariates that each was drawn for.
        likelihood: The likelihood of the draws. Each has a finite log-density.
    """

    model: SimulationModel
    positions: Ints
    likelihood: Likelihood

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer.of(self.likelihood, self.model.point)

    @cached_property
    def _logs(self) -> Floats:
        return self.likelihood.log_densities(self.model.point)

    @cached_property
    def _scores(self) -> Floats:
        return np.nan_to_num(self.scorer(self.likelihood), posinf=0.0, neginf=0.0)

    @cached_property
    def _spread(self) -> Floats:
        return np.sqrt(np.mean(self._scores**2, axis=0))

    def _moved(self, axis: int, step: float) -> Floats:
        return self.model.point + step * (np.arange(self.model.parameters.size) == axis)

    def jumps(self) -> Bools:
        """The coordinates along which a row's density jumps, as it does at a moving edge."""
        steepest = abs(self._scores).max(axis=0)
        point = self.model.point
        sizes = np.where(self.model.parameters.logarithmic | (point == 0), 1.0, abs(point))
        steps = _SMALL * np.where(steepest > 0, 1 / steepest, sizes)
        return np.array(
            [self._jumps(axis, step) or self._jumps(axis, -step) for axis, step in enumerate(steps)]
        )

    def _jumps(self, axis: int, step: float) -> bool:
        """Whether the log-density that changes most unexpectedly over this step has a jump.

        Bisection tells: a smooth change shrinks with the interval, and a jump does not.
        """
        after = self.likelihood.log_densities(self._moved(axis, step))
        prediction_error = _distance(after, self._logs + step * self._scores[:, axis])
        if prediction_error.max() < _SMALL:
            return False
        row = int(prediction_error.argmax())
        alone = self.model.on(self.likelihood.term.data.held[row : row + 1])
        steps, ends = np.array([0.0, step]), np.array([self._logs[row], after[row]])
        for _ in range(_BISECTIONS):
            middle = alone.log_densities(self._moved(axis, steps.mean()))[0]
            nearer = _distance(ends, middle).argmin() if np.isfinite(middle) else 1
            steps[nearer], ends[nearer] = steps.mean(), middle
        # Where every row is lost at once, it is the parameter that has left its range.
        is_valid = np.isfinite(self.likelihood.log_densities(self._moved(axis, steps[1]))).any()
        return bool(is_valid and _distance(ends[0], ends[1]) > _SMALL)

    def compare(self, rng: np.random.Generator) -> tuple[Bools, Bools]:
        """The coordinates where the sampler contradicts the density, and those that move an edge.

        A plain number may leave its valid range on one side, so both sides must contradict it.
        """
        limits = np.where(self.model.parameters.logarithmic, 1.0, np.inf)
        strides = np.minimum(_STRIDE / self._spread, limits)
        contradicts, has_edge = np.zeros((2, len(strides)), bool)
        for axis in _some_of(self._spread > 0):
            ahead, behind = (self._compare(axis, side * strides[axis], rng) for side in (1, -1))
            contradicts[axis] = ahead.contradicts and behind.contradicts
            has_edge[axis] = (ahead.shrinks and behind.grows) or (ahead.grows and behind.shrinks)
        return contradicts, has_edge

    def wrong_variances(self, rng: np.random.Generator) -> Bools:
        """The coordinates whose score varies more or less than the density says that it must.

        The mean of a density ratio is 1. Over a short step to either side, that holds only if the
        variance of the score equals the curvature.
        """
        spread = self._spread
        standard = self._scores / spread
        is_light_tailed = np.mean(standard**4, axis=0) < _MOST_KURTOSIS
        is_wrong, gaps = np.zeros(len(spread), bool), []
        if not len(axes := _some_of(is_light_tailed & (standard.var(axis=0) > 0.9))):
            return is_wrong
        points = [[self._moved(k, side * _SHORT / spread[k]) for side in (-1, 1)] for k in axes]
        is_linear = np.ones(len(axes), bool)
        for _ in range(min(_MOST_BATCHES, _DRAWS_FOR_VARIANCES // len(self.positions))):
            logs = (drawn := self.model.draw(rng, self.positions)).log_densities(self.model.point)
            changes = [list(map(drawn.log_densities, both)) for both in points] - logs
            is_linear &= (changes**2).mean(axis=2).max(axis=1) < 2 * _SHORT**2
            gaps.append(np.expm1(changes).sum(axis=1) / _SHORT**2)
        joined = np.hstack(gaps)
        limits = np.maximum(_ERRORS * joined.std(axis=1) / joined.shape[1] ** 0.5, _LEAST_GAP)
        is_wrong[axes] = is_linear & (abs(joined.mean(axis=1)) > limits)
        return is_wrong

    def _compare(self, axis: int, step: float, rng: np.random.Generator) -> _Side:
        """Compare the pilot's draws with new ones from parameters a step away.

        With draws from densities p and q, `E_p[g q / (p + q)] = E_q[g p / (p + q)]` for any g. For
        a bounded g both sides are bounded, so the test holds however heavy the tails.
        """
        shrinks = False
        for _ in range(_BISECTIONS):
            ours = self.likelihood.log_densities(point := self._moved(axis, step)) - self._logs
            if np.isfinite(ours).all():
                break
            shrinks, step = bool(np.isfinite(ours).any()), step / 2
        try:
            drawn = self.model.at(point).draw(rng, self.positions)
        except InputError:
            return _Side(shrinks)
        there, here = drawn.log_densities(point), drawn.log_densities(self.model.point)
        is_usable = np.isfinite(there) & np.isfinite(ours)
        if is_usable.mean() < 0.999:
            return _Side(shrinks)
        theirs, ours = np.where(np.isnan(here), np.inf, there - here)[is_usable], ours[is_usable]
        forth, back = scipy_special.expit(ours), scipy_special.expit(-theirs)
        gaps = (forth - back, forth * np.tanh(ours) - back * np.tanh(theirs))
        return _Side(shrinks, bool(np.isinf(theirs).sum() >= 5), any(map(_is_off_zero, gaps)))


def _some_of(coordinates: Bools) -> Ints:
    """The numbers of the marked coordinates, evenly thinned if there are too many to compare."""
    axes = np.flatnonzero(coordinates)
    return axes[:: max(1, -(-len(axes) // _MOST_COMPARED))]


def _distance(first: Floats, second: Floats) -> Floats:
    """The absolute difference of log-densities, which is infinite unless both are finite."""
    return np.nan_to_num(abs(first - second), nan=np.inf, posinf=np.inf)


def _is_off_zero(gaps: Floats) -> bool:
    """Whether the mean of independent values between -2 and 2 is significantly far from 0.

    The test is the empirical Bernstein inequality.
    """
    rate = np.log(4 / FALSE_ALARM) / len(gaps)
    return bool(abs(gaps.mean()) > np.sqrt(2 * rate * gaps.var()) + 4 * 7 / 3 * rate)
