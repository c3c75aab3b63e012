"""Finding the program of a trace among those met before, so that its compiled code is reused."""

from collections import deque
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp

from mle_jax.results import Array
from mle_jax.tracing import jaxprs
from mle_jax.tracing.jaxprs import EquationRule, Jaxpr, detached
from mle_jax.tracing.nodes import Var
from mle_jax.tracing.program import NOT_DIFFERENTIABLE, Program
from mle_jax.tracing.reuse.caches import recently_made
from mle_jax.tracing.reuse.forms import form_of, identity, mark
from mle_jax.tracing.reuse.lifting import (
    Pattern,
    evaluate_lifted,
    lifted_constants,
    patterns_for,
    places,
)
from mle_jax.tracing.traces import trace

_programs = recently_made(64)
# These are keys of first derivatives that JAX cannot differentiate again. Finding that out can take
# seconds.
_without_second_derivative: deque[Hashable] = deque(maxlen=16)


def recognize(
    traced: Jaxpr, users: object = None, latent: int = 0
) -> tuple[Program, list[Array], list[bool]]:
    """Look up a trace of `(point, *columns) -> log-density` among the programs met before.

    It returns the program, the constants of this trace, and whether the program uses each column.
    `users` is the user's own function, as for `trace`. Before the point stand `latent` latent
    leaves, which become the program's last constants.
    """
    jaxpr = traced.jaxpr
    inputs, (point, *offered) = [*jaxpr.constvars, *jaxpr.invars[:latent]], jaxpr.invars[latent:]
    read = jaxprs.read_by(jaxpr.eqns, jaxpr.outvars)
    columns = [var for var in offered if var in read]
    program, constants = shared_program(traced, inputs, point, columns, users)
    used = {var for var, is_used in zip(columns, program.used, strict=True) if is_used}
    return program, constants, [var in used for var in offered]


def shared_program(
    traced: Jaxpr, constants: list[Var], point: Var, columns: list[Var], users: object = None
) -> tuple[Program, list[Array]]:
    """The program that all equal traces share, and the values of its first constants.

    Those are the hoisted arrays, then the lifted literals, then the trace's own arrays.
    """
    jaxpr, inputs = traced.jaxpr, [*constants, point, *columns]
    form, has_rules = form_of(jaxpr, inputs), jaxprs.has_users_rules(jaxprs.calls_in(traced))

    def with_pattern(pattern: Pattern) -> tuple[Program, list[Array]]:
        lifted = lifted_constants(form, pattern)
        shapes = [*map(jax.typeof, lifted), *(var.aval for var in inputs)]
        count = len(lifted) + len(constants)

        def run(values: Sequence[Array], rule: EquationRule) -> list[Array]:
            return evaluate_lifted(jaxpr, inputs, pattern, values, rule)

        def make() -> Program:
            literal = Program.of(jaxpr, inputs, len(constants))
            return Program.running(run, shapes, count).generalizing(literal) if lifted else literal

        rules = has_rules and _rules(lambda *at: run(at, jaxprs.bind)[0], shapes, count, users)
        return _programs((form.key, pattern, count, rules), make), lifted

    def among(family: Hashable) -> tuple[Program, list[Array]]:
        """The first program of a family that covers the literals and is compiled, or the last."""
        for pattern in patterns_for(family, form.marks):
            program, lifted = with_pattern(pattern)
            if program.is_compiled:
                break
        # A reference level's 0 must be a literal for its lookup to be found.
        triples = zip(places(pattern), program.constants[len(program.hoisted) :], lifted)  # noqa: B905
        zeros = [k for k, var, value in triples if var in program.paddings and not value.any()]
        return among((family, *zeros)) if zeros else (program, lifted)

    program, lifted = among(form.key)
    return program, [*program.hoisted, *lifted, *map(detached, traced.consts)]


def _rules(
    function: Callable[..., Array], shapes: list[Any], point: int, users: object
) -> Hashable:
    """A key for a function's custom derivative rules, which show only once it is differentiated.

    A rule may call functions with rules of their own, which only the second derivative shows.
    """

    def differentiated(function: Callable[..., Array]) -> tuple[Any, Jaxpr]:
        for differentiate in (jax.grad, jax.jacfwd):
            derivative = differentiate(lambda *values: jnp.sum(function(*values)), argnums=point)
            with suppress(*NOT_DIFFERENTIABLE):
                return derivative, trace(derivative, *shapes, users=users)[0]
        return None, None

    def key_of(traced: Jaxpr) -> Hashable:
        return identity(traced), *map(mark, traced.consts)

    derivative, first = differentiated(function)
    if first is None:
        return None
    key = key_of(first)
    # No code holds the rules of a second derivative that could not be traced.
    if not jaxprs.has_users_rules(jaxprs.calls_in(first)) or key in [*_without_second_derivative]:
        return key
    if (second := differentiated(derivative)[1]) is not None:
        return key, key_of(second)
    _without_second_derivative.append(key)
    return key
