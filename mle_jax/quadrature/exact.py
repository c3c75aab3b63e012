"""The exact information of a model with a scalar outcome, for each row of a design."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, TypeVar, final

import jax
import numpy as np

from mle_jax.data import Column, InputTable
from mle_jax.likelihood import Observations
from mle_jax.parameters import Parameters
from mle_jax.quadrature.integration import Integrand, PanelBudget, ScoreIntegrals
from mle_jax.quadrature.supports import Support
from mle_jax.results import Array, Floats, InputError, Ints, Path, listing
from mle_jax.runtime import Kernel, Placement, in_parallel
from mle_jax.solvers import write
from mle_jax.tracing import Density, has_switches, precision, with_short_forms

T = TypeVar("T")

# The integrals aim at this relative error. A row that misses it is integrated again, thoroughly.
ACCURACY = 1e-6
QUICK, THOROUGH = PanelBudget(peaks=1, panels=24), PanelBudget(peaks=6, panels=400)
# A total probability further than this from 1 is wrong, however inexact the integral may be.
WRONG_MASS = 1e-3
_ROWS_AT_ONCE, _SUMMED_ROWS_AT_ONCE = 64, 1024
# Two threads share this many blocks of rows, before their results are passed on.
_BLOCKS_AT_ONCE = 16
# A narrow peak under a wide one most often lies at a parameter's value, so this many are tried.
MOST_HINTS = 16


def with_outcome(covariates: Any, outcome: str | None, support: Support) -> tuple[InputTable, Path]:
    """The design with a column of zeros for the outcome, and the path of that column."""
    zeros = np.zeros(1, int if support.is_discrete else float)
    if covariates is None:
        path = () if outcome is None else (outcome,)
        return InputTable.read({outcome: zeros} if path else zeros, {}), path
    if outcome is None:
        raise InputError('With covariates, name the column to integrate over, as in outcome="y".')
    table = InputTable.read(covariates, {})
    if not (isinstance(table.row, Mapping) and len(table)):
        raise InputError(
            "With outcome=, covariates must be a table or a dict, with at least a row."
        )
    values = partial(np.broadcast_to, zeros, len(table))
    column = Column(str(outcome), "int" if support.is_discrete else "float", (len(table),), values)
    columns = {path: kept for path, kept in table.columns.items() if path[0] != outcome}
    row = {key: kept for key, kept in table.row.items() if key != outcome} | {outcome: 0.0}
    return InputTable(row, columns | {(outcome,): column}, {}), (outcome,)


def outcome_field(density: Density, path: Path) -> int:
    """The outcome's place among the columns that the density reads."""
    if path not in (paths := [field.path for field in density.fields]):
        raise InputError(f"The function does not use the outcome{f' {path[0]!r}' if path else ''}.")
    return paths.index(path)


def outcome_slot(term: Observations, outcome: str | None) -> int:
    """Return the outcome's place among the columns that the density reads."""
    density, is_intensity = term.summands[0].density, term.spec.is_extended
    fields = density.fields
    if term.summands[0].kind == "example" and not (is_intensity and len(fields) > 1):
        if outcome is None and len(fields) != 1:
            names = listing(repr(field.path[0]) for field in fields if field.path)
            raise InputError(f"outcome= must name the column that is random, among {names}.")
        slot = 0 if outcome is None else outcome_field(density, (outcome,))
        if not fields[slot].shape:
            return slot
    raise InputError(
        "support= integrates over one number in each row, and this term has more. Use sample=."
    )


def row_integrand(
    density: Density, slot: int, row: list[Array], point: Array, basis: Array
) -> Integrand:
    """The log-density of one row, as a function of the point and of the column at `slot`."""

    def log_density(point: Array, outcome: Array) -> Array:
        whole = [*row[:slot], outcome.astype(density.fields[slot].dtype), *row[slot + 1 :]]
        return density.program(density.constants, point, whole, with_short_forms)

    return Integrand(log_density, point, basis, has_switches(density))


