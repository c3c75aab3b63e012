"""A log-density as a function of the latent entries that one row reads.

A read is an array that only picks entries out of latent leaves, at indices that the data decide.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, final

import jax
import jax.numpy as jnp
import numpy as np

from mle_jax.data import Field
from mle_jax.results import Array
from mle_jax.tracing import jaxprs
from mle_jax.tracing.analysis.sparsity import SELECTIONS
from mle_jax.tracing.density import Density
from mle_jax.tracing.nodes import JaxprEqn, Var
from mle_jax.tracing.program import Program
from mle_jax.tracing.reuse.recognition import shared_program
from mle_jax.tracing.traces import precision

# These operations change from one branch to another, or jump.
_SWITCHES = {"abs", "sign", "max", "min", "relu", "lt", "le", "gt", "ge", "floor", "ceil", "round"}
_COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge"}


@final
@dataclass(frozen=True, eq=False)
class LatentReads:
    """The reads of a program, whose last constants are the latent leaves.

    Attributes:
        leaves: The variable of each leaf.
        reads: The reads that anything but a further selection takes.
        rest: The equations that lead from those to the log-density.
    """

    program: Program
    leaves: list[Var]
    reads: list[Var]
    rest: list[JaxprEqn]

    @staticmethod
    def of(density: Density) -> "LatentReads":
        program, count = density.program, len(density.parameters.latent)
        return program.kernels((LatentReads, count), lambda: _reads(program, count))

    @property
    def width(self) -> int:
        """How many latent entries a row reads."""
        return sum(map(jaxprs.size, self.reads))

    @property
    def shared_width(self) -> int:
        """How many of those are the same for every row."""
        return sum(jaxprs.size(var) for var in self.reads if var not in self.program.from_row)

    @property
    def columns(self) -> list[bool]:
        """Whether each column of the row is used for anything but the index of a read."""
        read = jaxprs.read_by(self.rest, [self.program.output])
        return [var in read for var in self.program.row]

    @property
    def has_only_indices(self) -> bool:
        """Whether each column is the index of a read, and otherwise at most compared."""
        eqns, row = self.program.eqns, set(self.program.row)
        compared = (eqn.outvars[0] for eqn in eqns if eqn.primitive.name in _COMPARISONS)
        numeric = jaxprs.needed(eqns, [self.program.output], {*self.reads, *compared})
        indices = jaxprs.read_by(jaxprs.needed(eqns, self.reads), [])
        return row <= indices and row.isdisjoint(jaxprs.read_by(numeric, []))

    @property
    def has_switches(self) -> bool:
        """Whether a kink or a jump in the latent entries is possible."""
        moved = jaxprs.downstream(self.rest, self.reads)
        eqns = (eqn for eqn in self.rest if not moved.isdisjoint(jaxprs.variables(eqn.invars)))
        return any((jaxprs.library_function(e) or e.primitive.name) in _SWITCHES for e in eqns)

    def uses(self) -> list[set[str]]:
        """For each leaf, the names of the operations that take its entries."""
        selected = [eqn for eqn in self.program.eqns if eqn not in self.rest]
        entries = (jaxprs.downstream(selected, [leaf]) for leaf in self.leaves)
        return [
            {e.primitive.name for e in self.rest if not own.isdisjoint(jaxprs.variables(e.invars))}
            for own in entries
        ]

    def entries(self, constants: list[Array], row: list[Array]) -> Array:
        """The latent entries that a row reads, as one vector."""
        known = dict(
            zip([*self.program.constants, *self.program.row], [*constants, *row], strict=True)
        )
        reads = jaxprs.evaluate(self.program.eqns, known, self.reads)
        return jnp.concatenate(list(map(jnp.ravel, reads)))

    def local(self, density: Density) -> Density:
        """The density whose row holds the entries that it reads, and then its other columns."""
        source, count = self.program, len(self.program.constants) - len(self.leaves)
        row = list(compress(source.row, self.columns))
        cuts = np.cumsum(list(map(jaxprs.size, self.reads)))[:-1]

        def log_density(
            constants: list[Array], point: Array, entries: Array, *rest: Array
        ) -> Array:
            inputs = [*source.constants[:count], source.point, *row]
            known = dict(zip(inputs, [*constants, point, *rest], strict=True))
            for var, part in zip(self.reads, jnp.split(entries, cuts), strict=True):
                known[var] = part.reshape(jaxprs.shape(var))
            return jaxprs.evaluate(self.rest, known, [source.output])[0]

        read = Field((), "latent entries", source.dtype, (self.width,))
        fields = (read, *compress(density.fields, self.columns))
        return _derived(density, "local", log_density, density.constants[:count], fields)


def summed_over_rows(density: Density, count: int) -> Density:
    """The density whose one row holds the weights and the columns of `count` rows."""

    def total(constants: list[Array], point: Array, weights: Array, *columns: Array) -> Array:
        of_row = jax.vmap(lambda row: density.program(constants, point, row), axis_size=count)
        return jnp.sum(weights * of_row(columns))

    fields = Field((), "weights", density.program.dtype, ()), *density.fields
    fields = tuple(field._replace(shape=(count, *field.shape)) for field in fields)
    return _derived(density, ("summed", count), total, density.constants, fields)


def _derived(
    density: Density,
    key: Any,
    function: Callable[..., Array],
    constants: list[Array],
    fields: tuple[Field, ...],
) -> Density:
    """The density `function(constants, point, *row)`, whose program is kept with its source."""
    source, count = density.program, len(constants)

    def made() -> tuple[Program, list[Array]]:
        row = (jax.ShapeDtypeStruct(field.shape, field.dtype) for field in fields)
        with precision(source.dtype):
            shapes = [var.aval for var in source.constants[:count]]
            traced = jax.make_jaxpr(function)(shapes, source.point.aval, *row)
            invars = traced.jaxpr.invars
            inputs = [*traced.jaxpr.constvars, *invars[:count]]
            if source.has_users_rules:
                # Recognizing such rules again would take longer than sharing their code saves.
                program = Program.of(traced.jaxpr, [*inputs, *invars[count:]], len(inputs))
                return program, [*program.hoisted, *map(jaxprs.detached, traced.consts)]
            program, first = shared_program(traced, inputs, invars[count], invars[count + 1 :])
        program.is_repeated |= source.is_repeated
        return program, first

    program, first = source.kernels((_derived, key), made)
    return replace(density, program=program, constants=[*first, *constants], fields=fields)


def _reads(program: Program, count: int) -> LatentReads:
    leaves = program.constants[len(program.constants) - count :]
    picked, unknown = set(leaves), jaxprs.downstream(program.eqns, leaves) | program.from_point
    for eqn in program.eqns:
        tables, indices = map(jaxprs.variables, (eqn.invars[:1], eqn.invars[1:]))
        if not picked.isdisjoint(tables) and unknown.isdisjoint(indices) and _only_picks(eqn):
            picked.update(eqn.outvars)
    rest = jaxprs.needed(program.eqns, [program.output], picked)
    read = jaxprs.read_by(rest, [program.output])
    in_order = [*leaves, *(var for eqn in program.eqns for var in eqn.outvars)]
    reads = [var for var in in_order if var in picked and var in read and jaxprs.size(var)]
    return LatentReads(program, leaves, reads, jaxprs.needed(program.eqns, [program.output], reads))


def _only_picks(eqn: JaxprEqn) -> bool:
    """Whether its results hold nothing but entries of its first input, and perhaps zeros."""
    name, fill = eqn.primitive.name, eqn.params.get("fill_value")
    if name in ("gather", "dynamic_slice"):
        return not fill or fill != fill
    is_no_larger = sum(map(jaxprs.size, eqn.outvars)) <= jaxprs.size(eqn.invars[0])
    return name in SELECTIONS and len(eqn.invars) == 1 and is_no_larger
