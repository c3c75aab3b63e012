"""What is irregular about each of a batch of points that failed the health check."""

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
# A path that has a limit moves by less than this share of its move before.
_CONVERGING = 0.35
# A direction with less than this share of the widest one's error may lie across its valley.
_ACROSS = 0.03
# In nats: how much lower than the search a path from the start may end.
_BEHIND = 0.01
# In nats: with less than this left to gain, a path has shown that the likelihood levels off.
_LEVELLED_OFF = 1e-5
# In lengths: how far from the penalty's centre a flat direction may seem to end.
_CENTRED = 0.01
# As a share of a variance: how far two places on one flat direction may disagree about it.
_SAME_VARIANCE = 0.02


def unbounded(likelihood: Likelihood, points: Floats, culprits: Bools) -> Solution:
    """The fits that collapse through some coordinates, so that no entry is an estimate."""
    found = Solution.unconverged(likelihood, points.copy(), likelihood.value(points), Status.LOST)
    if len(fits := np.flatnonzero(culprits.any(axis=1))):
        rest = holding(likelihood.only(fits), points[fits], culprits[fits])
        own = Solution.unconverged(likelihood, rest.point, rest.value, Status.BESIDE_COLLAPSE)
        own.status[likelihood.parameters.entries_of(culprits[fits])] = Status.COLLAPSE
        write(found, fits, own)
    return found


def examine(
    likelihood: Likelihood, points: Floats, starts: Floats, held: Bools, lenient: bool = False
) -> Solution:
    """The solutions with the `held` coordinates as they are, or `LOST` where the rest is rough."""
    each = np.broadcast_to(held, points.shape)
    found, is_unproven = holding(likelihood, points, each), np.zeros(len(points), bool)
    if len(fits := np.flatnonzero(found.stopped_short)):
        own = likelihood.only(fits)
        write((found, is_unproven), fits, _by_ridge(own, points[fits], starts[fits], held, lenient))
    if lenient and held.any() and found.stopped_short[0]:
        found = holding(likelihood, points, each, lenient)
    if len(fits := np.flatnonzero(found.stopped_short)):
        own, at = likelihood.only(fits), points[fits]
        write(found, fits, unbounded(own, at, lost_to_rounding(own, at, starts[fits]) & ~held))
    if len(fits := np.flatnonzero(found.stopped_short | is_unproven)) and not held.all():
        own = likelihood.only(fits)
        write(found, fits, by_profile(own, take(found, fits), starts[fits], held, lenient))
    followed = found.status[:, likelihood.parameters.entry_of] == Status.ROUNDING
    if len(fits := np.flatnonzero(followed.any(axis=1))):
        at = found.point[fits]
        culprits = (
            rises_without_end(likelihood.only(fits), at, starts[fits], followed[fits]) & ~held
        )
        if len(fits := fits[is_collapse := culprits.any(axis=1)]):
            own = likelihood.only(fits)
            write(found, fits, unbounded(own, at[is_collapse], culprits[is_collapse]))
    return found


def _by_ridge(
    likelihood: Likelihood, points: Floats, starts: Floats, held: Bools, lenient: bool
) -> tuple[Solution, Bools]:
    """Hold a coordinate for each irregular direction. The others must be at a regular maximum.

    It also marks the runaways whose path ended before the likelihood had levelled off.
    """
    values = likelihood.value(points)
    found = Solution.unconverged(likelihood, points.copy(), values, Status.LOST)
    before, last = ridge_path(likelihood, points, starts, ~held)
    # A search that went far may have ended in rounding. A path from the start must get as high.
    if len(lost := np.flatnonzero(np.isnan(before.value))):
        own, values = likelihood.only(lost), values.copy()
        values[lost] += 10 * noises(own, points[lost])
        anew = ridge_path(own, np.where(held, points, starts)[lost], starts[lost], ~held)
        is_as_high = anew[1].value < values[lost] + _BEHIND
        write((before, last), lost[is_as_high], take(anew, is_as_high))
    is_rising = last.penalty > _LEVELLED_OFF
    if not len(fits := np.flatnonzero(np.isfinite(before.value))):
        return found, np.zeros(len(points), bool)
    own, before, last = likelihood.only(fits), take(before, fits), take(last, fits)
    directions = _irregular(before, last)
    # The path's end stands in for the point only if it is higher.
    ends = np.where((values[fits] < last.value + 1e-9)[:, None], points[fits], last.point)
    # Across a runaway's valley the error grows too, with the values. Holding that direction as well
    # would shrink the errors of other entries, so first do without it.
    widths = norm((directions.axes / last.lengths[..., None]).mT)
    is_wide = widths > _ACROSS * widths.max(axis=1, keepdims=True)
    rest = holding(own, ends, pivots_of(directions.units * is_wide[:, None]) | held)
    if len(again := np.flatnonzero(rest.stopped_short)):
        pivots = pivots_of(directions.units[again]) | held
        write(rest, again, holding(own.only(again), ends[again], pivots, lenient))
    statuses = _statuses(likelihood.parameters, before, last, directions, rest)
    is_explained = any_in_row(statuses > 0) & rest.is_regular
    write(found, fits, rest._replace(status=np.where(is_explained[:, None], statuses, rest.status)))
    return found, found.has(Status.RUNAWAY) & is_rising


class _Directions(NamedTuple):
    """Directions as columns, padded with zeros.

    Attributes:
        axes: Each is one standard error long, under the penalty.
        units: The same in the coordinates' lengths, where they are orthonormal.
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
    """As many coordinates as there are directions, such that holding them rules all out."""
    found = np.zeros(directions.shape[:2], bool)
    for fit, own in enumerate(directions):
        own = own[:, own.any(axis=0)]
        order = (
            scipy_linalg.qr((own / norm(own.T)).T, mode="r", pivoting=True)[1] if own.size else []
        )
        found[fit, order[: own.shape[1]]] = True
    return found


def _statuses(
    parameters: Parameters, before: Stage, last: Stage, directions: _Directions, rest: Solution
) -> Ints:
    """The status of each entry. `rest` has the regular directions."""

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