@final
@dataclass(frozen=True, eq=False)
class ExactModel:
    """A log-density at known parameters, on a design.

    Attributes:
        point: The true parameters, in free coordinates.
        columns: The design's columns that the density reads, with any numbers for the outcome.
        slot: The outcome's place among those columns.
    """

    density: Density
    point: Floats
    support: Support
    columns: tuple[Array, ...]
    slot: int

    @property
    def parameters(self) -> Parameters:
        return self.density.parameters

    def __len__(self) -> int:
        return len(self.columns[0])

    def moments(self, basis: Floats) -> Iterator[ScoreIntegrals]:
        """Yield the integrals of all rows in order, a block of rows at a time."""
        is_summed = self.support.is_summed
        size = 1 if len(self) == 1 else _SUMMED_ROWS_AT_ONCE if is_summed else _ROWS_AT_ONCE

        def of_rows(rows: Ints) -> ScoreIntegrals:
            integrals = self._of_rows(Integrand.moments, rows, basis, QUICK, size)
            is_good = (integrals.errors <= ACCURACY * integrals.sizes).all(axis=1)
            is_good &= abs(integrals.sizes[:, 0] - 1) < ACCURACY / 10
            for row in () if is_summed else np.flatnonzero(~is_good):
                again = self._of_rows(Integrand.moments, rows[[row]], basis, THOROUGH, 1)
                write(integrals, [row], again)
                if not abs(again.sizes[0, 0] - 1) < WRONG_MASS:
                    break  # One such row already rules out the bound.
            return integrals

        blocks = np.split(np.arange(len(self)), np.arange(size, len(self), size))
        for first in range(0, len(blocks), _BLOCKS_AT_ONCE):
            batch = blocks[first : first + _BLOCKS_AT_ONCE]
            half = (len(batch) + 1) // 2
            runs = [batch[:half], batch[half:]]
            yield from chain(*in_parallel([partial(list, map(of_rows, r)) for r in runs if r]))

    def nodes(self, rows: Ints, budget: PanelBudget) -> tuple[Floats, Floats]:
        """The outcomes and the weights of a quadrature rule for each of some rows."""
        size, basis = (
            min(len(self), _ROWS_AT_ONCE) if budget == QUICK else 1,
            np.eye(len(self.point)),
        )
        blocks = np.split(rows, np.arange(size, len(rows), size))
        parts = [self._of_rows(Integrand.nodes, block, basis, budget, size) for block in blocks]
        nodes, weights = map(np.concatenate, zip(*parts, strict=True))
        return nodes, weights

    def _of_rows(
        self, method: Callable[..., T], rows: Ints, basis: Floats, budget: PanelBudget, size: int
    ) -> T:
        """Apply a method of `Integrand` to some rows, repeated up to `size` to share one kernel."""
        density, chosen = self.density, np.resize(rows, size)
        pairs = zip(self.columns, density.fields, strict=True)
        columns = [np.asarray(column[chosen], field.dtype) for column, field in pairs]
        values = np.resize(self.parameters.values(self.point), MOST_HINTS)
        arguments = density.constants, columns, self.point.view(), basis.view(), values

        def applied(
            constants: list[Array], columns: list[Array], point: Array, basis: Array, hints: Array
        ) -> T:
            def of_row(row: list[Array]) -> T:
                traced = replace(density, constants=constants)
                integrand = row_integrand(traced, self.slot, row, point, basis)
                return method(integrand, self.support, hints, budget)

            return jax.vmap(of_row)(columns)

        def made() -> Kernel:
            host = Placement.of_host().devices[0]
            return Kernel(applied, arguments, host, source=density.program, one_core=True)

        kernel = density.program.kernels((method, self.slot, self.support, budget, size), made)
        with precision():
            run = kernel.for_pass(fit=self.parameters)
            return jax.tree.map(lambda each: np.array(each)[: len(rows)], run(*arguments))
