"""Checking what a fit computes against the user's function as it was written.

A program is rewritten in several ways, for speed or for digits. A rewrite that changed the model
would give a wrong estimate with no other sign.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from mle_jax.data import Data
from mle_jax.likelihood.inputs.mixed import with_drawn_effects
from mle_jax.likelihood.likelihood import Likelihood
from mle_jax.likelihood.terms.by_blocks import BlockTerm, log_densities
from mle_jax.likelihood.terms.term import Term
from mle_jax.results import Floats
from mle_jax.runtime import GradientMode, Placement, ProcessGroup, Undifferentiable, compiled
from mle_jax.tracing import noting_long_integers

# Two values or slopes agree within this many nats plus this share of their size. JAX's own `betaln`
# has fewer digits than ours.
_IN_NATS, _OF_SIZE = 1e-4, 1e-6
# The check is made this many standard errors beside a point, or this share of a coordinate that has
# no error.
_BESIDE, _BESIDE_IRREGULAR = 0.1, 1e-6
# So many rows are checked, and so many of the worst are searched for integers that overflow.
_ROWS, _ROWS_TO_EXPLAIN = 512, 8


def is_as_written(
    likelihood: Likelihood,
    point: Floats,
    errors: Floats | float = 0.0,
    mode: GradientMode | None = None,
) -> bool:
    """Whether the rewritten and the written function agree beside a point, off any kink there.

    Args:
        likelihood: The sum of the user's terms, with no effects absorbed or integrated out.
        point: The estimate.
        errors: Each coordinate's standard error, or 0 if it has none.
        mode: The gradient mode of the fit, or None if it has not used this likelihood's kernels.
    """
    at_point, at_start = _Beside.of(point, errors), _Beside.of(likelihood.parameters.start)
    failures = 0
    for term in filter(_can_be_checked, likelihood.terms):
        agree = partial(_agree, *_pair(term, mode is not None))
        # A solver's gradient takes seconds to compile, and is not the one that such a fit used.
        asked = mode or ("reverse" if term.density.program.always_ends else "differences")
        with np.errstate(all="ignore"):
            # Far out, JAX's own slopes may lack digits, so the start decides if values agree.
            failures += not (
                agree(at_point, asked)
                or (agree(at_point, "differences") and agree(at_start, asked))
            )
    return not likelihood.processes.sum(np.array(failures))


class _Beside(NamedTuple):
    """A point on each side of another, and the length over which each coordinate's slope counts."""

    points: Floats
    sizes: Floats

    @staticmethod
    def of(point: Floats, errors: Floats | float = 0.0) -> "_Beside":
        sizes = np.where(errors > 0, errors, abs(point) + (point == 0))
        move = np.where(errors > 0, _BESIDE, _BESIDE_IRREGULAR) * np.cos(np.arange(len(point)))
        return _Beside(point + np.outer([1, -1], move * sizes), sizes)


def _can_be_checked(term: Term) -> bool:
    """Whether it is a user's function that was rewritten, has rows, and keeps its digits."""
    program = term.density.program
    is_users = program.is_rewritten and not term.summand.is_trusted
    return is_users and term.data.counts.rows > 0 and not program.loses_digits()


def _pair(term: Term, is_fitted: bool) -> tuple[Term, Term]:
    """Some of a term's rows in this process, as the fit computes them and as written."""
    if is_fitted and term is not term.plain:
        # Only a sum over blocks computes a few rows in the way that it computes all.
        return term, term.with_density(term.density.as_written)
    rows = term.data.few(np.random.default_rng(0), _ROWS).on_host()
    ours = few = with_drawn_effects(BlockTerm.of(term.summand, Data.of(rows), Placement.of_host()))
    if is_fitted:
        ours = replace(term, processes=ProcessGroup(), counter=few.counter).on(rows)
    return ours, few.with_density(term.density.as_written)


def _agree(ours: Term, written: Term, at: _Beside, mode: GradientMode) -> bool:
    """Whether two terms agree at the first point where the function as written is finite.

    Elsewhere a point is outside the support, or a rewrite has kept digits that the function loses.
    """
    for point in at.points:
        try:
            computed, expected = (
                _measured(term, point, at.sizes, mode) for term in (ours, written)
            )
        except Undifferentiable:
            return _agree(ours, written, at, "differences")
        if np.isfinite(expected[0]):
            gaps = abs(computed - expected) - _OF_SIZE * abs(expected)
            excess = np.nanmax(gaps) - _IN_NATS if np.isfinite(computed[0]) else np.inf
            return (
                excess < 0
                or excess < Likelihood.summing([written]).rounding_bound(point[None])[0]
                or _has_long_integers(ours, written, point)
            )
    return True


def _measured(term: Term, point: Floats, sizes: Floats, mode: GradientMode) -> Floats:
    """The value, and then the slope along each coordinate times its size."""
    if mode == "differences":
        return term.value(point[None])
    return term.summed("gradient", mode, point[None])[0] * np.append(1, sizes)


def _has_long_integers(ours: Term, written: Term, point: Floats) -> bool:
    """Whether the rows that differ most hold integers that overflow, or that a float rounds."""
    density, rows = written.density, written.data.held.on_host()
    gaps = abs(log_densities(ours, point) - log_densities(written, point))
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
