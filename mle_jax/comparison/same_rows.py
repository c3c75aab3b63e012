"""Making sure that likelihoods to be compared are likelihoods of the same rows."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from mle_jax.comparison.outcomes import outcomes
from mle_jax.data import Data, Field, Rows, SparseDesign, ones
from mle_jax.inference.handle import Handle
from mle_jax.likelihood import Likelihood, Observations, naming_term
from mle_jax.linalg import HESSIAN_UP_TO
from mle_jax.results import ColumnSums, Estimate, Floats, InputError, Signature, TermTotal, warn

E = TypeVar("E", bound=Estimate)

# The first four sums of a column do not depend on the order of its rows. The fifth does.
_ANY_ORDER = slice(4)
# Sums of the same numbers agree to this share, whatever order they are added in.
_SAME_SUM = 1e-11
_ROWS_AT_ONCE = 2**13


def signed(fit: E, handle: Handle) -> E:
    """Return the fit with its signature, or with one for each of its terms."""

    def signatures() -> dict[str | None, Signature]:
        likelihood = handle.checked()
        return {t.name: _signature(handle, t, likelihood.named(t.name)) for t in handle.model.terms}

    of_terms = handle.once(signed, signatures)
    if not fit.terms:
        return replace(fit, _signature=of_terms[None])
    return replace(fit, terms=tuple(replace(t, signature=of_terms[t.name]) for t in fit.terms))


def _signature(handle: Handle, term: Observations, likelihood: Likelihood) -> Signature:
    """Compute a few sums of each of a term's columns, by which other fits' rows are recognized."""
    fields = term.schema.fields
    if term.spec.whole:
        return Signature(tuple(map(_of_whole_array, fields, term.data.held.columns)), np.zeros(2))
    sums, kept = _sums(term.data)
    described: list[tuple[int, ...]] = [(0,) if f.path == handle.outcome else () for f in fields]
    has_own_density = term.spec.wrapper is None and not term.summands[0].density.parameters.latent
    if handle.outcome is None and has_own_density and likelihood.data_terms:
        described = outcomes(likelihood.term, handle.solution.point)
    columns = [
        ColumnSums(
            field.name,
            not field.shape and _has_key(field),
            likelihood.processes.sum(total.T),
            entries,
        )
        for field, total, entries in zip(fields, sums, described, strict=True)
    ]
    filled = tuple(column for column in (*columns, *_absorbed(term)) if len(column.sums))
    return Signature(filled, likelihood.processes.sum(kept))


def _of_whole_array(field: Field, column: Floats) -> ColumnSums:
    """The sums of an array of `mle.whole`, as if each of its entries were a row."""
    count = column.size
    (sums,), _ = _sums(Data.of(Rows((np.ravel(column),), ones(count), ones(count), range(count))))
    return ColumnSums(field.name, len(field.shape) == 1 and _has_key(field), sums.T)


def _has_key(field: Field) -> bool:
    return bool(field.path) and isinstance(field.path[-1], str)


def _sums(data: Data) -> tuple[list[Floats], Floats]:
    """Five sums of each entry of each column, and two of the rows' positions."""
    sums = [np.zeros((5, _as_matrix(column).shape[1])) for column in data.head(1).columns]
    kept, done = np.zeros(2), 0
    for rows in data.batches(_ROWS_AT_ONCE):
        kept += np.sqrt(rows.positions).sum(), rows.positions.sum()
        weights = np.ascontiguousarray(rows.weights)
        ranked = weights * np.sqrt(np.arange(done, done := done + len(rows)))
        for total, column in zip(sums, rows.columns, strict=True):
            values = _as_matrix(column).map(lambda x: x.clip(-1e100, 1e100))
            sizes = values.map(abs)
            total[0] += weights.sum()
            total[1:] += (
                weights @ sizes,
                weights @ values.map(np.square),
                weights @ values.map(lambda x: x.clip(0)),
                ranked @ sizes,
            )
    return sums, kept


def _absorbed(term: Observations) -> Iterator[ColumnSums]:
    """Yield, for each absorbed factor, sums of its levels' total outcomes, which ignore labels."""
    for number, factor in enumerate(term.spec.absorbed_factors):
        rows = term.data.held
        outcome = rows.columns[[field.path for field in term.schema.fields].index(("y",))]
        totals = np.bincount(factor.codes[rows.positions], rows.weights * (1 + abs(outcome)))
        sums = [np.sum(totals**power) for power in (0.5, 1, 2, 1.5, 1)]
        yield ColumnSums(f"absorbed[{number}]", False, np.array([sums]))


def _as_matrix(column: np.ndarray | SparseDesign) -> SparseDesign:
    """Return a column as a matrix. Of a design too wide to compare, only the dense part is kept."""
    if not isinstance(column, SparseDesign):
        return SparseDesign.of(np.reshape(column, (len(column), math.prod(column.shape[1:]))))
    return column if column.width <= HESSIAN_UP_TO else SparseDesign.of(column.dense)


