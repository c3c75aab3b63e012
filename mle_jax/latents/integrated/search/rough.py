"""The last steps on a marginal likelihood whose derivatives are differences.

Its value may jump with an adaptive solver's steps, by more than a line search or the health check
can bear. So these Newton steps read only the gradient, and a maximum is regular if the Hessian
stays the same from one step to the next.
"""

import numpy as np

from mle_jax.latents.integrated.marginal_term import marginal_term_of
from mle_jax.latents.integrated.search.singular import levelled_off
from mle_jax.likelihood import LOG_STRIDE, Likelihood
from mle_jax.linalg import norm
from mle_jax.results import Floats, Problem
from mle_jax.solvers import Solution, Status, WarmStart

# Quasi-Newton steps end at the first of these decrements, and Newton's steps at the second.
ROUGHLY, _SETTLED = 1e-3, 1e-4
# A Hessian is the same as the last if no curvature has changed by more than this share.
_SAME = 0.1
# A curvature below this share of the last is taken for that much, so that no step is endless.
_LEAST_CURVATURE = 1e-2
# A logarithm with a larger standard error may be on its way to an edge.
_LARGEST_ERROR = 5.0
_MOST_STEPS = 30


def last_steps(likelihood: Likelihood, start: Floats, guess: WarmStart) -> Solution:
    """The maximum near a guess, with any logarithms held that have levelled off.

    The diagnosis needs more digits than there are, so any other end is only `LOST`.
    """
    point, basis, size = guess.point, guess.basis, len(start)
    for _ in range(_MOST_STEPS):
        held, edges = levelled_off(likelihood, start, point)
        solution = Solution.of(likelihood, point, np.nan, basis)
        axes = solution.axes_holding(held)
        count, basis = axes.shape[1], np.pad(axes, [(0, 0), (0, size - axes.shape[1])])
        value, gradient, hessian = (
            e[0] for e in likelihood.value_grad_hessian(point[None], basis[None])
        )
        if not np.isfinite(value + hessian.sum()):
            break
        curvatures, turn = np.linalg.eigh(hessian[:count, :count])
        whitening = turn / np.sqrt(abs(curvatures).clip(_LEAST_CURVATURE))
        basis[:, :count], slopes = axes @ whitening, gradient[:count] @ whitening
        step = -basis[:, :count] @ slopes
        point = point + step / max(1, norm(slopes), abs(step * likelihood.logarithmic).max())
        # Differences over a part of such an error cannot follow a logarithm toward its edge.
        if (is_far := likelihood.logarithmic & (norm(basis) > _LARGEST_ERROR)).any():
            trial = point + LOG_STRIDE * np.sign(step) * is_far
            if likelihood.at(trial) < value:
                point = trial
                continue
        if slopes @ slopes < _SETTLED and (abs(curvatures - 1) < _SAME).all():
            status = (edges * Status.EDGE).astype(np.int8)
            return solution._replace(
                point=point, value=likelihood.at(point), basis=basis, status=status
            )
    return Solution.unconverged(likelihood, guess.point, likelihood.at(guess.point), Status.LOST)


def advice(likelihood: Likelihood, solution: Solution) -> tuple[Problem, ...]:
    """The likely cause, if such a likelihood has stopped short of a maximum."""
    if not (solution.stopped_short and marginal_term_of(likelihood).marginal.is_by_differences):
        return ()
    message = (
        "JAX has no higher derivatives of this function, so they are differences, which magnify a "
        "solver's error. Lower its tolerances to 1e-6 or less, or give it constant steps. If that "
        "changes nothing, look for parameters that the data do not determine."
    )
    return (Problem("approximation", (), message),)
