"""Fits with too many parameters for a Hessian to pay: L-BFGS, and a first-order test."""

from dataclasses import replace
from itertools import islice

import numpy as np
import optax

from mle_jax.likelihood import Likelihood, compiled, rounding
from mle_jax.optimize.driver import Listener
from mle_jax.optimize.quasi_newton import descend
from mle_jax.results import Floats

LBFGS_ABOVE = 300
HESSIAN_UP_TO = 2000

_STEPS_A_SCALING = 500
_NEGLIGIBLE_GAIN = 1e-6


def lbfgs(likelihood: Likelihood, point: Floats, listener: Listener, steps: int) -> Floats:
    """Descend in units set by the scores, which are measured afresh now and then."""
    direction, scales = _compiled_lbfgs(point), _score_scales(likelihood, point)
    for _ in range(-(-steps // _STEPS_A_SCALING)):
        values = []
        for stage in islice(
            descend(likelihood, point, _lengths(scales), direction), _STEPS_A_SCALING
        ):
            listener(point := stage.point, stage.value)
            values.append(stage.value)
            if len(values) > 10 and values[-10] - values[-1] < 1e-3 * _NEGLIGIBLE_GAIN:
                break
        if not values or values[0] - values[-1] < _NEGLIGIBLE_GAIN:
            break
        # A parameter that one row decides has no score left at the maximum.
        scales = np.maximum(_score_scales(likelihood, point), scales / 10)
    return point


def is_stationary(likelihood: Likelihood, point: Floats, start: Floats) -> bool:
    """Whether a short descent gains next to nothing, in the units of the start and of the end."""
    for scaled_at in (point, start):
        lengths = _lengths(_score_scales(likelihood, scaled_at))
        stages = islice(descend(likelihood, point, lengths, _compiled_lbfgs(point)), 6)
        values = [stage.value for stage in stages]
        if not (values and values[0] - values[-1] < 10 * _NEGLIGIBLE_GAIN + rounding(values[0])):
            return False
    return True


def _score_scales(likelihood: Likelihood, point: Floats) -> Floats:
    """The root sum of squares of each coordinate's scores, without forming the scores.

    That sum sets the variance of the gradient when each row's weight is jittered at random.
    """
    rng = np.random.default_rng(0)
    rows = likelihood.blocks.dataset.held
    slopes = []
    for _ in range(6):
        weights = rows.weights * (2 + rng.uniform(-1, 1, len(rows)) / np.sqrt(rows.counts))
        part = likelihood.on(replace(rows, weights=weights, counts=weights))
        slopes.append(part.slope(point[None])[1][0])
    return np.sqrt(3 * np.var(slopes, axis=0, ddof=1)) * likelihood.unit


def _lengths(scales: Floats) -> Floats:
    usable = scales > 1e-12 * np.median(scales)
    return 1 / np.where(usable, scales, np.median(scales[usable]) if usable.any() else 1.0)


def _compiled_lbfgs(point: Floats) -> optax.GradientTransformation:
    plain = optax.scale_by_lbfgs(memory_size=20)
    init = compiled(plain.init, point)
    return optax.GradientTransformation(init, compiled(plain.update, point, init(point), point))
