"""What tells one traced program from another: its form, and the numbers written into it."""

import hashlib
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import jax
import numpy as np

from mle_jax.results import Array
from mle_jax.tracing import jaxprs
from mle_jax.tracing.jaxprs import Jaxpr
from mle_jax.tracing.nodes import JaxprEqn, Literal, Var
from mle_jax.tracing.reuse.callbacks import Callback

# A literal is marked by its bytes if it has at most this many, and otherwise by their digest.
_LONGEST_MARK = 32


class Form(NamedTuple):
    """A program apart from the numbers in it that could as well be arguments.

    Attributes:
        key: Its operations and shapes, and any numbers that must stay where they are.
        literals: Its scalars, and the arrays of the programs that it calls. Its arrays come first.
            Each equation then gives its literals, and those of its bodies if it `can_be_opened`.
            Literals among the outputs come last.
        marks: The bytes of each of the literals, or a digest of them.
        has_arrays: Whether it holds an array, to which the user may write later.
    """

    key: Hashable
    literals: list[Literal]
    marks: tuple[bytes, ...]
    has_arrays: bool


_bodies: WeakKeyDictionary[Jaxpr, Form] = WeakKeyDictionary()


def identity(traced: Jaxpr) -> Hashable:
    """A key for all that a trace's compiled code holds, if its constants are arguments."""
    form = form_of(traced.jaxpr, [*traced.jaxpr.constvars, *traced.jaxpr.invars])
    return form.key, form.marks


def form_of(jaxpr: Jaxpr, inputs: Sequence[Var], arrays: Sequence[Array] = ()) -> Form:
    """The form of a program. `arrays` are the values of its first inputs, if it holds them."""
    numbers = {var: number for number, var in enumerate(inputs)}
    parts: list[Hashable] = [len(arrays), tuple(var.aval for var in inputs)]
    literals = [Literal(array, var.aval) for array, var in zip(arrays, inputs, strict=False)]
    marks, has_arrays = list(map(mark, arrays)), bool(arrays)

    def add(atoms: Sequence[jaxprs.Atom]) -> None:
        for atom in atoms:
            if isinstance(atom, Literal):
                literals.append(atom)
                marks.append(mark(atom.val))
                parts.append(atom.aval)
            else:
                parts.append(numbers[atom])

    for eqn in jaxpr.eqns:
        add(eqn.invars)
        parts += eqn.primitive, eqn.ctx, _settings(eqn), tuple([var.aval for var in eqn.outvars])
        for var in eqn.outvars:
            numbers[var] = len(numbers)
        for body in map(form_of_body, jaxprs.called_by(eqn)):
            parts.append(body.key)
            has_arrays |= body.has_arrays
            if can_be_opened(eqn):
                literals += body.literals
                marks += body.marks
            else:
                parts.append(body.marks)
    add(jaxpr.outvars)
    # A frozenset keeps its hash. A tuple would be hashed again for each program that it is part of.
    return Form(frozenset([tuple(parts)]), literals, tuple(marks), has_arrays)


def form_of_body(body: Jaxpr) -> Form:
    """The form of a program that another calls. JAX reuses most, so they are remembered."""
    if (form := _bodies.get(body)) is None:
        jaxpr = jaxprs.bare(body)
        form = form_of(jaxpr, [*jaxpr.constvars, *jaxpr.invars], getattr(body, "consts", ()))
        if not form.has_arrays:
            _bodies[body] = form
    return form


def can_be_opened(eqn: JaxprEqn) -> bool:
    """Whether a call can be made anew with further arguments. One with its own rules cannot."""
    name = eqn.primitive.name
    if name == "while":
        # Under `vmap` a loop has a condition for each entry, which `while_loop` does not take.
        return not eqn.params["cond_jaxpr"].out_avals[0].shape
    return name in ("jit", "scan", "cond", "remat2") and not eqn.params.get("branches_platforms")


def mark(value: Array) -> bytes:
    """The bytes of a value, or their digest if they are many."""
    raw = jaxprs.as_bytes(value)
    return raw if len(raw) <= _LONGEST_MARK else hashlib.sha256(raw).digest()


def _settings(eqn: JaxprEqn) -> tuple[Hashable, ...]:
    """The parameters of an equation, without the programs that it calls."""
    name, params = eqn.primitive.name, eqn.params
    if "callback" in name and "callback" in params:
        params = params | {"callback": Callback(params["callback"])}
    elif name.startswith("custom_"):
        # Derivative rules are Python functions, which only differentiating reveals.
        params = {key: value for key, value in params.items() if not _is_function(value)}
    return *params, *map(_setting, params.values())


def _is_function(value: object) -> bool:
    return callable(value) or hasattr(value, "call_wrapped")


def _setting(value: object) -> Any:
    """One parameter of an equation as a key. A program becomes `...`, as it has its own form."""
    if type(value) in jaxprs.PLAIN_TYPES:
        return value
    if isinstance(value, tuple | list):
        return tuple(map(_setting, value))
    if hasattr(value, "eqns"):
        return ...
    if isinstance(value, float | complex | np.generic | np.ndarray | jax.Array):
        return type(value), getattr(value, "dtype", None), np.shape(value), mark(value)
    return value if isinstance(value, Hashable) and not jaxprs.is_high_level(value) else repr(value)
