"""Profile-likelihood intervals, curves and surfaces."""

from dataclasses import dataclass, field
from functools import cached_property
from operator import itemgetter

import numpy as np

from mle_jax.inference.handle import Handle
from mle_jax.inference.intervals.penalized import LinkScale, PenalizedProfile, has_digits
from mle_jax.inference.intervals.quantities import Quantities
from mle_jax.inference.intervals.region import end_of_region
from mle_jax.inference.intervals.scaling import Scaling
from mle_jax.inference.intervals.steps import step_intervals
from mle_jax.likelihood import LOG_STRIDE, Likelihood, rounding
from mle_jax.linalg import along, identities
from mle_jax.results import Estimate, Floats, Interval, listing, warn
from mle_jax.runtime import host_algebra
from mle_jax.solvers import Solution, Status, noise

_NEWTON_STEPS = 25
# Newton steps stop once an end is known to about this many standard errors.
_PRECISION = 3e-5
_MOST_STRIDES = 600
# How far out, in logs or in standard errors, a profile must stay low for its end to be open.
_FAR_IN_LOGS = 25.0
_FAR_IN_ERRORS = 1e7
# A profile has levelled off if its last stride rose by less than this share of the cutoff.
_LEVELLED_OFF = 0.01


@dataclass(frozen=True, eq=False)
class Profiler:
    """Profiles of some quantities, all on the kernels that the fit compiled.

    Attributes:
        higher: The points met so far that have a higher likelihood than the fit, with their gains.
    """

    likelihood: Likelihood
    solution: Solution
    quantities: Quantities
    scaling: Scaling
    higher: list[tuple[float, Floats]] = field(default_factory=list)

    @staticmethod
    def of(estimate: Estimate, handle: Handle, quantities: Quantities) -> "Profiler":
        likelihood = handle.at_maximum("A profile likelihood")
        quantities = quantities.stretched(estimate._corrections)
        scaling = Scaling.of(estimate, handle, quantities)
        if np.isnan(scaling.ratios).any():
            warn(
                "A robust profile is NaN where a problem leaves no robust error to scale it by "
                "(see fit.problems), or where only rows of tiny weight count (use a Wald interval)."
            )
        return Profiler(likelihood, handle.solution, quantities, scaling)

    def intervals(self, level: float) -> Interval:
        """Return where each profile falls to its cutoff, or NaN if a higher maximum turns up."""
        cutoffs, ratios = self.scaling.cutoffs(level), self.scaling.ratios
        floor, ceiling = self.quantities.floor, self.quantities.ceiling
        ends = np.where(floor == ceiling, floor, np.full((2, len(floor)), np.nan))
        is_wanted = np.isnan(ends) & ~np.isnan(cutoffs)
        if self.solution.has(Status.STEP):
            with host_algebra(len(self.solution.point)):
                stepped, values = step_intervals(
                    self.likelihood, self.solution, self.quantities, level
                )
            ends[:, stepped], is_wanted[:, stepped] = values, False
        sides, chosen = np.nonzero(is_wanted)
        if not len(chosen):
            return Interval(*ends)
        link, signs = self._link(chosen[:, None]), 2.0 * sides - 1
        with host_algebra(len(self.solution.point)):
            linked = self._newton_ends(link, signs, cutoffs[chosen], ratios[chosen])
            values = link.inverse(linked[:, None])[:, 0]
            for end in np.flatnonzero(np.isnan(values)):
                which = chosen[end]
                values[end] = self._one_end(which, signs[end], cutoffs[which], ratios[which])
            ends[sides, chosen] = self._unless_beaten(values)
        return Interval(*ends)

    def _one_end(self, chosen: int, sign: float, cutoff: float, ratio: float) -> float:
        """Find one end of one quantity's interval, where the Newton steps did not settle it."""
        if not (self.likelihood.has_row_densities or self.higher):
            problem = self.likelihood, self.solution, self.quantities
            if not np.isnan(end := end_of_region(*problem, chosen, sign, cutoff, self._rises)):
                return end
        link = self._link(np.array([[chosen]]))
        return link.inverse(np.array([[self._bracketed_end(link, sign, cutoff, ratio)]]))[0, 0]

    def deviance(self, values: Floats) -> Floats:
        """The profile's chi-squared statistic, at each row of values of the quantities."""
        link = self._link(np.tile(np.arange(values.shape[1]), (len(values), 1)))
        with host_algebra(len(self.solution.point)):
            targets = link.forward(values)[0]
            slack = np.broadcast_to(3e-4 * np.ptp(targets, axis=0).clip(1e-300), targets.shape)
            penalized = PenalizedProfile(self.likelihood, link, targets, slack)
            # Each fit starts where a quadratic likelihood would put it.
            centres, bases = self._centres(len(values))
            linked, gradients = link.read(centres, bases)
            starts = centres + along(bases, along(np.linalg.pinv(gradients), targets - linked))
            starts = np.where(np.isfinite(penalized.value(starts))[:, None], starts, centres)
            points = penalized.solve(starts)
            self._rises(points, self.likelihood.value(points))
            falls = (penalized.value(points) - self.solution.value).clip(0)
            return self._unless_beaten(self.scaling.statistics(falls, values - self.estimates))

    @property
    def estimates(self) -> Floats:
        entries = self.likelihood.parameters.values(self.solution.point)
        return self.quantities.values(entries[None])[0]

    def _link(self, chosen: np.ndarray) -> LinkScale:
        return LinkScale(self.likelihood.parameters, self.quantities, chosen)

    def _centres(self, count: int) -> tuple[Floats, Floats]:
        return np.tile(self.solution.point, (count, 1)), np.tile(self.solution.basis, (count, 1, 1))

    def _newton_ends(
        self, link: LinkScale, signs: Floats, cutoffs: Floats, ratios: Floats
    ) -> Floats:
        """Find all ends at once from gradients alone, where the likelihood is near its quadratic.

        Each step goes to the furthest point that the cutoff allows under the fit's own Hessian.
        An end that does not close in steadily is NaN.
        """
        ends = np.full(len(signs), np.nan)
        if not self.solution.is_regular:
            return ends
        live, (points, bases) = np.arange(len(signs)), self._centres(len(signs))
        rises, gradients, last = np.zeros(len(live)), np.zeros_like(points), np.inf
        offsets = np.zeros_like(points)
        origins = link.read(points, bases)[0][:, 0]
        for _ in range(_NEWTON_STEPS):
            linked, jacobians = link.only(live).read(points, bases[live])
            outward = signs[live, None] * jacobians[:, 0]
            radius = np.sqrt(2 * (cutoffs[live] - rises) + (gradients**2).sum(axis=1))
            steps = outward * (radius / np.linalg.norm(outward, axis=1))[:, None] - gradients
            lengths = np.linalg.norm(steps, axis=1)
            # The end is off by the square of the last step, times the error of the Hessian.
            misses = np.linalg.norm(gradients - offsets, axis=1) / np.linalg.norm(offsets, axis=1)
            is_done = lengths**2 * np.maximum(3 * misses, 0.02) < _PRECISION * ratios[live]
            ends[live[is_done]] = (linked[:, 0] + (jacobians[:, 0] * steps).sum(axis=1))[is_done]
            going = ~is_done & (lengths < 0.7 * last)
            if self.higher or not going.any():
                break
            points = (points + along(bases[live], steps))[going]
            live, last, offsets = live[going], lengths[going], (offsets + steps)[going]
            values, gradients = self.likelihood.value_and_grad(points, bases[live])
            rises = self._rises(points, values)
        # An end on the wrong side lies beyond a pole, as a ratio's may.
        return np.where(signs * (ends - origins) > 0, ends, np.nan)

    def _bracketed_end(self, link: LinkScale, sign: float, cutoff: float, ratio: float) -> float:
        """Follow one profile outward in strides, until it crosses the cutoff or never will."""
        from scipy.optimize import brentq

        def position(point: Floats) -> float:
            return link.read(point[None], identities(point[None]))[0][0, 0]

        def profiled(point: Floats, target: float, slack: float) -> tuple[Floats, float]:
            slacks = np.array([[slack / np.sqrt(ratio)]])
            penalized = PenalizedProfile(self.likelihood, link, np.array([[target]]), slacks)
            points = penalized.solve(point[None])
            return points[0], self._rises(points, self.likelihood.value(points))[0]

        def excess(share: float, point: Floats, here: float, step: float, slack: float) -> float:
            return profiled(point, here + share * step, slack)[1] - cutoff

        point, is_log = self.solution.point, link.is_log[0, 0]
        origin = here = position(point)
        error = np.linalg.norm(link.read(*self._centres(1))[1]) * np.sqrt(ratio)
        scale = error if 0 < error < np.inf else 1.0 if is_log else abs(origin) or 1.0
        longest = LOG_STRIDE if is_log else np.inf
        size = abs(origin)
        far = _FAR_IN_LOGS + size if is_log else _FAR_IN_ERRORS * max(scale, size, 1.0)
        stride, height, growth = min(scale, longest), 0.0, 0.0
        for _ in range(_MOST_STRIDES):
            if self.higher:
                return np.nan
            step, slack = sign * stride, stride / 15
            reached, rise = profiled(point, here + step, slack)
            if self._has_digits and not has_digits(self.likelihood, reached[None])[0]:
                # Shorter strides show whether the profile crosses before its digits run out.
                if (stride := stride / 4) > scale / 16:
                    continue
                if growth < _LEVELLED_OFF * cutoff:
                    return sign * np.inf
                break
            if noise(self.likelihood, reached) > 1e-3 + 10 * self._noise:
                return sign * np.inf
            if rise > cutoff:
                share = brentq(excess, 0, 1, args=(point, here, step, slack), xtol=1e-8)
                return position(profiled(point, here + share * step, slack)[0])
            gone = sign * (position(reached) - here)
            is_level = rise - height < 1e-7 * ratio
            if gone > 0:
                point, here, height, growth = reached, here + sign * gone, rise, rise - height
            # A shorter stride has a stronger penalty.
            stride = min(2 * stride, longest) if gone > stride / 2 else stride / 4
            if is_level and abs(here - origin) > far:
                return sign * np.inf
            if stride < 1e-9 * (scale if is_level else min(scale, abs(here))):
                return here
        warn("A profile could not be followed to its end, which is left as NaN. Try a lower level.")
        return np.nan

    @cached_property
    def _noise(self) -> float:
        return noise(self.likelihood, self.solution.point)

    @cached_property
    def _has_digits(self) -> bool:
        return bool(has_digits(self.likelihood, self.solution.point[None])[0])

    def _rises(self, points: Floats, values: Floats) -> Floats:
        """Return how far values lie above the fit's objective, and note any point below it."""
        rises = values - self.solution.value
        best = np.nan_to_num(rises, nan=np.inf).argmin()
        gain = -rises[best] - 100 * rounding(values[best])
        if gain > 1e-3:
            (bound,) = self.likelihood.rounding_bound(points[best, None])
            if gain > bound + 30 * noise(self.likelihood, points[best]):
                self.higher.append((gain, points[best]))
        return rises

    def _unless_beaten(self, results: Floats) -> Floats:
        """Return the results, or NaN with a warning if the profile met a higher maximum."""
        if not self.higher:
            return results
        parameters, (gain, point) = self.likelihood.parameters, max(self.higher, key=itemgetter(0))
        pairs = zip(parameters.names, parameters.values(point), strict=True)
        where = listing((f"{name} = {value:.6g}" for name, value in pairs), most=20)
        warn(
            f"The profile found a higher maximum: the log-likelihood is at least {gain:.3g} above "
            f"the fit's at {where}. The fit is a local maximum, so the result is NaN. Fit again "
            "from there, or with starts=20."
        )
        return np.full_like(results, np.nan)
