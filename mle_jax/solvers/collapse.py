"""Telling when the search has followed a likelihood that grows without limit, until rounding."""

import numpy as np

from mle_jax.likelihood import Likelihood
from mle_jax.results import Bools, Floats
from mle_jax.solvers.lines import noise

# In log-likelihood units. At a true maximum, a parameter's last digits change it far less.
_JUMP = 0.3
_BEYOND_ANY_UNITS = np.log(1e25)
_FAR = np.log(1e6)


def collapse(likelihood: Likelihood, point: Floats, start: Floats) -> Bools:
    """The coordinates through which the likelihood is unbounded, if it is.

    The sign is a value that hangs on the last digits of a parameter, or else a parameter that has
    changed by more than any units would explain and still pays for going further.
    """
    logarithmic, value = likelihood.logarithmic, likelihood.at(point)
    large = _JUMP + 1e-12 * abs(value)
    growth = np.log(abs(point) / np.where(start == 0, 1.0, abs(start)))
    travel = np.nan_to_num(np.where(logarithmic, point - start, growth), neginf=0.0)
    is_sensitive = hangs_on_last_digits(likelihood, point[None])[0]

    def rises(moves: Floats) -> Floats:
        return (likelihood.value(point + np.vstack([moves, -moves])) - value).reshape(2, -1)

    is_far = abs(travel) > _FAR
    is_unbounded = is_sensitive.any() or (is_far.any() and noise(likelihood, point) > large)
    if not is_unbounded and (extreme := abs(travel) > _BEYOND_ANY_UNITS).any():
        further, back = rises(
            np.diag(np.sign(travel) * np.where(logarithmic, 1.0, point / 2))[extreme]
        )
        is_unbounded = ((back > _JUMP) & ~((further > 0.1) & (further < np.inf))).any()
    return is_sensitive | (is_far & is_unbounded)


def hangs_on_last_digits(likelihood: Likelihood, points: Floats) -> Bools:
    """For each fit, the coordinates whose last digits make a jump in the value."""
    values, nudges = likelihood.value(points), _last_digits(likelihood, points)
    large, size = _JUMP + 1e-12 * abs(values), points.shape[1]

    def changes(moves: Floats) -> Floats:
        return abs(np.array([likelihood.value(points + s * moves) for s in (1, -1)]) - values)

    if (changes(np.cos(np.arange(size)) * nudges) < large / 10).all():
        return np.zeros(points.shape, bool)
    each = np.array([changes(axis * nudges) for axis in np.eye(size)])
    return (np.nan_to_num(each, posinf=0.0).max(axis=1) > large).T


def _last_digits(likelihood: Likelihood, point: Floats) -> Floats:
    """The step in each coordinate that moves it, and an entry, by a few units in the last place."""
    parameters, logarithmic = likelihood.parameters, likelihood.logarithmic
    steps = 4 * np.spacing(abs(point) + logarithmic)
    if logarithmic.any():
        # Beside a limit other than 0, an entry runs out of digits long before its logarithm does.
        rates = abs(parameters.jacobian(point, np.eye(len(logarithmic))[:, logarithmic]))
        needed = (4 * np.spacing(abs(parameters.values(point)))[..., None] / rates).min(axis=-2)
        steps[..., logarithmic] = np.clip(np.nan_to_num(needed), steps[..., logarithmic], 3.0)
    return steps
