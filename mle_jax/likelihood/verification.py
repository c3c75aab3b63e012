"""Checking what a fit computes against the user's function as it was written.

A program is rewritten in several ways, for speed or for digits. A rewrite that changed the model
would give a wrong estimate with no other sign.
"""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from mle_jax.likelihood.indexed import IndexedTerm
from mle_jax.likelihood.likelihood import Likelihood
from mle_jax.likelihood.random_effects import with_drawn_effects
from mle_jax.likelihood.switched import with_density
from mle_jax.likelihood.term import Term
from mle_jax.results import Floats
from mle_jax.runtime import GradientMode, ProcessGroup, Undifferentiable, compiled
from mle_jax.tracing import noting_long_integers

# In nats, and as a share of the value or slope. JAX's own `betaln` has fewer digits than ours.
_IN_NATS, _OF_SIZE = 1e-4, 1e-6
# In standard errors, or else as a share of a coordinate: how far beside a point it is checked.
_BESIDE, _BESIDE_IRREGULAR = 0.1, 1e-6
_ROWS_TO_EXPLAIN = 8


class Verification:
    """Some rows of each of the user's terms, as the fit computes them and as they were written.

    The kernels start to compile at once, so that they are ready when the search ends.
    """

    def __init__(self, likelihood: Likelihood) -> None:
        self._processes, self._pairs = likelihood.processes, []
        for term in filter(_can_be_checked, likelihood.terms):
            ours = with_drawn_effects(_one_block(replace(term, processes=ProcessGroup())))
            written = with_density(ours, term.density.as_written)
            self._pairs.append((ours, written))
            for each in (ours, written):
                each.prepare(["gradient"], likelihood.mode.gradient)

    def holds(self, point: Floats, errors: Any = 0.0, mode: GradientMode = "reverse") -> bool:
        """Whether values and gradients agree on both sides of a point, off any kink there.

        `errors` has each coordinate's standard error, or 0 if it has none.
        """
        sizes = np.where(errors > 0, errors, abs(point) + (point == 0))
        move = np.where(errors > 0, _BESIDE, _BESIDE_IRREGULAR) * np.cos(np.arange(len(point)))
        points = point + np.outer([1, -1], move * sizes)
        with np.errstate(all="ignore"):
            failures = sum(not _agree(*pair, points, sizes, mode) for pair in self._pairs)
        return not self._processes.sum(np.array(failures))


def _can_be_checked(term: Term) -> bool:
    """A formula's density is the package's own, and a cast to float32 leaves too few digits."""
    program = term.density.program
    is_users = program.is_rewritten and not term.summand.is_formula
    return is_users and term.data.counts.rows > 0 and not program.loses_digits()


def _one_block(term: Term) -> Term:
    """A term with levels keeps all its rows, since it always works on them together."""
    is_short = term.data.resident is not None and term.data.counts.rows <= term.block_rows
    if is_short or isinstance(term, IndexedTerm):
        return term
    return term.on(term.data.few(np.random.default_rng(0), term.block_rows))


def _agree(ours: Term, written: Term, points: Floats, sizes: Floats, mode: GradientMode) -> bool:
    try:
        found, expected = (_measured(term, points, sizes, mode) for term in (ours, written))
    except Undifferentiable:
        return _agree(ours, written, points, sizes, "differences")
    excess = abs(found - expected) - _IN_NATS - _OF_SIZE * abs(expected)
    excess[np.isfinite(expected[:, 0]) & ~np.isfinite(found[:, 0])] = np.inf
    # Where the function as written is not finite, a rewrite may have kept digits that it loses.
    if not (excess := np.nan_to_num(excess, nan=0.0).max(axis=1)).max() > 0:
        return True
    is_rounding = excess <= Likelihood.summing([written]).rounding_bound(points)
    return bool(is_rounding.all()) or _has_long_integers(ours, written, points[excess.argmax()])


def _measured(term: Term, points: Floats, sizes: Floats, mode: GradientMode) -> Floats:
    """The value at each point, then the slope along each coordinate times its size."""
    if mode == "differences":
        return term.value(points)[:, None]
    return term.summed("gradient", mode, points) * np.append(1, sizes)


def _has_long_integers(ours: Term, written: Term, point: Floats) -> bool:
    """Whether the rows that differ most hold integers that overflow, or that a float rounds."""
    density, rows = written.density, written.data.held.on_host()
    gaps = abs(ours.log_densities(point) - written.log_densities(point))
    worst = rows[np.sort(np.argsort(gaps)[-_ROWS_TO_EXPLAIN:])]
    columns = [np.asarray(c, f.dtype) for c, f in zip(worst.columns, density.fields, strict=True)]
    notes: list[Any] = []

    def each_row(constants: list[Any], point: Floats, columns: list[Any]) -> Any:
        rule = noting_long_integers(notes.append)
        return jax.lax.map(lambda row: density.program(constants, point, row, rule), columns)

    if any(column.dtype == np.int64 for column in columns):
        arguments = density.constants, point, columns
        jax.block_until_ready(compiled(each_row, *arguments)(*arguments))
        jax.effects_barrier()
    return any(notes)
