"""Looking along each coordinate from a maximum, for signs of other maxima.

Another peak needs the slope to vanish on the way. So a line is first looked at coarsely, and is
left at that if it is concave or stays steep. The entries of a long vector are all left if a sample
of them shows no peak.
"""

from typing import NamedTuple

import jax
import numpy as np

from mle_jax.likelihood import Likelihood, can_be_smoothed, rounding
from mle_jax.parameters import Parameters
from mle_jax.results import Bools, Floats, Ints
from mle_jax.runtime import POINTS_A_LINE
from mle_jax.solvers.nonsmooth.smoothing import KINKED
from mle_jax.solvers.solution import Solution

# A line reaches `_FARTHEST` standard errors each way, in geometric steps. Those are the errors of
# at most `_SMALL` examples, so that more data does not shorten it.
_FARTHEST, _SMALL = 300.0, 20
# The points of a line at each level. One that oscillates, as a frequency's does, goes up a level.
_FINE = (3 * POINTS_A_LINE, 27 * POINTS_A_LINE, 243 * POINTS_A_LINE)
_POINTS_AN_OSCILLATION = 8
# A logarithm moves at most this far. Further out, many densities are only rounding error.
_FARTHEST_LOG = 15.0
# In nats for each standard error: a line that keeps falling faster has no room for a peak.
_STEEP = 1.0
# In nats: a logarithm that levels off this far below the maximum is no sign of a peak.
_DEEP = 50.0
# The dip that must part a peak from the maximum: in nats, and as a share of the peak's shortfall.
_PROMINENCE, _RELATIVE_PROMINENCE = 1e-3, 0.1
_PEAKS_A_LINE, _PEAKS_A_FIT = 2, 6
# A vector with more entries than this is scanned by a sample first.
_LONG_VECTOR = 8
# Lines are evaluated in parts of this many, which bounds the memory.
_LINES_AT_ONCE = 2**13


class Scan(NamedTuple):
    """What the lines of a batch of fits showed.

    Attributes:
        fits: The fit of each peak.
        peaks: Points to restart from.
        errors: For each fit and coordinate, its standard error with the others held.
        curvature_ratios: The curvature across each such error divided by the Hessian's, or NaN.
        in_doubt: The coordinates along which some regular estimate had a doubtful line.
    """

    fits: Ints
    peaks: Floats
    errors: Floats
    curvature_ratios: Floats
    in_doubt: Bools


def scan(likelihood: Likelihood, solutions: Solution, starts: Floats, wanted: Bools) -> Scan:
    """Scan each fit along the `wanted` coordinates. `likelihood` may be that of a subsample."""
    errors = conditional_errors(solutions) / np.sqrt(likelihood.share)
    # Without an error, only a logarithm has a known range.
    fits, axes = np.nonzero(wanted & (np.isfinite(errors) | likelihood.logarithmic))
    stretch = max(1.0, likelihood.examples_a_fit / _SMALL) ** 0.5
    lines = _Lines(likelihood, solutions.point, starts, errors, stretch)
    curvature_ratios, in_doubt = np.full_like(errors, np.nan), np.zeros_like(wanted)
    peaks = [_Peaks(fits[:0], axes[:0], starts[:0], np.zeros(0))]

    def look(chosen: Bools) -> Ints:
        """Scan the `chosen` lines. Returns the coordinates that showed a peak or a kink."""
        is_doubtful = np.zeros_like(chosen)
        for part in _parts(chosen):
            at = fits[part], axes[part]
            is_doubtful[part], curvature_ratios[at] = lines.coarse(*at)
        is_kinked = (abs(curvature_ratios[fits, axes] - 1) > KINKED) & can_be_smoothed(likelihood)
        in_doubt[axes[(is_doubtful & np.isfinite(errors[fits, axes])) | is_kinked]] = True
        if is_doubtful.any():
            is_bounded = likelihood.parameters.is_bounded[axes]
            parts = _parts(is_doubtful & is_bounded) + _parts(is_doubtful & ~is_bounded)
            peaks.extend(lines.peaks(fits[part], axes[part]) for part in parts)
        return np.concatenate([axes[is_kinked], *(each.axes for each in peaks)])

    is_later, leaves = np.zeros_like(wanted), _long_vectors(likelihood.parameters)
    for leaf in leaves:
        regular = leaf[np.isfinite(errors[:, leaf]).any(axis=0)]
        is_later[regular] = np.arange(len(regular)) % max(1, int(2 * len(regular) ** 0.5)) > 0
    shown = look(~is_later[axes])
    for leaf in leaves:
        is_later[leaf] &= np.isin(leaf, shown).any()
        in_doubt[leaf] = in_doubt[leaf].any()
    look(is_later[axes])
    owners, _, points, values = _joined(peaks)
    order = np.lexsort([values, owners])
    ranks = np.arange(len(order)) - np.searchsorted(owners[order], owners[order])
    best = order[ranks < _PEAKS_A_FIT]
    return Scan(owners[best], points[best], errors, curvature_ratios, in_doubt)


