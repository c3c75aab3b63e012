"""Compiling a long loop with a small body as one function.

On a CPU, XLA otherwise dispatches each operation of each step, which costs ten times the
arithmetic. It makes this change itself only for the very smallest bodies.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.experimental.xla_metadata import set_xla_metadata

from mle_jax.results import Array
from mle_jax.runtime.backends.lapack import ROUTINES
from mle_jax.tracing import JaxprEqn, jaxprs

# A shorter loop than this is not fused.
_FEWEST_STEPS = 64
# Nor is a loop whose body makes an array of more entries than this.
_LARGEST_ARRAY = 512
# XLA can run these only from its dispatcher.
_NEED_DISPATCH = (*ROUTINES, "scatter", "sort", "top_k", "fft", "conv_", "callback", "rng", "debug")


def has_small_loops(eqns: Sequence[JaxprEqn]) -> bool:
    """Whether any equation, at any depth, is a long loop with a small body."""
    return any(map(_is_small_loop, jaxprs.equations(eqns)))


def with_fused_loops(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function with such loops marked. Take its derivatives first."""
    return jaxprs.transformed(function, _marked)


def _is_small_loop(eqn: JaxprEqn) -> bool:
    if eqn.primitive.name != "scan" or eqn.params["length"] < _FEWEST_STEPS:
        return False
    body = eqn.params["jaxpr"]
    inner = jaxprs.equations(body.eqns)
    # Results that are stacked may be copied at every step.
    stacks = [jaxprs.shape(var) for var in eqn.outvars] != [aval.shape for aval in body.out_avals]
    return not stacks and not any(
        any(word in each.primitive.name for word in _NEED_DISPATCH)
        or any(jaxprs.size(var) > _LARGEST_ARRAY for var in each.outvars)
        for each in inner
    )


def _marked(eqn: JaxprEqn, inputs: list[Array]) -> list[Array]:
    """A rule that wraps each such loop in a call that XLA compiles as one function."""
    if not _is_small_loop(eqn):
        is_around = has_small_loops([eqn])
        return jaxprs.bind_through(eqn, inputs, _marked) if is_around else jaxprs.bind(eqn, inputs)
    # The call is traced first, so that it alone gets the mark and not the operations inside it.
    call = jax.make_jaxpr(jax.jit(lambda *values: jaxprs.bind(eqn, list(values))))(*inputs).eqns[-1]
    with set_xla_metadata(xla_cpu_small_call="true", inlineable="false"):
        return call.primitive.bind(*inputs, **call.params)
