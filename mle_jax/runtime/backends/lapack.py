"""Calling LAPACK on one matrix at a time, because batched calls can deadlock on a CPU.

JAX splits a batch over XLA's thread pool and waits for the parts. The call itself may be running
on that pool, so as many calls at once as it has threads wait for each other forever.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax

from mle_jax.results import Array
from mle_jax.tracing import JaxprEqn, jaxprs

ROUTINES = {
    "cholesky",
    "eig",
    "eigh",
    "geqp3",
    "geqrf",
    "hessenberg",
    "householder_product",
    "lu",
    "ormqr",
    "qr",
    "schur",
    "svd",
    "triangular_solve",
    "tridiagonal",
    "tridiagonal_solve",
}


def has_batched_calls(eqns: Sequence[JaxprEqn]) -> bool:
    """Whether any equation, at any depth, gives LAPACK several matrices at once."""
    return any(math.prod(_batch_shape(eqn)) > 1 for eqn in jaxprs.equations(eqns))


def unbatched(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function with a loop in place of each batch. Take its derivatives first."""
    return jaxprs.transformed(function, _looped)


def _batch_shape(eqn: JaxprEqn) -> tuple[int, ...]:
    if eqn.primitive.name not in ROUTINES:
        return ()
    return max(map(jaxprs.shape, eqn.invars), key=len)[:-2]


def _looped(eqn: JaxprEqn, inputs: list[Array]) -> list[Array]:
    """A rule that applies each batched call of LAPACK to one matrix after another."""
    if not has_batched_calls([eqn]):
        return jaxprs.bind(eqn, inputs)
    if not (batch := _batch_shape(eqn)):
        return jaxprs.bind_through(eqn, inputs, _looped)
    flat = [jax.lax.collapse(array, 0, len(batch)) for array in inputs]
    results = jax.lax.map(lambda matrices: jaxprs.bind(eqn, matrices), flat)
    return [result.reshape(batch + result.shape[1:]) for result in results]
