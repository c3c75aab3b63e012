"""Following a profile likelihood outward, until it turns, levels off or cannot be computed.

Newton's method and the ridge path both creep along a curved ridge, so where they end proves
nothing. With one coordinate held the others are refitted in a few steps, so a profile can stride.
"""

from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np

from mle_jax.diagnostics.directions import classify, moves_with_fading, nears_edge
from mle_jax.diagnostics.ridge import typical_sizes
from mle_jax.likelihood import LOG_STRIDE, Likelihood
from mle_jax.linalg import norm
from mle_jax.results import Bools, Floats, Ints
from mle_jax.solvers import LEVEL, MOST_ROUNDING, Solution, Status, holding, minimize, take, write

# The first and the shortest step, in the logarithm of the distance from the start.
_FIRST_STEP, _SHORTEST_STEP = 0.1, 0.02
_MOST_STEPS = 60
# In nats for a step of 1: a profile that gains less has levelled off.
_LEVEL_SLOPE = 1e-4
# In nats: a gain along the profile that shows a runaway's claim to have come too early.
_REFUTING = 0.01


class _End(IntEnum):
    """Why a path ended."""

    UNKNOWN = 0
    TURNED = auto()
    LEVELLED_OFF = auto()
    # Further on, the value is only rounding, or something underflows or overflows.
    LOST_ITS_DIGITS = auto()


class _Path(NamedTuple):
    """The highest point of each fit's profile.

    Attributes:
        best: The solution at that point, with the followed coordinate held.
        followed: A mask that is true for that coordinate.
        behind: The point a step of 1 further back, by extrapolation.
        end: Why the path ended, as an `_End`.
    """

    best: Solution
    followed: Bools
    behind: Floats
    end: Ints

    def statuses(self, likelihood: Likelihood) -> Ints:
        """The status of each entry, for a profile that has levelled off."""
        parameters, point = likelihood.parameters, self.best.point
        moves = parameters.values(point) - parameters.values(self.behind)
        fades = moves_with_fading(moves, norm(parameters.jacobian(point, self.best.basis)))
        return classify(np.zeros_like(fades), fades, nears_edge(parameters, self.behind, point))


def by_profile(
    likelihood: Likelihood, claims: Solution, starts: Floats, held: Bools, lenient: bool
) -> Solution:
    """Settle a runaway that the ridge path has not proven, or a fit that it has not explained."""
    parameters, is_claimed = likelihood.parameters, ~claims.stopped_short
    is_suspect = ~np.isin(claims.status, (Status.REGULAR, Status.FLAT))[:, parameters.entry_of]
    path = _followed(likelihood, claims.point, starts, held, is_suspect)
    best, is_level = path.best, path.end == _End.LEVELLED_OFF
    result = Solution.unconverged(likelihood, best.point.copy(), best.value.copy(), Status.LOST)
    # Beside other irregular directions the refits fail, and only a rise can refute the claim.
    has_gained = best.value < claims.value - _REFUTING
    stands = is_claimed & (is_level | ~(best.is_regular | has_gained))
    write(result, stands, take(claims, stands))
    if len(fits := np.flatnonzero(is_level & best.is_regular)):
        # A flat direction is level too, but does not fall on the way back.
        some = likelihood.only(fits)
        back = np.where(path.followed, (best.point + starts) / 2, best.point)[fits]
        fits = fits[
            holding(some, back, path.followed[fits] | held).value > best.value[fits] + LEVEL
        ]
        named = best._replace(status=path.statuses(likelihood))
        is_new = (named.status != claims.status).any(axis=1) | has_gained
        fits = fits[is_new[fits]]
        write(result, fits, take(named, fits))
    if len(fits := np.flatnonzero(path.end == _End.TURNED)):
        each = np.broadcast_to(held, (len(fits), len(held)))
        write(result, fits, holding(likelihood.only(fits), best.point[fits], each, lenient))
    in_rounding = Solution.unconverged(likelihood, best.point, best.value, Status.BESIDE_COLLAPSE)
    in_rounding.status[parameters.entries_of(path.followed)] = Status.ROUNDING
    write(result, *take((np.arange(len(starts)), in_rounding), path.end == _End.LOST_ITS_DIGITS))
    return result


