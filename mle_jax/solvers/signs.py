"""Giving a parameter whose sign makes no difference, such as a free scale, that of its start."""

import numpy as np

from mle_jax.likelihood import Objective, rounding
from mle_jax.linalg import along
from mle_jax.results import Floats
from mle_jax.solvers.solution import Solution


def with_signs_of(starts: Floats, objective: Objective, solutions: Solution) -> Solution:
    """Flip each coordinate of a batch of fits, where that restores its sign at no cost."""
    points, bases = solutions.point, solutions.basis
    crossed = (starts * points < 0) & ~objective.logarithmic
    if not crossed.any():
        return solutions
    # The flip is also tried beside the maximum, or an estimate near 0 would pass for a symmetry.
    beside = points + along(bases, 0.3 * np.cos(np.arange(bases.shape[-1])))
    fits, axes = np.nonzero(crossed)
    for at in (beside, points):
        if len(fits):
            flipped = np.where(np.arange(points.shape[1]) == axes[:, None], -1, 1) * at[fits]
            concerned, position = np.unique(fits, return_inverse=True)
            before = objective.only(concerned).value_and_grad(at[concerned])[0][position]
            same = abs(objective.only(fits).value_and_grad(flipped)[0] - before) <= rounding(before)
            fits, axes = fits[same], axes[same]
    signs = np.ones_like(points)
    signs[fits, axes] = -1
    return solutions._replace(point=signs * points, basis=signs[..., None] * bases)
