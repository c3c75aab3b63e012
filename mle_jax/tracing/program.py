"""One example's log-density as a flat traced program, shared by all fits that run the same."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mle_jax.results import Array
from mle_jax.tracing import jaxprs
from mle_jax.tracing.analysis.bin_edges import rounding_decides
from mle_jax.tracing.analysis.predictors import find_paddings, find_predictors
from mle_jax.tracing.jaxprs import EquationRule, Jaxpr, detached
from mle_jax.tracing.nodes import JaxprEqn, Var
from mle_jax.tracing.reuse.caches import recently_made
from mle_jax.tracing.rewrites.domains import within_domains
from mle_jax.tracing.rewrites.long_integers import without_overflow
from mle_jax.tracing.rewrites.lookups import with_plain_lookups
from mle_jax.tracing.rewrites.short_forms import is_betaln

# JAX and equinox raise these for an operation that has no derivative in the mode asked for.
NOT_DIFFERENTIABLE = (RuntimeError, TypeError, ValueError)

# The incomplete gamma function holds about this many terms for each entry of its result.
_TERMS_OF_IGAMMA = 24
_SCALING = {"mul", "div", "neg", "convert_element_type", "reshape", "squeeze"}
_LOGARITHMS = {"log", "log1p", "lgamma"}
_EXPONENTIALS = {"exp", "exp2", "expm1", "logistic", "pow", "erf", "erfc", "igamma", "igammac"}


class Program:
    """`(constants, point, row) -> log-density`, with jitted helpers opened and dead code gone.

    Attributes:
        used: Whether the result depends on each column offered. `row` holds just those it does.
        hoisted: The arrays that jitted helpers close over. They come first in `constants`.
        from_point: The variables that depend on the parameters.
        from_row: The variables that depend on the row.
        predictors: Its linear predictors and lookups, if all but a few parameters go through them.
        kernels: A cache of its kernels, and of the programs that are derived from it.
        is_repeated: Whether it, or the program that it is derived from, generalizes an earlier one
            that differed only in its literals.
        is_compiled: Whether it has compiled code, and so is still used after it is generalized.
    """

    def __init__(self, flat: Jaxpr, constants: int, source: "Program | None" = None) -> None:
        """`flat` takes `constants` constants, the point and a row. It is `source`, rewritten."""
        self._source, invars = source, flat.jaxpr.invars
        self.output = flat.jaxpr.outvars[0]
        self.eqns = jaxprs.needed(flat.jaxpr.eqns, [self.output])
        live = jaxprs.read_by(self.eqns, [self.output])
        self.hoisted = [detached(constant) for constant in flat.consts]
        self.constants = [*flat.jaxpr.constvars, *invars[:constants]]
        self.point, *columns = invars[constants:]
        self.used: list[bool] = source.used if source else [var in live for var in columns]
        self.row = list(compress(columns, self.used))
        self.from_point = jaxprs.downstream(self.eqns, [self.point])
        self.from_row = jaxprs.downstream(self.eqns, self.row)
        self.predictors = (
            find_predictors(self.eqns, self.point, self.row, self.output) if source else None
        )
        self.kernels = recently_made(48)
        self.is_repeated = self.is_compiled = False

    @staticmethod
    def of(jaxpr: Jaxpr, inputs: list[Var], count: int) -> "Program":
        """The rewritten program of a trace. `inputs` are `count` constants, the point and a row."""

        def run(values: Sequence[Array], rule: EquationRule) -> list[Array]:
            known = dict(zip(inputs, values, strict=True))
            return jaxprs.evaluate(jaxpr.eqns, known, jaxpr.outvars, rule)

        return Program.running(run, [var.aval for var in inputs], count)

    @staticmethod
    def running(
        run: Callable[[Sequence[Array], EquationRule], list[Array]], shapes: list[Any], count: int
    ) -> "Program":
        """The rewritten program of `run(inputs, rule)`. The first `count` inputs are constants."""
        flat = written = jax.make_jaxpr(lambda *values: run(values, _inline))(*shapes)
        columns = flat.jaxpr.invars[count + 1 :]
        if (widening := without_overflow(columns)) is not jaxprs.bind:
            flat = jaxprs.rewritten(flat, widening)
        return Program(with_plain_lookups(flat, count), count, Program(written, count))

    def generalizing(self, literal: "Program") -> "Program":
        """Mark this program as equal to `literal`, except that some literals are arguments.

        It copies the properties that lifting would change, so that no fit depends on earlier ones.
        """
        for general, specific in ((self, literal), (self.as_written, literal.as_written)):
            general.length, general.may_be_density = specific.length, specific.may_be_density
            general.is_repeated = True
        return self

    @property
    def as_written(self) -> "Program":
        """The program without rewrites, except that probabilities and rates keep to their range."""
        return self._source or self

    @property
    def is_rewritten(self) -> bool:
        """Whether kernels may rewrite it further, as by short forms or through its predictors."""
        return self._source is not None

    @cached_property
    def operations(self) -> list[JaxprEqn]:
        """The equations at any depth that are differentiated, which excludes JAX's `betaln`."""
        return jaxprs.equations([eqn for eqn in self.eqns if not is_betaln(eqn)])

    @cached_property
    def length(self) -> int:
        """How many operations there are to differentiate."""
        return len(self.operations)

    @cached_property
    def primitives(self) -> frozenset[str]:
        """The names of its operations."""
        return frozenset(eqn.primitive.name for eqn in self.operations)

    @cached_property
    def paddings(self) -> set[Var]:
        """The constants that would complete the table of a lookup, if they were literal zeros."""
        return find_paddings(self.eqns, self.point, self.row, self.constants)

    @property
    def size(self) -> int:
        """The number of free parameters."""
        return jaxprs.size(self.point)

    @property
    def outputs(self) -> int:
        """How many numbers it returns: one, or one for each step of a series."""
        return jaxprs.size(self.output)

    @property
    def dtype(self) -> np.dtype:
        return self.point.aval.dtype

    def __call__(
        self,
        constants: Sequence[Array],
        point: Array,
        row: Sequence[Array],
        rule: EquationRule = jaxprs.bind,
    ) -> Array:
        inputs = [*self.constants, self.point, *self.row]
        known = dict(zip(inputs, [*constants, point, *row], strict=True))
        return jaxprs.evaluate(self.eqns, known, [self.output], rule)[0]

    def loses_digits(self, varying_columns: Sequence[bool] = ()) -> bool:
        """Whether it casts to a shorter float any value that the point or these columns move."""
        sources = [self.point, *compress(self.row, varying_columns)]
        return self._has_narrowing_casts and _narrows(self.eqns, sources, self.dtype)

    @cached_property
    def _has_narrowing_casts(self) -> bool:
        return any(_is_narrowing(eqn, self.dtype) for eqn in self.operations)

    @cached_property
    def may_be_density(self) -> bool:
        """Whether it looks like a density, not a log: no log follows its exponentials or ratios."""
        has_factor = any(map(_is_factor, jaxprs.equations(self.eqns)))
        return has_factor and not _takes_logarithm(self.eqns, [self.output])

    @cached_property
    def summed_lengths(self) -> set[int]:
        """If the result is a sum over axes that the row lacks, the lengths of those axes."""
        makers, var = {var: eqn for eqn in self.eqns for var in eqn.outvars}, self.output
        while isinstance(var, Var) and (eqn := makers.get(var)):
            if eqn.primitive.name == "reduce_sum":
                in_row = {length for column in self.row for length in jaxprs.shape(column)}
                return set(jaxprs.shape(eqn.invars[0])) - in_row
            inputs = [each for each in jaxprs.variables(eqn.invars) if each in self.from_point]
            if eqn.primitive.name not in _SCALING or len(inputs) != 1:
                break
            (var,) = inputs
        return set()

    @cached_property
    def calls_python(self) -> bool:
        return any("callback" in name for name in self.primitives)

    @cached_property
    def has_open_loop(self) -> bool:
        return any(eqn.primitive.name == "while" for eqn in jaxprs.calls(self.eqns))

    @cached_property
    def simulates(self) -> bool:
        """Whether it solves for a path that the outcome does not correct, as of an ODE.

        That is a loop within a loop, or a loop or callback that some column does not enter.
        """
        floats = (var for var in self.row if jnp.issubdtype(var.aval.dtype, jnp.inexact))
        reached = [jaxprs.downstream(self.eqns, [var]) for var in floats] or [set()]

        def loops(eqns: Sequence[JaxprEqn]) -> int:
            names = (eqn.primitive.name for eqn in jaxprs.calls(eqns))
            return sum(name in ("scan", "while") or "callback" in name for name in names)

        return any(
            count > 1 or not all(eqn.outvars[0] in each for each in reached)
            for eqn in self.eqns
            if eqn.outvars[0] in self.from_point and not jaxprs.has_library_rule(eqn)
            if (count := loops([eqn]))
        )

    @property
    def always_ends(self) -> bool:
        """Whether it is safe on extreme inputs: it has no open-ended loop and calls no Python."""
        return not (self.has_open_loop or self.calls_python)

    @cached_property
    def has_users_rules(self) -> bool:
        """Whether it has derivative rules other than JAX's and this package's."""
        return jaxprs.has_users_rules(jaxprs.calls(self.eqns))

    @cached_property
    def has_ties(self) -> bool:
        """Whether rounding decides some row's bin or branch, so that one back end must run it."""
        return rounding_decides(self.eqns, self.point, self.row)

    def row_bytes(self) -> int:
        """Roughly the memory that one row needs: its data, and its largest intermediate."""
        return 8 * (sum(map(jaxprs.size, self.row)) + self._widths[0])

    def tangent_bytes(self) -> int:
        """Roughly the memory that one row needs for each direction of a derivative."""
        return 8 * self._widths[1]

    @cached_property
    def _widths(self) -> tuple[int, int]:
        """The most entries in a value that the row moves, and in one that the point moves too."""
        return self._widest(self.from_row), self._widest(self.from_row & self.from_point)

    def _widest(self, among: set[Var]) -> int:
        sums = (e.outvars[0] for e in self.eqns if e.primitive.name in ("igamma", "igammac"))
        terms = [_TERMS_OF_IGAMMA * jaxprs.size(var) for var in sums if var in among]
        return max([1, *map(jaxprs.size, among), *terms])


