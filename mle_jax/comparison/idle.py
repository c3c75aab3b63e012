"""Parameters that are idle under a null, as a peak's position is when its size is 0.

The full fit searches over them, so its likelihood ratio is not chi-squared (Davies's problem).
"""

from itertools import product

import numpy as np

from mle_jax.comparison.edges import (
    MOST_CANDIDATES,
    best_with,
    find_edges,
    level_ends,
    level_tolerance,
)
from mle_jax.comparison.latent_terms import correlations
from mle_jax.comparison.null_point import coordinate_errors, coordinates_of, null_point
from mle_jax.inference.handle import Handle
from mle_jax.results import Bools, Edge, Estimate, Floats, InputError, listing
from mle_jax.runtime import host_algebra

# A smaller change of log-likelihood is no effect. A move of one standard error makes about 0.5.
_NO_EFFECT = 1e-3


def check_none_is_idle(
    null: Estimate, null_handle: Handle | None, full: Estimate, handle: Handle | None
) -> None:
    """Refuse a test in which the full model frees a parameter that has no effect under the null."""
    # That takes two parameters, one of which switches the other off. Formulas are checked
    # by name, in `count_edges`.
    if full.n_free - null.n_free < 2 or full.family or full.cov is None:
        return
    if names := _idle_under(null, null_handle, full, handle):
        has, them = ("have", "them") if names[1:] else ("has", "it")
        raise InputError(
            f"Under the null, {listing(names)} {has} no effect, so the likelihood ratio is not "
            f"chi-squared: the search over {them} would reject too many true nulls. Hold {them} in "
            "the full model too, with mle.fixed, at values chosen without the data. Or simulate "
            "the p-value: mle.lr_test(null, full, replicates=999, sample=...)."
        )


def _idle_under(
    null: Estimate, null_handle: Handle | None, full: Estimate, handle: Handle | None
) -> list[str]:
    """Name the idle parameters, at the null's point if that is found, or else from the edges."""
    freed = {*full.names} - {null.names[entry] for entry in np.flatnonzero(~null.fixed)}
    if handle is not None:
        with host_algebra(len(handle.solution.point)):
            if (point := null_point(null, null_handle, full, handle)) is not None:
                # The test of a random slope allows for its correlation, which is idle without it.
                idle = _idle_at(handle, point, ~coordinates_of(handle, correlations(full)))
                return list(_names(full, handle, idle))
    for edge in (full._edges or ()) if handle is None else _switches(full, handle):
        names = [name for name in edge.idle if name in freed]
        if names and edge.name in freed and _contains(edge, null, full):
            return names
    return []


def _contains(edge: Edge, null: Estimate, full: Estimate) -> bool:
    """Whether the null is the best model at this edge, or that one with further restrictions."""
    if edge.name in null.names:
        entry = full.names.index(edge.name)
        held = null.values[null.names.index(edge.name)]
        if held not in (0, full.floor[entry], full.ceiling[entry]):
            return False
    gain, tolerance = edge.loglik - null.loglik, level_tolerance(full)
    is_restricted = full.n_free - 1 - len(edge.idle) > null.n_free
    return gain > -tolerance and (gain < tolerance or is_restricted)


def edges_to_store(full: Estimate, handle: Handle) -> tuple[Edge, ...] | None:
    """Return the edges that a likelihood-ratio test needs once the likelihood is gone."""
    edges = find_edges(full, handle)
    return None if edges is None else edges + _switches(full, handle)


def _switches(full: Estimate, handle: Handle) -> tuple[Edge, ...]:
    """Find the models in which one parameter, at 0 or an end of its range, leaves others idle."""
    likelihood, point, edges = handle.likelihood, handle.solution.point, []
    is_cheap = likelihood.has_row_densities and full.cov is not None
    if full.family or not is_cheap or not 1 < len(point) <= MOST_CANDIDATES:
        return ()
    parameters = likelihood.parameters
    with host_algebra(len(point)), np.errstate(all="ignore"):
        # A mixture's estimate may have a component too narrow to stand alone. The start seldom has.
        for base, is_held in product([point, parameters.start], np.eye(len(point), dtype=bool)):
            entry = int(parameters.entries_of(is_held).argmax())
            places = level_ends(full, likelihood, base, is_held, entry)
            if full.floor[entry] < 0 < full.ceiling[entry]:
                places.append(np.where(is_held, 0.0, base))
            for place in places:
                if (idle := _idle_at(handle, place, ~is_held)).any():
                    loglik = best_with(likelihood, place, is_held | idle)
                    edges.append(Edge(full.names[entry], loglik, _names(full, handle, idle)))
    return tuple(edges)


def _idle_at(handle: Handle, point: Floats, candidates: Bools) -> Bools:
    """Mark the candidates that leave the likelihood as it is, wherever they are moved."""
    likelihood, estimate = handle.likelihood, handle.solution.point
    errors = coordinate_errors(handle)
    (value,), (gradient,) = likelihood.value_and_grad(point[None])
    idle = candidates & np.isfinite(value) & ~(abs(gradient * errors) > _NO_EFFECT)
    # On an edge or between two steps the likelihood is level near the estimate, but not far away.
    far = likelihood.parameters.start, np.zeros_like(point)
    trials = np.array([estimate - errors, estimate + errors, *far])
    for axis in np.flatnonzero(idle):
        values = likelihood.value(np.where(np.arange(len(point)) == axis, trials, point))
        changes = abs(values - value)[np.isfinite(values)]
        idle[axis] = len(changes) > 1 and changes.max() < _NO_EFFECT
    return idle


def _names(full: Estimate, handle: Handle, coordinates: Bools) -> tuple[str, ...]:
    entries = np.flatnonzero(handle.likelihood.parameters.entries_of(coordinates))
    return tuple(full.names[entry] for entry in entries)
