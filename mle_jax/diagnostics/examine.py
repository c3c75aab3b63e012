"""Finding what is irregular about each of a batch of points that failed the health check.

The ridge path goes first, and a profile settles what it leaves open. A coordinate's length is its
typical size or its distance from the start, whichever is larger.
"""

from typing import NamedTuple

import numpy as np

from mle_jax.diagnostics.directions import classify, moves_with_fading, moves_with_flat, nears_edge
from mle_jax.diagnostics.profile_path import by_profile
from mle_jax.diagnostics.ridge import Stage, ridge_path
from mle_jax.lazy import scipy_linalg
from mle_jax.likelihood import Likelihood
from mle_jax.linalg import along, in_basis, norm, svd
from mle_jax.parameters import Parameters
from mle_jax.results import Bools, Floats, Ints, any_in_row
from mle_jax.solvers import (
    Solution,
    Status,
    holding,
    lost_to_rounding,
    noises,
    rises_without_end,
    take,
    write,
)

# From one stage to the next, a regular direction's standard error grows by less than this.
_SETTLED = 1.5
# A path that has a limit moves by less than this share of its previous move.
_CONVERGING = 0.35
# A direction with less than this share of the widest one's error may lie across its valley.
_ACROSS = 0.03
# In nats: a path from the start may end this far below the search and still stand for it.
_BEHIND = 0.01
# In nats: with less than this left to gain, a path has shown that the likelihood levels off.
_LEVELLED_OFF = 1e-5
# In lengths: a direction that ends nearer than this to the penalty's centre has no slope.
_CENTRED = 0.01
# A variance that differs by a larger share between two points of a flat direction is arbitrary.
_SAME_VARIANCE = 0.02


def unbounded(likelihood: Likelihood, points: Floats, culprits: Bools) -> Solution:
    """The solutions of fits that collapse through their `culprits`. Fits with none are `LOST`.

    After a collapse no entry is an estimate, so all get a status.
    """
    values = likelihood.value(points)
    solutions = Solution.unconverged(likelihood, points.copy(), values, Status.LOST)
    if len(fits := np.flatnonzero(culprits.any(axis=1))):
        rest = holding(likelihood.only(fits), points[fits], culprits[fits])
        collapsed = Solution.unconverged(likelihood, rest.point, rest.value, Status.BESIDE_COLLAPSE)
        collapsed.status[likelihood.parameters.entries_of(culprits[fits])] = Status.COLLAPSE
        write(solutions, fits, collapsed)
    return solutions


def examine(
    likelihood: Likelihood, points: Floats, starts: Floats, held: Bools, lenient: bool = False
) -> Solution:
    """Diagnose each fit with the `held` coordinates as they are. Unexplained fits are `LOST`.

    `lenient` is passed to `holding`, and is only for a single fit.
    """
    each = np.broadcast_to(held, points.shape)
    solutions, is_unproven = holding(likelihood, points, each), np.zeros(len(points), bool)
    if len(fits := np.flatnonzero(solutions.stopped_short)):
        by_ridge = _by_ridge(likelihood.only(fits), points[fits], starts[fits], held, lenient)
        write((solutions, is_unproven), fits, by_ridge)
    if lenient and held.any() and solutions.stopped_short[0]:
        solutions = holding(likelihood, points, each, lenient)
    if len(fits := np.flatnonzero(solutions.stopped_short)):
        some, at = likelihood.only(fits), points[fits]
        culprits = lost_to_rounding(some, at, starts[fits]) & ~held
        write(solutions, fits, unbounded(some, at, culprits))
    if len(fits := np.flatnonzero(solutions.stopped_short | is_unproven)) and not held.all():
        some = likelihood.only(fits)
        write(solutions, fits, by_profile(some, take(solutions, fits), starts[fits], held, lenient))
    followed = solutions.status[:, likelihood.parameters.entry_of] == Status.ROUNDING
    if len(fits := np.flatnonzero(followed.any(axis=1))):
        some, at = likelihood.only(fits), solutions.point[fits]
        culprits = rises_without_end(some, at, starts[fits], followed[fits]) & ~held
        if len(fits := fits[is_collapse := culprits.any(axis=1)]):
            some = likelihood.only(fits)
            write(solutions, fits, unbounded(some, at[is_collapse], culprits[is_collapse]))
    return solutions


