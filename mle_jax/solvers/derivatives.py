"""Choosing the first derivative mode that gives finite, and then correct, derivatives."""

from collections.abc import Callable

import numpy as np

from mle_jax.likelihood import DerivativeMode, Likelihood, Pinned
from mle_jax.linalg import identities
from mle_jax.results import Bools, Floats
from mle_jax.runtime import Undifferentiable
from mle_jax.solvers.lines import noise, widths
from mle_jax.solvers.quasi_newton.subsamples import subsample_likelihoods


def _first(objective: Likelihood, works: Callable[[Likelihood], bool]) -> DerivativeMode:
    """The first derivative mode that `works`. The last needs no derivatives, and is not tried."""
    *exact, last = objective.modes
    for mode in exact:
        try:
            if works(objective.with_mode(mode)):
                return mode
        except Undifferentiable:
            continue
    return last


def finite_mode(objective: Likelihood, points: Floats, hessian: bool) -> DerivativeMode:
    """The first mode with a gradient, and a Hessian if asked, that is finite where the value is."""

    def works(trial: Likelihood) -> bool:
        trial.prepare("gradient", *["hessian"] * (hessian and trial.mode.exact_hessian))
        return _is_finite(trial, points, identities(points) if hessian else None)

    return _first(objective, works)


def _is_finite(objective: Likelihood, points: Floats, bases: Floats | None) -> bool:
    """Whether the gradient, and with `bases` the Hessian, is finite wherever the value is."""
    if bases is None:
        values, *derivatives = objective.value_and_grad(points)
    else:
        values, *derivatives = objective.value_grad_hessian(points, bases)
    return all(np.isfinite(each[np.isfinite(values)]).all() for each in derivatives)


def correct_mode(
    likelihood: Likelihood, point: Floats, axes: Bools | None = None
) -> DerivativeMode:
    """The first mode whose derivatives near a point are finite and agree with differences.

    The point itself is avoided, because at a kink no mode agrees and none is at fault. With `axes`,
    only those coordinates are moved.
    """
    rng, all_rows = np.random.default_rng(0), likelihood
    likelihood = (subsample_likelihoods(likelihood, rng) or [likelihood])[0]
    axes = np.ones(len(point), bool) if axes is None else axes
    lengths = np.zeros(len(point))
    lengths[axes] = widths(Pinned(likelihood, point[None], axes), point[axes])
    moves = 0.1 * lengths * rng.standard_normal((3, len(point))) / np.sqrt(len(point))
    moves = np.vstack([moves, -moves])
    possible = np.isfinite(likelihood.value(point + moves) + likelihood.value(point + 2 * moves))
    if not possible.any():
        return likelihood.mode
    besides, direction = point + moves[possible], 10 * moves[-1]
    steps = 10.0 ** np.arange(-1.5, -6, -1)
    # A step that rounding distorts would test the arithmetic, not the derivative.
    has_digits = (abs(np.outer(steps, direction)) > 1e5 * np.spacing(abs(point)))[:, axes]
    steps = steps[has_digits.all(axis=1) & (steps > 1e6 * noise(likelihood, besides[0]))]
    ends = besides[0] + np.outer(np.append(steps, -steps), direction)

    def differences(values: Floats) -> Floats:
        return np.subtract(*np.split(values, 2)) / (2 * steps[:, None])

    def works(trial: Likelihood) -> bool:
        if not _is_finite(all_rows.with_mode(trial.mode), besides, None):
            return False
        if len(steps) < 2:
            return True
        gradient = trial.value_and_grad(besides[:1])[1] @ direction
        if _contradicts(differences(trial.value(ends)[:, None]), gradient):
            return False
        if not trial.mode.exact_hessian:
            return True
        hessian = trial.value_grad_hessian(besides[:1], np.diag(lengths)[None])[2][0]
        exact = hessian @ np.nan_to_num(direction / lengths)
        return not _contradicts(differences(trial.value_and_grad(ends)[1] * lengths), exact)

    return _first(likelihood, works)


def _contradicts(differences: Floats, exact: Floats) -> bool:
    """Whether differences at several steps agree with each other, and none with `exact`."""
    size = np.linalg.norm(differences, axis=1)
    is_steady = np.linalg.norm(np.diff(differences, axis=0), axis=1) < 1e-4 * size[1:]
    agrees = np.linalg.norm(differences - exact, axis=1) <= 3e-4 * size
    return not np.isfinite(exact).all() or (is_steady.any() and not agrees.any())
