"""The small-sample rule applied to a fit: which units it takes, and how it combines their ways."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mle_jax import latents
from mle_jax.inference.covariance.sandwich import Meat, Partition
from mle_jax.inference.small_sample.leverage import EXACT_AXES, Jackknife, Leverages, Strata
from mle_jax.inference.small_sample.leverage_sample import with_leverage
from mle_jax.inference.small_sample.predictor_shares import NEGLIGIBLE, RegressionRows
from mle_jax.inference.small_sample.shares import (
    AnyExamples,
    Examples,
    IndependentGroups,
    WhitenedSpace,
    separate_scales,
)
from mle_jax.likelihood import Likelihood, Model, Observations
from mle_jax.results import Bools, CovType, Floats, Ints, SmallSample
from mle_jax.solvers import Solution

# So many units and rows cost a few milliseconds, so they are taken whatever their leverage.
CHEAP_UNITS, _CHEAP_ROWS = 2**10, 2**15
# The shares hold at most so many numbers, and take at most so many multiplications.
_MOST_NUMBERS, _MOST_WORK = 2**24, 2**35
# Bartlett's overlapping windows vary this much, as a share of what separate blocks would.
_OVERLAPPING = 2 / 3


class Adjustment(NamedTuple):
    """The result of the rule, and whitened columns that span the directions of single units."""

    small_sample: SmallSample
    decided: Floats


def adjustment(
    model: Model,
    likelihood: Likelihood,
    solution: Solution,
    meats: Sequence[Meat],
    cov_type: CovType,
) -> Adjustment | None:
    """Apply the rule to the meats of the model's terms, or return None if no term has units."""
    rank = solution.rank
    if not (count := max(len(meat.partitions) for meat in meats)):
        return None
    sample, basis = with_leverage(likelihood, solution)
    space = WhitenedSpace.of(solution.point, basis, rank, _scale_coordinates(sample, solution))
    # A prior's meat comes after those of the terms.
    pairs = list(zip(model.terms, meats, strict=False))
    examples = [
        (_examples(term, sample.named(term.name), space, meat), meat.partitions)
        for term, meat in pairs
        if meat.partitions and sample.named(term.name).data_terms
    ]
    trusted = sum(meat.matrix for meat in meats if not meat.partitions)
    jackknives, most_df = [], np.inf
    for k in range(count):
        ways = [(rows, partitions[min(k, len(partitions) - 1)]) for rows, partitions in examples]
        meat: Any = trusted + sum(way.meat for _, way in ways)
        units = _joined([_leverages(rows, way) for rows, way in ways]).semidefinite()
        jackknives.append(Jackknife(units, meat[:rank, :rank]))
        most_df = min(most_df, max(sum(way.df for _, way in ways), 1))
    natural = likelihood.parameters.jacobian(solution.point, solution.basis[:, :rank])
    if is_hac := cov_type == "hac":
        conventional: Any = sum(meat.matrix for meat in meats)
        rule = _hac_rule(jackknives, conventional[:rank, :rank], natural)
    else:
        rule = cluster_rule(jackknives, natural, most_df)
    # The blocks of a series begin anywhere, so a direction counts only if every shift finds it.
    decided = [each.decided for each in jackknives]
    return Adjustment(rule, min(decided[:2], key=np.size) if is_hac else np.hstack(decided))


def cluster_rule(
    jackknives: Sequence[Jackknife], natural: Floats, most_df: Floats | float
) -> SmallSample:
    """Combine the jackknife of one way, or those of two ways and their cells, into the rule.

    The way of more clusters adds what it has beyond the cells, and never takes any away.
    """
    estimated, expected = jackknives[0].covariance, jackknives[0].expected
    if jackknives[1:]:
        finer, cells = jackknives[1:]
        estimated = estimated + _positive_part(finer.covariance - cells.covariance)
        expected = expected + finer.expected - cells.expected
    noises = [way.noise(natural, expected) for way in jackknives[:2]]
    overlap: Any = sum(way.overlap for way in jackknives[:2])
    return SmallSample.of(natural, estimated, noises, most_df, expected, overlap)


def _hac_rule(
    jackknives: Sequence[Jackknife], conventional: Floats, natural: Floats
) -> SmallSample:
    """Build the rule of HAC errors from blocks of time at two shifts, and from single rows.

    Bartlett's meat is the mean of the blocks' meat over all shifts, and two show the correction.
    Overlapping averages away some of the noise between rows, but none of a single row's own.
    """
    *shifts, rows = jackknives
    correction = np.mean([each.covariance - each.meat for each in shifts], axis=0)
    expected = np.mean([each.expected for each in shifts], axis=0)
    noises = [each.noise(natural, expected).scaled(_OVERLAPPING) for each in shifts]
    noises.append(rows.noise(natural, expected))
    estimated = conventional + _positive_part(correction)
    overlap = _OVERLAPPING * shifts[0].overlap + (1 - _OVERLAPPING) * rows.overlap
    return SmallSample.of(natural, estimated, noises, np.inf, expected, overlap)


def _positive_part(matrix: Floats) -> Floats:
    sizes, axes = np.linalg.eigh(matrix)
    return axes * sizes.clip(0) @ axes.T