def _by_ridge(
    likelihood: Likelihood, points: Floats, starts: Floats, held: Bools, lenient: bool
) -> tuple[Solution, Bools]:
    """Hold a coordinate for each irregular direction. The others must be at a regular maximum.

    The second result marks the runaways whose path ended before the likelihood had levelled off.
    """
    values = likelihood.value(points)
    solutions = Solution.unconverged(likelihood, points.copy(), values, Status.LOST)
    before, last = ridge_path(likelihood, points, starts, ~held)
    # A search that went far may have ended in rounding. A path from the start must get as high.
    if len(lost := np.flatnonzero(np.isnan(before.value))):
        some, values = likelihood.only(lost), values.copy()
        values[lost] += 10 * noises(some, points[lost])
        anew = ridge_path(some, np.where(held, points, starts)[lost], starts[lost], ~held)
        is_as_high = anew[1].value < values[lost] + _BEHIND
        write((before, last), lost[is_as_high], take(anew, is_as_high))
    is_rising = last.penalty > _LEVELLED_OFF
    if not len(fits := np.flatnonzero(np.isfinite(before.value))):
        return solutions, np.zeros(len(points), bool)
    some, before, last = likelihood.only(fits), take(before, fits), take(last, fits)
    directions = _irregular(before, last)
    # The path's end stands in for the point only if it is higher.
    ends = np.where((values[fits] < last.value + 1e-9)[:, None], points[fits], last.point)
    # Across a runaway's valley the error grows too, with the values. Holding that direction as well
    # would shrink the errors of other entries, so first do without it.
    widths = norm((directions.axes / last.lengths[..., None]).mT)
    is_wide = widths > _ACROSS * widths.max(axis=1, keepdims=True)
    rest = holding(some, ends, pivots_of(directions.units * is_wide[:, None]) | held)
    if len(again := np.flatnonzero(rest.stopped_short)):
        pivots = pivots_of(directions.units[again]) | held
        write(rest, again, holding(some.only(again), ends[again], pivots, lenient))
    statuses = _statuses(likelihood.parameters, before, last, directions, rest)
    is_explained = any_in_row(statuses > 0) & rest.is_regular
    statuses = np.where(is_explained[:, None], statuses, rest.status)
    write(solutions, fits, rest._replace(status=statuses))
    return solutions, solutions.has(Status.RUNAWAY) & is_rising


class _Directions(NamedTuple):
    """The irregular directions of each fit, as columns, with zeros in place of regular ones.

    Attributes:
        axes: The directions, each one standard error long under the penalty.
        units: The directions measured in the coordinates' lengths, and made orthonormal.
        earlier: The axes of the stage before.
    """

    axes: Floats
    units: Floats
    earlier: Floats


def _irregular(before: Stage, last: Stage) -> _Directions:
    """The principal directions whose curvature fades with the penalty."""
    earlier, turn = svd(before.basis / before.lengths[..., None])
    errors, rotation = svd(last.basis / last.lengths[..., None])
    is_irregular = (errors > _SETTLED * earlier) | (_SETTLED * earlier * before.weight**0.5 > 1)
    chosen = (is_irregular & (errors > 1e-10))[:, None]
    axes = last.basis @ rotation.mT * chosen
    units = axes / last.lengths[..., None] / errors.clip(1e-10)[:, None]
    return _Directions(axes, units, before.basis @ turn.mT * chosen)


def pivots_of(directions: Floats) -> Bools:
    """Choose one coordinate for each direction, such that holding them blocks all directions."""
    is_pivot = np.zeros(directions.shape[:2], bool)
    for fit, padded in enumerate(directions):
        if (columns := padded[:, padded.any(axis=0)]).size:
            order = scipy_linalg.qr((columns / norm(columns.T)).T, mode="r", pivoting=True)[1]
            is_pivot[fit, order[: columns.shape[1]]] = True
    return is_pivot


def _statuses(
    parameters: Parameters, before: Stage, last: Stage, directions: _Directions, rest: Solution
) -> Ints:
    """The status of each entry. `rest` is the solution with the irregular directions held."""

    def errors(axes: Floats) -> Floats:
        return norm(parameters.jacobian(last.point, axes))

    # Along a flat direction nothing opposes the penalty, so the path stays at its centre.
    axes, units, earlier = directions
    offsets = in_basis(units, last.offset)
    is_off_centre = abs(along(units, offsets)) > _CENTRED * norm(units)
    converges = abs(last.move) < _CONVERGING * abs(before.move)

    regular = errors(rest.basis)
    grows = errors(axes) > _SETTLED * norm(parameters.jacobian(before.point, earlier))
    is_flat = grows & moves_with_flat(errors(axes * (abs(offsets) < _CENTRED)[:, None]), regular)
    is_touched = is_flat | (grows & (errors(axes) > regular))
    is_touched |= moves_with_fading(errors(last.velocity(axes)[..., None]), regular)
    to_edge = nears_edge(parameters, before.point, last.point)
    to_edge &= parameters.entries_of(is_off_centre)
    runs_away = parameters.entries_of(is_off_centre & ~converges) & is_touched & ~to_edge
    # Beside a runaway, an entry may lose its curvature although it has a limit.
    fades = is_touched & ~is_flat & runs_away.any(axis=1, keepdims=True)
    # An error that depends on the place along a flat direction is as arbitrary as that place.
    at_end = norm(parameters.jacobian(last.point, last.basis)) ** 2 - errors(axes) ** 2
    is_flat_only = any_in_row(is_flat) & ~any_in_row(runs_away | to_edge)
    is_touched |= (abs(at_end - regular**2) > _SAME_VARIANCE * regular**2) & is_flat_only[:, None]
    return classify(is_touched, runs_away | fades | to_edge, to_edge)
