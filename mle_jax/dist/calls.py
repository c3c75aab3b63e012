"""How a formula is called: in JAX under a trace, and from NumPy to NumPy in float64 otherwise."""

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any, ParamSpec, TypeAlias
from weakref import WeakSet

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from mle_jax.results import Array, InputError
from mle_jax.runtime import Kernel, Placement
from mle_jax.tracing import recently_made

P = ParamSpec("P")
Formula: TypeAlias = Callable[..., Array]
Size: TypeAlias = int | tuple[int, ...] | None

_guarded: WeakSet[Formula] = WeakSet()
_kernels = recently_made(256)


def evaluate(formula: Formula, /, *args: Any, **kwargs: Any) -> Array:
    """`formula(*args, **kwargs)`, with every argument an array of one floating type."""
    leaves = jax.tree.leaves((formula, args, kwargs))
    if any(map(jnp.iscomplexobj, jax.tree.leaves((args, kwargs)))):
        raise InputError("mle.dist takes real numbers. Pass z.real, z.imag or abs(z).")
    traced = [leaf for leaf in leaves if isinstance(leaf, jax.core.Tracer)]
    if traced:
        floating = [leaf for leaf in traced if jnp.issubdtype(leaf.dtype, jnp.floating)]
        convert = functools.partial(jnp.asarray, dtype=jnp.result_type(float, *floating))
        return formula(*map(convert, args), **{k: convert(v) for k, v in kwargs.items()})
    # Copies, because JAX remembers a float32 conversion of the user's own array object.
    copy = functools.partial(np.array, dtype=np.float64)
    with jax.enable_x64(True), jax.ensure_compile_time_eval():
        result = formula(*map(copy, args), **{k: copy(v) for k, v in kwargs.items()})
    # A formula may close over a traced value.
    return result if isinstance(result, jax.core.Tracer) else np.array(result)[()]


def elementwise(formula: Callable[P, Array]) -> Callable[P, Array]:
    """Make a formula whose arguments are all numbers into a public function."""
    jitted = jax.jit(formula)

    def on_numbers(*args: Array, **kwargs: Array) -> Array:
        leaves, structure = jax.tree.flatten(given := (args, kwargs))
        if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
            return jitted(*args, **kwargs)

        def made() -> Kernel:
            return Kernel(lambda a, k: jitted(*a, **k), given, Placement.of_host().devices[0])

        return _kernels((formula, structure, *map(np.shape, leaves)), made).for_pass()(*given)

    @functools.wraps(formula)
    def call(*args: P.args, **kwargs: P.kwargs) -> Array:
        return evaluate(on_numbers, *args, **kwargs)

    return guarded(call)


def guarded(formula: Callable[P, Array]) -> Callable[P, Array]:
    """Mark a formula whose derivatives are finite even where a probability is 0 or 1."""
    _guarded.add(formula)
    return formula


def is_guarded(formula: Formula) -> bool:
    return isinstance(formula, FunctionType) and formula in _guarded


def draw(sampler: Formula, key: Array, size: Size, *parameters: Array) -> Array:
    """`sampler(key, *parameters)`, with the parameters broadcast to the shape of the sample."""

    def broadcast(key: Array, *parameters: Array) -> Array:
        shape = jnp.broadcast_shapes(*(p.shape for p in parameters)) if size is None else size
        return sampler(key, *(jnp.broadcast_to(p, shape) for p in parameters))

    return evaluate(Partial(broadcast, key), *parameters)


def draw_quantiles(ppf: Formula, key: Array, size: Size, *parameters: Array) -> Array:
    """A sample by inversion."""

    def sampler(key: Array, first: Array, *rest: Array) -> Array:
        above_zero = jnp.finfo(first.dtype).tiny
        return ppf(jax.random.uniform(key, first.shape, first.dtype, above_zero), first, *rest)

    return draw(sampler, key, size, *parameters)
