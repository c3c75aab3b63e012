"""Comparing observed errors with the sandwich. They agree if the model is right (White 1982).

Each entry has a direction, one standard error long, in which the others follow it. Along that
direction the curvature is 1, and the examples' squared scores add up to the sandwich's variance
over the observed one. Arrays have a leading axis of fits.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mle_jax.diagnostics import Disagreement
from mle_jax.inference.handle import Handle
from mle_jax.likelihood import Likelihood, RowSample, Summand
from mle_jax.linalg import norm
from mle_jax.results import Array, Bools, Floats, Ints, normal_quantile, trees
from mle_jax.runtime import ProcessGroup
from mle_jax.solvers import Solution, Status, take

if TYPE_CHECKING:
    from mle_jax.inference.batches import Solved

# The least ratio of errors that is reported. At this one, a 95 % interval misses 9 % of the time.
_MATTERS = 1.15
# The chance of a false alarm in each direction, which the entries of a fit share.
_LEVEL = 2e-3
# Fewer examples do not show the spread of their scores, so their term is trusted.
_FEWEST_EXAMPLES = 10
# A ratio of errors below this is no more evidence, since tied outcomes give scores of 0 by chance.
_LOWEST_RATIO = 0.5
# A level with two rows or more takes about this share of their squared scores at most.
_LEVERAGE_OF_PAIRS = 0.5
# The span of the mean curvature, in standard errors each way. It reaches a little beyond an
# interval, so that no single row bends all of it.
_SPAN = 4.0
# The step for the curvature at the estimate, in standard errors. It is well clear of rounding.
_NEAR = 0.1
# The curvature is at fault if taking it over the span leaves at most this share of the log ratio.
_AGREEMENT = 0.5
# With fewer examples the span is over half of one example's spread, and any density bends in it.
_FEWEST_FOR_CUSPS = (2 * _SPAN) ** 2
# How many entries of a fit have their curvature examined. Each takes five passes over the sample.
_MOST_EXAMINED = 4
# An entry with one of these statuses leaves the other entries a smooth maximum.
_HARMLESS = Status.REGULAR, Status.EDGE, Status.FLAT, Status.RUNAWAY

_is_wanted = ContextVar("is_wanted", default=True)


@contextmanager
def without_comparison() -> Iterator[None]:
    """Skip the comparison in the fits of a simulation, which measures its own coverage."""
    token = _is_wanted.set(False)
    try:
        yield
    finally:
        _is_wanted.reset(token)


def is_compared() -> bool:
    """Whether this thread's fits make the comparison."""
    return _is_wanted.get()


def disagreement(handle: Handle, likelihood: Likelihood) -> Disagreement | None:
    """Compare a fit's observed errors. `likelihood` is the one that its search ended on."""
    solution, is_judged = handle.solution, _judged_entries(likelihood.terms[0].summand)
    entries = np.arange(len(is_judged))
    if elimination := handle.elimination:
        likelihood, solution = elimination.profiled, elimination.shared
        entries = elimination.entries
    if solution.basis is None or not solution.rank or not _is_smooth(handle.solution):
        return None
    likelihood = likelihood.with_mode(solution.mode)
    chosen = np.flatnonzero(is_judged[entries] & (solution.status[: len(entries)] == 0))
    axes = _unit_rows(likelihood.parameters.jacobian(solution.point, solution.basis)[chosen])
    chosen, axes = chosen[axes.any(axis=1)], axes[axes.any(axis=1)]

    counts: dict[str | None, float] = {}
    for term in likelihood.data_terms:
        counts[term.name] = counts.get(term.name, 0.0) + term.independent_examples(len(chosen))
    counts = {name: count for name, count in counts.items() if count >= _FEWEST_EXAMPLES}
    if not (counts and len(chosen)):
        return None
    terms = [term for term in likelihood.data_terms if term.name in counts]
    others = (t for t in likelihood.terms if t.summand.kind == "penalty" or t.name not in counts)
    trusted = likelihood.with_terms(others).hessian(solution.point, solution.basis)
    levels = sum(term.n_levels for term in terms)
    samples = (term.row_sample(solution.mode.gradient, solution.point) for term in terms)
    comparison = _Comparison(
        samples=list(filter(None, samples)),
        processes=likelihood.processes,
        directions=(axes @ solution.basis.T)[None],
        trusted=np.vecdot(axes @ trusted, axes)[None],
        examples=np.array([[sum(counts.values())]]),
        fitted=np.array([[solution.rank + levels]]),
        is_smooth=all(term.summand.is_trusted for term in terms),
    )
    return comparison.disagreements(entries[chosen]).get(0)


