"""Checks for mistakes in a function that would otherwise give a wrong estimate and no error."""

from dataclasses import replace

import jax
import numpy as np

from mle_jax.data import Rows, check_rounding
from mle_jax.likelihood.inputs.mixed import is_effect, with_drawn_effects
from mle_jax.likelihood.likelihood import Likelihood
from mle_jax.likelihood.model import naming_term
from mle_jax.likelihood.objective import nudged
from mle_jax.likelihood.terms.term import Term
from mle_jax.linalg import HESSIAN_UP_TO
from mle_jax.results import Bools, Floats, InputError
from mle_jax.tracing import looks_up

# These are the logarithms of the factors by which the start is moved, to find a negative value.
_MOVES = np.array([0.3, 1, 3, 10, 30])
# An array with fewer entries than this may match the number of rows by chance.
_FEWEST_ROWS = 20


def check_functions(likelihood: Likelihood) -> None:
    """Refuse a function that is not the log-density of one example."""
    # The padded lengths of a group or series all come from one function.
    for term in {term.name: term for term in likelihood.data_terms}.values():
        with naming_term(term.name):
            part = likelihood.named(term.name)
            # An intensity may be constant, and may be above 1 everywhere.
            if not (count := part.of_kind("count")).terms:
                _check_uses_its_row(term, 1 if term.summand.kind == "whole" else part.n)
                check_is_logarithm(term)
            elif count.at(likelihood.parameters.start) < 0:
                raise InputError(
                    "expected_count is negative at the start. Check its sign, and init."
                )
            _check_constants(term)
    for term in likelihood.terms:
        _check_digits(term)


def _check_digits(term: Term) -> None:
    """Refuse a cast that would ruin the standard errors."""
    # Above `HESSIAN_UP_TO` parameters, only a fit with levels has errors.
    program, predictors = term.density.program, term.density.program.predictors
    has_errors = program.size <= HESSIAN_UP_TO or bool(predictors and predictors.lookups)
    if has_errors and program.loses_digits(list(map(is_effect, term.density.fields))):
        raise InputError(
            "The function casts a result of the parameters to less than float64, which would "
            'ruin the standard errors. Remove the cast; dtype="float32" speeds up the search.'
        )


def _check_uses_its_row(term: Term, examples: float) -> None:
    fields = term.density.fields
    # The last column of a group or series only counts its rows.
    if examples > 1 and not [f for f in fields if term.summand.kind == "example" or f.path != (1,)]:
        raise InputError(
            "The function does not use its second argument, so each of the "
            f"{examples:,.0f} examples would count the same value again, and the "
            "errors would be far too small. It is called once for each row: write "
            "log_density(params, row) in terms of row, and do not sum over the data."
        )


def _check_constants(term: Term) -> None:
    """Refuse a closed-over array that belongs in the data, or that has lost its digits."""
    rows, constants = term.counts.rows, term.density.constants
    constants = constants[: len(constants) - len(term.density.parameters.latent)]
    has_a_column = any(rows in np.shape(constant) for constant in constants)
    if rows >= _FEWEST_ROWS and has_a_column and rows in term.density.program.summed_lengths:
        raise InputError(
            f"The function sums over an array of its own with an entry for each of the {rows:,} "
            "rows, so it pairs every row with every entry. It is called once for each row: pass "
            "that array in the data, take its entry from the row, and do not sum."
        )
    for constant in constants:
        if not jax.dtypes.issubdtype(constant.dtype, jax.dtypes.extended) and constant.ndim:
            # Small or equal constants are more likely written out than measured.
            values = np.asarray(constant)
            if values.size >= _FEWEST_ROWS and (values != values[:1]).any():
                check_rounding("An array that the function closes over", values.ravel())


def check_is_logarithm(term: Term) -> None:
    """Refuse a density in place of its log. A log-density is negative somewhere."""
    # A prior's part may be positive at the start of its latent leaves, which are not moved here.
    if not term.density.program.may_be_density or term.density.parameters.latent:
        return
    parameters, rows = term.density.parameters, term.data.head(term.block_rows)
    start = parameters.start[None]
    with np.errstate(all="ignore"):
        trial = term.on(rows)
        if (loss := trial.value(start)) > 0:
            return
        moved = trial.value(_moved(parameters.start, parameters.logarithmic))
        rescaled = [trial.on(other).value(start) for other in _rescaled(rows)]
        losses = np.hstack([loss, moved, *rescaled])
    if (losses > 0).any() or not (losses < 0).any():
        return
    raise InputError(
        "The function is never negative, so it is not a log-density. If it returns a density or a "
        "probability, return the log: write logpdf for pdf and logpmf for pmf, or take jnp.log of "
        "the result."
    )


def _moved(start: Floats, logarithmic: Bools) -> Floats:
    """Points near and far from the start. Signs are kept, or a density could turn negative."""
    rng = np.random.default_rng(0)
    moves = np.repeat(_MOVES, 6)[:, None] * rng.uniform(-1, 1, (6 * len(_MOVES), len(start)))
    odds = start / (1 - start) * np.exp(moves)
    return np.select(
        [logarithmic, start == 0, (start > 0) & (start < 1)],
        [start + moves, np.sinh(moves), odds / (1 + odds)],
        start * np.exp(moves),
    )


def _rescaled(rows: Rows) -> list[Rows]:
    """The rows with all columns but 0/1 flags set to 0, and made far larger."""
    is_flag = [np.isin(column, (0, 1)).all() for column in rows.columns]
    pairs = list(zip(rows.columns, is_flag, strict=True))
    return [
        replace(rows, columns=tuple(c if flag else factor * np.float64(1) * c for c, flag in pairs))
        for factor in (0, 10, 1000)
    ]


def check_indices(likelihood: Likelihood, point: Floats) -> None:
    """Refuse rows whose log-density reads outside an array."""
    for term in likelihood.data_terms:
        if looks_up(term.density.program):
            _check_indices(with_drawn_effects(term), point)


def _check_indices(term: Term, point: Floats) -> None:
    # A start of zeros could multiply the faulty value away.
    faulty = [rows.positions[bad] for rows, bad in term.per_row("bad_indices", nudged(point, 1e-6))]
    if len(numbers := np.sort(np.concatenate([np.zeros(0, int), *faulty]))):
        raise InputError(
            f"The function indexes before the start or past the end of an array in "
            f"{term.describe(numbers)} (counting from 0), where JAX would "
            "quietly use another entry. Codes must run from 0 to the array's length minus 1. "
            "pandas codes a missing category as -1: leave such rows out, or give them a level. To "
            "count from the end on purpose, write code % length."
        )
