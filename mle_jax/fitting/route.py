"""Which optimizers a fit passes through, from a start to a solution."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mle_jax import latents, solvers
from mle_jax.diagnostics import Maxima, diagnose, judge, turns_allowed, with_turns
from mle_jax.fitting.options import SearchOptions
from mle_jax.latents import End
from mle_jax.lazy import optax
from mle_jax.likelihood import Likelihood, check_indices
from mle_jax.linalg import HESSIAN_UP_TO
from mle_jax.results import Floats, InputError, Maximum
from mle_jax.solvers import (
    LBFGS_ABOVE,
    EarlyStopping,
    Monitor,
    Solution,
    Status,
    WarmStart,
    batch_of,
    feasible,
    finite_mode,
    is_stationary,
    is_worth_polishing,
    lbfgs,
    marks,
    maximize,
    polished,
    runs_away,
    scan_sample,
    scattered,
    subsample_likelihoods,
    take,
    warm_start,
    with_signs_of,
)

_LBFGS_STEPS_ALONE = 10_000
_LBFGS_STEPS_BEFORE_NEWTON = 1000


@dataclass(frozen=True, eq=False)
class Route:
    """The solvers that lead from any start to a solution.

    Attributes:
        likelihood: The likelihood in float64, from which the last steps and the solution come.
        searcher: The likelihood of the earlier steps, which may be in float32.
        search: The user's checked keywords. The optimizer is None for the default.
        may_have_others: Whether to look for other maxima.
    """

    likelihood: Likelihood
    searcher: Likelihood
    search: SearchOptions
    rng: np.random.Generator
    may_have_others: bool
    stopping: EarlyStopping | None = None

    def best_of(self, monitor: Monitor) -> tuple[End, tuple[Maximum, ...]]:
        """The best end from the user's start and others around it, and the maxima met."""
        start, is_default = self.likelihood.parameters.start, self.search.optimizer is None
        starts = self.search.starts
        looks = self.may_have_others and 0 < len(start) <= HESSIAN_UP_TO
        programs = [t.density.program for t in self.likelihood.terms if not t.summand.is_trusted]
        # Nothing can stop a user's Python at the extreme values of a scan.
        scans = looks and not any(program.calls_python for program in programs)
        scatters = looks and is_default and any(program.simulates for program in programs)
        if scans:
            sample = scan_sample(self.likelihood)
            sample.prepare("line")
        ends = [self._end(self.likelihood, start, monitor)]
        likelihood, first = ends[0].likelihood, ends[0].solution
        if not len(start) or not (scans or scatters or starts > 1):
            return ends[0], ()

        def followed(start: Floats) -> Solution:
            ends.append(self._other_end(ends[0].likelihood, start, monitor))
            return ends[-1].solution

        likelihood = likelihood.with_mode(first.mode)
        limit = turns_allowed(likelihood, first.point) if likelihood.is_sum_over_rows else None
        limited, pilot = (
            with_turns(e.with_mode(first.mode), limit) for e in (likelihood, self._pilot)
        )
        maxima = Maxima(
            limited,
            limited if pilot.share == 1 else pilot,
            with_turns(sample, limit) if scans and sample.share < 1 else limited,
            batch_of(first),
            start[None],
            lambda _, end: followed(end.point),
        )
        if starts > 1:
            # A marginal likelihood costs too much for far starts, or for plain Newton steps.
            is_cheap = likelihood.has_row_densities
            centres = [start, first.point if first.converged else start]
            others = scattered(pilot, centres, self.rng, starts - 1, widely=is_cheap)
            # Newton's method alone stalls at kinks, and is not the user's optimizer.
            is_smooth = first.converged and not first.has(Status.KINK, Status.SUPPORT, Status.STEP)
            if is_default and is_cheap and is_smooth and len(start) <= LBFGS_ABOVE:
                maxima.restart(np.zeros(len(others), int), others)
            else:
                maxima.add(0, list(map(followed, others)))
        if scatters:
            maxima.scatter(np.zeros(1, int))
        if scans:
            maxima.search(restarts=is_default)
        best = take(maxima.best, 0)
        end = next((e for e in ends if e.solution.value == best.value), End(likelihood, best))
        return replace(end, solution=best), maxima.listed(0, likelihood.unit, even_one=starts > 1)

    def _other_end(self, likelihood: Likelihood, start: Floats, monitor: Monitor) -> End:
        """The end from another start, whose steps join the history only if they end higher."""
        own = Monitor(start)
        try:
            end = self._end(likelihood, start, own)
        except InputError:
            return End(likelihood, Solution.unconverged(likelihood, start, np.inf, Status.NO_START))
        if own.history and own.history[-1] < min(monitor.history[-1:], default=np.inf):
            monitor.record(own.history)
        return end

    def _end(self, likelihood: Likelihood, start: Floats, monitor: Monitor) -> End:
        """Latent parameters have a search of their own, unless the user has chosen the steps."""
        is_default = self.search.optimizer is None and self.search.max_steps is None
        end = latents.maximum(likelihood, start, monitor) if is_default else None
        return end or End(likelihood, self.follow(start, monitor))

    def follow(self, start: Floats, monitor: Monitor) -> Solution:
        """Find derivatives that work, approach the maximum, take Newton steps and diagnose."""
        if not len(start):
            value = self.likelihood.at(feasible(self.likelihood, start))
            return Solution.of(self.likelihood, start, value, np.zeros((0, 0)))
        optimizer = self.search.optimizer
        is_newton = optimizer is None and len(start) <= LBFGS_ABOVE
        likelihood, start = self._prepared(start, hessian=is_newton)
        monitor.begin(start, self.search.max_steps if optimizer is None else None)
        if optimizer is not None:
            return self._trained(optimizer, likelihood, start, monitor)
        if len(start) > HESSIAN_UP_TO:
            return self._without_hessian(likelihood, start, monitor)
        if is_newton:
            searcher = self.searcher.with_mode(likelihood.mode)
            guess = warm_start(likelihood, searcher, self._subsamples, start, monitor)
        else:
            point, _ = self._lbfgs(likelihood, start, monitor, _LBFGS_STEPS_BEFORE_NEWTON)
            guess = WarmStart(point)
            likelihood = self._prepared(start, hessian=True)[0]
        if not monitor.is_over:
            solution = diagnose(maximize(likelihood, start, guess, monitor), monitor)
            if not monitor.is_over:
                return self._with_signs(solution)
        return judge(likelihood, monitor.best, Status.OUT_OF_STEPS)

    def _trained(
        self,
        optimizer: "optax.GradientTransformation",
        likelihood: Likelihood,
        start: Floats,
        monitor: Monitor,
    ) -> Solution:
        """The result of the user's optimizer, or a regular maximum a few Newton steps from it."""
        steps = self.search.batch_size, self.search.max_steps, self.stopping
        point, blew_up, seeks_the_maximum = solvers.run_optimizer(
            self.searcher.with_mode(likelihood.mode), optimizer, start, monitor, self.rng, *steps
        )
        if len(start) <= HESSIAN_UP_TO and not self.stopping:
            if not self.search.polish:
                return judge(self._prepared(start, hessian=True)[0], point, Status.OPTIMIZER_ENDED)
            origin = start if blew_up else point
            if is_worth_polishing(likelihood, origin) and seeks_the_maximum():
                smooth = self._prepared(start, hessian=True)[0]
                if solution := polished(smooth, origin, monitor):
                    return self._with_signs(solution)
        basis = np.zeros((len(point),) * 2) if len(start) <= HESSIAN_UP_TO else None
        solution = Solution.of(likelihood, point, likelihood.at(point), basis)
        has_failed = blew_up or not np.isfinite(solution.value)
        why = Status.OPTIMIZER_ENDED if has_failed else Status.TRAINED
        return solution._replace(status=marks(likelihood.parameters, why))

    def _without_hessian(self, likelihood: Likelihood, start: Floats, monitor: Monitor) -> Solution:
        """The end of L-BFGS as gradients alone judge it, in a fit too large for a Hessian."""
        parameters, steps = likelihood.parameters, self.search.max_steps or _LBFGS_STEPS_ALONE
        point, earlier = self._lbfgs(likelihood, start, monitor, steps)
        point = monitor.best if monitor.is_over else point
        value = likelihood.value_and_grad(point[None])[0][0]
        solution = Solution.of(likelihood, point, value, None)
        if not is_stationary(likelihood, point):
            why = Status.OUT_OF_STEPS if monitor.is_over else Status.STALLED
            return solution._replace(status=marks(parameters, why))
        if not monitor.is_over and (running := runs_away(likelihood, point, earlier)).any():
            nears_edge = parameters.slack(point) < parameters.slack(earlier) / 2
            running &= ~(parameters.logarithmic & nears_edge.any())
            solution.status[parameters.entry_of[running]] = Status.RUNAWAY
            solution.status[nears_edge] = Status.EDGE
        return solution

    def _lbfgs(
        self, likelihood: Likelihood, start: Floats, monitor: Monitor, steps: int
    ) -> tuple[Floats, Floats]:
        """Run `lbfgs` in float64, after a run in float32 if the fit has asked for that."""
        if self.searcher is not self.likelihood:
            start = lbfgs(self.searcher.with_mode(likelihood.mode), start, monitor, steps)[0]
        return lbfgs(likelihood, start, monitor, steps)

    def _prepared(self, start: Floats, hessian: bool) -> tuple[Likelihood, Floats]:
        """The likelihood in a mode that can differentiate it, and a start where it is finite."""
        pilot = self._pilot.with_mode(finite_mode(self._pilot, start[None], hessian))
        at = start[None], *[np.eye(len(start))[None] for _ in range(hessian)]
        if not np.isfinite((pilot.value_grad_hessian if hessian else pilot.value_and_grad)(*at)[0]):
            start = feasible(self.likelihood, start)
            pilot = pilot.with_mode(finite_mode(pilot, start[None], hessian))
        check_indices(self.likelihood, start)
        likelihood = self.likelihood.with_mode(pilot.mode)
        likelihood.prepare("gradient", *["hessian"] * (hessian and pilot.mode.exact_hessian))
        return likelihood, start

    def _with_signs(self, solution: Solution) -> Solution:
        """Give each parameter whose sign makes no difference the sign of its start."""
        if self.likelihood.terms[0].summand.is_formula:
            return solution
        starts, ends = self.likelihood.parameters.start[None], batch_of(solution)
        signed = with_signs_of(starts, self._pilot.with_mode(solution.mode), ends)
        if self._pilot is not self.likelihood:
            # All rows must confirm each flip that a few rows allow.
            flipped = starts * (signed.point != ends.point)
            signed = with_signs_of(flipped, self.likelihood.with_mode(solution.mode), ends)
        return take(signed, 0)

    @cached_property
    def _subsamples(self) -> list[Likelihood]:
        return subsample_likelihoods(self.searcher, self.rng)

    @cached_property
    def _pilot(self) -> Likelihood:
        """A few rows in float64, for questions about the function that any rows can answer."""
        if self.searcher is self.likelihood:
            return next(iter(self._subsamples), self.likelihood)
        return next(iter(subsample_likelihoods(self.likelihood, self.rng)), self.likelihood)
