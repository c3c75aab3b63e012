"""Variances of random effects that the data cannot tell apart.

A slope on a trait of the group, or a covariance for every visit beside a residual variance, leaves
a curved valley of equal maxima. The ridge path would need more digits than a marginal likelihood's
Hessian has, so that Hessian only suggests the valley, and a refit further along it is the proof.
"""

from dataclasses import replace
from itertools import product

import numpy as np

from mle_jax.diagnostics import classify
from mle_jax.diagnostics.examine import pivots_of
from mle_jax.diagnostics.ridge import typical_sizes
from mle_jax.latents.integrated.integrated_term import integrated_term_of
from mle_jax.latents.integrated.marginal_term import marginal_term_of, with_marginal_term
from mle_jax.latents.integrated.search.marginal_search import by_gradients
from mle_jax.latents.integrated.search.singular import levelled_off
from mle_jax.likelihood import Likelihood
from mle_jax.linalg import norm
from mle_jax.results import Floats
from mle_jax.solvers import LEVEL, Monitor, Solution, WarmStart, holding, minimize_by_descent, take

# A direction may be flat if its curvature is less than this, in the coordinates' typical sizes.
_WEAK = 0.1
# Such a direction is followed for these shares of the typical sizes, the longer first.
_MOVES = 0.2, 0.04
# A refit along the valley ends at this decrement.
_REFITTED = 1e-11
# An entry is flat if the refit moves it by this many standard errors, which is more than its noise.
_MOVED = 3e-4
_MOST_STEPS = 60


def if_flat(likelihood: Likelihood, start: Floats, point: Floats) -> Solution | None:
    """The maximum with a coordinate held for each flat direction, if there is any."""
    term, parameters = marginal_term_of(likelihood), likelihood.parameters
    if term.marginal.nodes > 1:
        return _if_flat_by_laplace(likelihood, start, point)
    on_edge, edges = levelled_off(likelihood, start, point)
    may_be_flat = np.isin(np.arange(len(point)), term.direct) & ~on_edge
    sizes = typical_sizes(likelihood, point[None], start[None])[0]
    # A coordinate that is level on its own is on a plateau, or was moved too little to tell.
    alone = (_MOVES[0] * np.diag(sizes))[may_be_flat]
    rises = np.fmax(likelihood.value(point + alone), likelihood.value(point - alone))
    may_be_flat[may_be_flat] = rises > likelihood.at(point) + 100 * LEVEL
    fine = with_marginal_term(likelihood, replace(term, is_fine=True))
    hessian = fine.hessian(point, np.diag(sizes * may_be_flat))[np.ix_(may_be_flat, may_be_flat)]
    curvatures, axes = np.linalg.eigh(np.nan_to_num(hessian))
    axes = np.eye(len(point))[:, may_be_flat] @ axes[:, np.argsort(abs(curvatures))]
    for count in range((abs(curvatures) < _WEAK).sum(), 0, -1):
        held = pivots_of(axes[None, :, :count])[0] | on_edge
        found = take(holding(likelihood, point[None], held[None]), 0)
        # A direction that mixes all flat ones moves every entry that any of them does.
        direction = sizes * (axes[:, :count] @ np.cos(np.arange(count))) / count**0.5
        if found.is_regular and (other := _as_high(likelihood, found, direction)) is not None:
            moves = abs(parameters.values(other) - parameters.values(found.point))
            is_flat = moves > _MOVED * norm(parameters.jacobian(found.point, found.basis))
            return found._replace(status=classify(is_flat, edges, edges))
    return None


def _if_flat_by_laplace(likelihood: Likelihood, start: Floats, point: Floats) -> Solution | None:
    """Look for the valley by Laplace's method, since the error of quadrature would tilt it."""
    laplace = with_marginal_term(likelihood, integrated_term_of(likelihood).with_nodes(1))
    nearby = by_gradients(laplace, WarmStart(point), Monitor(point)).point
    if not (flat := if_flat(laplace, start, nearby)):
        return None
    found = take(holding(likelihood, point[None], ~flat.basis.any(axis=1)[None]), 0)
    return found._replace(status=flat.status) if found.is_regular else None


def _as_high(likelihood: Likelihood, solution: Solution, direction: Floats) -> Floats | None:
    """Another maximum of the same height. The valley may end close by, on either side."""
    for move, sign in product(_MOVES, (1, -1)):
        moved = solution.point + sign * move * direction
        axes = solution.basis[:, : solution.rank]
        end = minimize_by_descent(likelihood, moved, axes, steps=_MOST_STEPS, tolerance=_REFITTED)
        if abs(end.value - solution.value) < LEVEL:
            return end.point
    return None
