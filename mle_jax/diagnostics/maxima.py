"""The search from one maximum for the highest that restarts can find, for one fit or a batch."""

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

# In nats: a restart that seems further behind the best than this is not followed up.
_COMPETITIVE = 20.0
# In nats: what a restart may gain by only going further along the same runaway.
_FURTHER_ALONG = 0.02
# Restarts that cannot catch up are dropped after each of these runs of Newton steps.
_TRIAL_STEPS = (1, 4, 4)
# A fit is scanned at most this often, since each higher maximum calls for a new scan.
_ROUNDS = 4
# About this many fits of a batch go first, and show whether the others need the work.
_SAMPLED_FITS = 32


@dataclass
class Scanned:
    """How many regular fits were scanned in full, and the coordinates that they left in doubt."""

    fits: int = 0
    in_doubt: Bools = field(default_factory=lambda: np.zeros(1, bool))


@dataclass(frozen=True, eq=False)
class Maxima:
    """The search for other maxima of a batch of fits.

    Attributes:
        likelihood: The likelihood of all rows.
        pilot: The likelihood on which restarts run. For large data it is a subsample's.
        sample: The likelihood that is scanned, which may have fewer rows still.
        best: The highest solution of each fit so far. It is updated in place.
        starts: The start of each fit.
        finish: It takes a fit and the end of a restart to a diagnosed solution on all rows.
        met: For each fit that has restarted, every solution reached.
    """

    likelihood: Likelihood
    pilot: Likelihood
    sample: Likelihood
    best: Solution
    starts: Floats
    finish: Callable[[int, Solution], Solution]
    met: dict[int, list[Solution]] = field(default_factory=lambda: defaultdict(list))

    def search(self, restarts: bool = True, before: Scanned | None = None) -> None:
        """Scan the fits, restart from their other peaks, and do so again wherever that gains.

        A sample of the regular fits goes first, and shows which coordinates are worth a scan.
        Data sets that were drawn alike share that sample with those `before`, which is updated.
        """
        before = before or Scanned()
        is_regular, size = self.best.is_regular, self.starts.shape[1]
        is_first = ~(is_regular | self.best.stopped_short | self.best.is_unbounded)
        regular = np.flatnonzero(is_regular)
        sample = regular[:: max(1, len(regular) // max(1, _SAMPLED_FITS - before.fits))]
        is_first[sample] = True
        in_doubt = self._search(np.flatnonzero(is_first), np.ones(size, bool), restarts)
        before.fits, before.in_doubt = before.fits + len(sample), in_doubt | before.in_doubt
        if before.in_doubt.any():
            self._search(np.flatnonzero(is_regular & ~is_first), before.in_doubt, restarts)
        if restarts:
            self._restart_redundant()

    def scatter(self, fits: Ints) -> Ints:
        """Restart some fits from points around their starts. Returns the fits that gained."""
        points = scattered_starts(self.pilot.only(fits), self.starts[fits])
        return self.restart(fits.repeat(RESTARTS), points, counts_repeats=False)

    def _restart_redundant(self) -> None:
        """Restart a sample of the nearly redundant fits, and the others if one of those gains."""
        is_redundant = is_nearly_redundant(self.likelihood, self.sample, self.best, self.starts)
        fits = np.flatnonzero(is_redundant)
        first = fits[:: max(1, len(fits) // _SAMPLED_FITS)]
        for some in filter(len, (first, np.setdiff1d(fits, first))):
            if not len(gained := self.scatter(some)):
                break
            self._search(gained, np.ones(self.starts.shape[1], bool), restarts=True)

    def _search(self, fits: Ints, wanted: Bools, restarts: bool) -> Bools:
        """Scan and restart some fits. Returns the coordinates that had a doubtful line."""
        in_doubt = np.zeros_like(wanted)
        for round_ in range(_ROUNDS):
            if not len(fits):
                break
            scanned = scan(self.sample.only(fits), take(self.best, fits), self.starts[fits], wanted)
            in_doubt, wanted = in_doubt | scanned.in_doubt, np.ones_like(wanted)
            self._mark_kinks(fits, scanned)
            if not restarts or round_ == _ROUNDS - 1:
                break
            fits = self.restart(fits[scanned.fits], scanned.peaks, counts_repeats=False)
        return in_doubt

    def restart(self, fits: Ints, points: Floats, counts_repeats: bool = True) -> Ints:
        """Try each fit from a point, all together. Returns the fits that gained.

        With `counts_repeats`, every point is followed to its end, and a maximum that is reached
        again is counted again.
        """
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
            pilot = self.pilot.only(fits[lost])
            ends.point[lost] = out_of_rounding(pilot, points[lost], ends.point[lost])
            ends.value[lost] = worst_values(pilot, ends.point[lost])
        reached: dict[int, list[tuple[float, Solution]]] = {}
        for position in np.argsort(ends.value):
            fit, end = int(fits[position]), take(ends, position)
            known = reached.setdefault(fit, [(heights[fit], self._best_of(fit))])
            as_high = (one for value, one in known if abs(value - end.value) < SAME_MAXIMUM)
            same = next(as_high, None)
            behind = end.value - (self.best.value if is_whole else heights)[fit]
            if same is None and behind < self._margin(fit, end, behind):
                known.append((end.value, same := self.finish(fit, end)))
            if same is not None and (counts_repeats or not self._has_met(fit, same)):
                self.add(fit, [same])
        return np.flatnonzero(self.best.value < before - SAME_MAXIMUM)

    def _promising(self, fits: Ints, points: Floats, heights: Floats) -> tuple[Ints, Floats]:
        """Take a few steps, and drop the restarts that are too far behind to catch up."""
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
        # An irregular end is slow to diagnose, so it must beat the best by more than rounding.
        if behind >= 0:
            return 0.0
        further = _FURTHER_ALONG * take(self.best, fit).has(Status.RUNAWAY)
        return -further - 30 * noise(self.pilot.only(np.array([fit])), end.point)

    def add(self, fit: int, solutions: list[Solution]) -> None:
        """Record solutions of one fit, and keep the best."""
        self.met[fit] = [*(self.met[fit] or [self._best_of(fit)]), *solutions]
        for solution in solutions:
            if _is_better(solution, self._best_of(fit)):
                write(self.best, fit, solution)

    def listed(self, fit: int, unit: float, even_one: bool = False) -> tuple[Maximum, ...]:
        """The distinct maxima that a fit met, best first. A lone one needs `even_one`."""
        groups: list[list[Solution]] = []
        for one in sorted((one for one in self.met[fit] if one.converged), key=lambda s: s.value):
            if groups and one.value - groups[-1][0].value < SAME_MAXIMUM:
                groups[-1].append(one)
            else:
                groups.append([one])
        values = self.likelihood.parameters.values
        maxima = [Maximum(float(-g[0].value / unit), values(g[0].point), len(g)) for g in groups]
        return tuple(maxima) if even_one or len(maxima) > 1 else ()

    def _best_of(self, fit: int) -> Solution:
        """A copy of one fit's best solution, which later gains leave as it is."""
        return jax.tree.map(lambda array: array[fit].copy(), self.best)

    def _has_met(self, fit: int, solution: Solution) -> bool:
        met = self.met[fit] or [self._best_of(fit)]
        return any(abs(other.value - solution.value) < SAME_MAXIMUM for other in met)

    def _mark_kinks(self, fits: Ints, scanned: Scan) -> None:
        """Mark the entries whose curvature over a standard error comes largely from kinks."""
        if not can_be_smoothed(self.likelihood):
            return
        best, is_kinked = take(self.best, fits), abs(scanned.curvature_ratios - 1) > KINKED / 2
        # Fewer rows have coarser kinks, so what a subsample clears needs no pass over all.
        for likelihood in dict.fromkeys([self.sample, self.likelihood]):
            chosen, axes = np.nonzero(is_kinked)
            if not len(chosen):
                return
            errors = scanned.errors[chosen, axes] * np.sqrt(self.sample.share / likelihood.share)
            moves = errors[:, None] * np.eye(best.point.shape[1])[axes]
            suspects = likelihood.only(fits[chosen])
            is_kinked[chosen, axes] = kinked(suspects, best.point[chosen], moves)
        rows = best.basis * (is_kinked / norm(best.basis).clip(1e-300))[..., None]
        write(self.best, fits, with_kinks(self.likelihood, best, is_kinked, best.basis @ rows.mT))


def _is_better(new: Solution, old: Solution) -> bool:
    """Whether `new` should replace `old`.

    A collapse or a search that stopped short replaces nothing, and anything else replaces a
    collapse. At the same height, a regular maximum wins over an irregular one.
    """
    if new.has(Status.TRAINED) and old.has(Status.TRAINED):
        return bool(new.value < old.value)
    if new.is_unbounded or new.stopped_short:
        return False
    if old.is_unbounded:
        return True
    margin = SAME_MAXIMUM if new.is_regular and not old.is_regular else -SAME_MAXIMUM
    return bool(new.value < old.value + margin)
