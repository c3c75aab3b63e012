"""Compiling each distinct program once, for one device."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from mle_jax.runtime import lapack
from mle_jax.runtime.loops import has_small_loops, with_fused_loops
from mle_jax.runtime.placement import Placement
from mle_jax.tracing import (
    FLOAT64,
    Program,
    can_run_in_numpy,
    detached,
    identity,
    jaxprs,
    precision,
    recently_made,
    run_in_numpy,
    trace,
    without_overflow,
)

# XLA refuses options that it does not know, so versions later than these get none.
_CPU_OPTIONS: dict[str, Any] = {}
_ONE_CORE: dict[str, Any] = {}
_QUICK_TO_COMPILE: dict[str, Any] = {}
if jax.__version_info__ < (0, 13):
    _CPU_OPTIONS["xla_cpu_prefer_vector_width"] = 512
    _ONE_CORE["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"
if jax.__version_info__ < (0, 11):
    # The older code generator compiles twice as fast, and its code runs up to a third slower.
    _QUICK_TO_COMPILE["xla_cpu_use_fusion_emitters"] = False
# A fused loop cannot call out to a library for its products.
_NO_LIBRARIES = {"xla_cpu_experimental_ynn_fusion_type": ""}

_executables = recently_made(64)


def compiled(
    function: Callable[..., Any],
    *example: Any,
    users: Any = None,
    dtype: np.dtype = FLOAT64,
    device: Any = None,
    runs_long: bool = False,
) -> Callable[..., Any]:
    """Like `jax.jit` for arguments shaped as in `example`, but safe for users' code.

    It runs at its own precision, is never stale, and reuses the code of any equal program.
    If it calls a function of the user's, pass that as `users`: its integers then never overflow.
    `runs_long` trades a slower compilation for faster code.
    """
    device = device or Placement.of_host().devices[0]
    with precision(dtype):
        traced, shapes = trace(function, *example, users=users)
        jaxpr, structure = traced.jaxpr, jax.tree.structure(shapes)
        inputs = [*jaxpr.constvars, *jaxpr.invars]
        constants = jax.device_put([detached(constant) for constant in traced.consts], device)

        def run(*values: Any) -> list[Any]:
            known = dict(zip(inputs, values, strict=True))
            rule = without_overflow([] if users is None else jaxpr.invars)
            return jaxprs.evaluate(jaxpr.eqns, known, jaxpr.outvars, rule)

        key = identity(traced, inputs)
        executable = _executables(
            key and (key, device, runs_long),
            lambda: lowered(run, [var.aval for var in inputs], device, runs_long=runs_long)(),
        )

    def call(*arguments: Any) -> Any:
        with precision(dtype):
            return jax.tree.unflatten(
                structure, executable(*constants, *jax.tree.leaves(arguments))
            )

    return call


def in_numpy(function: Callable[..., Any], arguments: Any, program: Program) -> Any:
    """A kernel of a program as a function that needs no compiling, or None if it cannot be."""
    if not can_run_in_numpy(program.as_written.eqns):
        return None
    traced = jax.make_jaxpr(function)(*arguments)
    return functools.partial(run_in_numpy, traced) if can_run_in_numpy(traced.eqns) else None


def lowered(
    function: Callable[..., Any],
    arguments: Any,
    device: Any,
    one_core: bool = False,
    runs_long: bool = False,
) -> Callable[[], Any]:
    """Trace `function` for one device and these shapes. Calling the result compiles it.

    `one_core` keeps XLA from splitting its loops over threads, for code that the workers run.
    """
    sharding = jax.sharding.make_single_device_sharding(device)
    abstract = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding), arguments
    )

    def traced(function: Callable[..., Any]) -> Any:
        return jax.jit(function, out_shardings=sharding).trace(*abstract)

    plain = traced(function)
    if device.platform != "cpu":
        return plain.lower().compile
    if lapack.has_batched_calls(plain.jaxpr.eqns):
        plain = traced(function := lapack.unbatched(function))
    options = (
        _CPU_OPTIONS | (_ONE_CORE if one_core else {}) | ({} if runs_long else _QUICK_TO_COMPILE)
    )
    compile_plain = functools.partial(plain.lower().compile, options)
    if not (_CPU_OPTIONS and has_small_loops(plain.jaxpr.eqns)):
        return compile_plain
    fused = traced(with_fused_loops(function)).lower()

    def compile_fused() -> Any:
        try:
            return fused.compile(options | _NO_LIBRARIES)
        except jax.errors.JaxRuntimeError:
            return compile_plain()  # XLA does not list the operations that it can fuse.

    return compile_fused
