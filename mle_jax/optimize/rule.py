"""The step rule: Newton's method in a whitened basis, damped by a trust region.

It is an optax transformation over a leading axis of fits, with no branch on a value. So the same
code runs in NumPy on the host, where it compiles nothing, and under `jax.jit` on a device.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from mle_jax.likelihood import along, rounding
from mle_jax.optimize.whitening import Frame, initial_frame, norm, squared, whiten
from mle_jax.results import Array

# A logarithm moves by at most this in one step, so that no step leaps onto a plateau.
LOG_STRIDE = 3.0
# The decrement at which a fit is done, unless it is told otherwise.
EXACT = 1e-16
# Below this decrement, a fit that has stopped gaining digits has gone as far as it can.
_CREEPING = 1e-9
_MOST_BLIND_STEPS = 25


class NewtonState(NamedTuple):
    """The best point so far, and the trial whose evaluation `update` takes next.

    Attributes:
        frame: The derivatives at `point`, in a basis where the Hessian's eigenvalues are +-1.
        radius: How far the next step may go, in the rule's metric.
        stretch: A multiplier that grows while full steps gain more than they promise.
        promised: The fall in value that the quadratic model predicts for `trial`.
        length: How far `trial` is, in the rule's metric.
        blind: Steps in a row for which the Hessian gave no guidance.
    """

    point: Array
    value: Array
    frame: Frame
    radius: Array
    stretch: Array
    trial: Array
    promised: Array
    length: Array
    blind: Array
    running: Array

    @property
    def decrement(self) -> Array:
        """g'H⁻¹g: the squared distance to the minimum, in standard errors."""
        return squared(self.frame.slope)


@dataclass(frozen=True)
class Rule:
    """`init` and `update` of the step rule. Derivatives come in `state.frame.basis`.

    Attributes:
        logarithmic: Which coordinates are logarithms.
        tolerance: The decrement at which a fit is done.
        metric: What makes a step long. "peak" scales each coordinate by the largest curvature
            that it has shown, as Moré's Levenberg-Marquardt does; "relative" by its size.
        boldness: The first radius, as a share of a full step. Infinity tries Newton's own.
        resolution: The smallest scaled curvature that the derivatives can tell from zero.
    """

    logarithmic: tuple[bool, ...] = (False,)
    tolerance: float = EXACT
    metric: Literal["peak", "relative"] = "peak"
    boldness: float = np.inf
    resolution: float = 1e-24

    def init(self, points: Array, bases: Array | None = None) -> NewtonState:
        xp = points.__array_namespace__()
        zero = xp.zeros(len(points), points.dtype)
        return NewtonState(
            point=points,
            value=zero + np.inf,
            frame=initial_frame(points, bases),
            radius=zero + np.inf,
            stretch=zero + 1,
            trial=points,
            promised=zero,
            length=zero,
            blind=zero,
            running=zero == 0,
        )

    def __call__(self, state: NewtonState, curvature: Callable[..., Any]) -> NewtonState:
        """One step, with `curvature(points, bases)` to evaluate the trials."""
        value, slope, hessian = curvature(state.trial, state.frame.basis)
        return self.update(slope, state, state.trial, value=value, hessian=hessian)[1]

    def update(
        self, slope: Array, state: NewtonState, params: Array, *, value: Array, hessian: Array
    ) -> tuple[Array, NewtonState]:
        """Accept or reject `params`, the last trial, and propose the next."""
        xp = params.__array_namespace__()
        finite = xp.isfinite(value + squared(slope) + hessian.sum(axis=(-2, -1)))
        is_first = xp.isinf(state.value)
        gain = state.value - value
        ratio = xp.where(finite, gain / state.promised, -1.0)
        # A small promise kept ten times over is luck in the rounding, which must not be chased.
        is_better = (ratio > 1e-4) & ((ratio < 10) | (state.promised > 1e-2))
        # Close to the minimum, the slope still shows progress that the value cannot.
        is_flatter = (state.decrement < 1e-3) & (gain > -1e-5 - rounding(value))
        is_flatter &= squared(slope) < state.decrement / 4
        is_same = (params == state.point).all(axis=-1)
        accepted = finite & (is_first | is_better | is_flatter | is_same)

        frame = whiten(
            state.frame,
            xp.where(accepted[:, None], slope, 0.0),
            xp.where(accepted[:, None, None], hessian, xp.eye(params.shape[1], dtype=params.dtype)),
            self.resolution,
            None
            if self.metric == "peak"
            else xp.where(np.array(self.logarithmic), 1.0, abs(params)),
        )
        moved = state._replace(point=params, value=value, frame=frame)
        is_close = moved.decrement < _CREEPING
        is_blind = frame.is_blind | (is_close & (~frame.is_settled | is_same))
        moved = moved._replace(blind=xp.where(is_blind, state.blind + 1, 0))
        is_done = (moved.decrement < self.tolerance) | (
            is_close & ~is_first & (moved.decrement > state.decrement / 10)
        )
        is_done &= frame.is_settled & (norm(frame.escape) == 0)
        negligible = rounding(state.value) / 10 + _CREEPING * xp.minimum(state.decrement, 1.0)
        is_stuck = is_first | is_same | ~(state.promised > negligible)

        radius, stretch = _adapted(state, ratio, accepted & ~is_same, is_flatter | is_same)
        first_radius = self.boldness * (norm(frame.slope) + 1 if self.metric == "peak" else 1.0)
        after = select(accepted, moved, state)._replace(
            radius=xp.where(is_first, first_radius, radius),
            stretch=xp.where(is_first, 1.0, stretch),
            running=xp.where(accepted, ~is_done & (moved.blind < _MOST_BLIND_STEPS), ~is_stuck),
        )
        after = select(state.running, self._proposed(after), state)
        return after.trial - params, after

    def _proposed(self, state: NewtonState) -> NewtonState:
        xp, frame = state.point.__array_namespace__(), state.frame
        # At a saddle the slope vanishes, so the way out is along the negative curvature.
        side = xp.where((frame.slope * frame.escape).sum(axis=-1) < 0, -1.0, 1.0)
        pull = frame.slope + (side * (state.decrement < 1e-2))[:, None] * frame.escape
        damping = _damping(pull, frame.spans, state.radius)
        step = -pull / (1 + damping[:, None] * frame.spans**2)
        stretch = xp.where(damping > 0, 1.0, state.stretch)
        change = along(frame.basis, step)
        longest = abs(xp.where(np.array(self.logarithmic), change, 0.0)).max(axis=-1, initial=0.0)
        factor = xp.minimum(stretch, LOG_STRIDE / longest)
        # With nothing left to gain, measure again in place, now that the basis is better.
        factor = xp.where((state.decrement < _CREEPING) & ~frame.is_settled, 0.0, factor)
        modelled = step * xp.minimum(factor, 1.0)[:, None]
        promised = -((frame.slope + along(frame.hessian, modelled) / 2) * modelled).sum(axis=-1)
        return state._replace(
            trial=state.point + xp.where(state.running[:, None], factor[:, None] * change, 0.0),
            stretch=xp.where(damping > 0, 0.5, xp.maximum(factor, 0.5)),
            promised=promised,
            length=norm(modelled * frame.spans),
        )


