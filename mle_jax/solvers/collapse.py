"""Telling when the search has followed a likelihood that grows without limit, until rounding."""

import numpy as np

from mle_jax.likelihood import Likelihood
from mle_jax.results import Bools, Floats, any_in_row
from mle_jax.solvers.lines import noises
from mle_jax.solvers.newton.regular import holding

# In nats: at a true maximum, a parameter's last digits change the value by far less than this.
_JUMP = 0.3
# In logarithms of a factor: no start in the wrong units explains so large a change.
_BEYOND_ANY_UNITS = np.log(1e25)
# In logarithms of a factor: a coordinate that changed by more shares the blame for a collapse.
_FAR = np.log(1e6)


def collapse(likelihood: Likelihood, points: Floats, starts: Floats) -> Bools:
    """For each fit, the coordinates through which the likelihood is unbounded, if it is.

    The sign is a value that hangs on the last digits of a parameter, or else a parameter that has
    changed by more than any units would explain and still pays for going further.
    """
    logarithmic, values = likelihood.logarithmic, likelihood.value(points)
    travel = _travel(likelihood, points, starts)
    is_sensitive = _hangs_on_last_digits(likelihood, points, values)
    is_unbounded = any_in_row(is_sensitive)
    fits, axes = np.nonzero((abs(travel) > _BEYOND_ANY_UNITS) & ~is_unbounded[:, None])
    if len(fits):
        outward = np.sign(travel) * np.where(logarithmic, 1.0, points / 2)
        moves, some = outward[fits] * np.eye(points.shape[1])[axes], likelihood.only(fits)
        further, back = (some.value(points[fits] + s * moves) - values[fits] for s in (1, -1))
        is_unbounded[fits[(back > _JUMP) & ~((further > 0.1) & (further < np.inf))]] = True
    return is_sensitive | ((abs(travel) > _FAR) & is_unbounded[:, None])


def lost_to_rounding(likelihood: Likelihood, points: Floats, starts: Floats) -> Bools:
    """The coordinates that have gone far, in fits whose value has no digits left to go on with."""
    is_far = abs(_travel(likelihood, points, starts)) > _FAR
    return is_far & (noises(likelihood, points) > _JUMP / 10)[:, None] if is_far.any() else is_far


def rises_without_end(
    likelihood: Likelihood, points: Floats, starts: Floats, followed: Bools
) -> Bools:
    """The coordinates that have gone far, in fits whose profile has kept rising to its last digit.

    `points` are where the profile of each fit's `followed` logarithm ran into rounding. A collapse
    gains at least half a nat for each unit of that logarithm, however far it has gone.
    """
    travel = _travel(likelihood, points, starts)
    is_far = abs(travel) > _FAR
    if not (is_candidate := any_in_row(followed & is_far & likelihood.logarithmic)).any():
        return np.zeros_like(is_far)
    falls = [
        holding(likelihood, points - back * travel * is_far, followed).value
        for back in (0, 0.25, 0.5)
    ]
    last, before = np.diff(falls, axis=0) / abs(travel * followed / 4).sum(axis=1)
    return is_far & (is_candidate & (last > _JUMP) & (last > 0.9 * before))[:, None]


def poles(likelihood: Likelihood, point: Floats, is_on_edge: Bools) -> Bools:
    """The coordinates on the edge of the support in which the density is infinite there.

    Beside a pole the value rises like the logarithm of the distance, and otherwise like a power.
    """
    is_pole, sizes = np.zeros_like(is_on_edge), abs(point) + likelihood.logarithmic
    for axis in np.flatnonzero(is_on_edge):
        moves = np.outer([1e-10, 1e-8, 1e-6], sizes * (np.arange(len(point)) == axis))
        first, second = np.diff([likelihood.value(point + s * moves) for s in (-1, 1)]).T
        is_pole[axis] = ((first > 1e-3) & (second < 4 * first)).any()
    return is_pole


def _travel(likelihood: Likelihood, points: Floats, starts: Floats) -> Floats:
    """The logarithm of the factor by which each coordinate, or what it is the log of, changed."""
    growth = np.log(abs(points) / np.where(starts == 0, 1.0, abs(starts)))
    return np.nan_to_num(np.where(likelihood.logarithmic, points - starts, growth), neginf=0.0)


def _hangs_on_last_digits(likelihood: Likelihood, points: Floats, values: Floats) -> Bools:
    """For each fit, the coordinates whose last digits make a jump in the value."""
    nudges = _last_digits(likelihood, points)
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
