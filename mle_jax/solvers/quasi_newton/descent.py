"""Descent that needs only gradients: a quasi-Newton direction, then a line search."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from mle_jax.likelihood import LOG_STRIDE, Objective, rounding
from mle_jax.results import Floats
from mle_jax.solvers.monitor import Monitor

# In nats: a step that gains more was short of the maximum, by a small part of a standard error.
CLEAR_GAIN = 1e-3
# One short step proves nothing, so a stall is judged over this many iterates.
_STALLED_ITERATES = 10
# An end that is only compared with a rival may miss its minimum by this share of their gap.
_SHARE_OF_GAP = 0.02


class Iterate(NamedTuple):
    """Where a descent stands, and the step that it would take next.

    Attributes:
        decrement: The quasi-Newton estimate of g'H⁻¹g.
    """

    point: Floats
    value: float
    step: Floats
    decrement: float


class Direction(NamedTuple):
    """A rule that turns gradients into directions, in the form of an optax transformation."""

    init: Callable[[Floats], Any]
    update: Callable[[Floats, Any, Floats], tuple[Floats, Any]]


# The inverse Hessian so far, and the last position and gradient.
_BfgsState = tuple[Floats, Floats, Floats | None]


def _bfgs_update(
    gradient: Floats, state: _BfgsState, position: Floats
) -> tuple[Floats, _BfgsState]:
    inverse, last_position, last_gradient = state
    if last_gradient is not None:
        moved, change = position - last_position, gradient - last_gradient
        if (product := moved @ change) > 0:
            undone = np.outer(moved, inverse @ change) / product
            boost = (1 + change @ inverse @ change / product) / product
            inverse = inverse - undone - undone.T + boost * np.outer(moved, moved)
    return inverse @ gradient, (inverse, position, gradient)


# Full BFGS starts from the identity, and runs in NumPy. It also converges to a minimum at a kink.
_BFGS = Direction(lambda position: (np.eye(len(position)), position, None), _bfgs_update)


class Forecast(NamedTuple):
    """When a descent may end on a step that it does not evaluate, which saves a gradient.

    Each step shrinks the decrement by about the same factor, so the next one can be forecast.

    Attributes:
        aim: The decrement that the forecast must be below.
        decrement: The forecast is trusted only while the present decrement is below this.
        ratio: It is trusted only if the last step multiplied the decrement by less than this.
    """

    aim: float
    decrement: float = np.inf
    ratio: float = np.inf

    def holds(self, before: float, now: float) -> bool:
        """Whether a step that took the decrement from `before` to `now` leaves just one more."""
        return now**2 < self.aim * before and now < min(self.decrement, self.ratio * before)


class Descent(NamedTuple):
    """How a descent ended.

    Attributes:
        point: Its end, which is its start if that could not be evaluated.
        has_converged: Whether it met its tolerance or its forecast.
        values: The value at each iterate that was evaluated.
        decrements: The decrement at each of those.
        earlier: The last iterate that was clearly worse than the next, if there was one.
    """

    point: Floats
    has_converged: bool
    values: list[float]
    decrements: list[float]
    earlier: Floats | None

    @property
    def value(self) -> float:
        """The last value that was evaluated, or inf if the start could not be."""
        return self.values[-1] if self.values else np.inf


def minimize_by_descent(
    objective: Objective,
    point: Floats,
    axes: Floats,
    *,
    steps: int,
    tolerance: float = -np.inf,
    rival: float | None = None,
    forecast: Forecast | None = None,
    least_gain: float = 0.0,
    direction: Direction = _BFGS,
    monitor: Monitor | None = None,
) -> Descent:
    """Descend until no step helps, or until one of the limits below is met.

    Args:
        objective: What is minimized, as a batch of one fit.
        point: The start.
        axes: The directions that span the search, as for `descend`.
        steps: The most iterates to evaluate, counting the start.
        tolerance: The decrement below which the descent has converged.
        rival: A value that the end will be compared with. The tolerance grows with the gap to it.
        forecast: When the descent may take its last step unevaluated. By default it never does.
        least_gain: In nats. The descent has stalled if ten iterates gain less than this.
        direction: The quasi-Newton rule, which is BFGS by default.
        monitor: It records each iterate, and can end the descent.
    """
    values: list[float] = []
    decrements: list[float] = []
    earlier = None
    for iterate in islice(descend(objective, point, axes, direction), steps):
        if values and values[-1] - iterate.value > CLEAR_GAIN:
            earlier = point
        point, value, step, decrement = iterate
        values.append(value)
        decrements.append(decrement)
        if monitor:
            monitor.step(point, value)
            if monitor.is_over:
                break
        if forecast and len(decrements) > 1 and forecast.holds(*decrements[-2:]):
            return Descent(point + step, True, values, decrements, earlier)
        if decrement < tolerance + (0.0 if rival is None else _SHARE_OF_GAP * (value - rival)):
            return Descent(point, True, values, decrements, earlier)
        if len(values) > _STALLED_ITERATES and values[-_STALLED_ITERATES] - value < least_gain:
            break
    return Descent(point, False, values, decrements, earlier)


def descend(
    objective: Objective, point: Floats, axes: Floats, direction: Direction
) -> Iterator[Iterate]:
    """Each iterate of a descent, until no step helps. `minimize_by_descent` decides when to stop.

    `axes` span the search, each about one standard error long: as the columns of a matrix, or
    as a vector of lengths along the coordinates.
    """
    measure, change_of = _in_axes(objective, axes)
    position = np.zeros(axes.shape[-1])
    value, gradient = measure(point)
    state = direction.init(position)
    while np.isfinite(value + gradient @ gradient):
        uphill, state = direction.update(gradient, state, position)
        move = -np.asarray(uphill, np.float64)
        iterate = Iterate(point, value, change_of(move), -(gradient * move).sum())
        yield iterate
        reach = abs(iterate.step[objective.logarithmic]).max(initial=1e-300)
        if not (accepted := _line_search(measure, iterate, move, LOG_STRIDE / reach)):
            return
        length, value, gradient = accepted
        point, position = point + length * iterate.step, position + length * move


Measure = Callable[[Floats], tuple[float, Floats]]


def _in_axes(objective: Objective, axes: Floats) -> tuple[Measure, Callable[[Floats], Floats]]:
    """Two functions: the value and gradient along the axes, and a move as a change of point."""
    count = axes.shape[-1]
    square = None if axes.ndim == 1 else np.pad(axes, [(0, 0), (0, len(axes) - count)])[None]

    def measure(point: Floats) -> tuple[float, Floats]:
        value, gradient = objective.value_and_grad(point[None], square)
        return value[0], axes * gradient[0] if square is None else gradient[0, :count]

    return measure, lambda move: axes * move if square is None else axes @ move


def _line_search(
    measure: Measure, iterate: Iterate, move: Floats, longest: float
) -> tuple[float, float, Floats] | None:
    """A length that meets the weak Wolfe conditions, or else the longest found to help.

    It comes with the value and gradient there. The result is None if no length helps.
    """
    short, long, length, accepted = 0.0, np.inf, min(1.0, longest), None
    for _ in range(60):
        predicted_reduction = length * iterate.decrement
        if not predicted_reduction > rounding(iterate.value) / 10 or long - short < 1e-9 * length:
            break
        value, gradient = measure(iterate.point + length * iterate.step)
        has_fallen = value < iterate.value - 1e-4 * predicted_reduction
        if not (has_fallen and np.isfinite(value + gradient @ gradient)):
            long = length
        else:
            short, accepted = length, (length, value, gradient)
            if -gradient @ move < 0.9 * iterate.decrement or length == longest:
                break
        is_bracketed = long < np.inf
        length = (short + long) / (2 if short else 4) if is_bracketed else min(4 * length, longest)
    return accepted
