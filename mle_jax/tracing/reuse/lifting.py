"""Turning the literals that differ between traces of one form into arguments.

A first program keeps its literals, which the compiler can fold. A literal is lifted once it has had
two values, so a scan over a fixed value or a closed-over scalar makes two programs in all.
"""

import threading
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import islice
from typing import Any, TypeAlias

import jax
import numpy as np
from cachetools import LRUCache

from mle_jax.results import Array
from mle_jax.tracing import jaxprs
from mle_jax.tracing.jaxprs import EquationRule, Jaxpr
from mle_jax.tracing.nodes import JaxprEqn, Literal, Var
from mle_jax.tracing.reuse.forms import Form, can_be_opened, form_of_body

# A pattern has an entry for each literal of a form: the mark of its one value, or None if it is
# lifted.
Pattern: TypeAlias = tuple[bytes | None, ...]

_patterns: LRUCache[Hashable, list[Pattern]] = LRUCache(256)
_lock = threading.Lock()


def patterns_for(key: Hashable, marks: tuple[bytes, ...]) -> list[Pattern]:
    """The patterns under this key that cover these literals. The last covers all met so far."""

    def widened(pattern: Pattern) -> Pattern:
        return tuple([old if old == new else None for old, new in zip(pattern, marks, strict=True)])

    with _lock:
        known = _patterns.setdefault(key, [marks])
        if known == [marks]:
            return [marks]
        if (widest := widened(known[-1])) != known[-1]:
            known.append(widest)
        return [pattern for pattern in known if widened(pattern) == pattern]


def places(pattern: Pattern) -> list[int]:
    """The positions of the lifted literals among all."""
    return [place for place, mark in enumerate(pattern) if mark is None]


def lifted_constants(form: Form, pattern: Pattern) -> list[Array]:
    """The values of the lifted literals. Each has an axis, or a trace would make it a literal."""
    lifted: list[Any] = [form.literals[place] for place in places(pattern)]
    return [
        each.val
        if jax.dtypes.issubdtype(each.aval.dtype, jax.dtypes.extended)
        else np.array(each.val, each.aval.dtype, ndmin=1)
        for each in lifted
    ]


def evaluate_lifted(
    jaxpr: Jaxpr, inputs: list[Var], pattern: Pattern, values: Sequence[Array], rule: EquationRule
) -> list[Array]:
    """The outputs of a program, from the values of its lifted literals and then of its inputs."""
    rest = iter(values)
    given = [next(rest) if mark is None else None for mark in pattern]
    known = dict(zip(inputs, rest, strict=True))
    return _evaluate(jaxpr, known, given, rule, set(jaxprs.needed(jaxpr.eqns, jaxpr.outvars)))


def _evaluate(
    jaxpr: Jaxpr, known: dict[Var, Array], given: list[Any], rule: EquationRule, live: set[JaxprEqn]
) -> list[Array]:
    """The outputs of a program, by applying the equations in `live`.

    `given` has a value for each lifted literal and None for the others, as in `Form.literals`.
    """
    rest = iter(given)

    def read(atom: jaxprs.Atom) -> Array:
        if not isinstance(atom, Literal):
            return known.get(atom)
        return atom.val if (value := next(rest)) is None else value.reshape(jaxprs.shape(atom))

    for eqn in jaxpr.eqns:
        inputs = list(map(read, eqn.invars))
        bodies = jaxprs.called_by(eqn) if can_be_opened(eqn) else []
        shares = [list(islice(rest, len(form_of_body(body).marks))) for body in bodies]
        if eqn not in live:
            continue
        if any(value is not None for share in shares for value in share):
            runs = [partial(_call, *pair, rule) for pair in zip(bodies, shares, strict=True)]
            results = made_anew(eqn, inputs, runs)
        else:
            results = rule(eqn, inputs)
        known.update(zip(eqn.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


def _call(body: Jaxpr, given: list[Array], rule: EquationRule, *inputs: Array) -> list[Array]:
    """Run the body of a call, with the values in `given` for its lifted literals."""
    jaxpr, constants = jaxprs.bare(body), getattr(body, "consts", ())
    arrays = [
        jaxprs.detached(array) if value is None else value.reshape(array.shape)
        for array, value in zip(constants, given, strict=False)
    ]
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*arrays, *inputs], strict=True))
    # Every equation counts as live, since a loop may hold a callback that has no result.
    return _evaluate(jaxpr, known, given[len(constants) :], rule, set(jaxpr.eqns))


def made_anew(eqn: JaxprEqn, inputs: list[Array], runs: Sequence[Callable]) -> list[Array]:
    """Apply a call with these functions for its bodies. JAX passes in what they close over."""
    name, params = eqn.primitive.name, eqn.params
    if name == "scan":
        return _scan(eqn, inputs, *runs)
    if name == "cond":
        return jax.lax.switch(inputs[0], runs, *inputs[1:])
    if name == "remat2":
        return jax.checkpoint(runs[0], policy=params["policy"])(*inputs)
    if name == "jit":
        return runs[0](*inputs)
    named = dict(zip((key for key in params if key.endswith("_jaxpr")), runs, strict=True))
    first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
    return jax.lax.while_loop(
        lambda carry: named["cond_jaxpr"](*inputs[:first], *carry)[0],
        lambda carry: named["body_jaxpr"](*inputs[first:second], *carry),
        inputs[second:],
    )


def _scan(eqn: JaxprEqn, inputs: list[Array], run: Callable[..., list[Array]]) -> list[Array]:
    fixed, carried = jaxprs.scan_counts(eqn)
    end = fixed + carried

    def step(carry: list[Array], entries: list[Array]) -> tuple[list[Array], list[Array]]:
        results = run(*inputs[:fixed], *carry, *entries)
        return results[:carried], results[carried:]

    options = {key: eqn.params[key] for key in ("length", "reverse", "unroll")}
    carry, stacked = jax.lax.scan(step, inputs[fixed:end], inputs[end:], **options)
    return [*carry, *stacked]