def _adapted(
    state: NewtonState, ratio: Array, accepted: Array, exempt: Array
) -> tuple[Array, Array]:
    """The radius and stretch, from how well the last step kept its promise."""
    xp = ratio.__array_namespace__()
    overreached = ~accepted & (state.stretch > 1)
    radius = xp.where(ratio > 0.75, xp.maximum(state.radius, 3 * state.length), state.radius)
    radius = xp.where(ratio < 0.25, state.length / 2, radius)
    radius = xp.where(accepted, radius, state.length / 4)
    # On the wall of an exponential, each full step gains 1.26 promises and only a factor of e.
    is_timid = accepted & (ratio > 1.15) & (state.promised > 1)
    stretch = xp.where(is_timid, 2 * state.stretch, 1.0)
    return xp.where(overreached | exempt, state.radius, radius), stretch


def _damping(slope: Array, spans: Array, radius: Array) -> Array:
    """The Levenberg parameter that brings a step's length to the radius, by Hebden's iteration."""
    xp = slope.__array_namespace__()
    damping = xp.zeros_like(radius)
    for _ in range(10):
        shrunk = spans / (1 + damping[:, None] * spans**2)
        length = norm(slope * shrunk)
        is_long = length > 1.05 * radius
        if xp is np and not is_long.any():
            break
        rate = ((slope * shrunk / length[:, None]) ** 2 * spans * shrunk).sum(axis=-1)
        damping = xp.where(is_long, damping + (length / radius - 1) / rate, damping)
    return damping


def select(chosen: Array, first: Any, second: Any) -> Any:
    """Two trees of arrays merged fit by fit."""
    xp = chosen.__array_namespace__()
    if xp is np and chosen.all():
        return first
    return jax.tree.map(
        lambda a, b: xp.where(chosen.reshape((-1,) + (1,) * (a.ndim - 1)), a, b), first, second
    )
