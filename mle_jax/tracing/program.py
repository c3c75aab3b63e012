"""One example's log-density as a flat traced program, shared by all fits that run the same."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn, Var

from mle_jax.results import Array
from mle_jax.tracing import jaxprs
from mle_jax.tracing.caches import recently_made
from mle_jax.tracing.domains import within_domains
from mle_jax.tracing.jaxprs import Jaxpr, Rule
from mle_jax.tracing.lookups import with_lookups_first
from mle_jax.tracing.overflow import without_overflow
from mle_jax.tracing.predictors import find_predictors
from mle_jax.tracing.special import is_betaln
from mle_jax.tracing.traces import detached, identity, trace

# About how many times as wide as its result the incomplete gamma function is inside.
_TERMS_OF_IGAMMA = 24
_SCALING = {"mul", "div", "neg", "convert_element_type", "reshape", "squeeze"}
_LOGARITHMS = {"log", "log1p", "lgamma"}
_EXPONENTIALS = {"exp", "exp2", "expm1", "logistic", "pow", "erf", "erfc", "igamma", "igammac"}


class Program:
    """`(constants, point, row) -> log-density`, with jitted helpers opened and dead code gone.

    Attributes:
        used: Which of the columns offered to it the result depends on. `row` holds just those.
        hoisted: Arrays found inside helpers. They come first in `constants`.
        length: How many operations there are to differentiate.
        predictors: Its linear predictors and lookups, if all but a few parameters go through them.
        kernels: Its compiled code.
    """

    def __init__(self, jaxpr: Jaxpr, constants: list[Var], point: Var, columns: list[Var]) -> None:
        inputs = [*constants, point, *columns]

        def opened(*values: Any) -> list[Any]:
            known = dict(zip(inputs, values, strict=True))
            rule = without_overflow(columns, _inline)
            return jaxprs.evaluate(jaxpr.eqns, known, jaxpr.outvars, rule)

        flat = jax.make_jaxpr(opened)(*(var.aval for var in inputs))
        invars = flat.jaxpr.invars
        flat = with_lookups_first(flat, invars[len(constants)], invars[len(constants) + 1 :])
        invars = flat.jaxpr.invars
        self.output = flat.jaxpr.outvars[0]
        self.eqns = jaxprs.needed(flat.jaxpr.eqns, [self.output])
        live = jaxprs.read_by(self.eqns, [self.output])
        self.hoisted = [detached(constant) for constant in flat.consts]
        self.constants = [*flat.jaxpr.constvars, *invars[: len(constants)]]
        self.point = invars[len(constants)]
        self.used = [var in live for var in invars[len(constants) + 1 :]]
        self.row = [var for var in invars[len(constants) + 1 :] if var in live]
        self.from_point = jaxprs.downstream(self.eqns, [self.point])
        self.from_row = jaxprs.downstream(self.eqns, self.row)
        self.length = len(jaxprs.equations([eqn for eqn in self.eqns if not is_betaln(eqn)]))
        self.predictors = find_predictors(self.eqns, self.point, self.row, self.output)
        self.kernels = recently_made(48)

    @property
    def size(self) -> int:
        """The number of free parameters."""
        return math.prod(self.point.aval.shape)

    @property
    def outputs(self) -> int:
        """How many numbers it returns: one, or one for each step of a series."""
        return _entries(self.output)

    @property
    def dtype(self) -> np.dtype:
        return self.point.aval.dtype

    def __call__(
        self,
        constants: Sequence[Array],
        point: Array,
        row: Sequence[Array],
        rule: Rule = jaxprs.bind,
    ) -> Array:
        inputs = zip(
            [*self.constants, self.point, *self.row], [*constants, point, *row], strict=True
        )
        return jaxprs.evaluate(self.eqns, dict(inputs), [self.output], rule)[0]

    @property
    def loses_digits(self) -> bool:
        """Whether it narrows something that depends on the parameters below its own precision."""
        casts = (eqn for eqn in self.eqns if eqn.primitive.name == "convert_element_type")
        return any(
            eqn.outvars[0] in self.from_point
            and getattr(eqn.invars[0].aval, "dtype", None) == self.dtype != eqn.params["new_dtype"]
            and jnp.issubdtype(eqn.params["new_dtype"], jnp.floating)
            for eqn in casts
        )

    @cached_property
    def may_be_density(self) -> bool:
        """Whether it is built like a density: of exponentials or quotients, with no log on top."""
        has_factor = any(map(_is_factor, jaxprs.equations(self.eqns)))
        return has_factor and not _takes_logarithm(self.eqns, [self.output])

    @cached_property
    def summed_lengths(self) -> set[int]:
        """If the result is a sum over axes that the row lacks, the lengths of those axes."""
        makers, var = {var: eqn for eqn in self.eqns for var in eqn.outvars}, self.output
        while isinstance(var, Var) and (eqn := makers.get(var)):
            if eqn.primitive.name == "reduce_sum":
                own = {length for column in self.row for length in jaxprs.shape(column)}
                return set(jaxprs.shape(eqn.invars[0])) - own
            inputs = [each for each in jaxprs.variables(eqn.invars) if each in self.from_point]
            if eqn.primitive.name not in _SCALING or len(inputs) != 1:
                break
            (var,) = inputs
        return set()

    @property
    def always_ends(self) -> bool:
        """Whether it is safe on extreme inputs: it has no open-ended loop and calls no Python."""
        names = (eqn.primitive.name for eqn in jaxprs.calls(self.eqns))
        return not any(name == "while" or "callback" in name for name in names)

    def row_bytes(self) -> int:
        """Roughly the memory that one row needs: its data, and its largest intermediate."""
        return 8 * (sum(map(_entries, self.row)) + self._widest(self.from_row))

    def tangent_bytes(self) -> int:
        """Roughly the memory that one row needs for each direction of a derivative."""
        return 8 * self._widest(self.from_row & self.from_point)

    def _widest(self, among: set[Var]) -> int:
        sums = (e.outvars[0] for e in self.eqns if e.primitive.name in ("igamma", "igammac"))
        terms = [_TERMS_OF_IGAMMA * _entries(var) for var in sums if var in among]
        return max([1, *map(_entries, among), *terms])


def _is_factor(eqn: JaxprEqn) -> bool:
    name = eqn.primitive.name
    return name in _EXPONENTIALS or (name == "div" and isinstance(eqn.invars[1], Var))


def _takes_logarithm(eqns: Sequence[JaxprEqn], outputs: Sequence[Any]) -> bool:
    undone: set[Var] = set()
    for eqn in eqns:
        is_product = eqn.primitive.name in _SCALING and undone & {*jaxprs.variables(eqn.invars)}
        if _is_factor(eqn) or is_product:
            undone.update(eqn.outvars)
    return any(
        eqn.primitive.name in _LOGARITHMS
        or any(
            _takes_logarithm(body.eqns, jaxprs.bare(body).outvars) for body in jaxprs.called_by(eqn)
        )
        for eqn in jaxprs.needed(eqns, outputs, undone)
    )


def _entries(var: Var) -> int:
    return math.prod(jaxprs.shape(var))


def _inline(eqn: JaxprEqn, inputs: list[Any]) -> list[Any]:
    """A rule that opens calls of jitted functions, all but one that has derivatives of ours."""
    if eqn.primitive.name == "jit" and not is_betaln(eqn):
        return jaxprs.call(eqn.params["jaxpr"], inputs, _inline)
    return within_domains(eqn, inputs)


class Recognized(NamedTuple):
    """A program, with the constants of this trace and a mark on each column that it uses."""

    program: Program
    constants: list[Any]
    used: list[bool]


_programs = recently_made(64)


def recognize(traced: Jaxpr) -> Recognized:
    """Look up a trace of `(point, *columns) -> log-density` among the programs met before."""
    jaxpr = traced.jaxpr
    point, *offered = jaxpr.invars
    read = jaxprs.read_by(jaxpr.eqns, jaxpr.outvars)
    columns = [var for var in offered if var in read]
    program = shared_program(traced, list(jaxpr.constvars), point, columns)
    used = {var for var, is_used in zip(columns, program.used, strict=True) if is_used}
    constants = [*program.hoisted, *map(detached, traced.consts)]
    return Recognized(program, constants, [var in used for var in offered])


def shared_program(traced: Jaxpr, constants: list[Var], point: Var, columns: list[Var]) -> Program:
    """The program of a trace, which is that of any equal trace met lately."""
    inputs = [*constants, point, *columns]
    key = identity(traced, inputs)
    if key and any(map(_has_custom_rule, jaxprs.calls(traced.eqns))):
        rules = _derivative_identity(traced.jaxpr, inputs, point)
        key = rules and key + rules
    return _programs(key, lambda: Program(traced.jaxpr, constants, point, columns))


def _has_custom_rule(eqn: JaxprEqn) -> bool:
    """Whether it has derivatives of the user's own. JAX's and this package's never change."""
    body = eqn.params.get("call_jaxpr")
    return eqn.primitive.name.startswith("custom_") and not (body and jaxprs.is_from_library(body))


def _derivative_identity(jaxpr: Jaxpr, inputs: list[Var], point: Var) -> bytes | None:
    """Programs that differ only in a custom derivative rule look alike until differentiated."""

    def value(*values: Any) -> Array:
        return jaxprs.evaluate(jaxpr.eqns, dict(zip(inputs, values, strict=True)), jaxpr.outvars)[0]

    for differentiate in (jax.grad, jax.jacfwd):
        try:
            derivative = differentiate(value, argnums=inputs.index(point))
            traced, _ = trace(derivative, *(var.aval for var in inputs))
        except NOT_DIFFERENTIABLE:
            continue
        key = identity(traced, [*traced.jaxpr.constvars, *traced.jaxpr.invars])
        return key and key + b"".join(map(jaxprs.as_bytes, traced.consts))
    return b"no rule applies"


# What JAX raises for an operation that has no derivative in the mode asked for.
NOT_DIFFERENTIABLE = (NotImplementedError, TypeError, ValueError)