def _scale_coordinates(likelihood: Likelihood, solution: Solution) -> Bools:
    """Mark the coordinates whose shares are kept apart from those of the others."""
    first = likelihood.data_terms[0]
    if not first.summand.is_formula:
        return separate_scales(likelihood.logarithmic, solution.basis)
    return first.dispersion_coordinates


def _examples(term: Observations, part: Likelihood, space: WhitenedSpace, meat: Meat) -> Examples:
    """Choose how a term's shares are computed, from its `part` of the likelihood."""
    first, *others = part.data_terms
    if not first.has_row_densities:
        return IndependentGroups(latents.integrated_term_of(part), space, meat.sums[0])
    program = first.density.program
    is_exact = part.mode == ("reverse", True)
    if program.predictors and is_exact and not (others or term.spec.is_series):
        # With few parameters, differences cost less than compiling a kernel for the predictors.
        is_wide = program.size > EXACT_AXES >= len(program.predictors.direct)
        if first.summand.is_formula or is_wide:
            return RegressionRows.of(first, space)
    if first.n_levels:
        return RegressionRows.of(first, space)
    return AnyExamples(term, part, space)


def _leverages(examples: Examples, way: Partition) -> Leverages:
    """Take the shares of the units that have the most leverage."""
    rows, rank = examples.rows, examples.space.rank
    if way.codes is None:
        units = codes = np.arange(len(rows.positions))
        sizes, copies = np.ones(len(units), int), rows.frequencies
    else:
        sizes = np.bincount(codes := way.codes(rows))
        units, codes = np.flatnonzero(sizes), np.cumsum(sizes > 0)[codes] - 1
        sizes, copies = sizes[units], np.ones(len(units))
    ranks, in_levels, others = examples.ranks(sizes), None, 0.0
    cheap = min(CHEAP_UNITS, _CHEAP_ROWS * len(units) // len(codes))
    if len(units) > cheap or _affordable(sizes, ranks, rank) < len(units):
        totals, in_levels = examples.leverages(codes, len(units))
        leverages, in_levels = totals / copies, in_levels / copies
        chosen = _most(leverages, max(cheap, 1, int((leverages > NEGLIGIBLE).sum())))
        chosen = np.sort(chosen[: max(_affordable(sizes[chosen], ranks[chosen], rank), 1)])
        # A single row's leverage lies along one direction, and a cluster's is spread over many.
        means = in_levels + (leverages if way.codes is None else 1 / (way.df + 1))
        totals[chosen] = 0
        others = min(float(totals @ means / totals.sum()), 0.9) if totals.any() else 0.0
        numbers = np.full(len(units), -1)
        numbers[chosen] = np.arange(len(chosen))
        codes, units, copies = numbers[codes], units[chosen], copies[chosen]
        in_levels = in_levels[chosen] * copies
    shares = examples.shares(codes, len(units), in_levels)
    if way.sums is not None:
        shares.scores[:, :rank] = way.sums[units, :rank]
    strata = None
    if way.strata is not None:
        strata = Strata(stratum := way.strata[units], 1 / (np.bincount(way.strata)[stratum] - 1))
    each = 1 / copies[:, None]
    parts = shares.sizes * each, shares.vectors, shares.in_levels * each, shares.scores * each
    return Leverages(*parts, shares.precision, copies, others, strata)


def _most(values: Floats, count: int) -> Ints:
    """Return the positions of the `count` largest values, the largest first."""
    chosen = np.argpartition(-values, min(count, len(values)) - 1)[:count]
    return chosen[np.argsort(-values[chosen])]


def _affordable(sizes: Ints, ranks: Ints, axes: int) -> int:
    """How many of the first units stay within the limits of memory and time."""
    numbers = np.arange(1, len(ranks) + 1) * np.maximum.accumulate(ranks) * axes
    work = np.cumsum((sizes + axes) * ranks * float(axes))
    return int(((numbers <= _MOST_NUMBERS) & (work <= _MOST_WORK)).sum())


def _joined(parts: Sequence[Leverages]) -> Leverages:
    """Join the units of all the terms of a joint fit."""
    if len(parts) == 1:
        return parts[0]
    rank = max(part.sizes.shape[1] for part in parts)

    def padded(arrays: Sequence[Floats]) -> Floats:
        widths = ([(0, 0), (0, rank - a.shape[1]), (0, 0)][: a.ndim] for a in arrays)
        return np.concatenate(list(map(np.pad, arrays, widths)))

    sizes, vectors, in_levels, scores, precisions, copies, others, strata = zip(*parts, strict=True)
    together = None
    if any(each is not None for each in strata):
        filled = [
            s or Strata(np.zeros(len(c), int), 0 * c) for s, c in zip(strata, copies, strict=True)
        ]
        codes = [len(parts) * each.codes + k for k, each in enumerate(filled)]
        together = Strata(np.concatenate(codes), np.concatenate([each.shares for each in filled]))
    shares = padded(sizes), padded(vectors), padded(in_levels), np.concatenate(scores)
    return Leverages(*shares, max(precisions), np.concatenate(copies), max(others), together)
