"""`newton()`: the step rule for a plain optax loop over any pytree."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from mle_jax.results import Array
from mle_jax.solvers.newton.rule import NewtonState, TrustRegionRule


class Newton(optax.GradientTransformationExtraArgs):
    """The type of the default optimizer, by which `fit` knows to step it on the host."""


def newton() -> Newton:
    """The default optimizer: Newton's method, whitened and damped, as an optax transformation.

    With gradient g, Hessian H and a diagonal metric D, it steps by `-(|H| + damping * D)⁻¹ g`.
    It remembers the best point, so a step that made things worse is undone by the next update.
    In a loop of your own, pass the loss and its Hessian, as `jax.hessian` returns it:
    `update(grads, state, params, value=loss, hessian=hessian)`.

    Returns:
        An optax transformation. Passing it to `fit` as `optimizer` is the same as passing none.

    Examples:
        The loss of a Poisson count of 3 is least at a log rate of log(3) = 1.0986.

        >>> def loss(log_rate):
        ...     return jnp.exp(log_rate) - 3 * log_rate
        >>> optimizer = mle.newton()
        >>> @jax.jit
        ... def step(params, state):
        ...     value, grads = jax.value_and_grad(loss)(params)
        ...     hessian = jax.hessian(loss)(params)
        ...     updates, state = optimizer.update(
        ...         grads, state, params, value=value, hessian=hessian
        ...     )
        ...     return params + updates, state
        >>> params = jnp.zeros(())
        >>> state = optimizer.init(params)
        >>> for _ in range(10):
        ...     params, state = step(params, state)
        >>> round(float(params), 3)
        1.099
    """
    rule = TrustRegionRule()

    def init(params: Any) -> NewtonState:
        return rule.init(ravel_pytree(params)[0][None])

    def update(
        updates: Any, state: NewtonState, params: Any, *, value: Array, hessian: Any, **unused: Any
    ) -> tuple[Any, NewtonState]:
        point, unravel = ravel_pytree(params)
        sizes = [jnp.size(leaf) for leaf in jax.tree.leaves(params)]
        blocks = iter(jax.tree.leaves(hessian))
        matrix = jnp.block([[jnp.reshape(next(blocks), (m, n)) for n in sizes] for m in sizes])
        basis = state.curvature.basis
        step, state = rule.update(
            ravel_pytree(updates)[0] @ basis,
            state,
            point[None],
            value=jnp.reshape(value, 1),
            hessian=basis.mT @ matrix @ basis,
        )
        return unravel(step[0]), state

    return Newton(init, update)  # type: ignore[arg-type, unused-ignore]
