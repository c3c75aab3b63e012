"""The scale of a latent leaf that runs to its edge, where the likelihood loses its digits.

The Hessian in the leaf grows as the inverse square of the scale, so rounding hides the plateau
before the usual test sees it. The scale is held instead where the plateau begins.
"""

import numpy as np

from mle_jax.diagnostics import nears_edge
from mle_jax.likelihood import LOG_STRIDE, Likelihood
from mle_jax.results import Bools, Floats
from mle_jax.solvers import SAME_MAXIMUM, Solution, Status, holding, take

# In nats: a logarithm is far from any plateau if one unit back changes the value by more.
_STEEP = 0.1
# The way from the start is retraced in steps of this length.
_STEP = 0.5
# In nats: a ridge is tested by a refit from where the value lies at least this far above the edge.
_ABOVE_EDGE = 0.02


def off_plateaus(
    likelihood: Likelihood, start: Floats, point: Floats, trusts_values: bool
) -> Solution | Floats:
    """The maximum on an edge, or else the point from which the search should go on.

    Without `trusts_values`, the values around the point may be nothing but rounding.
    """
    parameters, travel = likelihood.parameters, (point - start) * likelihood.logarithmic
    held, entries = np.zeros(len(point), bool), np.zeros(len(parameters.names), bool)
    insides = []
    for coordinate in np.flatnonzero(abs(travel) > LOG_STRIDE):
        axis = np.sign(travel) * (np.arange(len(point)) == coordinate)
        nears = nears_edge(parameters, point, point + axis)
        value = likelihood.at(point) if trusts_values else np.nan
        if not nears.any() or abs(likelihood.at(point - axis) - value) > _STEEP:
            continue
        line, values = _retraced(likelihood, point, axis, abs(travel[coordinate]))
        if values[-1] > values.min() + SAME_MAXIMUM / 10:
            # The search leapt past a peak, or is at one.
            point = point if value <= values.min() else line[values.argmin()]
        elif (is_above := values > values[-1] + _ABOVE_EDGE).any():
            point, held[coordinate], entries = line[-1], True, entries | nears
            insides.append((coordinate, line[is_above][-1, coordinate]))
    if not (held.any() and (edge := _holding(likelihood, point, held)).is_regular):
        return point
    for coordinate, place in insides:
        inside = np.where(np.arange(len(point)) == coordinate, place, edge.point)
        if (other := _holding(likelihood, inside, held)).value < edge.value + SAME_MAXIMUM:
            return other.point
    return edge._replace(status=(entries * Status.EDGE).astype(np.int8))


def _retraced(
    likelihood: Likelihood, point: Floats, axis: Floats, length: float
) -> tuple[Floats, Floats]:
    """Points and values along one logarithm, from before its start to where the fall stops."""
    line, values = [], []
    for back in np.arange(length + 2 * LOG_STRIDE, -LOG_STRIDE, -_STEP):
        line.append(point - back * axis)
        values.append(np.nan_to_num(likelihood.at(line[-1]), nan=np.inf))
        has_fallen = values[-1] < max(values) - _ABOVE_EDGE
        if has_fallen and values[-1] > values[-2] - SAME_MAXIMUM / 10:
            break
    return np.array(line), np.array(values)


def _holding(likelihood: Likelihood, point: Floats, held: Bools) -> Solution:
    return take(holding(likelihood, point[None], held[None]), 0)
