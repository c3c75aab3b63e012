"""The step rule: Newton's method in a whitened basis, damped by a trust region.

It is an optax transformation over a leading axis of fits, with no branch on a value. So the same
code runs in NumPy on the host, where it compiles nothing, and under `jax.jit` on a device.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeVar

import jax
import numpy as np

from mle_jax.likelihood import LOG_STRIDE, is_single, rounding
from mle_jax.linalg import Whitening, along, initial_whitening, norm, squared, whiten
from mle_jax.results import Array

T = TypeVar("T")

# The decrement at which a fit is done, unless it is told otherwise.
EXACT = 1e-16
# Below this decrement, a step that fails to shrink it tenfold ends the search. Near a regular
# maximum steps do far better, and a runaway must not be followed until rounding takes over.
STAGNATION = 1e-4
# Below this decrement the point is as good as found, and only its curvature may be in doubt.
_CLOSE = 1e-9
# A search gives up after this many steps in a row that the Hessian could not guide.
_MOST_FLAT_STEPS = 25
# The longest step off a saddle, in the metric. Along a flat axis, rounding can pass for a saddle.
_ESCAPE = 100.0


class NewtonState(NamedTuple):
    """The best point so far, and the trial whose evaluation `update` takes next.

    Attributes:
        curvature: The derivatives at `point`, in a basis where the Hessian's eigenvalues are +-1.
        radius: How far the next step may go, in the rule's metric.
        stretch: A step multiplier that grows while the actual reduction exceeds the predicted.
        predicted_reduction: The fall in value that the quadratic model predicts for `trial`.
        length: How far `trial` is, in the rule's metric.
        flat_steps: Steps in a row for which the Hessian gave no guidance.
    """

    point: Array
    value: Array
    curvature: Whitening
    radius: Array
    stretch: Array
    trial: Array
    predicted_reduction: Array
    length: Array
    flat_steps: Array
    running: Array

    @property
    def decrement(self) -> Array:
        """g'H⁻¹g: the squared distance to the minimum, in standard errors."""
        return squared(self.curvature.gradient)


