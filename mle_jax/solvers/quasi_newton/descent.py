"""Descent that needs only gradients: a quasi-Newton direction, then a line search."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from mle_jax.likelihood import LOG_STRIDE, Objective, rounding
from mle_jax.results import Floats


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

    init: Callable[..., Any]
    update: Callable[..., Any]


def scale_by_bfgs() -> Direction:
    """Full BFGS from the identity, in NumPy. It also converges to a minimum at a kink."""

    def init(params: Any) -> Any:
        return np.eye(len(params)), params, None

    def update(updates: Any, state: Any, params: Any = None) -> Any:
        inverse, last_params, last_updates = state
        if last_updates is not None:
            moved, change = params - last_params, updates - last_updates
            if (product := moved @ change) > 0:
                undone = np.outer(moved, inverse @ change) / product
                boost = (1 + change @ inverse @ change / product) / product
                inverse = inverse - undone - undone.T + boost * np.outer(moved, moved)
        return inverse @ updates, (inverse, params, updates)

    return Direction(init, update)


def descend(
    objective: Objective,
    point: Floats,
    axes: Floats,
    direction: Direction | None = None,
) -> Iterator[Iterate]:
    """Each iterate of a descent, until no step helps. The caller decides when to stop.

    `axes` span the search, each about one standard error long: as the columns of a matrix, or
    as a vector of lengths along the coordinates.
    """
    direction = direction or scale_by_bfgs()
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
        found = _line_search(measure, iterate, move, LOG_STRIDE / reach)
        if found is None:
            return
        length, value, gradient = found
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
    """A length that meets the weak Wolfe conditions, or else the longest found to help."""
    short, long, length, found = 0.0, np.inf, min(1.0, longest), None
    for _ in range(60):
        predicted_reduction = length * iterate.decrement
        if not predicted_reduction > rounding(iterate.value) / 10 or long - short < 1e-9 * length:
            break
        value, gradient = measure(iterate.point + length * iterate.step)
        if not (
            np.isfinite(value + gradient @ gradient)
            and value < iterate.value - 1e-4 * predicted_reduction
        ):
            long = length
        else:
            short, found = length, (length, value, gradient)
            if -gradient @ move < 0.9 * iterate.decrement or length == longest:
                break
        is_bracketed = long < np.inf
        length = (short + long) / (2 if short else 4) if is_bracketed else min(4 * length, longest)
    return found
