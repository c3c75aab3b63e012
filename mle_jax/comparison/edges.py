"""Whether a null lies on an edge of the full model, as a variance of 0 does."""

import numpy as np

from mle_jax.comparison.latent_terms import covariance_names
from mle_jax.inference.handle import Handle
from mle_jax.likelihood import Likelihood, Pinned
from mle_jax.results import Bools, Edge, Estimate, Floats, InputError, trees
from mle_jax.runtime import host_algebra
from mle_jax.solvers import minimize

# Each candidate for an edge costs up to two refits, so with more than this none is tried.
MOST_CANDIDATES = 20
# How far to go toward an end, in logs. The likelihood must be the same at both distances.
_DISTANCES = np.array([15.0, 17.0])


def count_edges(null: Estimate, full: Estimate) -> int:
    """Count the parameters of the full model that the null puts on an edge."""
    limits = {full.names[i]: (full.floor[i], full.ceiling[i]) for i in np.flatnonzero(~full.fixed)}
    fixed = sum(null.values[i] in limits.get(null.names[i], ()) for i in np.flatnonzero(null.fixed))
    # The null is the best model on that edge. With further restrictions it is a lesser one.
    tolerance, wanted = level_tolerance(full), [full.names[i] for i in candidates(full, null)]
    is_restricted = full.n_free - null.n_free > 1 and set(null.names) <= set(full.names)
    reached = {
        edge.name
        for edge in full._edges or ()
        if edge.name in wanted
        and not edge.idle
        and (gain := edge.loglik - null.loglik) > -tolerance
        and (gain < tolerance or (is_restricted and np.isfinite(limits[edge.name]).any()))
    }
    return fixed + len(reached) + _vanishing_parts(null, full)


def _vanishing_parts(null: Estimate, full: Estimate) -> int:
    """Count the dispersions, extra zeros and variances of a formula model that the null lacks."""
    if not (null.family and null.family == full.family):
        return 0
    new = full.template.keys() - null.template.keys() - {"sd", "cor"}
    parts = [full.locate(leaf).ravel() for leaf in new]
    free = [full.names[entry] for part in parts for entry in part if not full.fixed[entry]]
    for leaf in (
        t.leaf for t in full.formula_terms if t.leaf in new and t.pieces != ("Intercept",)
    ):
        if not full.fixed[full.locate(leaf)].all():
            raise InputError(
                f"Under the null, the slopes in {leaf} mean nothing, and the chi-squared test "
                "rejects too often. Test against a full model without them, as in 'y ~ x | 1', or "
                "simulate the p-value with replicates=999."
            )
    return len(free) + len({*covariance_names(full, ("sd",))} - {*null.names})


def candidates(full: Estimate, null: Estimate | None = None) -> list[int]:
    """Return the entries of the full model at whose ends `null`, or else any null, could lie."""
    is_limited = np.isfinite([full.floor, full.ceiling]).any(axis=0)
    leaves = trees.leaves_with_path(full.template)
    is_scalar = np.concatenate([np.full(np.size(leaf), not np.ndim(leaf)) for _, leaf in leaves])
    # The scalars of a formula model have edges that are known.
    chosen = (is_limited & ~is_scalar if full.family else is_limited | is_scalar) & ~full.fixed
    for leaf in full.constraints:
        chosen[full.locate(leaf.name)] = False
    chosen &= ~np.isin(full.names, covariance_names(full))
    if null is not None and set(null.names) <= set(full.names):
        chosen &= ~np.isin(full.names, null.names)
    return np.flatnonzero(chosen).tolist()


def find_edges(
    full: Estimate, handle: Handle, null: Estimate | None = None
) -> tuple[Edge, ...] | None:
    """Find the ends at which the likelihood levels off, and refit the other parameters there.

    The result is None if there are too many candidates, or the fit is too large for `cov`.
    """
    entries, likelihood = candidates(full, null), handle.likelihood
    if len(entries) > MOST_CANDIDATES or full.cov is None:
        return None
    parameters, edges = likelihood.parameters, []
    with host_algebra(parameters.size):
        for entry in entries:
            is_held = np.arange(parameters.size) == parameters.coordinate_of(entry)
            for end in level_ends(full, likelihood, handle.solution.point, is_held, entry):
                edges.append(Edge(full.names[entry], best_with(likelihood, end, is_held)))
    return tuple(edges)


def level_ends(
    full: Estimate, likelihood: Likelihood, point: Floats, is_moved: Bools, entry: int
) -> list[Floats]:
    """Return a far point on an entry's coordinate, at each end where the likelihood levels off."""
    unit = np.where(likelihood.logarithmic, 1.0, np.fmax(full.errors[entry], 1.0))
    points = point + np.outer(np.outer([-1, 1], _DISTANCES), is_moved * unit)
    values = likelihood.value_and_grad(points)[0].reshape(2, 2)
    ends = zip(points[::2], values, strict=True)
    return [end for end, (near, nearer) in ends if abs(near - nearer) < level_tolerance(full)]


def best_with(likelihood: Likelihood, point: Floats, is_held: Bools) -> float:
    """The highest log-likelihood with some coordinates held as they are in `point`."""
    if is_held.all():
        return -float(likelihood.at(point))
    rest = Pinned(likelihood, point[None], ~is_held)
    return -float(minimize(rest, point[None, ~is_held]).value[0])


def level_tolerance(full: Estimate) -> float:
    """How far a log-likelihood near an end may lie from its limit."""
    return 1e-3 + 1e-6 * full.n
