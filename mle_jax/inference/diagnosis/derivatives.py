"""Choosing the first way to differentiate that gives finite, and then right, derivatives."""

from collections.abc import Callable

import numpy as np

from mle_jax.likelihood import Differentiable, Likelihood, Undifferentiable, Way, identities, ways
from mle_jax.optimize import widths
from mle_jax.results import Floats


def later_ways(objective: Differentiable) -> list[Way]:
    """The way in use, then those after it."""
    listed = ways(objective.density.program)
    return listed[listed.index(objective.way) :]


def _first(objective: Differentiable, works: Callable[[Differentiable], bool]) -> Way:
    *exact, last = later_ways(objective)
    for way in exact:
        try:
            if works(objective.by(way)):
                return way
        except Undifferentiable:
            continue
    return last


def finite_way(objective: Differentiable, points: Floats, hessian: bool) -> Way:
    """The first way with a gradient, and a Hessian if asked, that is finite where the value is."""

    def works(trial: Differentiable) -> bool:
        needs_hessian = hessian and trial.way.exact_hessian
        trial.prepare("gradient", *["hessian"] * needs_hessian)
        values, derivatives = trial.slope(points)
        if needs_hessian:
            derivatives = derivatives + trial.curvature(points, identities(points))[2].sum(axis=-1)
        return bool(np.isfinite(derivatives[np.isfinite(values)]).all())

    return _first(objective, works)


def right_way(likelihood: Likelihood, point: Floats) -> Way:
    """The first way whose derivatives beside a point do not contradict differences.

    Beside it, because at a kink every way disagrees with them and none is at fault.
    """
    rng = np.random.default_rng(0)
    lengths = widths(likelihood, point)
    moves = lengths * rng.standard_normal((8, len(point))) / np.sqrt(len(point))
    possible = np.isfinite(
        likelihood.value(point + 0.1 * moves) + likelihood.value(point + 0.2 * moves)
    )
    if not possible.any():
        return likelihood.way
    beside, direction = point + 0.1 * moves[possible][0], moves[-1]
    steps = 10.0 ** np.arange(-1.5, -6, -1)
    ends = beside + np.multiply.outer(np.append(steps, -steps), direction)
    bases = np.diag(lengths)[None]

    def differences(values: Floats) -> Floats:
        return np.subtract(*np.split(values.reshape(len(ends), -1), 2)) / (2 * steps[:, None])

    slopes = differences(likelihood.value(ends))

    def works(trial: Differentiable) -> bool:
        if _contradicts(slopes, trial.slope(beside[None])[1][0] @ direction[:, None]):
            return False
        if not trial.way.exact_hessian:
            return True
        exact = trial.curvature(beside[None], bases)[2][0] @ (direction / lengths)
        return not _contradicts(differences(trial.slope(ends)[1] * lengths), exact)

    return _first(likelihood, works)


def _contradicts(differences: Floats, exact: Floats) -> bool:
    """Whether differences at several steps agree with each other, and none with `exact`."""
    size = np.linalg.norm(differences, axis=1)
    is_steady = np.linalg.norm(np.diff(differences, axis=0), axis=1) < 1e-4 * size[1:]
    agrees = np.linalg.norm(differences - exact, axis=1) <= 3e-4 * size
    return not np.isfinite(exact).all() or (is_steady.any() and not agrees.any())