def disagreements(solved: "Solved") -> dict[int, Disagreement]:
    """Compare the observed errors of a chunk's fits, and return those that are off by position."""
    pairs = zip(solved.summands, solved.chunk.stacks, strict=True)
    counts: dict[str | None, Floats] = {}
    for summand, stack in (pair for pair in pairs if pair[0].has_data):
        counts[summand.name] = counts.get(summand.name, 0.0) + stack.totals(stack.rows.frequencies)
    counts = {name: each for name, each in counts.items() if each.max() >= _FEWEST_EXAMPLES}
    examples = sum(counts.values(), np.zeros(len(solved.units)))
    fits = np.flatnonzero(_is_smooth(solved.solutions) & (examples >= _FEWEST_EXAMPLES))
    if not len(fits):
        return {}
    batch, ends = solved.batch.only(fits), take(solved.solutions, fits)
    mode = batch.mode.gradient
    entries = np.flatnonzero(batch.parameters.floor < batch.parameters.ceiling)
    with np.errstate(all="ignore"):
        natural = batch.parameters.jacobian(ends.point, ends.basis)
    natural[ends.status > 0] = 0.0
    axes = _unit_rows(natural[:, entries])
    trusted = np.zeros(axes.shape[:2])
    others = batch.with_terms(
        t for t in batch.terms if t.summand.kind == "penalty" or t.name not in counts
    )
    terms = [term for term in batch.data_terms if term.name in counts]
    if others.terms:
        trusted = np.vecdot(axes @ others.value_grad_hessian(ends.point, ends.basis)[2], axes)
    comparison = _Comparison(
        samples=[*filter(None, (term.row_sample(mode, ends.point) for term in terms))],
        processes=ProcessGroup(),
        directions=axes @ ends.basis.mT,
        trusted=trusted,
        examples=examples[fits, None],
        fitted=ends.basis.any(axis=1).sum(axis=1, keepdims=True),
        is_smooth=False,
    )
    return {int(fits[k]): each for k, each in comparison.disagreements(entries).items()}


def _is_smooth(solution: Solution) -> Array:
    """Whether each fit's regular entries are at a smooth maximum."""
    return np.isin(solution.status, _HARMLESS).all(axis=-1)


def _judged_entries(summand: Summand) -> Bools:
    """Mark the entries to compare: a formula's coefficients, or else all entries.

    A scale's error rests on the outcome's kurtosis, which a regression seldom claims to know.
    """
    parameters, predictors = summand.density.parameters, summand.density.program.predictors
    positions = np.arange(len(parameters.names))
    if not summand.is_formula:
        return positions >= 0
    if predictors:
        return np.isin(positions, np.delete(parameters.entry_of, predictors.direct))
    # A constraint on the coefficients hides their predictor. Unlike a scale, they are an array.
    leaves = trees.leaves_with_path(trees.unravel(parameters.template, positions * 1.0))
    return np.concatenate([np.full(np.size(leaf), np.ndim(leaf) > 0) for _, leaf in leaves])


def _unit_rows(matrix: Floats) -> Floats:
    """Scale each row to length 1, or to 0 if it has no length."""
    with np.errstate(all="ignore"):
        return np.nan_to_num(matrix / norm(matrix)[..., None], posinf=0.0, neginf=0.0)


