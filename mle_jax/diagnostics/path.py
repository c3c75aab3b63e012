"""The profile of one coordinate, traced by value from a point, and the shape of each side."""

from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Literal

import numpy as np

from mle_jax.likelihood import Objective
from mle_jax.results import Floats
from mle_jax.solvers import LOG_STRIDE, Change, descend, finite_or_inf, first_change, noise

# Changes in value smaller than this count as level, and larger ones where rounding is worse.
NARROWEST_BAND = 1e-6

_PATIENCE = 5


@dataclass(frozen=True, eq=False)
class Origin:
    """A point to walk from.

    Attributes:
        start: Where the search began, which says what a long way is.
        band: Changes in value smaller than this count as level.
    """

    objective: Objective
    point: Floats
    value: float
    start: Floats
    band: float


@dataclass(eq=False)
class Path:
    """The profile of one coordinate: its rise at each offset, with the nuisance refitted."""

    origin: Origin
    axis: int
    nuisance: Floats
    tangent: Floats
    seen: dict[float, tuple[Floats, float]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.seen[0.0] = self.origin.point, 0.0

    def rise(self, offset: float, patience: int = _PATIENCE) -> float:
        if offset not in self.seen:
            nearest, guess = self._predicted(offset)
            self.seen[offset] = found = self._refitted(guess)
            # The refit may have left a curved valley. Try again from halfway.
            is_lost = found[1] > 300 * self.origin.band and nearest and self.nuisance.size
            halfway = (nearest + offset) / 2
            if is_lost and patience and self.rise(halfway, patience - 1) < self.origin.band:
                del self.seen[offset]
                self.rise(offset, patience - 1)
        return self.seen[offset][1]

    def point(self, offset: float) -> Floats:
        self.rise(offset)
        return self.seen[offset][0]

    def _predicted(self, offset: float) -> tuple[float, Floats]:
        """The nearest offset on the valley floor, and a straight line onward from there."""
        # Predict only from nearer points: further out, a nuisance may have run onto a plateau.
        behind = {t: rise for t, (_, rise) in self.seen.items() if t / offset < 1}
        floor = [t for t, rise in behind.items() if rise < 300 * self.origin.band]
        nearest = min(floor, key=lambda t: abs(t - offset))
        apart = [t for t in floor if abs(t - nearest) > abs(offset - nearest) / 20]
        tangent = self.tangent
        if apart:
            other = min(apart, key=lambda t: abs(t - offset))
            tangent = (self.seen[other][0] - self.seen[nearest][0]) / (other - nearest)
        point = self.seen[nearest][0] + (offset - nearest) * tangent
        point[self.axis] = self.origin.point[self.axis] + offset
        return nearest, point

    def _refitted(self, point: Floats) -> tuple[Floats, float]:
        origin, value = self.origin, None
        if self.nuisance.size:
            iterates = islice(descend(origin.objective, point, self.nuisance), 40)
            for steps, iterate in enumerate(iterates):
                point, value, rise = iterate.point, iterate.value, iterate.value - origin.value
                # Far out the nuisance's scale has changed, so trust only a later decrement.
                is_informed = steps or rise < 1e-3 * origin.band
                if is_informed and iterate.decrement < 1e-4 * max(origin.band, rise):
                    break
        value = origin.objective.at(point) if value is None else value
        return point, finite_or_inf(value - origin.value)


@dataclass(frozen=True, eq=False)
class Side:
    """One direction along a path, as far as its first change."""

    path: Path
    sign: int
    limit: float
    stride: float
    change: Change

    @staticmethod
    def of(path: Path, sign: int, guess: float, reach: float) -> "Side":
        origin, limit, stride = path.origin, reach, np.inf
        if origin.objective.logarithmic[path.axis]:
            runaway_behind = sign * (origin.start - origin.point)[path.axis]
            limit, stride = 9 + max(runaway_behind, 0), LOG_STRIDE
        change = first_change(lambda t: path.rise(sign * t), origin.band, guess, limit, stride)
        # Far out, rounding error can swamp a likelihood that is in truth level.
        error = noise(origin.objective, path.point(sign * change.distance))
        if origin.band < abs(change.rise) < 10 * error:
            change = Change(change.distance, 0.0)
        return Side(path, sign, limit, stride, change)

    def rise(self, distance: float, patience: int = _PATIENCE) -> float:
        return self.path.rise(self.sign * distance, patience)

    def point(self, share: float = 1.0) -> Floats:
        return self.path.point(self.sign * self.change.distance * share)

    def last_level_point(self) -> Floats:
        level = [t for t, (_, rise) in self.path.seen.items() if abs(rise) <= self.path.origin.band]
        return self.path.point(max(level, key=lambda t: self.sign * t))

    @property
    def rises(self) -> bool:
        return self.path.origin.band < self.change.rise < np.inf

    def power(self) -> float:
        """2 for a parabola, 1 for a corner, and more where it is level at first."""
        half = self.rise(self.change.distance / 2)
        return float(np.log2(self.change.rise / half)) if half > 0 else np.inf

    def standard_error_out(self) -> Floats:
        change = first_change(self.rise, 0.5, self.change.distance, self.limit, self.stride)
        return self.path.point(self.sign * change.distance)

    def is_logarithmic(self, to_boundary: float) -> bool:
        """Whether the value rises like the log of the distance from the support's boundary."""
        gap = max(to_boundary, 30 * np.spacing(abs(self.path.origin.point[self.path.axis])))
        first, second = np.diff([self.rise(gap * 30**k) for k in (1, 2, 3)])
        return bool(first > 1e-3 and second < 4 * first)

    def onset(self, floor: float = 0.0) -> Literal["gradual", "smooth", "sharp"]:
        """Whether the rise grows out of `floor` like an exponential, a parabola or a line."""
        near, low = self.change
        band = self.path.origin.band
        far, high = first_change(self.rise, 10 * band, near, self.limit, self.stride)
        if not high > 3 * low or far <= near:
            return "sharp"
        # Profile again from scratch, in case a nuisance direction has run onto a plateau.
        afresh = replace(self, path=replace(self.path, seen={}))
        earlier = min(side.rise(2 * near - far) for side in (self, afresh))
        if earlier - floor > 0.1 * (low - floor) ** 2 / (high - floor) > 0:
            return "gradual"
        sag = (low + high) / 2 - self.rise((near + far) / 2)
        return "sharp" if sag < 0.03 * (high - low) else "smooth"
