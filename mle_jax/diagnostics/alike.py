"""Confirming for a whole batch the problem that one of its fits was found to have.

Simulated data sets often share one irregular coordinate: a uniform's end, a median, a variance
at 0. Given which it is, a few passes over the batch can prove the same of the others. A fit that
does not pass is diagnosed alone.
"""

import numpy as np

from mle_jax.diagnostics.path import NARROWEST_BAND
from mle_jax.likelihood import Objective, Pinned
from mle_jax.results import Bools, Floats, any_in_row
from mle_jax.solvers import LOG_STRIDE, Solution, Status, final_newton_step, is_healthy, minimize

_ROUNDS = 3


def alike(
    objective: Objective, starts: Floats, points: Floats, model: Solution
) -> dict[int, Solution]:
    """The solutions of those fits, now at `points`, that prove to be like `model`."""
    held = ~any_in_row(model.basis)
    causes = set(model.status.tolist()) - {Status.REGULAR}
    if held.sum() != 1 or causes not in ({Status.SUPPORT}, {Status.KINK}, {Status.EDGE}):
        return {}
    is_edge = model.has(Status.EDGE)
    sizes = np.where(
        objective.logarithmic[held], 1.0, np.maximum(abs(points), abs(starts))[:, held]
    )
    bases = np.zeros((*points.shape, points.shape[1]))
    passed = np.ones(len(points), bool)
    for _ in range(1 if is_edge else _ROUNDS):
        if not is_edge:
            points, _ = _to_corner(objective, points, np.where(held, sizes, 0.0), model)
        if not held.all():
            rest = Pinned(objective, points, ~held)
            state = minimize(rest, points[:, ~held], steps=30)
            passed = is_healthy(rest, state)
            points = rest.points(
                np.where(passed[:, None], final_newton_step(state)[0], state.point)
            )
            bases = rest.bases(state.curvature.basis)
    values = objective.value_and_grad(points)[0]
    if is_edge:
        passed &= _rises_inward(
            objective, points, values, held * np.sign(starts[0] - model.point), starts
        )
    else:
        moved, is_corner = _to_corner(objective, points, np.where(held, sizes, 0.0), model)
        passed &= is_corner & (values - objective.value_and_grad(moved)[0] < 1e-9)
    return {
        fit: model._replace(point=points[fit], value=values[fit], basis=bases[fit])
        for fit in np.flatnonzero(passed).tolist()
    }


def _to_corner(
    objective: Objective, points: Floats, axes: Floats, model: Solution
) -> tuple[Floats, Bools]:
    """Bisect to the end of the descent along each axis, and say if it ends as the model's does."""

    def derivative(distances: Floats) -> Floats:
        values, gradients = objective.value_and_grad(points + distances[:, None] * axes)
        return np.where(np.isfinite(values), (gradients * axes).sum(axis=1), np.nan)

    near, far = np.zeros(len(points)), np.full(len(points), np.inf)
    axes = axes * np.where(derivative(near) > 0, -1.0, 1.0)[:, None]
    trial = np.full(len(points), 1e-14)
    for _ in range(90):
        descends = derivative(trial) <= 0
        near, far = np.where(descends, trial, near), np.where(descends, far, trial)
        if (far - near < 2e-14 * (1 + near)).all():
            break
        trial = np.where(np.isinf(far), np.minimum(16 * near, near + LOG_STRIDE), (near + far) / 2)
    before, after = derivative(near), derivative(far)
    if model.has(Status.SUPPORT):
        # An enormous gradient at the boundary means that the density is infinite there.
        is_corner = np.isnan(after) & (before < -1e-3) & (before > -1e8)
    else:
        wider = derivative(far + 1e-10) - derivative(near - 1e-10)
        is_corner = after - before > np.maximum(1e-3, wider / 4)
    return points + near[:, None] * axes, is_corner & np.isfinite(far)


def _rises_inward(
    objective: Objective, points: Floats, values: Floats, inward: Floats, starts: Floats
) -> Bools:
    """Whether the value is level toward the edge, and never falls on the way back to the start."""
    outward = objective.value_and_grad(points - LOG_STRIDE * inward)[0] - values
    distances = np.linspace(0, 1, 25)[1:, None] * ((starts - points) @ inward + LOG_STRIDE)
    rises = np.array(
        [objective.value_and_grad(points + np.outer(d, inward))[0] - values for d in distances]
    )
    is_level = (abs(outward) < NARROWEST_BAND / 10) & (distances[0] > 0) & (distances[0] < 2)
    return is_level & (rises > -NARROWEST_BAND / 10).all(axis=0) & (rises[-1] > 1e-3)