@dataclass(frozen=True, eq=False)
class _Comparison:
    """The comparison of some fits' errors. Every decision rests on sums that all processes share.

    Attributes:
        directions: Each entry's direction, with the axes (fits, entries, coordinates). It is 0 for
            an entry without an error.
        trusted: The share of each direction's curvature that penalties and small terms give.
        examples: How many examples each fit has in the other terms, as a column.
        fitted: How many parameters and absorbed levels each has, as a column.
        is_smooth: Whether the curvature is known to change slowly in every row.
    """

    samples: Sequence[RowSample]
    processes: ProcessGroup
    directions: Floats
    trusted: Floats
    examples: Floats
    fitted: Ints
    is_smooth: bool

    def disagreements(self, entries: Ints) -> dict[int, Disagreement]:
        """Return the disagreement of each fit that has one. `entries` names each direction's entry.

        The scores alone clear most entries. The curvature is examined for the strongest suspects.
        """
        is_judged: Array = self.directions.any(axis=-1)
        critical = -normal_quantile(_LEVEL / is_judged.sum(axis=1).clip(1))
        # This is the first term of Student's t, since the noise is itself estimated.
        critical += (critical**3 + critical) / (4 * (self.examples - self.fitted)[:, 0].clip(1))
        is_off, is_curvature = np.zeros_like(is_judged), np.zeros(len(is_judged), bool)
        with np.errstate(all="ignore"):
            squares, noise = self._score_spread()
            ratios = np.sqrt(squares + self.trusted)
            # The examples answer for the part of the curvature that is theirs.
            spread = np.where(is_judged, squares / (1 - self.trusted), np.nan)
            excess = np.where(ratios > _MATTERS, _excess(spread), 0.0)
            shortfall = _shortfall(spread, 1 - self.fitted / self.examples, self.trusted)
            evidence = np.maximum(excess, shortfall) / noise
            suspects = np.where(evidence > critical[:, None], evidence, 0.0)
            for _ in range(_MOST_EXAMINED):
                if not len(fits := np.flatnonzero(suspects.any(axis=1))):
                    break
                at = fits, suspects[fits].argmax(axis=1)
                curvature = self._curvature(*at, spread[at])
                is_off[at] = self._evidence(*at, spread[at], noise[at], curvature) > critical[fits]
                is_curvature[fits] |= is_off[at] & curvature.is_at_fault
                suspects[at] = 0.0
                # Once one error is known to be too small, large scores suffice for the others.
                follows = (
                    (suspects > 0) & (spread > 1) & (is_off & (spread > 1)).any(axis=1)[:, None]
                )
                is_off[follows], suspects[follows] = True, 0.0
        return {
            fit: Disagreement(
                entries[is_off[fit]], ratios[fit, is_off[fit]], is_curvature.item(fit)
            )
            for fit in np.flatnonzero(is_off.any(axis=1)).tolist()
        }

    def _score_spread(self) -> tuple[Floats, Floats]:
        """Return the sum of the squared scores, and its standard deviation as a share of it."""
        sums = np.zeros((2, *self.trusted.shape))
        for sample in self.samples:
            second, fourth, of_rows = np.moveaxis(sample.score_powers(self.directions), -1, 0)
            # A subsample draws whole rows, whatever their weights.
            sums += sample.inflation * np.array([second, fourth + (sample.inflation - 1) * of_rows])
        squares, fourth = self.processes.sum(sums)
        # Few scores seldom show their own tails, so they count as no lighter than normal ones.
        variance = np.maximum(fourth / squares**2 - 1 / self.examples, 2 / self.examples)
        # Each fitted parameter ties the scores together, as the two rows of a level are.
        return squares, np.sqrt(variance / (1 - self.fitted / self.examples))

    def _evidence(
        self, fits: Ints, columns: Ints, spread: Floats, noise: Floats, curvature: "_RowCurvatures"
    ) -> Floats:
        """How many standard deviations the squared scores are off, for one entry of each fit."""
        fitted = self.fitted[fits, 0]
        # Where outcomes move the curvature, as under heavy tails, it too can be small by chance.
        of_curvature = (curvature.mismatch - noise**2).clip(0) / (1 - 1 / spread) ** 2
        above = ((noise / _excess(spread)) ** 2 + of_curvature) ** -0.5

        # Small scores do not show how few examples decide an entry, but their curvatures do. At
        # worst, all parameters are fitted to those same examples.
        leverage = np.clip(fitted * curvature.concentration, 0, _LEVERAGE_OF_PAIRS)
        leverage = np.maximum(leverage, fitted / self.examples[fits, 0])
        # Rare events make the curvature grow over the span, by their scores' fourth cumulant.
        cumulant = 12 * (curvature.growth - 1).clip(0) / _SPAN**2
        variance = np.maximum(2 * curvature.concentration + cumulant, curvature.mismatch)
        shortfall = _shortfall(spread, curvature.seen * (1 - leverage), self.trusted[fits, columns])
        below = shortfall / np.maximum(noise, np.sqrt(variance / (1 - leverage)))
        return np.where(spread > 1, above, below)

    def _curvature(self, fits: Ints, columns: Ints, spread: Floats) -> "_RowCurvatures":
        """Measure the examples' curvatures along the direction of one entry of each fit."""
        steps = np.array([0.0, _NEAR, -_NEAR, _SPAN, -_SPAN])
        moves = steps[:, None] * self.directions[fits, columns, None]
        totals, left_out = np.zeros((len(fits), 5, 4)), 0.0
        for sample in self.samples:
            moments = sample.inflation * sample.totals(_bends, fits, moves)
            moments[:, 1:5] += (sample.inflation - 1) * moments[:, 5:]
            totals += moments[:, :5]
            left_out += sample.inflation - 1
        totals, is_partial = self.processes.sum(totals), self.processes.sum(np.array(left_out)) > 0
        sums, whole = totals[:, 0], 1 - self.trusted[fits, columns]
        products = totals[:, 1:] / sums[:, None] / sums[..., None]
        here, over_span = sums[:, 1] / whole, sums[:, 2:].mean(axis=1) / whole
        # A subsample may miss the few rows that have most of the curvature.
        seen = here.clip(max=1) if is_partial else np.ones(len(fits))
        is_nearer = abs(np.log(over_span / spread)) < _AGREEMENT * abs(np.log(spread))
        can_be_cusp = (self.examples[fits, 0] >= _FEWEST_FOR_CUSPS) & (not self.is_smooth)
        is_at_fault = is_nearer & can_be_cusp & (sums > 0).all(axis=1)
        # A row on a cusp bends one side alone, and only what both sides share is then chance.
        each, first, second = np.arange(len(fits)), 1 + is_at_fault, 1 + 2 * is_at_fault
        both = products[each, first, second]
        mismatch = products[:, 0, 0] - products[each, 0, first] - products[each, 0, second] + both
        return _RowCurvatures(over_span / seen, abs(both), mismatch, seen, is_at_fault)