def _is_narrowing(eqn: JaxprEqn, dtype: np.dtype) -> bool:
    """Whether an equation casts from the program's precision to another type of float."""
    if eqn.primitive.name != "convert_element_type":
        return False
    old, new = getattr(eqn.invars[0].aval, "dtype", None), eqn.params["new_dtype"]
    return old == dtype != new and jnp.issubdtype(new, jnp.floating)


def _narrows(eqns: Sequence[JaxprEqn], sources: Sequence[Var], dtype: np.dtype) -> bool:
    """Whether such a cast takes a value that the sources move, also in a scan or a branch."""
    moved = jaxprs.downstream(eqns, sources)
    for eqn in (eqn for eqn in eqns if not moved.isdisjoint(eqn.outvars)):
        if _is_narrowing(eqn, dtype):
            return True
        is_moved = [isinstance(atom, Var) and atom in moved for atom in eqn.invars]
        if eqn.primitive.name == "scan":
            # A state may start as a constant, and take up the parameters at its first step.
            fixed, carried = jaxprs.scan_counts(eqn)
            is_moved[fixed : fixed + carried] = [True] * carried
        for body in jaxprs.called_by(eqn) if eqn.primitive.name in ("scan", "cond", "jit") else ():
            inputs = compress(jaxprs.bare(body).invars[::-1], is_moved[::-1])
            if _narrows(body.eqns, list(inputs), dtype):
                return True
    return False


def _is_factor(eqn: JaxprEqn) -> bool:
    """Whether an equation makes a typical factor of a density: an exponential or a ratio."""
    name = eqn.primitive.name
    return name in _EXPONENTIALS or (name == "div" and isinstance(eqn.invars[1], Var))


def _takes_logarithm(eqns: Sequence[JaxprEqn], outputs: Sequence[jaxprs.Atom]) -> bool:
    """Whether a logarithm reaches the outputs without passing through such a factor."""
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


def _inline(eqn: JaxprEqn, inputs: list[Array]) -> list[Array]:
    """A rule that opens jitted calls and checks domains. It keeps `betaln` for its short form."""
    if eqn.primitive.name == "jit" and not is_betaln(eqn):
        return jaxprs.call(eqn.params["jaxpr"], inputs, _inline)
    return within_domains(eqn, inputs)
