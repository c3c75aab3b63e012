"""Which optimizers a fit passes through, from a start to a verdict."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import optax

from mle_jax.inference import (
    Verdict,
    finite_way,
    judge,
    maximize,
    scattered,
    unconverged,
    with_signs_of,
)
from mle_jax.likelihood import Likelihood, check_indices
from mle_jax.optimize import (
    HESSIAN_UP_TO,
    LBFGS_ABOVE,
    Guess,
    OutOfSteps,
    Watch,
    climb,
    feasible,
    is_stationary,
    lbfgs,
    run_optimizer,
    rungs,
)
from mle_jax.results import Floats, InputError, Maximum

_LBFGS_STEPS_ALONE = 10_000
_LBFGS_STEPS_BEFORE_NEWTON = 1000
_SAME_MAXIMUM = 1e-4


@dataclass(frozen=True, eq=False)
class Route:
    """The way from any start to a verdict.

    Attributes:
        likelihood: In float64. The last steps and the verdict come from it.
        searcher: The same, or its float32 twin, on which the search runs.
        optimizer: The user's own, or None for the default.
    """

    likelihood: Likelihood
    searcher: Likelihood
    optimizer: optax.GradientTransformation | None
    batch_size: int | None
    max_steps: int | None
    polish: bool
    rng: np.random.Generator

    def best_of(self, starts: int, watch: Watch) -> tuple[Verdict, tuple[Maximum, ...]]:
        """The best verdict from the user's start and others scattered around, and what they met."""
        likelihood, start = self.likelihood, self.likelihood.layout.start
        verdicts = [self.follow(start, watch)]
        if starts == 1 or not len(start):
            return verdicts[0], ()
        found = verdicts[0]
        centres = [start, found.point if found.converged else start]
        for other in scattered(self._pilot, centres, self.rng, starts - 1):
            try:
                verdicts.append(self.follow(other, watch))
            except InputError:
                continue
        best = min(verdicts, key=lambda verdict: (verdict.is_unbounded, verdict.value))
        equals = [v for v in verdicts if abs(v.value - best.value) < _SAME_MAXIMUM]
        cleanest = min(equals, key=lambda verdict: len(verdict.problems))
        return cleanest, _distinct(verdicts, likelihood)

    def follow(self, start: Floats, watch: Watch) -> Verdict:
        if not len(start):
            value = self.likelihood.at(feasible(self.likelihood, start))
            return Verdict(start, value, np.zeros((0, 0)), self.likelihood.way)
        if len(start) <= HESSIAN_UP_TO and self.likelihood.density.program.loses_digits:
            raise InputError(
                "The function casts a result of the parameters to less than float64, which would "
                'ruin the standard errors. Remove the cast; dtype="float32" speeds up the search.'
            )
        is_newton = self.optimizer is None and len(start) <= LBFGS_ABOVE
        likelihood, start = self._prepared(start, hessian=is_newton)
        searcher = self.searcher.by(likelihood.way)
        watch.begin(start, self.max_steps if self.optimizer is None else None)
        try:
            guess = self._approach(likelihood, searcher, start, watch)
            if self.polish and len(start) <= HESSIAN_UP_TO:
                likelihood = likelihood if is_newton else self._prepared(start, hessian=True)[0]
                return self._with_signs(maximize(likelihood, start, guess, watch))
            point = guess.point
        except OutOfSteps:
            point = watch.best
        return self._as_it_stands(likelihood, start, point)

    def _as_it_stands(self, likelihood: Likelihood, start: Floats, point: Floats) -> Verdict:
        """The verdict on a point that no Newton step is to improve."""
        advice = "Raise max_steps."
        if self.optimizer is not None:
            advice = "Raise max_steps, or change the learning rate."
        if len(point) <= HESSIAN_UP_TO:
            return judge(self._prepared(start, hessian=True)[0], point, advice)
        value = likelihood.slope(point[None])[0][0]
        if is_stationary(likelihood, point):
            return Verdict(point, value, None, likelihood.way)
        verdict = unconverged(likelihood.layout, point, value, likelihood.way, advice)
        return replace(verdict, basis=None)

    def _approach(
        self, likelihood: Likelihood, searcher: Likelihood, start: Floats, watch: Watch
    ) -> Guess:
        in_float32 = [] if self.searcher is self.likelihood else [searcher]
        if self.optimizer is not None:
            steps = (self.batch_size, self.max_steps)
            return Guess(run_optimizer(searcher, self.optimizer, start, watch, self.rng, *steps))
        if len(start) <= LBFGS_ABOVE:
            return climb(likelihood, [*self._subsamples, *in_float32], start, watch)
        most = _LBFGS_STEPS_BEFORE_NEWTON
        if len(start) > HESSIAN_UP_TO:
            most = self.max_steps or _LBFGS_STEPS_ALONE
        for stage in [*in_float32, likelihood]:
            start = lbfgs(stage, start, watch, most)
        return Guess(start)

    def _prepared(self, start: Floats, hessian: bool) -> tuple[Likelihood, Floats]:
        """The likelihood in a way that can differentiate it, and a start where it is finite."""
        pilot = self._pilot.by(finite_way(self._pilot, start[None], hessian))
        if not np.isfinite(pilot.slope(start[None])[0][0]):
            start = feasible(self.likelihood, start)
            pilot = pilot.by(finite_way(pilot, start[None], hessian))
        check_indices(self.likelihood, start)
        return self.likelihood.by(pilot.way), start

    def _with_signs(self, verdict: Verdict) -> Verdict:
        start = self.likelihood.layout.start[None]
        at = verdict.point[None], verdict.square_basis[None]
        signs = with_signs_of(start, self._pilot.by(verdict.way), *at)
        if (signs < 0).any() and self._pilot is not self.likelihood:
            signs = with_signs_of(start * (signs < 0), self.likelihood.by(verdict.way), *at)
        return verdict.flipped(signs[0])

    @cached_property
    def _subsamples(self) -> list[Likelihood]:
        return rungs(self.searcher, self.rng)

    @cached_property
    def _pilot(self) -> Likelihood:
        """A few rows in float64, for questions about the function that any rows can answer."""
        if not self._subsamples:
            return self.likelihood
        smallest = self._subsamples[0]
        if self.searcher is self.likelihood:
            return smallest
        return self.likelihood.on(smallest.blocks.dataset.held)


def _distinct(verdicts: list[Verdict], likelihood: Likelihood) -> tuple[Maximum, ...]:
    """Maxima of equal height count as one, so that swapped labels do not."""
    groups: list[list[Verdict]] = []
    for verdict in sorted((v for v in verdicts if v.converged), key=lambda verdict: verdict.value):
        if groups and verdict.value - groups[-1][0].value < _SAME_MAXIMUM:
            groups[-1].append(verdict)
        else:
            groups.append([verdict])
    values = likelihood.layout.values
    return tuple(
        Maximum(float(-g[0].value / likelihood.unit), values(g[0].point), len(g)) for g in groups
    )
