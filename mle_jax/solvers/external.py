"""Running the user's own optax optimizer on the mean negative log-likelihood."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from mle_jax.data import Rows, Shuffled
from mle_jax.likelihood import Likelihood
from mle_jax.results import Array, Floats, InputError, trees
from mle_jax.runtime import Block, Kernels, compiled, padded
from mle_jax.solvers.monitor import Monitor
from mle_jax.solvers.rule import NewtonState
from mle_jax.tracing import precision

_MOST_STEPS_A_CALL = 256
_BYTES_A_CALL = 2**24
_SECONDS_A_CALL = 0.25
_DEFAULT_STEPS = 1000
_DEFAULT_EPOCHS = 5

# Takes steps from (point, state), and returns them anew with the loss before each step.
Advance = Callable[[Any, int], tuple[Any, Floats]]


def run_optimizer(
    likelihood: Likelihood,
    optimizer: optax.GradientTransformation,
    start: Floats,
    monitor: Monitor,
    rng: np.random.Generator,
    batch_size: int | None,
    max_steps: int | None,
) -> Floats:
    """The point after `max_steps` steps, or the last finite one if the optimizer blew up."""
    stepper = _Stepper(likelihood, optax.with_extra_args_support(optimizer))
    rows, steps = likelihood.counts.rows, _DEFAULT_STEPS
    carry = stepper.begin(start)
    if batch_size is not None and batch_size < rows:
        advance = stepper.on_minibatches(carry, batch_size, rng)
        steps = max(steps, _DEFAULT_EPOCHS * rows // batch_size)
    elif stepper.can_hold_all_rows:
        advance = stepper.on_all_rows(carry)
    else:
        advance = stepper.from_the_host(carry)

    point, left, count = start, steps if max_steps is None else max_steps, 1
    while left:
        began = time.monotonic()
        carry, losses = advance(carry, min(count, left))
        reached = np.asarray(carry[0], np.float64)
        if not (np.isfinite(reached).all() and np.isfinite(losses).all()):
            break
        left -= len(losses)
        is_still = len(losses) > 8 and np.ptp(losses) == 0 and np.array_equal(reached, point)
        monitor.best = point = reached
        monitor.record(losses * likelihood.counts.examples)
        if is_still and max_steps is None:
            break
        # Short calls keep the progress bar alive and Ctrl-C prompt.
        if time.monotonic() - began < _SECONDS_A_CALL:
            count = min(2 * count, _MOST_STEPS_A_CALL)
    return point


def _is_newton(node: Any) -> bool:
    return isinstance(node, NewtonState)


@dataclass(frozen=True)
class _Stepper:
    likelihood: Likelihood
    optimizer: optax.GradientTransformationExtraArgs

    @property
    def can_hold_all_rows(self) -> bool:
        is_local = (
            self.likelihood.processes.size == 1 and self.likelihood.mode.gradient != "differences"
        )
        return is_local and self.likelihood.blocks.dataset.resident is not None

    def begin(self, start: Floats) -> Any:
        point = start.astype(self.likelihood.density.program.dtype)
        tree = self.likelihood.parameters.free_tree
        return self._compiled(lambda point: (point, self.optimizer.init(tree(point))), point)(point)

    def on_all_rows(self, carry: Any) -> Advance:
        blocks, counts = self.likelihood.blocks, self.likelihood.counts
        stack = self._stacked(blocks.dataset.held, blocks.count, blocks.size)
        with precision(self.likelihood.density.program.dtype):
            stack = jax.device_put(stack, blocks.workers[0])

        def step(carry: Any, stack: Block, weight: Array, index: Array) -> Any:
            def total(kernel: Callable[..., Array], point: Array) -> Array:
                each = jax.checkpoint(lambda block: kernel(self._constants, block, point))
                return jax.lax.map(each, stack).sum(axis=0) / weight

            packed = total(self._kernels.gradient, carry[0])
            return self._update(carry, packed, lambda point: total(self._kernels.loss, point))

        run = self._looped(step, carry, stack, counts.weight)
        return lambda carry, count: run(carry, stack, count)

    def on_minibatches(self, carry: Any, size: int, rng: np.random.Generator) -> Advance:
        likelihood = self.likelihood
        if likelihood.processes.size > 1 or likelihood.mode.gradient == "differences":
            raise InputError(
                "Minibatches need one process, and a function that JAX can differentiate. "
                "Leave batch_size out."
            )
        row_bytes = likelihood.density.program.row_bytes()
        depth = int(np.clip(_BYTES_A_CALL // (size * row_bytes), 1, _MOST_STEPS_A_CALL))
        supply = Shuffled(likelihood.blocks.dataset, rng)

        def step(carry: Any, stack: Block, weight: Array, index: Array) -> Any:
            block = jax.tree.map(lambda array: array[index], stack)
            return self._update(
                carry, self._kernels.gradient(self._constants, block, carry[0]) / weight
            )

        def stack(count: int) -> Block:
            return self._stacked(supply.take(count * size), depth, size)

        weight = likelihood.counts.weight * size / likelihood.counts.rows
        example = self._stacked(supply.window[:1], depth, size)
        run = self._looped(step, carry, example, weight)
        return lambda carry, count: run(carry, stack(min(count, depth)), min(count, depth))

    def from_the_host(self, carry: Any) -> Advance:
        """One pass for each step, for rows that no single device holds."""
        dtype, examples = carry[0].dtype, self.likelihood.counts.examples
        update = self._compiled(self._update, carry, np.zeros(len(carry[0]) + 1, dtype))

        def advance(carry: Any, count: int) -> tuple[Any, Floats]:
            packed = (
                np.append(*self.likelihood.value_and_grad(np.asarray(carry[0], np.float64)[None]))
                / examples
            )
            return update(carry, packed.astype(dtype))[0], packed[:1]

        return advance

    def _update(
        self, carry: Any, packed: Array, loss: Callable[[Array], Array] | None = None
    ) -> Any:
        """One step, from the loss and its gradient. The optimizer sees a tree like `init`."""
        point, state = carry
        tree = self.likelihood.parameters.free_tree
        # JAX sorts the keys of a dict, and the free vector is in written order.
        order = np.argsort(trees.ravel(jax.tree.leaves(tree(np.arange(len(point))))))

        def flat(params: Any) -> Array:
            return trees.ravel(jax.tree.leaves(params), jnp)[order]

        def value_fn(params: Any, **unused: Any) -> Array:
            if loss is None:
                raise InputError(
                    "This optimizer evaluates the loss itself, as a line search does, which needs "
                    "all rows in one process's memory. Leave out batch_size, or use the default."
                )
            return loss(flat(params))

        extra = {"value": packed[0], "grad": tree(packed[1:]), "value_fn": value_fn}
        if any(map(_is_newton, jax.tree.leaves(state, is_leaf=_is_newton))):
            extra["hessian"] = jax.hessian(value_fn)(tree(point))
        updates, state = self.optimizer.update(extra["grad"], state, tree(point), **extra)
        return (point + flat(updates).astype(point.dtype), state), packed[0]

    def _looped(
        self, step: Callable[..., Any], carry: Any, stack: Block, weight: float
    ) -> Callable[..., Any]:
        dtype = carry[0].dtype

        def loop(carry: Any, stack: Block, weight: Array, count: Array) -> Any:
            def body(index: Array, both: Any) -> Any:
                carry, loss = step(both[0], stack, weight, index)
                return carry, both[1].at[index].set(loss)

            return jax.lax.fori_loop(0, count, body, (carry, jnp.zeros(_MOST_STEPS_A_CALL, dtype)))

        run = self._compiled(loop, carry, stack, dtype.type(weight), np.int32(0))

        def call(carry: Any, stack: Block, count: int) -> tuple[Any, Floats]:
            carry, losses = run(carry, stack, dtype.type(weight), np.int32(count))
            return carry, np.asarray(losses, np.float64)[:count]

        return call

    def _stacked(self, rows: Rows, depth: int, size: int) -> Block:
        block = padded(rows, depth * size, self.likelihood.density)
        return jax.tree.map(lambda array: array.reshape(depth, size, *array.shape[1:]), block)

    def _compiled(self, function: Callable[..., Any], *example: Any) -> Callable[..., Any]:
        dtype, device = self.likelihood.density.program.dtype, self.likelihood.blocks.workers[0]
        return compiled(function, *example, dtype=dtype, device=device)

    @property
    def _kernels(self) -> Kernels:
        return Kernels(self.likelihood.density.program, self.likelihood.mode.gradient)

    @property
    def _constants(self) -> list[Any]:
        return self.likelihood.density.constants
