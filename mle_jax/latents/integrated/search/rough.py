"""The last steps on a marginal likelihood whose derivatives are differences.

Its value may jump with an adaptive solver's steps, by more than a line search or the health check
can bear. So these Newton steps read only the gradient, and a maximum is regular if the Hessian
stays the same from one step to the next.
"""

import numpy as np

from mle_jax.latents.integrated.search.singular import levelled_off
from mle_jax.likelihood import Likelihood
from mle_jax.linalg import norm
from mle_jax.results import Floats
from mle_jax.solvers import Solution, Status, WarmStart

# Quasi-Newton steps end at the first of these decrements, and Newton's steps at the second.
ROUGHLY, _SETTLED = 1e-3, 1e-4
# A Hessian is the same as the last if no curvature has changed by more than this share.
_SAME = 0.1
# A curvature below this share of the last is taken for that much, so that no step is endless.
_LEAST_CURVATURE = 1e-2
_MOST_STEPS = 30


def if_roughly_regular(likelihood: Likelihood, start: Floats, guess: WarmStart) -> Solution | None:
    """The maximum near a guess, with any logarithms held that have levelled off."""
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
        if slopes @ slopes < _SETTLED and (abs(curvatures - 1) < _SAME).all():
            status = (edges * Status.EDGE).astype(np.int8)
            return solution._replace(
                point=point, value=likelihood.at(point), basis=basis, status=status
            )
    return None
