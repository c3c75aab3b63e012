"""Finding the null model among the parameters of the full one."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mle_jax.comparison.edges import level_tolerance
from mle_jax.data import Data
from mle_jax.inference.handle import Handle
from mle_jax.likelihood import Likelihood
from mle_jax.results import Bools, Estimate, Floats, Ints

# A value on an edge moves this share of the way to the estimate, so that its coordinate is finite.
# Where it is still infinite, this logarithm stands in.
_INSIDE, _FAR = 1e-150, 300.0
# A parameter whose logarithm moves by more than this is on its way to an edge.
_RAN_OFF = 10.0
# The search matches at most so many rows, by so many coordinates, in so many steps.
_MOST_ROWS, _MOST_VARIED, _MOST_STEPS = 2**12, 30, 80
# The step of differences, in standard errors.
_STEP = 1e-4
# Two models are the same if the squared differences of their log-densities add up to less than
# this. That sum is a squared distance in standard errors.
_SAME_MODEL = 1e-6


def null_point(
    null: Estimate, null_handle: Handle | None, full: Estimate, handle: Handle
) -> Floats | None:
    """A point of the full model that is the null's estimate, or None if none is found.

    Like-named parameters take the null's values. If that is not enough, a search makes the two
    models give each row the same log-density.
    """

    def is_null(point: Floats) -> bool:
        return abs(handle.likelihood.at(point) + null.loglik) < level_tolerance(full)

    start, is_new = _by_name(null, full, handle), ~np.isin(full.names, null.names)
    if not is_new.any() and is_null(start):
        return start
    varied = np.ones(len(start), bool)
    if len(start) > _MOST_VARIED:
        varied = coordinates_of(handle, is_new)
    if null_handle is None or not 0 < varied.sum() <= _MOST_VARIED:
        return None
    point = _matched(null_handle, handle, start, varied)
    return point if point is not None and is_null(point) else None


def coordinates_of(handle: Handle, entries: Bools) -> Bools:
    """Mark the coordinates on which any of some entries depend."""
    parameters = handle.likelihood.parameters
    of_each = map(parameters.coordinates_of, np.flatnonzero(entries).tolist())
    return np.any([np.zeros(parameters.size, bool), *of_each], axis=0)


def coordinate_errors(handle: Handle) -> Floats:
    """Return each coordinate's standard error: 1 if it has none, and at most 1 for a logarithm."""
    errors = np.linalg.norm(handle.solution.basis, axis=1)
    errors = np.where(np.isfinite(errors) & (errors > 0), errors, 1.0)
    return np.where(handle.likelihood.logarithmic, errors.clip(max=1.0), errors)


def _by_name(null: Estimate, full: Estimate, handle: Handle) -> Floats:
    """Return the full model's estimate, with the null's values for the parameters that it names."""
    given, estimate = dict(zip(null.names, null.values, strict=True)), handle.solution.point
    values = np.array([given.get(*pair) for pair in zip(full.names, full.values, strict=True)])
    with np.errstate(all="ignore"):
        point = handle.likelihood.parameters.free(values + _INSIDE * (full.values - values))
    return np.where(np.isnan(point), estimate, np.nan_to_num(point, posinf=_FAR, neginf=-_FAR))


def _matched(null: Handle, full: Handle, start: Floats, varied: Bools) -> Floats | None:
    """Find by least squares the point at which some rows have the null's log-densities."""
    from scipy import optimize

    theirs, ours = _on_some_rows(null), _on_some_rows(full)
    if not (theirs and ours and np.array_equal(theirs[0], ours[0]) and len(ours[0]) > len(start)):
        return None
    logs, target = ours[1], theirs[1](null.solution.point)
    basis = np.diag(coordinate_errors(full))[:, varied]
    scales = basis.sum(axis=0)

    def misfit(z: Floats) -> Floats:
        return logs(start + basis @ z) - target

    def jacobian(z: Floats) -> Floats:
        moved = np.array([misfit(z + step) for step in _STEP * np.eye(len(z))])
        return np.nan_to_num((moved - misfit(z)).T / _STEP, posinf=0.0, neginf=0.0)

    def solved(z: Floats) -> Any:
        return optimize.least_squares(misfit, z, jacobian, gtol=1e-15, max_nfev=_MOST_STEPS)

    with np.errstate(all="ignore"):
        if not np.isfinite(misfit(origin := np.zeros(varied.sum()))).all():
            return None
        best = solved(origin)
        if not best.success:
            # Two components of a mixture merge slowly. The same model lies where one has no weight.
            moves = np.diag(_FAR / scales)
            ends = (z for z in best.x + np.r_[-moves, moves] if np.sum(misfit(z) ** 2) < 1)
            best = min([best, *map(solved, ends)], key=lambda each: each.cost)
        # An outlier can make even a tiny weight count, so such a weight goes all the way.
        logs_moved = np.where(full.likelihood.logarithmic[varied], best.x * scales, 0.0)
        further = best.x + np.sign(logs_moved) * (abs(logs_moved) > _RAN_OFF) * _FAR / scales
        matches = (z for z in (further, best.x) if np.sum(misfit(z) ** 2) < _SAME_MODEL)
        return next((start + basis @ z for z in matches), None)


def _on_some_rows(handle: Handle) -> tuple[Ints, Callable[[Floats], Floats]] | None:
    """Return the positions of some rows, and a function from a point to their log-densities.

    An expected count is a row. The result is None unless the rows are independent and in memory.
    """
    model, placement = handle.model, handle.likelihood.placement
    terms = handle.likelihood.data_terms
    are_independent = all(t.is_sum_over_rows and t.summand.kind != "series" for t in terms)
    if not (handle.is_local and are_independent):
        return None
    numbers, parts = [], []
    pairs = zip(model.summands, model.parts, strict=True)
    for summand, data in sorted(pairs, key=lambda pair: str(pair[0].name)):
        if len(rows := data.few(np.random.default_rng(0), _MOST_ROWS)):
            numbers.append(rows.positions)
            parts.append(Likelihood.of(summand.density, Data.of(rows), placement))
    return np.concatenate(numbers), lambda at: np.concatenate([p.log_densities(at) for p in parts])
