"""How a density is called: in JAX under a trace, and from NumPy to NumPy in float64 otherwise."""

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
from mle_jax.tracing import precision, recently_made

P = ParamSpec("P")
ArrayFunction: TypeAlias = Callable[..., Array]
DrawSize: TypeAlias = int | tuple[int, ...] | None

# An attribute would not do as the mark: `functools.wraps` copies it to a user's own wrapper.
_guarded: WeakSet[ArrayFunction] = WeakSet()
_kernels = recently_made(256)


def evaluate(formula: ArrayFunction, /, *args: Array, **kwargs: Array) -> Array:
    """Call `formula(*args, **kwargs)`, with every argument an array of one floating type."""
    if traced := _tracers((formula, args, kwargs)):
        _check_real(args, kwargs)
        floating = [leaf for leaf in traced if jnp.issubdtype(leaf.dtype, jnp.floating)]
        convert = functools.partial(jnp.asarray, dtype=jnp.result_type(float, *floating))
        return formula(*map(convert, args), **{k: convert(v) for k, v in kwargs.items()})
    args, kwargs = _in_float64(args, kwargs)
    # The default device may be a TPU, which has no float64.
    host = Placement.of_host().devices[0]
    with jax.enable_x64(True), jax.default_device(host), jax.ensure_compile_time_eval():
        result = formula(*args, **kwargs)
    # A formula may close over a traced value.
    return result if isinstance(result, jax.core.Tracer) else np.array(result)[()]


def _tracers(tree: Any) -> list[Array]:
    return [leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.core.Tracer)]


def _check_real(args: tuple[Array, ...], kwargs: dict[str, Array]) -> None:
    if any(map(jnp.iscomplexobj, jax.tree.leaves((args, kwargs)))):
        raise InputError("mle.dist takes real numbers. Pass z.real, z.imag or abs(z).")


def _in_float64(args: tuple, kwargs: dict[str, Array]) -> tuple[tuple, dict[str, Array]]:
    """Copy the arguments as float64 arrays.

    They must be copies, because JAX remembers a float32 conversion of the user's own array object.
    """
    _check_real(args, kwargs)
    copy = functools.partial(np.array, dtype=np.float64)
    return tuple(map(copy, args)), {name: copy(value) for name, value in kwargs.items()}


def elementwise(formula: Callable[P, Array]) -> Callable[P, Array]:
    """Make a formula whose arguments are all numbers into a public function."""
    jitted = jax.jit(formula)

    @functools.wraps(formula)
    def call(*args: P.args, **kwargs: P.kwargs) -> Array:
        if _tracers((args, kwargs)):
            return evaluate(jitted, *args, **kwargs)
        leaves, structure = jax.tree.flatten(given := _in_float64(args, kwargs))

        def made() -> Kernel:
            return Kernel(lambda a, k: jitted(*a, **k), given, Placement.of_host().devices[0])

        with precision():
            kernel = _kernels((formula, structure, *map(np.shape, leaves)), made)
            return np.array(kernel.for_pass()(*given))[()]

    return guarded(call)


def guarded(formula: Callable[P, Array]) -> Callable[P, Array]:
    """Mark a formula whose derivatives are finite even where a probability is 0 or 1."""
    _guarded.add(formula)
    return formula


def is_guarded(formula: ArrayFunction) -> bool:
    """Whether `guarded` has marked this function."""
    return isinstance(formula, FunctionType) and formula in _guarded


def draw(sampler: ArrayFunction, key: Array, size: DrawSize, *parameters: Array) -> Array:
    """Call `sampler(key, *parameters)`, with the parameters broadcast to the sample's shape."""

    def broadcast(key: Array, *parameters: Array) -> Array:
        shape = jnp.broadcast_shapes(*(p.shape for p in parameters)) if size is None else size
        return sampler(key, *(jnp.broadcast_to(p, shape) for p in parameters))

    return evaluate(Partial(broadcast, key), *parameters)


def draw_quantiles(ppf: ArrayFunction, key: Array, size: DrawSize, *parameters: Array) -> Array:
    """Draw by inversion: apply the quantile function `ppf` to uniform numbers."""

    def sampler(key: Array, first: Array, *rest: Array) -> Array:
        above_zero = jnp.finfo(first.dtype).tiny
        return ppf(jax.random.uniform(key, first.shape, first.dtype, above_zero), first, *rest)

    return draw(sampler, key, size, *parameters)
