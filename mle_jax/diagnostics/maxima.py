"""From a maximum to the highest that restarts can find, for one fit or a batch."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

import jax
import numpy as np

from mle_jax.diagnostics.redundancy import RESTARTS, is_nearly_redundant, scattered_starts
from mle_jax.likelihood import Likelihood, can_be_smoothed
from mle_jax.linalg import norm
from mle_jax.results import Bools, Floats, Ints, Maximum
from mle_jax.solvers import (
    KINKED,
    SAME_MAXIMUM,
    Scan,
    Solution,
    Status,
    attempt,
    kinked,
    minimize,
    noise,
    out_of_rounding,
    scan,
    take,
    with_kinks,
    worst_values,
    write,
)

# How far behind the best a restart may seem, in nats, and still be followed up.
_COMPETITIVE = 20.0
# In nats: what a restart may gain by only going further along the same runaway.
_FURTHER_ALONG = 0.02
_TRIAL_STEPS = (1, 4, 4)
_ROUNDS = 4
_SAMPLED_FITS = 32


@dataclass(frozen=True, eq=False)
class Maxima:
    """The search for other maxima of a batch of fits.

    Attributes:
        likelihood: That of all rows.
        pilot: That on which restarts run: the same, or a subsample of large data.
        sample: That which is scanned, which may have fewer rows still.
        best: The highest solution of each fit so far. It is updated in place.
        finish: Given a fit and where a restart ended, the solution on all rows, diagnosed.
        met: For each fit that has restarted, every solution reached.
    """

    likelihood: Likelihood
    pilot: Likelihood
    sample: Likelihood
    best: Solution
    starts: Floats
    finish: Callable[[int, Solution], Solution]
    met: dict[int, list[Solution]] = field(default_factory=lambda: defaultdict(list))

    def search(self, restarts: bool = True) -> None:
        """Scan the fits, restart from their other peaks, and do so again wherever that gains.

        Of many regular fits a sample goes first, and shows which coordinates are worth a scan.
        """
        is_regular, size = self.best.is_regular, self.starts.shape[1]
        is_first = ~(is_regular | self.best.stopped_short | self.best.is_unbounded)
        regular = np.flatnonzero(is_regular)
        is_first[regular[:: max(1, len(regular) // _SAMPLED_FITS)]] = True
        in_doubt = self._search(np.flatnonzero(is_first), np.ones(size, bool), restarts)
        if in_doubt.any():
            self._search(np.flatnonzero(is_regular & ~is_first), in_doubt, restarts)
        if restarts:
            self._restart_redundant()

    def _restart_redundant(self) -> None:
        """Of many such fits a sample goes first, and the others only if one of those gains."""
        is_redundant = is_nearly_redundant(self.likelihood, self.sample, self.best, self.starts)
        fits = np.flatnonzero(is_redundant)
        first = fits[:: max(1, len(fits) // _SAMPLED_FITS)]
        for some in filter(len, (first, np.setdiff1d(fits, first))):
            points = scattered_starts(self.pilot.only(some), self.starts[some])
            if not len(gained := self.restart(some.repeat(RESTARTS), points, counts_repeats=False)):
                break
            self._search(gained, np.ones(self.starts.shape[1], bool), restarts=True)

    def _search(self, fits: Ints, wanted: Bools, restarts: bool) -> Bools:
        in_doubt = np.zeros_like(wanted)
        for round_ in range(_ROUNDS):
            if not len(fits):
                break
            found = scan(self.sample.only(fits), take(self.best, fits), self.starts[fits], wanted)
            in_doubt, wanted = in_doubt | found.in_doubt, np.ones_like(wanted)
            self._mark_kinks(fits, found)
            if not restarts or round_ == _ROUNDS - 1:
                break
            fits = self.restart(fits[found.fits], found.peaks, counts_repeats=False)
        return in_doubt

    def restart(self, fits: Ints, points: Floats, counts_repeats: bool = True) -> Ints:
        """Try each fit from a point, all together. Returns the fits that gained."""
        if not len(fits):
            return fits
        before, is_whole = self.best.value.copy(), self.pilot is self.likelihood
        heights = before if is_whole else attempt(self.pilot, self.best.point).value
        if not counts_repeats:
            fits, points = self._promising(fits, points, heights)
        if not len(fits):
            return fits
        ends = attempt(self.pilot.only(fits), points)
        if len(lost := np.flatnonzero(~ends.is_regular)):
            own = self.pilot.only(fits[lost])
            ends.point[lost] = out_of_rounding(own, points[lost], ends.point[lost])
            ends.value[lost] = worst_values(own, ends.point[lost])
        reached: dict[int, list[tuple[float, Solution]]] = {}
        for position in np.argsort(ends.value):
            fit, end = int(fits[position]), take(ends, position)
            known = reached.setdefault(fit, [(heights[fit], self._own(fit))])
            same = next(
                (one for value, one in known if abs(value - end.value) < SAME_MAXIMUM), None
            )
            behind = end.value - (self.best.value if is_whole else heights)[fit]
            if same is None and behind < self._margin(fit, end, behind):
                known.append((end.value, same := self.finish(fit, end)))
            if same is not None and (counts_repeats or not self._has_met(fit, same)):
                self.add(fit, [same])
        return np.flatnonzero(self.best.value < before - SAME_MAXIMUM)

    def _promising(self, fits: Ints, points: Floats, heights: Floats) -> tuple[Ints, Floats]:
        """Without the restarts that, a few steps on, are further behind than they could make up."""
        for steps in _TRIAL_STEPS:
            if len(fits):
                state = minimize(self.pilot.only(fits), points, steps=steps)
                is_open = state.value - 2 * state.decrement < heights[fits] + _COMPETITIVE
                fits, points = fits[is_open], state.point[is_open]
        return fits, points

    def _margin(self, fit: int, end: Solution, behind: float) -> float:
        """How far the end of a restart may be behind the best, and still be finished."""
        if end.is_regular:
            return np.inf if self.pilot is self.likelihood else _COMPETITIVE
        # It takes long to diagnose, so it must be the best so far, and by more than rounding.
        if behind >= 0:
            return 0.0
        further = _FURTHER_ALONG * take(self.best, fit).has(Status.RUNAWAY)
        return -further - 30 * noise(self.pilot.only(np.array([fit])), end.point)

    def add(self, fit: int, solutions: list[Solution]) -> None:
        """Solutions that were found in another way."""
        self.met[fit] = [*(self.met[fit] or [self._own(fit)]), *solutions]
        for solution in solutions:
            if _is_better(solution, self._own(fit)):
                write(self.best, fit, solution)

    def listed(self, fit: int, unit: float, even_one: bool = False) -> tuple[Maximum, ...]:
        """The distinct maxima that a fit met, best first, if there were several."""
        groups: list[list[Solution]] = []
        for one in sorted((one for one in self.met[fit] if one.converged), key=lambda s: s.value):
            if groups and one.value - groups[-1][0].value < SAME_MAXIMUM:
                groups[-1].append(one)
            else:
                groups.append([one])
        values = self.likelihood.parameters.values
        found = [Maximum(float(-g[0].value / unit), values(g[0].point), len(g)) for g in groups]
        return tuple(found) if even_one or len(found) > 1 else ()

    def _own(self, fit: int) -> Solution:
        return jax.tree.map(lambda array: array[fit].copy(), self.best)

    def _has_met(self, fit: int, solution: Solution) -> bool:
        met = self.met[fit] or [self._own(fit)]
        return any(abs(other.value - solution.value) < SAME_MAXIMUM for other in met)

    def _mark_kinks(self, fits: Ints, found: Scan) -> None:
        """Kinks near a maximum make the curvature over a standard error differ from its Hessian."""
        if not can_be_smoothed(self.likelihood):
            return
        best, is_kinked = take(self.best, fits), abs(found.curvature_ratios - 1) > KINKED / 2
        # Fewer rows have coarser kinks, so what a subsample clears needs no pass over all.
        for likelihood in dict.fromkeys([self.sample, self.likelihood]):
            chosen, axes = np.nonzero(is_kinked)
            if not len(chosen):
                return
            errors = found.errors[chosen, axes, None] * np.sqrt(
                self.sample.share / likelihood.share
            )
            moves = errors * np.eye(best.point.shape[1])[axes]
            is_kinked[chosen, axes] = kinked(
                likelihood.only(fits[chosen]), best.point[chosen], moves
            )
        rows = best.basis * (is_kinked / norm(best.basis).clip(1e-300))[..., None]
        write(self.best, fits, with_kinks(self.likelihood, best, is_kinked, best.basis @ rows.mT))


def _is_better(new: Solution, old: Solution) -> bool:
    """A maximum beats a collapse, whose likelihood is infinite, and a search that was lost."""

    def is_void(solution: Solution) -> bool:
        return bool(solution.is_unbounded or solution.stopped_short)

    if new.has(Status.TRAINED) and old.has(Status.TRAINED):
        return bool(new.value < old.value)
    if is_void(new) or old.is_unbounded:
        return not is_void(new)
    margin = SAME_MAXIMUM if new.is_regular and not old.is_regular else -SAME_MAXIMUM
    return bool(new.value < old.value + margin)