@dataclass(frozen=True)
class TrustRegionRule:
    """The step rule, as `init` and `update`. Derivatives come in `state.curvature.basis`.

    Attributes:
        logarithmic: Which coordinates are logarithms.
        tolerance: The decrement at which a fit is done.
        metric: What makes a step long. "peak" scales each coordinate by the largest curvature
            that it has shown, as Moré's Levenberg-Marquardt does; "relative" by its size.
        initial_radius: The first radius, as a share of a full step. Infinity tries Newton's own.
        resolution: The smallest scaled curvature that the derivatives can tell from zero.
        stagnation: The decrement below which slow progress ends the search.
    """

    logarithmic: tuple[bool, ...] = (False,)
    tolerance: float = EXACT
    metric: Literal["peak", "relative"] = "peak"
    initial_radius: float = np.inf
    resolution: float = 1e-24
    stagnation: float = STAGNATION

    def init(self, points: Array, bases: Array | None = None) -> NewtonState:
        xp = points.__array_namespace__()
        zero = xp.zeros_like(points.sum(axis=1))
        return NewtonState(
            point=points,
            value=zero + np.inf,
            curvature=initial_whitening(points, bases),
            radius=zero + np.inf,
            stretch=zero + 1,
            trial=points,
            predicted_reduction=zero,
            length=zero,
            flat_steps=zero,
            running=zero == 0,
        )

    def __call__(self, state: NewtonState, evaluate: Callable[..., Sequence[Array]]) -> NewtonState:
        """One step, with `evaluate(points, bases)` to evaluate the trials."""
        value, gradient, hessian = evaluate(state.trial, state.curvature.basis)
        return self.update(gradient, state, state.trial, value=value, hessian=hessian)[1]

    def update(
        self, gradient: Array, state: NewtonState, params: Array, *, value: Array, hessian: Array
    ) -> tuple[Array, NewtonState]:
        """Accept or reject `params`, the last trial, and propose the next."""
        xp = params.__array_namespace__()
        finite = xp.isfinite(value + squared(gradient) + hessian.sum(axis=(-2, -1)))
        is_first = xp.isinf(state.value)
        gain = state.value - value
        ratio = xp.where(finite, gain / state.predicted_reduction, -1.0)
        # Reject a tiny step whose actual reduction is ten times the predicted: that is rounding.
        is_better = (ratio > 1e-4) & ((ratio < 10) | (state.predicted_reduction > 1e-2))
        # Close to the minimum, the gradient still shows progress that rounding hides in the value.
        is_flatter = (state.decrement < 1e-3 + 10 * rounding(value) * is_single(value)) & (
            gain > -1e-5 - rounding(value)
        )
        is_flatter &= squared(gradient) < state.decrement / 4
        is_same = (params == state.point).all(axis=-1)
        accepted = finite & (is_first | is_better | is_flatter | is_same)

        curvature = whiten(
            state.curvature,
            xp.where(accepted[:, None], gradient, 0.0),
            xp.where(accepted[:, None, None], hessian, xp.eye(params.shape[1], dtype=params.dtype)),
            self.resolution,
            None
            if self.metric == "peak"
            else xp.where(np.array(self.logarithmic), 1.0, abs(params)),
        )
        moved = state._replace(point=params, value=value, curvature=curvature)
        is_close = moved.decrement < _CLOSE
        has_linear_axis = curvature.has_linear_axis | (is_close & (~curvature.is_settled | is_same))
        moved = moved._replace(flat_steps=xp.where(has_linear_axis, state.flat_steps + 1, 0))
        is_slow = ~is_first & (moved.decrement > state.decrement / 10)
        is_done = moved.decrement < xp.where(is_slow, self.stagnation, 0.0).clip(self.tolerance)
        is_done &= curvature.is_settled & (norm(curvature.escape) == 0)
        negligible = rounding(state.value) / 10 + _CLOSE * xp.minimum(state.decrement, 1.0)
        is_stuck = is_first | is_same | ~(state.predicted_reduction > negligible)

        radius, stretch = _adapted(state, ratio, accepted & ~is_same, is_flatter | is_same)
        first_radius = self.initial_radius * (
            norm(curvature.gradient) + 1 if self.metric == "peak" else 1.0
        )
        after = select(accepted, moved, state)._replace(
            radius=xp.where(is_first, first_radius, radius),
            stretch=xp.where(is_first, 1.0, stretch),
            running=xp.where(accepted, ~is_done & (moved.flat_steps < _MOST_FLAT_STEPS), ~is_stuck),
        )
        after = select(state.running, self._proposed(after), state)
        return after.trial - params, after

    def _proposed(self, state: NewtonState) -> NewtonState:
        """The state with its next trial: the damped Newton step, plus any escape from a saddle."""
        xp, curvature = state.point.__array_namespace__(), state.curvature
        damping = _damping(curvature.gradient, curvature.spans, state.radius)
        step = -curvature.gradient / (1 + damping[:, None] * curvature.spans**2)
        # At a saddle the gradient vanishes, so also go downhill along the negative curvature.
        escape_length = norm(curvature.escape * curvature.spans).clip(1e-30)
        reach = state.radius.clip(max=_ESCAPE) / escape_length
        is_uphill = ((curvature.gradient - step) * curvature.escape).sum(axis=-1) > 0
        reach = xp.where(is_uphill, -1, 1) * reach.clip(max=1.0) * (state.decrement < 1e-2)
        step += reach[:, None] * curvature.escape
        stretch = xp.where(damping > 0, 1.0, state.stretch)
        change = along(curvature.basis, step)
        longest = abs(xp.where(np.array(self.logarithmic), change, 0.0)).max(axis=-1, initial=0.0)
        factor = xp.minimum(stretch, LOG_STRIDE / longest)
        # If converged in a poor basis, take no step and evaluate the Hessian again in the new one.
        factor = xp.where((state.decrement < _CLOSE) & ~curvature.is_settled, 0.0, factor)
        modelled = step * xp.minimum(factor, 1.0)[:, None]
        predicted_reduction = -(
            (curvature.gradient + along(curvature.hessian, modelled) / 2) * modelled
        ).sum(axis=-1)
        return state._replace(
            trial=state.point + xp.where(state.running[:, None], factor[:, None] * change, 0.0),
            stretch=xp.where(damping > 0, 0.5, xp.maximum(factor, 0.5)),
            predicted_reduction=predicted_reduction,
            length=norm(modelled * curvature.spans),
        )


def _adapted(
    state: NewtonState, ratio: Array, accepted: Array, exempt: Array
) -> tuple[Array, Array]:
    """The new radius and stretch, from the ratio of actual to predicted reduction."""
    xp = ratio.__array_namespace__()
    overreached = ~accepted & (state.stretch > 1)
    radius = xp.where(ratio > 0.75, xp.maximum(state.radius, 3 * state.length), state.radius)
    radius = xp.where(ratio < 0.25, state.length / 2, radius)
    radius = xp.where(accepted, radius, state.length / 4)
    # On exp(x), Newton moves by 1 a step with actual / predicted = 1.26, so lengthen the step.
    is_too_short = accepted & (ratio > 1.15) & (state.predicted_reduction > 1)
    stretch = xp.where(is_too_short, 2 * state.stretch, 1.0)
    return xp.where(overreached | exempt, state.radius, radius), stretch


def _damping(gradient: Array, spans: Array, radius: Array) -> Array:
    """The Levenberg parameter that brings a step's length to the radius, by Hebden's iteration."""
    xp = gradient.__array_namespace__()
    damping = xp.zeros_like(radius)
    for _ in range(10):
        shrunk = spans / (1 + damping[:, None] * spans**2)
        length = norm(gradient * shrunk)
        is_long = length > 1.05 * radius
        if xp is np and not is_long.any():
            break
        rate = ((gradient * shrunk / length[:, None]) ** 2 * spans * shrunk).sum(axis=-1)
        damping = xp.where(is_long, damping + (length / radius - 1) / rate, damping)
    return damping


def select(chosen: Array, first: T, second: T) -> T:
    """Merge two trees of arrays, taking the `chosen` fits from the first."""
    xp = chosen.__array_namespace__()
    if xp is np and chosen.all():
        return first
    return jax.tree.map(
        lambda a, b: xp.where(chosen.reshape((-1,) + (1,) * (a.ndim - 1)), a, b), first, second
    )
