"""Calls of functions that have their own derivative rules, which a rewrite must keep."""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import JaxprEqn
from jax.lax import stop_gradient

from mle_jax.tracing import jaxprs
from mle_jax.tracing.jaxprs import Rule


def bind_keeping_rules(eqn: JaxprEqn, inputs: list[Any], rule: Rule) -> list[Any]:
    """Apply one call, with `rule` inside its body and inside any derivative rule of its own."""
    if (name := eqn.primitive.name) not in ("custom_jvp_call", "custom_vjp_call"):
        return jaxprs.bind_through(eqn, inputs, rule)
    # A rule gives no derivative in what its function closes over, which comes first.
    closed = eqn.params["num_consts"]
    moves = [k >= closed and jaxprs.is_inexact(atom) for k, atom in enumerate(eqn.invars)]

    def value(floats: list[Any], others: list[Any]) -> list[Any]:
        return jaxprs.bind_through(eqn, _merged(moves, floats, others), rule)

    def original(others: list[Any]) -> Callable[[list[Any]], list[Any]]:
        return lambda floats: jaxprs.bind(eqn, _merged(moves, floats, stop_gradient(others)))

    def forward(floats: list[Any], others: list[Any], tangents: list[Any]) -> Any:
        return jax.jvp(original(others), (floats,), (tangents,))

    def backward(floats: list[Any], others: list[Any], cotangents: list[Any]) -> Any:
        return jax.vjp(original(others), floats)[1](cotangents)[0], None

    if name == "custom_jvp_call":
        function: Any = jax.custom_jvp(value)
        function.defjvp(lambda at, tangents: jaxprs.transformed(forward, rule)(*at, tangents[0]))
    else:
        function = jax.custom_vjp(value)
        function.defvjp(
            lambda *at: (function(*at), at),
            lambda at, cotangents: jaxprs.transformed(backward, rule)(*at, cotangents),
        )
    pairs = list(zip(inputs, moves, strict=True))
    return function([x for x, move in pairs if move], [x for x, move in pairs if not move])


def _merged(is_first: list[bool], firsts: list[Any], seconds: list[Any]) -> list[Any]:
    sources = {True: iter(firsts), False: iter(seconds)}
    return [next(sources[each]) for each in is_first]
