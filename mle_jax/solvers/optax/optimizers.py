"""What differs among optax's optimizers: what they step, what they answer, and what they seek."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from mle_jax.results import Array

# What an optimizer may raise when it is traced with arguments that it was not made for.
UNDRIVABLE = (TypeError, ValueError, AttributeError, LookupError, AssertionError)
# The probe starts this far out, which is outside any box that parameters are projected on.
_FAR = 1e6


def on_plain_parameters(
    optimizer: optax.GradientTransformation, params: Any
) -> optax.GradientTransformationExtraArgs:
    """The optimizer with extra keywords allowed, and any slow weights moved into its state."""
    optimizer = optax.with_extra_args_support(optimizer)
    pair = optax.LookaheadParams(params, params)
    try:
        is_lookahead = isinstance(jax.eval_shape(optimizer.init, pair), optax.LookaheadState)
    except UNDRIVABLE:
        is_lookahead = False
    if not is_lookahead:
        return optimizer

    def init(params: Any) -> Any:
        both = optax.LookaheadParams(params, params)
        return optimizer.init(both), both

    def update(gradient: Any, state: optax.OptState, params: Any = None, **extra: Any) -> Any:
        updates, inner = optimizer.update(gradient, *state, **extra)
        return updates.fast, (inner, optax.apply_updates(state[1], updates))

    return optax.GradientTransformationExtraArgs(init, update)


def answer(params: Any, state: optax.OptState) -> Any:
    """The optimizer's estimate, which for those that average is not the point that they step."""
    for node in nodes(state, (optax.LookaheadParams, optax.contrib.ScheduleFreeState)):
        if isinstance(node, optax.LookaheadParams):
            return node.slow
        return optax.contrib.schedule_free_eval_params(node, params)
    return params


def nodes(state: optax.OptState, kinds: type | tuple[type, ...]) -> list[Any]:
    """The parts of an optimizer's state that are of these types."""
    parts = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, kinds))
    return [node for node in parts if isinstance(node, kinds)]


def seeks_the_maximum(optimizer: optax.GradientTransformation, params: Any, steps: Array) -> Array:
    """Whether every entry follows its gradient and nothing else, over so many steps.

    Without a gradient, weight decay and projections change the distance between two points. With
    one, a frozen entry stays where it is.
    """

    def end(probe: tuple[Array, Array, Array]) -> Array:
        *levels, count = probe
        start, gradient = (jax.tree.map(lambda p, k=k: 0 * p + k, params) for k in levels)

        def loss(point: Any, **unused: Any) -> Array:
            return optax.tree.vdot(gradient, point)

        def step(_: Array, carry: Any) -> Any:
            extra = {"value": 1 + abs(loss(carry[0])), "grad": gradient, "value_fn": loss}
            updates, state = optimizer.update(gradient, carry[1], carry[0], **extra)
            return optax.apply_updates(carry[0], updates), state

        reached = jax.lax.fori_loop(0, count, step, (start, optimizer.init(start)))[0]
        return jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(reached)])

    starts, gradients = _FAR * jnp.array([1.0, -1, 1, -1, 1]), jnp.array([0.0, 0, 1, 1, 1])
    counts = jnp.array([steps, steps, 3, 3, steps])
    above, below, *soon, pushed = jax.lax.map(end, (starts, gradients, counts))
    # An optimizer that estimates its step size is NaN with no gradient, and overflows with one.
    distance = jnp.where(jnp.isnan(above), soon[0] - soon[1], above - below)
    return ((abs(distance / (2 * _FAR) - 1) < 1e-9) & (pushed != above)).all()
