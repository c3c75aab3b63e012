"""The loop that steps the rule over a batch of fits. A single fit is a batch of one."""

from typing import Any, TypeAlias

import jax
import numpy as np

from mle_jax.likelihood import Objective
from mle_jax.linalg import along
from mle_jax.results import Bools, Floats, Ints
from mle_jax.solvers.monitor import Monitor
from mle_jax.solvers.newton.rule import NewtonState, T, TrustRegionRule

FitIndex: TypeAlias = int | np.integer | slice | list[np.intp] | Ints | Bools


def take(batch: T, fits: FitIndex) -> T:
    """Select some fits from a tree of arrays."""
    return jax.tree.map(lambda array: array[fits], batch)


def write(batch: T, fits: FitIndex, others: T) -> None:
    """Replace some fits of a tree of arrays."""
    jax.tree.map(lambda array, new: array.__setitem__(fits, new), batch, others)


def batch_of(one: T) -> T:
    """Turn the tree of one fit into that of a batch of one."""
    return jax.tree.map(lambda array: np.array([array]), one)


def minimize(
    objective: Objective,
    points: Floats,
    bases: Floats | None = None,
    *,
    steps: int = 300,
    monitor: Monitor | None = None,
    **options: Any,
) -> NewtonState:
    """Step each fit until it is done or stuck. On the host, finished fits cost nothing more.

    `options` are those of `TrustRegionRule`. A start that cannot be evaluated gives value inf.
    """
    resolution = 1e-24 if objective.mode.exact_hessian else 1e-16
    rule = TrustRegionRule(tuple(objective.logarithmic.tolist()), resolution=resolution, **options)
    state, fits = rule.init(points, bases), np.arange(len(points))
    if not isinstance(points, np.ndarray):
        return jax.lax.while_loop(
            lambda carry: carry[0].running.any() & (carry[1] < steps),
            lambda carry: (rule(carry[0], objective.value_grad_hessian), carry[1] + 1),
            (state, 0),
        )[0]
    finished: list[tuple[Ints, NewtonState]] = []
    for _ in range(steps if len(fits) else 0):
        with np.errstate(all="ignore"):
            state = rule(state, objective.value_grad_hessian)
        if monitor and np.isfinite(state.value[0]):
            monitor.step(state.point[0], state.value[0], objective.share)
        if not state.running.any() or (monitor and monitor.is_over):
            break
        if not (running := state.running).all():
            finished.append((fits[~running], take(state, ~running)))
            state, fits = take(state, running), fits[running]
            objective = objective.only(np.flatnonzero(running))
    if not finished:
        return state
    numbers, states = zip(*finished, (fits, state), strict=True)
    order = np.argsort(np.concatenate(numbers))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[order], *states)


def final_newton_step(state: NewtonState) -> tuple[Floats, Floats]:
    """The point and value after one more Newton step, which near a minimum needs no check."""
    step = along(state.curvature.basis, state.curvature.gradient)
    return state.point - step, state.value - state.decrement / 2
