"""The compiled loops that take many steps of an optax optimizer at a call."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from types import ModuleType
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import optax

from mle_jax.data import Rows, Shuffled
from mle_jax.likelihood import BlockTerm, Likelihood, Term
from mle_jax.results import Array, Floats, InputError, trees
from mle_jax.runtime import Block, Kernels, compiled, padded
from mle_jax.solvers.newton.rule import NewtonState
from mle_jax.solvers.optax.optimizers import UNDRIVABLE, answer, nodes, seeks_the_maximum
from mle_jax.tracing import jaxprs, precision
from mle_jax.tracing.nodes import JaxprEqn

# A compiled loop has room for the losses of this many steps.
MOST_STEPS_A_CALL = 256
# These bound the memory of one call's minibatches, and of one block of all the rows.
_BYTES_A_CALL = 2**24
_BYTES_A_BLOCK = 2**27
_MOST_PROBED_STEPS = 10_000

# The free parameters as a tree like `init`, and the optimizer's state.
Carry: TypeAlias = tuple[Any, optax.OptState]
CarryAndLoss: TypeAlias = tuple[Carry, Array]
# This takes up to so many steps, and returns the new carry with the loss before each step.
Advance: TypeAlias = Callable[[Carry, int], tuple[Carry, Floats]]


@dataclass(frozen=True)
class Stepper:
    """An optimizer on the mean negative log-likelihood, on one device."""

    likelihood: Likelihood
    optimizer: optax.GradientTransformationExtraArgs

    @property
    def can_hold_all_rows(self) -> bool:
        terms = self.likelihood.terms
        device = replace(self.likelihood.placement, devices=(self._device,))
        fits = device.holds(sum(BlockTerm.like(term).blocks.data_bytes for term in terms))
        return self._can_compile_the_loss and fits and all(term.data.resident for term in terms)

    def begin(self, start: Floats) -> Carry:
        """The first carry, at a start in free coordinates."""
        params = self._tree(start.astype(self.likelihood.dtype))
        return self._compiled(lambda params: (params, self.optimizer.init(params)), params)(params)

    def point(self, params: Any) -> Floats:
        """The optimizer's tree of parameters as a free vector on the host."""
        return self._flat(jax.device_get(params), np).astype(np.float64)

    def answering(self, example: Carry) -> Callable[[Carry], Floats]:
        """A compiled function from a carry like `example` to the optimizer's estimate."""
        run = self._compiled(answer, *example)
        return lambda carry: self.point(run(*carry))

    def seeks_the_maximum(self, carry: Carry, steps: int) -> bool:
        """Whether the optimizer follows the gradient alone, with no decay, bound or mask."""
        if nodes(carry[1], NewtonState) or not steps:
            return True
        at = self._tree(self.likelihood.parameters.start), np.int32(min(steps, _MOST_PROBED_STEPS))
        probe = partial(seeks_the_maximum, self.optimizer)
        return bool(compiled(probe, *at, reads=self.optimizer)(*at))

    def on_all_rows(self, carry: Carry) -> Advance:
        """Step on all rows, which stay on the device."""
        terms = self.likelihood.terms
        with precision(self.likelihood.dtype):
            stacks = jax.device_put(list(map(_without_padding, terms)), self._device)

        def step(carry: Carry, stacks: list[Block], factors: Array, index: Array) -> CarryAndLoss:
            def total(of_block: Callable[..., Any], params: Any) -> Any:
                pairs = zip(terms, stacks, strict=True)
                parts = [_summed(partial(of_block, term, params), stack) for term, stack in pairs]
                return _weighted(factors, parts)

            def loss(term: Term, params: Any, block: Block) -> Array:
                # A line search differentiates this, and must not keep a record of every block.
                return jax.checkpoint(partial(self._loss, term))(params, block)

            return self._update(carry, total(self._value_and_grad, carry[0]), partial(total, loss))

        run = self._looped(step, carry, stacks, [term.scale for term in terms])
        return lambda carry, count: run(carry, stacks, count)

    def on_minibatches(self, carry: Carry, size: int, rng: np.random.Generator) -> Advance:
        """Step on minibatches. Each term gives its share of one, and at least one row."""
        likelihood, terms = self.likelihood, self.likelihood.terms
        if not self._can_compile_the_loss:
            raise InputError(
                "Minibatches need one process, and a function that JAX can differentiate. "
                "Leave batch_size out."
            )
        sizes = [max(1, round(size * t.counts.rows / likelihood.counts.rows)) for t in terms]
        step_bytes = np.dot(sizes, [term.density.program.row_bytes() for term in terms])
        depth = int(np.clip(_BYTES_A_CALL // step_bytes, 1, MOST_STEPS_A_CALL))
        supplies = [(t, k, Shuffled(t.data, rng)) for t, k in zip(terms, sizes, strict=True)]

        def step(carry: Carry, stacks: list[Block], factors: Array, index: Array) -> CarryAndLoss:
            pairs = zip(terms, jax.tree.map(lambda array: array[index], stacks), strict=True)
            parts = [self._value_and_grad(term, carry[0], block) for term, block in pairs]
            return self._update(carry, _weighted(factors, parts))

        def drawn(count: int) -> list[Block]:
            return [_stacked(t, supply.take(count * k), depth, k) for t, k, supply in supplies]

        example = [_stacked(t, supply.window[:1], depth, k) for t, k, supply in supplies]
        scales = [t.scale * t.counts.rows / k for t, k, _ in supplies]
        run = self._looped(step, carry, example, scales)
        return lambda carry, count: run(carry, drawn(min(count, depth)), min(count, depth))

    def from_the_host(self, carry: Carry) -> Advance:
        """Step with one pass from the host each time, for rows that no single device holds."""
        likelihood = self.likelihood
        update = self._compiled(self._update, carry, (np.zeros((), likelihood.dtype), carry[0]))

        def advance(carry: Carry, count: int) -> tuple[Carry, Floats]:
            totals = likelihood.value_and_grad(self.point(carry[0])[None])
            means = [total / likelihood.n for total in totals]
            value, gradient = (mean[0].astype(likelihood.dtype) for mean in means)
            return update(carry, (value, self._tree(gradient)))[0], means[0]

        return advance

    def _update(
        self, carry: Carry, evaluated: tuple[Array, Any], loss: Callable[[Any], Array] | None = None
    ) -> CarryAndLoss:
        """Take one step from a value and gradient. `loss` is for optimizers that call it."""
        (params, state), (value, gradient) = carry, evaluated

        def value_fn(params: Any, **unused: Any) -> Array:
            if loss is None:
                raise InputError(
                    "This optimizer evaluates the loss itself, as a line search does, which needs "
                    "all rows in one process's memory. Leave out batch_size, or use the default."
                )
            return loss(params)

        extra = {"value": value, "grad": gradient, "value_fn": value_fn}
        if nodes(state, NewtonState):
            extra["hessian"] = jax.hessian(value_fn)(params)
        updates, state = self.optimizer.update(gradient, state, params, **extra)
        return (optax.apply_updates(params, updates), state), value

    def _looped(
        self, step: Callable[..., Any], carry: Carry, stacks: list[Block], scales: list[float]
    ) -> Callable[..., Any]:
        """Compile a loop over `step`. `scales` turn sums over a step's rows into sums over all."""
        dtype = self.likelihood.dtype
        factors = (np.array(scales) / self.likelihood.n).astype(dtype)

        def loop(carry: Carry, stacks: list[Block], factors: Array, count: Array) -> CarryAndLoss:
            def body(index: Array, both: CarryAndLoss) -> CarryAndLoss:
                carry, loss = step(both[0], stacks, factors, index)
                return carry, both[1].at[index].set(loss)

            return jax.lax.fori_loop(0, count, body, (carry, jnp.zeros(MOST_STEPS_A_CALL, dtype)))

        run = self._compiled(loop, carry, stacks, factors, np.int32(0))

        def call(carry: Carry, stacks: list[Block], count: int) -> tuple[Carry, Floats]:
            carry, losses = run(carry, stacks, factors, np.int32(count))
            return carry, np.asarray(losses, np.float64)[:count]

        return call

    def _value_and_grad(self, term: Term, params: Any, block: Block) -> Any:
        """The loss of a block and its gradient, from a trace that is kept between fits.

        The loop around it is traced for every fit, since the optimizer may change.
        """
        kernels, arguments = self._kernels(term), (term.density.constants, block, params)

        def run(constants: Any, block: Block, params: Any) -> Any:
            if kernels.mode == "reverse":
                loss = partial(kernels.loss, constants, block)
                return jax.value_and_grad(partial(self._of_leaves, loss))(params)
            packed = kernels.gradient(constants, block, self._flat(params))
            return packed[0], self._tree(packed[1:])

        leaves = jax.tree.leaves(arguments)
        key = kernels, tuple(self._order), tuple(map(np.shape, leaves))
        traced = kernels.program.kernels(key, lambda: jax.make_jaxpr(run)(*arguments))
        value, *gradient = jaxprs.call(traced, leaves)
        return value, jax.tree.unflatten(jax.tree.structure(params), gradient)

    def _of_leaves(self, function: Callable[[Array], Array], params: Any) -> Array:
        """Call a function of the flat point on a tree, with the leaves in place of its slices.

        Through a slice, each leaf's gradient would be padded to the length of the whole point.
        """
        point, leaves = self._flat(params), jax.tree.leaves(params)
        parts = [leaves[position].ravel() for position in self._order]
        ends = itertools.accumulate(map(len, parts))
        slices = {(end - len(part), end): part for end, part in zip(ends, parts, strict=True)}

        def rule(eqn: JaxprEqn, inputs: list[Any]) -> list[Any]:
            if eqn.primitive.name == "slice" and inputs[0] is point:
                span = *eqn.params["start_indices"], *eqn.params["limit_indices"]
                if span in slices and jaxprs.shape(eqn.outvars[0]) == slices[span].shape:
                    return [slices[span]]
            return jaxprs.bind(eqn, inputs)

        return jaxprs.transformed(function, rule)(point)

    def _loss(self, term: Term, params: Any, block: Block) -> Array:
        return self._kernels(term).loss(term.density.constants, block, self._flat(params))

    def _kernels(self, term: Term) -> Kernels:
        on_cpu = not self.likelihood.placement.accelerated
        return Kernels(term.density.program, self.likelihood.mode.gradient, on_cpu)

    def _tree(self, point: Array) -> Any:
        return self.likelihood.parameters.free_tree(point)

    def _flat(self, params: Any, xp: ModuleType = jnp) -> Array:
        leaves = jax.tree.leaves(params)
        return xp.concatenate([xp.ravel(leaves[position]) for position in self._order])

    @cached_property
    def _order(self) -> list[int]:
        """The leaves' positions in written order, as the free vector has them. JAX sorts keys."""
        tree = self._tree(self.likelihood.parameters.start)
        return np.argsort(jax.tree.leaves(trees.with_leaves(tree, itertools.count()))).tolist()

    def _compiled(self, function: Callable[..., Any], *example: Any) -> Callable[..., Any]:
        try:
            where: Any = {"dtype": self.likelihood.dtype, "device": self._device}
            return compiled(function, *example, reads=self.optimizer, runs_long=True, **where)
        except InputError:
            raise
        except UNDRIVABLE as error:
            raise InputError(
                "This optimizer cannot be driven by the loss, its gradient and the parameters. It "
                f"failed with {type(error).__name__}: {error}"
            ) from error

    @property
    def _can_compile_the_loss(self) -> bool:
        likelihood = self.likelihood
        return likelihood.processes.size == 1 and likelihood.mode.gradient != "differences"

    @property
    def _device(self) -> jax.Device:
        return self.likelihood.placement.devices[0]


def _weighted(factors: Array, parts: list[Any]) -> Any:
    """The sum of some trees, each times its factor."""
    return jax.tree.map(lambda *each: sum(factors[k] * part for k, part in enumerate(each)), *parts)


def _summed(of_block: Callable[[Block], Any], stack: Block) -> Any:
    """The sum of a function over a stack of blocks."""
    first = of_block(jax.tree.map(lambda array: array[0], stack))
    if len(stack.weights) == 1:
        return first

    def add(total: Any, block: Block) -> Any:
        return optax.tree.add(total, of_block(block)), None

    return jax.lax.scan(add, optax.tree.zeros_like(first), stack)[0]


def _without_padding(term: Term) -> Block:
    """All of a term's rows, as a stack of blocks that are sized to leave little padding.

    The loop is compiled for these rows anyway, so its blocks can have any size.
    """
    rows = term.counts.rows
    depth = min(rows, -(-rows * term.density.program.row_bytes() // _BYTES_A_BLOCK))
    return _stacked(term, term.data.held, depth, -(-rows // depth))


def _stacked(term: Term, rows: Rows, depth: int, size: int) -> Block:
    """The rows as `depth` blocks of `size` rows, padded at the end."""
    block = padded(rows, depth * size, term.density)
    return jax.tree.map(lambda array: array.reshape(depth, size, *array.shape[1:]), block)
