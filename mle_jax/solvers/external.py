"""Running the user's own optax optimizer on the mean negative log-likelihood."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from mle_jax.data import Rows, Shuffled
from mle_jax.likelihood import Likelihood, Term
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
        monitor.record(losses * likelihood.n)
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
        terms = self.likelihood.terms
        device = replace(self.likelihood.placement, devices=(self._device,))
        fits = device.holds(sum(term.blocks.data_bytes for term in terms))
        return is_local and fits and all(term.data.resident for term in terms)

    def begin(self, start: Floats) -> Any:
        point = start.astype(self._dtype)
        tree = self.likelihood.parameters.free_tree
        return self._compiled(lambda point: (point, self.optimizer.init(tree(point))), point)(point)

    def on_all_rows(self, carry: Any) -> Advance:
        terms = self.likelihood.terms
        stacks = [_stacked(t, t.data.held, t.blocks.count, t.blocks.size) for t in terms]
        with precision(self._dtype):
            stacks = jax.device_put(stacks, self._device)

        def step(carry: Any, stacks: list[Block], factors: Array, index: Array) -> Any:
            def total(kernel: str, point: Array) -> Array:
                def of_term(term: Term, stack: Block) -> Array:
                    each = jax.checkpoint(partial(self._run, kernel, term, point))
                    return jax.lax.map(each, stack).sum(axis=0)

                return factors @ jnp.stack(list(map(of_term, terms, stacks)))

            return self._update(carry, total("gradient", carry[0]), partial(total, "loss"))

        run = self._looped(step, carry, stacks, [term.scale for term in terms])
        return lambda carry, count: run(carry, stacks, count)

    def on_minibatches(self, carry: Any, size: int, rng: np.random.Generator) -> Advance:
        """Each term gives its share of a minibatch, and at least one row."""
        likelihood, terms = self.likelihood, self.likelihood.terms
        if likelihood.processes.size > 1 or likelihood.mode.gradient == "differences":
            raise InputError(
                "Minibatches need one process, and a function that JAX can differentiate. "
                "Leave batch_size out."
            )
        sizes = [max(1, round(size * t.counts.rows / likelihood.counts.rows)) for t in terms]
        step_bytes = np.dot(sizes, [term.density.program.row_bytes() for term in terms])
        depth = int(np.clip(_BYTES_A_CALL // step_bytes, 1, _MOST_STEPS_A_CALL))
        supplies = [(t, k, Shuffled(t.data, rng)) for t, k in zip(terms, sizes, strict=True)]

        def step(carry: Any, stacks: list[Block], factors: Array, index: Array) -> Any:
            blocks = jax.tree.map(lambda array: array[index], stacks)
            pairs = zip(terms, blocks, strict=True)
            parts = [self._run("gradient", term, carry[0], block) for term, block in pairs]
            return self._update(carry, factors @ jnp.stack(parts))

        def drawn(count: int) -> list[Block]:
            return [_stacked(t, supply.take(count * k), depth, k) for t, k, supply in supplies]

        example = [_stacked(t, supply.window[:1], depth, k) for t, k, supply in supplies]
        run = self._looped(
            step, carry, example, [t.scale * t.counts.rows / k for t, k, _ in supplies]
        )
        return lambda carry, count: run(carry, drawn(min(count, depth)), min(count, depth))

    def from_the_host(self, carry: Any) -> Advance:
        """One pass for each step, for rows that no single device holds."""
        dtype, examples = carry[0].dtype, self.likelihood.n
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
        self, step: Callable[..., Any], carry: Any, stacks: list[Block], scales: list[float]
    ) -> Callable[..., Any]:
        """`scales` turn the terms' sums over a step's rows into their sums over all rows."""
        dtype = carry[0].dtype
        factors = (np.array(scales) / self.likelihood.n).astype(dtype)

        def loop(carry: Any, stacks: list[Block], factors: Array, count: Array) -> Any:
            def body(index: Array, both: Any) -> Any:
                carry, loss = step(both[0], stacks, factors, index)
                return carry, both[1].at[index].set(loss)

            return jax.lax.fori_loop(0, count, body, (carry, jnp.zeros(_MOST_STEPS_A_CALL, dtype)))

        run = self._compiled(loop, carry, stacks, factors, np.int32(0))

        def call(carry: Any, stacks: list[Block], count: int) -> tuple[Any, Floats]:
            carry, losses = run(carry, stacks, factors, np.int32(count))
            return carry, np.asarray(losses, np.float64)[:count]

        return call

    def _run(self, kernel: str, term: Term, point: Array, block: Block) -> Array:
        kernels = Kernels(term.density.program, self.likelihood.mode.gradient)
        return getattr(kernels, kernel)(term.density.constants, block, point)

    def _compiled(self, function: Callable[..., Any], *example: Any) -> Callable[..., Any]:
        return compiled(function, *example, dtype=self._dtype, device=self._device)

    @property
    def _dtype(self) -> np.dtype:
        return self.likelihood.dtype

    @property
    def _device(self) -> Any:
        return self.likelihood.placement.workers[0]


def _stacked(term: Term, rows: Rows, depth: int, size: int) -> Block:
    block = padded(rows, depth * size, term.density)
    return jax.tree.map(lambda array: array.reshape(depth, size, *array.shape[1:]), block)
