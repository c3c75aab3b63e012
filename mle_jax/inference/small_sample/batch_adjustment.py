"""The small-sample rule for many small fits at once."""

from functools import partial

import numpy as np

from mle_jax.data import Stack
from mle_jax.inference.batches import batch_units, tile_length
from mle_jax.inference.covariance.of_many_fits import cluster_codes
from mle_jax.inference.small_sample.adjustment import CHEAP_UNITS, cluster_rule
from mle_jax.inference.small_sample.leverage import EXACT_AXES, Jackknife
from mle_jax.inference.small_sample.shares import (
    difference_step,
    differenced,
    joined,
    separate_scales,
    split_axes,
)
from mle_jax.likelihood import MODES, BatchTerm, Summand
from mle_jax.linalg import along
from mle_jax.results import Floats, Ints, SmallSample
from mle_jax.runtime import Placement, in_parallel, sums_by_code
from mle_jax.solvers import Solution, take

_NUMBERS_AT_ONCE = 2**20


def adjustments(
    summand: Summand, stack: Stack, solutions: Solution, fits: Ints, placement: Placement
) -> list[tuple[Ints, SmallSample]]:
    """Return runs of regular fits, each with its rule. A fit that is too large is in no run.

    Args:
        summand: The fits' only summand.
        stack: The rows of all fits, with cluster labels if those are the units.
        solutions: The solutions of all fits.
        fits: The fits that are wanted, in rising order.
        placement: Where their scores are computed.
    """
    size = solutions.point.shape[1]
    if size > EXACT_AXES or not len(fits):
        return []
    length = tile_length(placement, summand, stack)

    def of_run(run: Ints) -> tuple[Ints, SmallSample]:
        rows = stack.of_sets(run)
        scales = batch_units([summand], [rows])
        batch = BatchTerm.of(summand, rows, scales, length, placement, placement.devices[0])
        return run, _adjusted(batch, rows, scales, take(solutions, run))

    units = stack.sizes if stack.rows.clusters is None else cluster_codes(stack)[1]
    fits = fits[units[fits] <= CHEAP_UNITS]
    scales = separate_scales(summand.density.parameters.logarithmic, solutions.basis[fits])
    # The fits of a run share their derivative mode, their scale parameters and about their size.
    traits = np.column_stack([solutions.mode_number[fits], scales, np.log2(units[fits]) // 1])
    kinds = np.unique(traits, axis=0, return_inverse=True)[1].ravel()
    loads = (stack.sizes * size + units * size**2 + size**4) / _NUMBERS_AT_ONCE
    runs = (run for kind in np.unique(kinds) for run in _runs(fits[kinds == kind], loads))
    return in_parallel([partial(of_run, run) for run in runs])


def _runs(fits: Ints, loads: Floats) -> list[Ints]:
    """Cut some fits into runs whose loads add up to about 1."""
    return np.split(fits, np.flatnonzero(np.diff(loads[fits].cumsum() // 1)) + 1)


def _adjusted(batch: BatchTerm, stack: Stack, scales: Floats, solutions: Solution) -> SmallSample:
    """Apply the rule to a run of fits, with shares from differences of their scores."""
    rows, points, bases = stack.rows, solutions.point, solutions.basis
    mode, parameters = MODES[solutions.mode_number[0]], batch.summand.density.parameters
    owners = np.repeat(np.arange(len(points)), stack.sizes)
    weights, is_clustered = rows.weights * scales[owners], rows.clusters is not None
    codes, counts = cluster_codes(stack) if is_clustered else (np.arange(len(rows)), stack.sizes)
    # Every fit gets as many units as the largest has, and the others' extra ones are empty.
    shape = len(points), int(counts.max())
    slots = codes + (np.arange(len(points)) * shape[1] - counts.cumsum() + counts)[owners]
    copies = np.ones(shape)
    if not is_clustered:
        copies.flat[slots], weights = rows.frequencies, weights / rows.frequencies

    def sums(points: Floats) -> Floats:
        scores = batch.stacked_scores(mode.gradient, points, bases, stack.sizes)
        return sums_by_code(weights, scores, slots, copies.ravel()).reshape(*shape, -1)

    def change(axes: Floats) -> Floats:
        step = difference_step(mode)
        return (scores - sums(points + step * along(bases, axes))) / step

    scores = sums(points)
    blocks = split_axes(bases[:, separate_scales(parameters.logarithmic, bases[0])])
    shares = joined([differenced(change, axes, shape) for axes in blocks], scores)
    leverages = shares._replace(copies=copies).semidefinite()
    jackknife = Jackknife(leverages, (scores * copies[..., None]).mT @ scores)
    most_df = (counts - 1).clip(1) if is_clustered else np.full(len(points), np.inf)
    return cluster_rule([jackknife], parameters.jacobian(points, bases), most_df)
