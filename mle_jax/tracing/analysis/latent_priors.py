"""The priors in a log-density: sums and squares of latent entries that it adds without data."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mle_jax.results import Bools
from mle_jax.tracing import jaxprs
from mle_jax.tracing.analysis.latent_reads import LatentReads
from mle_jax.tracing.nodes import JaxprEqn

_ADDITIONS = {"add", "sub", "neg", "reshape", "convert_element_type"}
_SUMS = {*_ADDITIONS, "squeeze", "reduce_sum"}
_SCALINGS = {"mul", "div", "select_n"}
_LINEAR = {*_SUMS, *_SCALINGS, "slice", "broadcast_in_dim", "dot_general", "triangular_solve"}


class NormalPrior(NamedTuple):
    """One square that a row adds.

    Attributes:
        reads: Marks for the row's latent entries that it takes.
        is_in_every_row: Whether no column of the row scales it or switches it off.
    """

    reads: Bools
    is_in_every_row: bool


def normal_priors(reads: LatentReads) -> Iterator[NormalPrior]:
    """Follow the sums back from the result, to each square that is free of the row's columns."""
    moved, of_row = (jaxprs.downstream(reads.rest, v) for v in (reads.reads, reads.program.row))
    makers, sizes = {eqn.outvars[0]: eqn for eqn in reads.rest}, list(map(jaxprs.size, reads.reads))
    addends, seen = [(reads.program.output, True)], set()
    while addends:
        var, is_in_every_row = addend = addends.pop()
        if var not in moved or (eqn := makers.get(var)) is None or addend in seen:
            continue
        seen.add(addend)
        name, inputs = eqn.primitive.name, list(jaxprs.variables(eqn.invars))
        factors = [each for each in inputs if each not in moved]
        if _is_square(eqn) and var not in of_row:
            steps = jaxprs.needed(reads.rest, inputs, reads.reads)
            if all(each.primitive.name in _LINEAR for each in steps if each.outvars[0] in moved):
                taken = jaxprs.read_by(steps, inputs)
                yield NormalPrior(
                    np.repeat([v in taken for v in reads.reads], sizes), is_in_every_row
                )
        elif name in _SUMS:
            addends += [(each, is_in_every_row) for each in inputs]
        elif name == "select_n" or (name in _SCALINGS and len(inputs) - len(factors) == 1):
            addends += [(each, is_in_every_row and of_row.isdisjoint(factors)) for each in inputs]


def adds_shared_sum(reads: LatentReads) -> bool:
    """Whether every row adds the same sum over latent entries, as a misplaced prior does."""
    moved = jaxprs.downstream(reads.rest, reads.reads)
    makers, addends = {eqn.outvars[0]: eqn for eqn in reads.rest}, [reads.program.output]
    while addends:
        if (var := addends.pop()) not in moved or (eqn := makers.get(var)) is None:
            continue
        if eqn.primitive.name == "reduce_sum" and var not in reads.program.from_row:
            return True
        addends += jaxprs.variables(eqn.invars) if eqn.primitive.name in _ADDITIONS else []
    return False


def _is_square(eqn: JaxprEqn) -> bool:
    name = eqn.primitive.name
    is_product = name in ("mul", "dot_general") and eqn.invars[0] is eqn.invars[1]
    return is_product or name == "square" or (name == "integer_pow" and eqn.params["y"] == 2)