class _Peaks(NamedTuple):
    """For each peak: its fit, the coordinate of its line, its point and its value."""

    fits: Ints
    axes: Ints
    points: Floats
    values: Floats


def _joined(parts: list[_Peaks]) -> _Peaks:
    return _Peaks(*map(np.concatenate, zip(*parts, strict=True)))


class _Lines(NamedTuple):
    """Lines along one coordinate each, given by arrays of fits and of coordinates.

    Attributes:
        stretch: The standard error of a small sample, as a multiple of this likelihood's.
    """

    likelihood: Likelihood
    points: Floats
    starts: Floats
    errors: Floats
    stretch: float

    def coarse(self, fits: Ints, axes: Ints) -> tuple[Bools, Floats]:
        """Whether each line could have another peak, and its curvature ratio."""
        centres, offsets = self._frames(fits, axes, POINTS_A_LINE)
        values, middle = self._values(fits, axes, centres, offsets), POINTS_A_LINE // 2
        errors, units = self.errors[fits, axes], offsets[:, middle + 1, None]
        slopes = np.diff(values) / np.diff(offsets) * units
        is_concave = ~(np.diff(slopes) < -1e4 * rounding(values[:, middle, None])).any(axis=1)

        # Outside the support slopes are NaN, which counts as steep unless the support resumes.
        outward = np.hstack([-slopes[:, : middle - 1], slopes[:, middle + 1 :]])
        distances = np.delete(abs(offsets), [0, middle, -1], axis=1) / units
        is_level = outward < _STEEP * np.clip(distances / 4, 1, self.stretch)
        # A logarithm levels off toward the end of its range, which is no sign if that is far down.
        is_deep = np.delete(values, [0, middle, -1], axis=1) > values[:, middle, None] + _DEEP
        is_level &= ~(is_deep & (outward >= 0) & self.likelihood.logarithmic[axes, None])
        is_steep = ~is_level.any(axis=1)
        # The line may cover little of a bounded range.
        is_steep &= ~self.likelihood.parameters.is_bounded[axes]
        resumes = np.diff(np.isfinite(values)).sum(axis=1) > 2

        ratios = slopes[:, middle] - slopes[:, middle - 1]
        ratios[~np.isfinite(ratios) | (units[:, 0] != errors)] = np.nan
        return resumes | ~(is_concave | is_steep) | np.isinf(errors), ratios

    def peaks(self, fits: Ints, axes: Ints, level: int = 0) -> _Peaks:
        """The best few other peaks of each line, at one of the `_FINE` levels.

        A peak that rounding alone could make does not count.
        """
        centres, offsets = self._frames(fits, axes, _FINE[level])
        across = self.likelihood.parameters.across(_FINE[level]).T[axes]
        if np.isfinite(across).all():
            origins = centres[np.arange(len(axes)), axes, None]
            offsets = np.sort(np.hstack([offsets, across - origins]), axis=1)
        values = self._values(fits, axes, centres, offsets)
        beside = np.pad(values, [(0, 0), (1, 1)], constant_values=np.inf)
        is_peak = (values < beside[:, :-2]) & (values <= beside[:, 2:])
        rise = np.minimum(beside[:, :-2], beside[:, 2:]) - values
        # `top` is the place of the maximum on each line, or else the end that is nearest to it.
        each = np.arange(len(axes))
        top = abs(offsets - (self.points[fits] - centres)[each, axes, None]).argmin(axis=1)[:, None]
        places = np.arange(offsets.shape[1])
        is_apart = _is_apart(values, places >= top)
        is_apart |= _is_apart(values[:, ::-1], places[::-1] <= top)[:, ::-1]
        is_higher = values < np.take_along_axis(values, top, axis=1) - _PROMINENCE
        is_peak &= is_apart | (is_higher & np.isinf(self.errors[fits, axes, None]))
        is_sharp = (rise > _PROMINENCE) & (places != top)
        is_sharp &= _oscillate(is_sharp, level)[:, None]
        if len((at := np.nonzero(is_peak | is_sharp))[0]):
            points = _placed(centres[at[0]], axes[at[0]], offsets[at])
            bounds = self.likelihood.only(fits[at[0]]).rounding_bound(points)
            is_true = bounds < np.fmax(_PROMINENCE, rise[at])
            is_peak[at], is_sharp[at] = is_peak[at] & is_true, is_sharp[at] & is_true
        oscillates = _oscillate(is_sharp, level)
        is_peak &= ~oscillates[:, None]
        best = np.argsort(np.where(is_peak, values, np.inf), axis=1)[:, :_PEAKS_A_LINE]
        lines, ranks = np.nonzero(np.take_along_axis(is_peak, best, axis=1))
        at = lines, best[lines, ranks]
        points = _placed(centres[lines], axes[lines], offsets[at])
        peaks = [_Peaks(fits[lines], axes[lines], points, values[at])]
        for part in _parts(oscillates, 9 ** (level + 1)):
            peaks.append(self.peaks(fits[part], axes[part], level + 1))
        return _joined(peaks)

    def _frames(self, fits: Ints, axes: Ints, count: int) -> tuple[Floats, Floats]:
        """Each line's centre, and the offsets of its points.

        A scale that has gone to 0 hides all that it multiplies. So on the line of a coordinate
        without an estimate, every logarithm without one is put back at its start.
        """
        errors, is_log = self.errors[fits, axes], self.likelihood.logarithmic
        is_reset = np.isinf(self.errors[fits]) & np.isinf(errors)[:, None] & is_log
        nearest = np.where(is_log[axes], np.minimum(errors, 0.5), errors)
        limits = np.where(is_log[axes], _FARTHEST_LOG, np.inf)
        farthest = np.minimum(_FARTHEST * self.stretch * nearest, limits)
        reach = nearest[:, None] * (farthest / nearest)[:, None] ** np.linspace(0, 1, count // 2)
        offsets = np.hstack([-reach[:, ::-1], np.zeros((len(axes), 1)), reach])
        return np.where(is_reset, self.starts[fits], self.points[fits]), offsets

    def _values(self, fits: Ints, axes: Ints, centres: Floats, offsets: Floats) -> Floats:
        lines = np.arange(len(axes)).repeat(offsets.shape[1] // POINTS_A_LINE)
        points = np.repeat(centres[lines, None], POINTS_A_LINE, axis=1)
        points[np.arange(len(lines)), :, axes[lines]] += offsets.reshape(-1, POINTS_A_LINE)
        values = self.likelihood.only(fits[lines]).values_on_lines(points).reshape(offsets.shape)
        return np.where(np.isfinite(values), values, np.inf)


def _oscillate(is_sharp: Bools, level: int) -> Bools:
    """Which lines have so many sharp peaks that they need the next level's points."""
    needed = (1 + is_sharp.sum(axis=1)) * _POINTS_AN_OSCILLATION
    return (needed > _FINE[level]) & (level + 1 < len(_FINE))


def _placed(centres: Floats, axes: Ints, offsets: Floats) -> Floats:
    """Each centre, moved along one coordinate."""
    return centres + offsets[:, None] * (np.arange(centres.shape[1]) == axes[:, None])


def _is_apart(values: Floats, is_ahead: Bools) -> Bools:
    """Which points ahead of the centre have a dip of the likelihood between them and it."""
    lowest = np.minimum.accumulate(np.where(is_ahead, values, np.inf), axis=1)
    has_risen = is_ahead & (values > lowest + _PROMINENCE)
    dips = np.maximum.accumulate(np.where(has_risen, values, -np.inf), axis=1) - values
    return dips > np.maximum(_PROMINENCE, _RELATIVE_PROMINENCE * (values - lowest))


def conditional_errors(solutions: Solution) -> Floats:
    """Each coordinate's standard error with the others held, or inf if it is not regular."""
    sizes = np.linalg.norm(solutions.basis, axis=-1)
    scaled = solutions.basis / np.where(sizes > 0, sizes, 1.0)[..., None]
    # Each irregular coordinate gets one of the zero columns, so that the matrix has an inverse.
    fits, axes = np.nonzero(sizes == 0)
    scaled[fits, axes, -np.cumsum(sizes == 0, axis=-1)[fits, axes]] = 1
    return np.where(sizes > 0, sizes / np.linalg.norm(np.linalg.inv(scaled), axis=-2), np.inf)


def _long_vectors(parameters: Parameters) -> list[Ints]:
    """The coordinates of each leaf that has more than `_LONG_VECTOR` of them."""
    leaves = jax.tree.leaves(parameters.free_tree(np.arange(parameters.size)))
    return [leaf.ravel() for leaf in leaves if leaf.size > _LONG_VECTOR]


def _parts(chosen: Bools, longer: int = 1) -> list[Ints]:
    """The numbers of the chosen lines, in parts that are smaller if the lines are `longer`."""
    lines, step = np.flatnonzero(chosen), _LINES_AT_ONCE // longer
    return [lines[k : k + step] for k in range(0, len(lines), step)]
