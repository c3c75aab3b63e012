"""Calls of functions that have their own derivative rules, which a rewrite must keep."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.custom_derivatives import SymbolicZero

from mle_jax.results import Array
from mle_jax.tracing import jaxprs
from mle_jax.tracing.jaxprs import EquationRule
from mle_jax.tracing.nodes import JaxprEqn

# This holds some of a call's inputs, by their positions.
_Inputs = dict[int, Array]


def bind_keeping_rules(eqn: JaxprEqn, inputs: list[Array], rule: EquationRule) -> list[Array]:
    """Apply one call, with `rule` inside its body and inside any derivative rule of its own.

    Only the inputs that move are differentiated, since a rule may have no derivative in the others.
    """
    if (name := eqn.primitive.name) not in ("custom_jvp_call", "custom_vjp_call"):
        return jaxprs.bind_through(eqn, inputs, rule)

    def value(*at: Array) -> list[Array]:
        return jaxprs.bind_through(eqn, list(at), rule)

    def original(others: _Inputs) -> Callable[[_Inputs], list[Array]]:
        return lambda moving: jaxprs.bind(eqn, [(others | moving)[k] for k in range(len(inputs))])

    def pushed(moving: _Inputs, others: _Inputs, tangents: _Inputs) -> Any:
        return jax.jvp(original(others), (moving,), (tangents,))

    def pulled(moving: _Inputs, others: _Inputs, cotangents: list[Array]) -> _Inputs:
        return jax.vjp(original(others), moving)[1](cotangents)[0]

    def jvp(at: tuple[Array, ...], tangents: tuple[Array, ...]) -> Any:
        moves = [not isinstance(each, SymbolicZero) for each in tangents]
        return jaxprs.transformed(pushed, rule)(*_split(at, moves), _split(tangents, moves)[0])

    def forward(*at: Any) -> Any:
        values = [each.value for each in at]
        return function(*values), _split(values, [each.perturbed for each in at])

    def backward(at: tuple[_Inputs, _Inputs], cotangents: list[Array]) -> tuple[Array, ...]:
        dense = list(map(_as_array, cotangents))
        return tuple(map(jaxprs.transformed(pulled, rule)(*at, dense).get, range(len(inputs))))

    if name == "custom_jvp_call":
        function: Any = jax.custom_jvp(value)
        function.defjvp(jvp, symbolic_zeros=True)
    else:
        function = jax.custom_vjp(value)
        function.defvjp(forward, backward, symbolic_zeros=True)
    return function(*inputs)


def _as_array(cotangent: Array | SymbolicZero) -> Array:
    is_symbolic = isinstance(cotangent, SymbolicZero)
    return np.zeros(cotangent.shape, cotangent.dtype) if is_symbolic else cotangent


def _split(inputs: Sequence[Array], moves: list[bool]) -> tuple[_Inputs, _Inputs]:
    """The inputs that move, and the others."""
    moving = {k: each for k, each in enumerate(inputs) if moves[k]}
    return moving, {k: each for k, each in enumerate(inputs) if k not in moving}
