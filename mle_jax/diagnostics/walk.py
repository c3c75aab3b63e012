"""Walking one coordinate away from a point, with the regular ones following, to see what it is."""

from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from mle_jax.diagnostics.path import Origin, Path, Side
from mle_jax.results import Floats
from mle_jax.solvers import sides

Shape: TypeAlias = Literal[
    "better",
    "parabola",
    "valley",
    "monotone",
    "support",
    "enclosed",
    "flat",
    "kink",
    "pole",
    "runaway",
]


class Finding(NamedTuple):
    """The shape of the profile along a coordinate, with the points that show it.

    better    It falls. The point is an improvement.
    parabola  It rises like a parabola. The points are one on each side.
    valley    It rises on both sides, but not like a parabola. The same points.
    monotone  It levels off on one side. The points are uphill, then halfway and all the way out.
    support   It falls right up to where it stops being finite.
    enclosed  It is level between two places where it stops being finite.
    flat      It is level over a stretch. The points are its ends.
    kink      It has a corner or a jump. The points are a standard error or so to each side.
    pole      It falls without limit as it nears the boundary of the support.
    runaway   It falls ever less on the way out from the start. The point is on that way.
    """

    shape: Shape
    points: tuple[Floats, ...] = ()
    rise: float = 0.0


def walk(origin: Origin, axis: int, nuisance: Floats, tangent: Floats | None = None) -> Finding:
    """The shape of the profile along `axis`, with the span of `nuisance` refitted at each step.

    With a `tangent`, the other coordinates set out along it too.
    """
    alone = sides(origin.objective, origin.point, origin.value, axis, origin.band)
    met = [change.distance for change in alone if origin.band < abs(change.rise) < np.inf]
    width = 1e3 * min(met) if len(met) == 2 else 0.0
    size = max(abs(origin.point[axis]), abs(origin.start[axis]), width) or 1.0
    heading = np.zeros_like(origin.point) if tangent is None else tangent / tangent[axis]
    path = Path(origin, axis, nuisance, heading)
    both = [Side.of(path, sign, min(met, default=size / 10), 100 * size) for sign in (-1, 1)]

    for side in both:
        if side.change.rise < -origin.band:
            return Finding("better", (side.point(),))
    if all(side.rises for side in both):
        return _between_rises(path, both)
    if any(side.rises for side in both):
        return _beside_a_rise(*sorted(both, key=lambda side: not side.rises))
    if not origin.objective.logarithmic[axis] and abs(both[1].change.rise) <= origin.band:
        # An entry with a tiny share in a flat direction is not determined either. It shows far out.
        for distance in both[1].change.distance * 16.0 ** np.arange(1, 5):
            if abs(both[1].rise(distance, patience=0)) > origin.band:
                break
    is_enclosed = all(side.change.rise == np.inf for side in both)
    return Finding("enclosed" if is_enclosed else "flat", _level_ends(both))


def _beside_a_rise(up: Side, other: Side) -> Finding:
    is_at_boundary = other.change.rise == np.inf and other.change.distance < up.change.distance
    if is_at_boundary and up.power() < 2.5:
        return Finding("pole" if up.is_logarithmic(other.change.distance) else "support")
    if up.onset(min(other.rise(0.45 * other.change.distance), 0.0)) == "gradual":
        return Finding("monotone", (up.point(), other.point(0.45), other.point(0.9)))
    return Finding("flat", _level_ends([up, other]))


def _between_rises(path: Path, both: list[Side]) -> Finding:
    rims, powers = tuple(side.point() for side in both), [side.power() for side in both]
    rise = sum(np.sqrt(side.change.rise) for side in both) ** 2
    # Both sides together show a parabola even from a point slightly off its centre.
    span = max(side.change.distance for side in both)
    whole, half = (path.rise(t) + path.rise(-t) for t in (span, span / 2))
    if (min(powers) >= 1.4 and max(powers) < 3) or 3.9 * half < whole < 4.1 * half:
        return Finding("parabola", rims, rise)
    onsets = {"sharp"} if min(powers) < 1.4 else {side.onset() for side in both}
    if "sharp" in onsets:
        return Finding("kink", tuple(side.standard_error_out() for side in both))
    if onsets == {"smooth"}:
        return Finding("flat", _level_ends(both))
    return Finding("valley", rims, rise)


def _level_ends(both: list[Side]) -> tuple[Floats, ...]:
    return tuple(side.last_level_point() for side in both)
