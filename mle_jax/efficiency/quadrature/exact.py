"""The exact information of a model with a scalar outcome, for each row of a design."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, final

import jax
import numpy as np

from mle_jax.data import Column, InputTable, Schema, checked_rows
from mle_jax.efficiency.quadrature.integration import (
    MOST_SUMMED,
    QUICK,
    THOROUGH,
    Effort,
    Integrand,
    Moments,
)
from mle_jax.efficiency.quadrature.supports import Support
from mle_jax.likelihood import Tracing, Wrapper
from mle_jax.parameters import Parameters
from mle_jax.results import Array, Floats, InputError, Ints, Path
from mle_jax.runtime import Kernel, Placement, in_parallel
from mle_jax.solvers import write
from mle_jax.tracing import Density, has_switches, precision, with_short_forms

# Relative: a row with a larger error, or whose mass is further from 1, is integrated thoroughly.
ACCURACY = 1e-6
_ROWS_AT_ONCE, _SUMMED_ROWS_AT_ONCE = 64, 1024
# A narrow peak that hides under a wide one most often lies at a parameter. So many are tried.
MOST_HINTS = 16


def with_outcome(covariates: Any, outcome: Any, support: Support) -> tuple[InputTable, Path]:
    """The design with a column of zeros for the outcome, and its path."""
    if covariates is not None and outcome is None:
        raise InputError('With covariates, name the column to integrate over, as in outcome="y".')
    zeros = np.zeros(1, int if support.is_discrete else float)
    if covariates is None:
        path = () if outcome is None else (outcome,)
        return InputTable.read({outcome: zeros} if path else zeros, {}), path
    table = InputTable.read(covariates, {})
    if not (isinstance(table.row, Mapping) and len(table)):
        raise InputError(
            "With outcome=, covariates must be a table or a dict, with at least a row."
        )
    values = partial(np.broadcast_to, zeros, len(table))
    column = Column(str(outcome), "int" if support.is_discrete else "float", (len(table),), values)
    columns = {path: own for path, own in table.columns.items() if path[0] != outcome}
    row = {key: own for key, own in table.row.items() if key != outcome} | {outcome: 0.0}
    return InputTable(row, columns | {(outcome,): column}, {}), (outcome,)


def outcome_field(density: Density, path: Path) -> int:
    if path not in (paths := [field.path for field in density.fields]):
        raise InputError(f"The function does not use the outcome{f' {path[0]!r}' if path else ''}.")
    return paths.index(path)


def row_integrand(
    density: Density,
    slot: int,
    constants: Any,
    row: Any,
    point: Array,
    basis: Array,
    is_differentiated: bool = False,
) -> Integrand:
    def log_density(point: Array, outcome: Array) -> Array:
        whole = [*row[:slot], outcome.astype(density.fields[slot].dtype), *row[slot + 1 :]]
        return density.program(constants, point, whole, with_short_forms)

    return Integrand(log_density, point, basis, has_switches(density), is_differentiated)


@final
@dataclass(frozen=True, eq=False)
class ExactModel:
    """A log-density at known parameters, on a design.

    Attributes:
        slot: The outcome's place among the columns.
    """

    density: Density
    point: Floats
    support: Support
    outcome: Any
    columns: tuple[Any, ...]
    slot: int

    @staticmethod
    def of(
        log_density: Any, parameters: Parameters, covariates: Any, support: Any, outcome: Any
    ) -> "ExactModel":
        if isinstance(log_density, Wrapper):
            raise InputError(
                "A group or a series is no scalar outcome. Give a sampler, not support=."
            )
        table, path = with_outcome(covariates, outcome, support := Support.of(support))
        density = Tracing(parameters).summand(log_density, table).density
        model = ExactModel(
            density, parameters.start, support, outcome, (), outcome_field(density, path)
        )
        return model._of_table(table)

    def on(self, covariates: Any) -> "ExactModel":
        """The same on another design."""
        return self._of_table(with_outcome(covariates, self.outcome, self.support)[0])

    def _of_table(self, table: InputTable) -> "ExactModel":
        rows = checked_rows(table, Schema(self.density.fields, False))[0]
        return replace(self, columns=rows.on_host().columns)

    @property
    def parameters(self) -> Parameters:
        return self.density.parameters

    def __len__(self) -> int:
        return len(self.columns[0])

    def moments(self, basis: Floats) -> Iterator[Moments]:
        """Those of all rows in order, some at a time."""
        is_summed = self.support.is_discrete and self.support.high - self.support.low < MOST_SUMMED
        size = 1 if len(self) == 1 else _SUMMED_ROWS_AT_ONCE if is_summed else _ROWS_AT_ONCE

        def of_rows(rows: Ints) -> Moments:
            found = self._integrated(rows, basis, QUICK, size)
            is_good = (found.errors <= ACCURACY * found.sizes).all(axis=1)
            is_good &= abs(found.sizes[:, 0] - 1) < ACCURACY / 10
            for row in () if is_summed else np.flatnonzero(~is_good):
                again = self._integrated(rows[[row]], basis, THOROUGH, 1)
                write(found, [row], again)
                if not abs(again.sizes[0, 0] - 1) < 1e3 * ACCURACY:
                    break  # One such row is reason enough.
            return found

        blocks = np.split(np.arange(len(self)), np.arange(size, len(self), size))
        for first in range(0, len(blocks), 16):
            own = blocks[first : first + 16]
            runs = [own[: (len(own) + 1) // 2], own[(len(own) + 1) // 2 :]]
            yield from chain(*in_parallel([partial(list, map(of_rows, r)) for r in runs if r]))

    def _integrated(self, rows: Ints, basis: Floats, effort: Effort, size: int) -> Moments:
        density, chosen = self.density, np.resize(rows, size)
        pairs = zip(self.columns, density.fields, strict=True)
        columns = [np.asarray(column[chosen], field.dtype) for column, field in pairs]
        values = np.resize(self.parameters.values(self.point), MOST_HINTS)
        arguments = density.constants, columns, self.point.view(), basis.view(), values

        def moments(constants: Any, columns: Any, point: Array, basis: Array, hints: Array) -> Any:
            def of_row(row: Any) -> Moments:
                integrand = row_integrand(density, self.slot, constants, row, point, basis)
                return integrand.moments(self.support, hints, effort)

            return jax.vmap(of_row)(columns)

        def made() -> Kernel:
            host = Placement.of_host().devices[0]
            return Kernel(moments, arguments, host, source=density.program, one_core=True)

        kernel = density.program.kernels((Integrand, self.slot, self.support, effort, size), made)
        with precision():
            run = kernel.for_pass(fit=self.parameters)
            return jax.tree.map(lambda each: np.array(each)[: len(rows)], run(*arguments))