class _RowCurvatures(NamedTuple):
    """What the examples' curvatures show along one direction of each fit.

    Attributes:
        growth: The total curvature over the span, as a multiple of that at the estimate.
        concentration: One over the effective number of examples that give it.
        mismatch: The variance of the log of the ratio of squared scores to curvature.
        seen: The share of the curvature that the sample stands for.
        is_at_fault: Whether the squared scores agree with the curvature over the span.
    """

    growth: Floats
    concentration: Floats
    mismatch: Floats
    seen: Floats
    is_at_fault: Bools


def _excess(spread: Floats) -> Floats:
    """The share by which squared scores are too large, as the root of a gamma deviance."""
    return np.sqrt(2 * (spread - 1 - np.log(spread)))


def _shortfall(spread: Floats, expected: Floats, trusted: Floats) -> Floats:
    """The share by which squared scores fall short, on the scale of their root.

    It is 0 where that changes the errors too little to matter.
    """
    share = spread / expected
    matters = share * (1 - trusted) + trusted < _MATTERS**-2
    return np.where(matters, 2 * (1 - np.sqrt(share).clip(_LOWEST_RATIO)), 0.0)


def _bends(weights: Array, centre: Array, *moved: Array) -> Array:
    """Sums of each example's squared score, and of its curvature here, ahead and behind.

    The first row of the result has their sums, the next four their products by weight, and the
    last four their products by squared weight.
    """
    xp, (just_ahead, just_behind, ahead, behind) = centre.__array_namespace__(), moved
    scores = (just_ahead - just_behind) / (2 * _NEAR)
    here = (2 * centre - just_ahead - just_behind) / _NEAR**2
    gaps = centre + _SPAN * scores - ahead, centre - _SPAN * scores - behind
    each = xp.stack([scores**2, here, *(2 * gap / _SPAN**2 for gap in gaps)], axis=-1)
    weighted = weights[..., None] * each
    parts = weighted.sum(axis=-2, keepdims=True), weighted.mT @ each, weighted.mT @ weighted
    return xp.concatenate(parts, axis=-2)
