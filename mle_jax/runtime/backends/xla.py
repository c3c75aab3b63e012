"""Compiling a function with XLA for one device, with the options and rewrites that suit a CPU."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from mle_jax.runtime.backends import lapack
from mle_jax.runtime.backends.loops import has_small_loops, with_fused_loops

# XLA refuses options that it does not know, so versions later than these get none.
_CPU_OPTIONS: dict[str, int | str] = {}
_ONE_CORE: dict[str, int | str] = {}
_QUICK_TO_COMPILE: dict[str, int | str] = {}
if jax.__version_info__ < (0, 13):
    _CPU_OPTIONS["xla_cpu_prefer_vector_width"] = 512
    _ONE_CORE["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"
if jax.__version_info__ < (0, 11):
    # The older code generator compiles twice as fast, and its code runs up to a third slower.
    _QUICK_TO_COMPILE["xla_cpu_use_fusion_emitters"] = False
# A fused loop cannot call out to a library for its products.
_NO_LIBRARIES = {"xla_cpu_experimental_ynn_fusion_type": ""}


def lowered(
    function: Callable[..., Any],
    arguments: Any,
    device: jax.Device,
    one_core: bool = False,
    runs_long: bool = False,
) -> Callable[[], Any]:
    """Trace `function` for one device and these shapes. Calling the result compiles it.

    `one_core` keeps XLA from splitting its loops over threads, for code that the workers run.
    `runs_long` trades a slower compilation for faster code.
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
    options = _CPU_OPTIONS | (_ONE_CORE if one_core else {})
    options |= {} if runs_long else _QUICK_TO_COMPILE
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
