"""Running the user's own optax optimizer on the mean negative log-likelihood."""

import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from mle_jax.data import Rows, Shuffled
from mle_jax.likelihood import Likelihood, Term
from mle_jax.results import Array, Floats, InputError, trees
from mle_jax.runtime import Block, Kernels, compiled, padded
from mle_jax.solvers.monitor import Monitor
from mle_jax.solvers.optimizers import (
    UNDRIVABLE,
    answer,
    nodes,
    on_plain_parameters,
    seeks_the_maximum,
)
from mle_jax.solvers.rule import NewtonState
from mle_jax.tracing import precision

_MOST_STEPS_A_CALL = 256
_BYTES_A_CALL = 2**24
_SECONDS_A_CALL = 0.25
_DEFAULT_STEPS = 1000
_DEFAULT_EPOCHS = 5
_MOST_PROBED_STEPS = 10_000

# Takes steps from (point, state), and returns them anew with the loss before each step.
Advance = Callable[[Any, int], tuple[Any, Floats]]


class Trained(NamedTuple):
    """Where an optimizer ended.

    Attributes:
        point: Its answer, or the last finite one if it blew up.
        seeks_the_maximum: Finds out whether it does, as one with weight decay does not.
    """

    point: Floats
    blew_up: bool
    seeks_the_maximum: Callable[[], bool]


def run_optimizer(
    likelihood: Likelihood,
    optimizer: optax.GradientTransformation,
    start: Floats,
    monitor: Monitor,
    rng: np.random.Generator,
    batch_size: int | None,
    max_steps: int | None,
) -> Trained:
    params = likelihood.parameters.free_tree(start)
    stepper = _Stepper(likelihood, on_plain_parameters(optimizer, params))
    rows, steps = likelihood.counts.rows, _DEFAULT_STEPS
    carry = stepper.begin(start)
    if batch_size is not None and batch_size < rows:
        advance = stepper.on_minibatches(carry, batch_size, rng)
        steps = max(steps, _DEFAULT_EPOCHS * rows // batch_size)
    elif stepper.can_hold_all_rows:
        advance = stepper.on_all_rows(carry)
    else:
        advance = stepper.from_the_host(carry)

    point, last, taken, moved_at, count = start, carry, 0, 0, 1
    steps = steps if max_steps is None else max_steps
    while taken < steps:
        began = time.monotonic()
        carry, losses = advance(carry, min(count, steps - taken))
        reached = np.asarray(carry[0], np.float64)
        if not (np.isfinite(reached).all() and np.isfinite(losses).all()):
            break
        taken, last = taken + len(losses), carry
        moved_at = moved_at if np.array_equal(reached, point.astype(carry[0].dtype)) else taken
        monitor.best = point = reached
        monitor.record(losses * likelihood.n)
        # Some optimizers wait between steps, but not for longer than they have run.
        if max_steps is None and 0 < moved_at < taken / 3:
            break
        # Short calls keep the progress bar alive and Ctrl-C prompt.
        if time.monotonic() - began < _SECONDS_A_CALL:
            count = min(2 * count, _MOST_STEPS_A_CALL)
    point = stepper.answer(last) if taken else start
    return Trained(point, last is not carry, partial(stepper.seeks_the_maximum, last, taken))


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

    def answer(self, carry: Any) -> Floats:
        tree = self.likelihood.parameters.free_tree
        run = self._compiled(lambda point, state: self._flat(answer(tree(point), state)), *carry)
        return np.asarray(run(*carry), np.float64)

    def seeks_the_maximum(self, carry: Any, steps: int) -> bool:
        if nodes(carry[1], NewtonState) or not steps:
            return True
        parameters = self.likelihood.parameters
        at = parameters.start, np.int32(min(steps, _MOST_PROBED_STEPS))

        def probe(point: Array, steps: Array) -> Array:
            return seeks_the_maximum(self.optimizer, parameters.free_tree(point), steps)

        return bool(compiled(probe, *at)(*at))

    def on_all_rows(self, carry: Any) -> Advance:
        terms = self.likelihood.terms
        # The loop is compiled for these rows anyway, so its blocks are sized to need no padding.
        depths = [
            -(-t.counts.rows // t.placement.rows_within(t.density.program.row_bytes()))
            for t in terms
        ]
        pairs = zip(terms, depths, strict=True)
        stacks = [_stacked(t, t.data.held, depth, -(-t.counts.rows // depth)) for t, depth in pairs]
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

        def value_fn(params: Any, **unused: Any) -> Array:
            if loss is None:
                raise InputError(
                    "This optimizer evaluates the loss itself, as a line search does, which needs "
                    "all rows in one process's memory. Leave out batch_size, or use the default."
                )
            return loss(self._flat(params))

        extra = {"value": packed[0], "grad": tree(packed[1:]), "value_fn": value_fn}
        if nodes(state, NewtonState):
            extra["hessian"] = jax.hessian(value_fn)(tree(point))
        updates, state = self.optimizer.update(extra["grad"], state, tree(point), **extra)
        return (point + self._flat(updates).astype(point.dtype), state), packed[0]

    def _flat(self, params: Any) -> Array:
        """JAX sorts the keys of a dict, and the free vector is in written order."""
        template = self.likelihood.parameters.template
        places = jax.tree.leaves(trees.with_leaves(template, itertools.count()))
        leaves = jax.tree.leaves(params)
        return jnp.concatenate([jnp.ravel(leaves[k]) for k in np.argsort(places)])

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
        try:
            return compiled(function, *example, dtype=self._dtype, device=self._device)
        except InputError:
            raise
        except UNDRIVABLE as error:
            raise InputError(
                "This optimizer cannot be driven by the loss, its gradient and the parameters. It "
                f"failed with {type(error).__name__}: {error}"
            ) from error

    @property
    def _dtype(self) -> np.dtype:
        return self.likelihood.dtype

    @property
    def _device(self) -> Any:
        return self.likelihood.placement.workers[0]


def _stacked(term: Term, rows: Rows, depth: int, size: int) -> Block:
    block = padded(rows, depth * size, term.density)
    return jax.tree.map(lambda array: array.reshape(depth, size, *array.shape[1:]), block)
