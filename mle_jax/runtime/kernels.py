"""What is compiled: each quantity for one block of rows.

A kernel takes `(constants, block, point)`, and some a `basis` too. Those that sum over rows
return one vector, so that a call has one result to fetch.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp

from mle_jax.results import Array
from mle_jax.runtime.reductions import score_powers
from mle_jax.tracing import Program, jaxprs, marking_bad_indices, rounding_effects, with_short_forms

GradientMode: TypeAlias = Literal["reverse", "forward", "differences"]
Constants: TypeAlias = Sequence[Array]

# The `line` kernel takes this many points at once.
POINTS_A_LINE = 17
# Two log-densities that differ by less than this share differ by rounding alone.
_UNCHANGED = 1e-12
# The directions of a derivative that are taken at once may use this many bytes.
_TANGENT_BYTES_ON_CPU = 2**25
_TANGENT_BYTES_ON_ACCELERATOR = 2**29


class Block(NamedTuple):
    """A fixed number of rows. Padding repeats a real row at weight 0, so it is never NaN alone."""

    columns: tuple[Array, ...]
    weights: Array


@dataclass(frozen=True)
class Kernels:
    """The kernels of one program, with its first derivatives taken in one mode."""

    program: Program
    mode: GradientMode = "reverse"
    on_cpu: bool = True

    def rows(self, constants: Constants, block: Block, point: Array) -> Array:
        """Each row's log-density."""
        return _each_row(lambda row: self.program(constants, point, row, self._rule), block)

    def loss(self, constants: Constants, block: Block, point: Array) -> Array:
        """The weighted sum of negative log-densities."""
        return -jnp.sum(block.weights * self.rows(constants, block, point))

    def line(self, constants: Constants, block: Block, points: Array) -> Array:
        """The loss at each of several points. What depends on the rows alone is computed once."""
        loss = partial(self.loss, constants, block)
        return jax.lax.map(loss, points, batch_size=self._at_once(block))

    def gradient(self, constants: Constants, block: Block, point: Array) -> Array:
        """The loss, then its gradient."""
        return jnp.append(*self._with_gradient(partial(self.loss, constants, block), block, point))

    def hessian(self, constants: Constants, block: Block, point: Array, basis: Array) -> Array:
        """The loss, gradient and flat Hessian of `z -> loss(point + basis @ z)` at 0."""

        def loss(z: Array) -> Array:
            return self.loss(constants, block, point + basis @ z)

        whitened = partial(self._with_gradient, loss, block)
        (value, gradient), (_, hessian) = self._forward(whitened, jnp.zeros_like(point), block)
        return jnp.concatenate([value[None], gradient, hessian.ravel()])

    def scores(self, constants: Constants, block: Block, point: Array, basis: Array) -> Array:
        """Each row's gradient of the log-density, in the basis."""
        if self.mode == "reverse":
            score = jax.grad(self.program, argnums=1)
            return _each_row(lambda row: score(constants, point, row, self._rule), block) @ basis

        def rows(z: Array) -> Array:
            return self.rows(constants, block, point + basis @ z)

        return jnp.moveaxis(self._forward(rows, jnp.zeros_like(point), block)[1], 0, -1)

    def score_powers(self, constants: Constants, block: Block, point: Array, basis: Array) -> Array:
        """The sums of w s², w s⁴ and w² s⁴, for the scores s along each axis of the basis."""
        return score_powers(block.weights, self.scores(constants, block, point, basis).T)

    def rounding_effects(self, constants: Constants, block: Block, point: Array) -> Array:
        """The most that rounding changes the loss, and how much of it rests on extreme numbers."""
        return rounding_effects(self.program, constants, point, *block, self._rule)

    def bad_indices(self, constants: Constants, block: Block, point: Array) -> Array:
        """Whether each row's log-density rests on an index outside an array."""
        marking = marking_bad_indices(self.program, constants)
        plain = _each_row(lambda row: self.program(constants, point, row), block)
        marked = _each_row(lambda row: marking(point, row), block)
        return ~jnp.isclose(plain, marked, rtol=_UNCHANGED, atol=0, equal_nan=True)

    @property
    def _rule(self) -> jaxprs.EquationRule:
        """The rule for the program's equations. Only the reverse mode uses short forms."""
        is_short = self.mode == "reverse" and self.program.is_rewritten
        return with_short_forms if is_short else jaxprs.bind

    def _with_gradient(self, loss: Callable[[Array], Array], block: Block, point: Array) -> Array:
        if self.mode == "reverse":
            return jax.value_and_grad(loss)(point)
        return self._forward(loss, point, block)

    def _forward(self, function: Callable[[Array], Array], point: Array, block: Block) -> Array:
        """A function's value and its derivative along each axis, a few axes at a time."""
        at_once, axes = self._at_once(block), jnp.eye(len(point), dtype=point.dtype)

        def along(axis: Array) -> Array:
            return jax.jvp(function, (point,), (axis,))

        if at_once >= len(point):
            return jax.vmap(along, out_axes=(None, 0))(axes)
        return function(point), jax.lax.map(lambda axis: along(axis)[1], axes, batch_size=at_once)

    def _at_once(self, block: Block) -> int:
        """How many directions or points fit in memory together."""
        budget = _TANGENT_BYTES_ON_CPU if self.on_cpu else _TANGENT_BYTES_ON_ACCELERATOR
        return max(1, budget // (len(block.weights) * self.program.tangent_bytes()))


def _each_row(function: Callable[[Sequence[Array]], Array], block: Block) -> Array:
    return jax.vmap(function, axis_size=len(block.weights))(block.columns)


def unpacked(packed: Array, size: int) -> tuple[Array, Array, Array]:
    """The value, gradient and symmetric Hessian in results of the `hessian` kernel."""
    hessian = packed[..., 1 + size :].reshape(*packed.shape[:-1], size, size)
    return packed[..., 0], packed[..., 1 : 1 + size], (hessian + hessian.mT) / 2