def _followed(
    likelihood: Likelihood, points: Floats, starts: Floats, held: Bools, candidates: Bools
) -> _Path:
    """Follow the least determined of each fit's `candidates`, with some coordinates `held`."""
    sizes, is_log = typical_sizes(likelihood, points, starts), likelihood.logarithmic

    def place_of(points: Floats, fits: Ints) -> Floats:
        """Coordinates in which a step of 1 goes about e times as far from the start."""
        travel = points - starts[fits]
        return np.where(is_log, travel, np.arcsinh(travel / sizes[fits]))

    def point_at(places: Floats, fits: Ints) -> Floats:
        """The inverse of `place_of`, which leaves the held coordinates as they are."""
        moved = starts[fits] + np.where(is_log, places, np.sinh(places) * sizes[fits])
        return np.where(held, points[fits], moved)

    errors = norm(minimize(likelihood, points, steps=1).curvature.basis)
    widths = errors / np.where(is_log, 1.0, np.maximum(abs(points - starts), sizes))
    each = np.arange(len(points))
    axes = np.where(candidates & ~held, np.nan_to_num(widths), -1.0).argmax(axis=1)
    followed = np.arange(points.shape[1]) == axes[:, None]

    best = holding(likelihood, points, followed | held)
    places = place_of(best.point, each)
    tangents = followed * np.where(places < 0, -1.0, 1.0)
    steps, ends, fits = np.full(len(points), _FIRST_STEP), np.zeros(len(points), int), each
    # Newton's method gives no value where a derivative is not finite.
    best.value[:] = np.where(np.isinf(best.value), likelihood.value(points), best.value)
    for _ in range(_MOST_STEPS):
        if not len(fits):
            break
        some, step, end = likelihood.only(fits), steps[fits], ends[fits]
        guesses = point_at(places[fits] + step[:, None] * tangents[fits], fits)
        trial = holding(some, guesses, followed[fits] | held)
        gain, error = best.value[fits] - trial.value, some.rounding_bound(trial.point)
        has_digits = ~(error > MOST_ROUNDING)
        if not trial.is_regular.all():
            has_digits &= trial.is_regular | ~some.nears_underflow(best.point[fits])
        is_taken = has_digits & (gain > -LEVEL - error)
        has_fallen = has_digits & ~is_taken & trial.is_regular
        is_level = is_taken & (gain < _LEVEL_SLOPE * step + error) & (step >= _FIRST_STEP)
        # One level step may only be near a maximum, so it takes a second, or the end of the digits.
        is_proven = (end == _End.LEVELLED_OFF) & (is_level | ~has_digits)
        ends[fits] = np.select(
            [has_fallen | (end == _End.TURNED), is_level | is_proven, ~has_digits],
            [_End.TURNED, _End.LEVELLED_OFF, _End.LOST_ITS_DIGITS],
            np.where(end == _End.LEVELLED_OFF, _End.UNKNOWN, end),
        )

        # The step that proves it would only take the estimate nearer to rounding.
        is_taken &= ~is_proven
        taken, reached = fits[is_taken], place_of(trial.point, fits)[is_taken]
        tangents[taken] = (reached - places[taken]) / step[is_taken, None]
        places[taken] = reached
        write(best, taken, take(trial, is_taken))
        shorter = np.where(has_fallen, -step, step) / 3
        steps[fits] = np.where(is_taken, (2 * step).clip(-LOG_STRIDE, LOG_STRIDE), shorter)
        fits = fits[~is_proven & (abs(steps[fits]) > _SHORTEST_STEP)]
    return _Path(best, followed, point_at(places - tangents, each), ends)
