"""Looking for what breaks the Cramér-Rao inequality, by moving one coordinate at a time."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mle_jax.efficiency.simulated.known_model import SimulationModel
from mle_jax.efficiency.simulated.scorer import Scorer
from mle_jax.lazy import scipy_special
from mle_jax.likelihood import Likelihood
from mle_jax.results import Bools, Floats, InputError, Ints

# The most that a small step should change any log-density, and the least that counts as a jump.
_SMALL = 0.05
_BISECTIONS = 30
# In standard deviations of one example's estimate.
_STRIDE = 0.7
_MOST_COMPARED = 16
_FALSE_ALARM = 1e-7
# For the variance of the score: a step in the same unit, and as a share of that variance the least
# gap that counts, which must also be so many of its own errors.
_SHORT, _LEAST_GAP, _ERRORS = 0.2, 0.005, 6
_DRAWS_FOR_VARIANCES, _MOST_BATCHES, _MOST_KURTOSIS = 2**19, 8, 100


class _Side(NamedTuple):
    """What a step showed: the support loses draws, gains some, or the sampler is at odds."""

    shrinks: bool
    grows: bool = False
    contradicts: bool = False


@dataclass(frozen=True, eq=False)
class Pilot:
    """A first batch of draws.

    Attributes:
        positions: Their places in the covariates.
        likelihood: Theirs. Each has a finite log-density.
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
        """Corner the most surprising change. A smooth one shrinks with the interval."""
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
        spread = np.sqrt(np.mean(self._scores**2, axis=0))
        strides = np.minimum(
            _STRIDE / spread, np.where(self.model.parameters.logarithmic, 1.0, np.inf)
        )
        contradicts, has_edge = np.zeros((2, len(spread)), bool)
        live = np.flatnonzero(spread > 0)
        for axis in live[:: max(1, -(-len(live) // _MOST_COMPARED))]:
            ahead, behind = (self._compare(axis, side * strides[axis], rng) for side in (1, -1))
            contradicts[axis] = ahead.contradicts and behind.contradicts
            has_edge[axis] = (ahead.shrinks and behind.grows) or (ahead.grows and behind.shrinks)
        return contradicts, has_edge

    def wrong_variances(self, rng: np.random.Generator) -> Bools:
        """The coordinates whose score varies more or less than the density says that it must.

        The mean of a density ratio is 1. Over a short step to either side, that holds only if the
        variance of the score equals the curvature.
        """
        spread = np.sqrt(np.mean(self._scores**2, axis=0))
        # Where rare draws carry the variance, the test's own error is unknown.
        standard = self._scores / spread
        is_even = (np.mean(standard**4, axis=0) < _MOST_KURTOSIS) & (standard.var(axis=0) > 0.9)
        found, gaps = np.zeros(len(spread), bool), []
        if not len(axes := np.flatnonzero(is_even)[:: max(1, -(-is_even.sum() // _MOST_COMPARED))]):
            return found
        points = [[self._moved(k, side * _SHORT / spread[k]) for side in (-1, 1)] for k in axes]
        is_linear = np.ones(len(axes), bool)
        for _ in range(min(_MOST_BATCHES, _DRAWS_FOR_VARIANCES // len(self.positions))):
            logs = (drawn := self.model.draw(rng, self.positions)).log_densities(self.model.point)
            changes = [list(map(drawn.log_densities, both)) for both in points] - logs
            is_linear &= (changes**2).mean(axis=2).max(axis=1) < 2 * _SHORT**2
            gaps.append(np.expm1(changes).sum(axis=1) / _SHORT**2)
        joined = np.hstack(gaps)
        limits = np.maximum(_ERRORS * joined.std(axis=1) / joined.shape[1] ** 0.5, _LEAST_GAP)
        found[axes] = is_linear & (abs(joined.mean(axis=1)) > limits)
        return found

    def _compare(self, axis: int, step: float, rng: np.random.Generator) -> _Side:
        """With draws from densities p and q, `E_p[g q / (p + q)] = E_q[g p / (p + q)]` for any g.

        For a bounded g both sides are bounded, so the test holds however heavy the tails.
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


def _distance(first: Floats, second: Floats) -> Floats:
    return np.nan_to_num(abs(first - second), nan=np.inf, posinf=np.inf)


def _is_off_zero(gaps: Floats) -> bool:
    """By the empirical Bernstein inequality, for independent values within 2 of 0."""
    rate = np.log(4 / _FALSE_ALARM) / len(gaps)
    return bool(abs(gaps.mean()) > np.sqrt(2 * rate * gaps.var()) + 4 * 7 / 3 * rate)
