"""Functions other than densities, traced afresh for each use and compiled at most once."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from mle_jax.runtime.backends.kernel import Kernel
from mle_jax.runtime.placement import Placement
from mle_jax.tracing import (
    FLOAT64,
    identity,
    jaxprs,
    precision,
    recently_made,
    trace,
    without_overflow,
)

_kernels = recently_made(64)


def compiled(
    function: Callable[..., Any],
    *example: Any,
    users: Callable[..., Any] | None = None,
    reads: object = None,
    dtype: np.dtype = FLOAT64,
    device: jax.Device | None = None,
    runs_long: bool = False,
) -> Callable[..., Any]:
    """The function as under `jax.jit`, for arguments shaped as in `example`.

    It runs at its own precision, is traced afresh, and shares the kernel of any equal program.
    If it calls a function of the user's, pass that as `users`: its integers then never overflow.
    `reads` is any other object of the user's that it runs, which must not be stale either.
    `runs_long` compiles it at once, and trades a slower compilation for faster code.
    """
    device = device or Placement.of_host().devices[0]
    with precision(dtype):
        traced, shapes = trace(function, *example, users=users or reads)
        jaxpr, structure = traced.jaxpr, jax.tree.structure(shapes)
        inputs = [*jaxpr.constvars, *jaxpr.invars]
        constants = jax.device_put(list(map(jaxprs.detached, traced.consts)), device)
        key = identity(traced), device, runs_long
    rule_inputs = [] if users is None else jaxpr.invars

    def run(*values: Any) -> list[Any]:
        known = dict(zip(inputs, values, strict=True))
        return jaxprs.evaluate(jaxpr.eqns, known, jaxpr.outvars, without_overflow(rule_inputs))

    shapes = [var.aval for var in inputs]
    kernel = _kernels(key, lambda: Kernel(run, shapes, device, dtype, runs_long=runs_long))

    def call(*arguments: Any) -> Any:
        with precision(dtype):
            results = kernel.for_pass(compiles=runs_long)(*constants, *jax.tree.leaves(arguments))
        return jax.tree.unflatten(structure, results)

    return call