def check_same_rows(fits: Mapping[Any, Estimate]) -> None:
    """Refuse fits of different rows. They may use different columns, but must share the outcome."""
    (first_name, first), *others = fits.items()
    for name, other in others:
        if {term.name for term in first.terms} != {term.name for term in other.terms}:
            raise InputError(
                f"Models {first_name} and {name} have different terms. Fit both by fit_joint, "
                "with the same data under the same names."
            )
        if (first.expected_count is None) != (other.expected_count is None):
            raise InputError(
                f"Of models {first_name} and {name}, only one describes the number of rows too. "
                "Give both an expected_count, or neither."
            )
    terms = {name: {term.name: term for term in fit.terms} for name, fit in fits.items()}
    for term in first.terms:
        with naming_term(term.name):
            _check_same_rows({name: by_name[term.name] for name, by_name in terms.items()})
    _check_same_rows(fits)


def _check_same_rows(fits: Mapping[Any, Estimate | TermTotal]) -> None:
    (first_name, first), *others = fits.items()
    for name, other in others:
        if other.n != first.n:
            raise _different(
                first_name, name, f"one has {first.n:,} examples and the other {other.n:,}"
            )
    signatures = (f.signature if isinstance(f, TermTotal) else f._signature for f in fits.values())
    pairs = zip(fits.items(), signatures, strict=True)
    known = [(name, signature, fit.n_dropped) for (name, fit), signature in pairs if signature]
    for position, (name, ours, dropped) in enumerate(known):
        for other_name, theirs, their_dropped in known[position + 1 :]:
            if dropped == their_dropped > 0 and not _close(ours.kept, theirs.kept):
                raise _different(name, other_name, "different rows were dropped for missing values")
            if reason := _mismatch(ours, theirs):
                raise _different(name, other_name, reason)
            if _is_in_doubt(ours, theirs):
                warn(
                    f"Models {name} and {other_name} each use a column that the other does not, "
                    "and their functions do not show which column is the outcome. The comparison "
                    "holds only if they describe the same one."
                )


def have_same_values(first: Floats, second: Floats) -> bool:
    """Whether the sums are those of the same numbers, in any order."""
    return _close(first[..., _ANY_ORDER], second[..., _ANY_ORDER])


def _mismatch(ours: Signature, theirs: Signature) -> str | None:
    """Return why two signatures are of different rows, or None if nothing shows that."""
    named = {column.name: column.sums for column in theirs.columns if column.is_named}
    for column in ours.columns:
        namesake = named.get(column.name, column.sums)
        if column.is_named and not have_same_values(column.sums, namesake):
            return f"their columns called {column.name} hold different values"
    # Beside a matrix of covariates, the outcome is one of the columns that stand alone.
    for widest in (1, np.inf):
        first, second = (_varying(side, widest) for side in (ours, theirs))
        shared = _pairs(first, second)
        if first and second and not shared:
            return "they have no outcome in common"
    known = [
        [c.sums[entry] for c in side.columns for entry in c.outcomes] for side in (ours, theirs)
    ]
    described = _pairs(known[0] or _varying(ours), known[1] or _varying(theirs))
    if any(known) and first and second and not described:
        return "they describe different outcomes"
    # Columns can agree in their sums by chance, as 0s and 1s often do, but not row for row.
    is_telling = len(shared) > 1 or any(not _close(sums[1], sums[2]) for sums, _ in shared)
    is_reordered = is_telling and not any(_close(*pair) for pair in shared)
    is_aligned = min(len(first), len(second)) > 1 and not is_reordered
    if is_aligned and not any(_close(*pair) for pair in described):
        return "their outcomes differ row by row"
    return None


def _is_in_doubt(ours: Signature, theirs: Signature) -> bool:
    """Whether neither fit's outcome is known, and each uses a column that the other does not."""
    if any(column.outcomes for side in (ours, theirs) for column in side.columns):
        return False
    first, second = _varying(ours), _varying(theirs)
    return len(_pairs(first, second)) < min(len(first), len(second))


def _varying(signature: Signature, widest: float = np.inf) -> list[Floats]:
    """Return the sums of each number of a row that varies, in columns up to `widest` wide."""
    of_data = (column for column in signature.columns if not column.is_absorbed)
    narrow = (column.sums for column in of_data if len(column.sums) <= widest)
    return [row for sums in narrow for row in sums if not _is_constant(row)]


def _pairs(first: list[Floats], second: list[Floats]) -> list[tuple[Floats, Floats]]:
    """Pair the sums in two lists that are of the same numbers, in any order."""
    if not (first and second):
        return []
    ours, theirs = np.array(first)[:, None, _ANY_ORDER], np.array(second)[:, _ANY_ORDER]
    matches = np.isclose(ours, theirs, rtol=_SAME_SUM, atol=0).all(axis=-1)
    return [(first[i], second[j]) for i, j in np.argwhere(matches)]


def _is_constant(sums: Floats) -> bool:
    weight, size, square, positive = sums[_ANY_ORDER]
    return _close(weight * square, (2 * positive - size) ** 2)


def _close(first: Floats, second: Floats) -> bool:
    return bool(np.allclose(first, second, rtol=_SAME_SUM, atol=0))


def _different(first: Any, second: Any, reason: str) -> InputError:
    return InputError(
        f"Models {first} and {second} were fitted to different rows: {reason}. Likelihoods can be "
        "compared only for one outcome on the same rows. Drop incomplete rows once, then fit both "
        "to what is left."
    )
