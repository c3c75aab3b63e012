"""Whether one formula model is a special case of another.

Designs are compared through sketches: a few random sums of their rows. A linear relation among
columns holds in the sketch too, and one that does not hold almost surely fails there.
"""

import numpy as np

from mle_jax.comparison.latent_terms import covariance_names, not_absorbed
from mle_jax.comparison.same_rows import have_same_values
from mle_jax.inference.handle import Handle
from mle_jax.linalg import HESSIAN_UP_TO
from mle_jax.results import Estimate, Floats, InputError, Sketch, listing

# A saved fit keeps at most so many sums of each column.
_STORED_SUMS = 64
# A stored sketch must not give the rows away.
_FEWEST_ROWS_A_SUM = 4
# The residual that rounding may leave, relative to a column's spread and to its size.
_OF_SPREAD, _OF_SIZE = 1e-7, 1e-13


def sketches(handle: Handle, columns: int | None = None) -> tuple[Sketch, ...]:
    """Sketch a formula's matrices, its offset and a column of ones.

    The sketches are large enough to test a design of so many `columns`. With None, they are small
    enough to store.
    """
    if len(handle.solution.point) > HESSIAN_UP_TO or (columns or 0) > HESSIAN_UP_TO:
        return ()
    return handle.once((sketches, columns), lambda: _sketches(handle, columns))


def _sketches(handle: Handle, columns: int | None) -> tuple[Sketch, ...]:
    rows = (term := handle.model.term(None)).data.held
    data = dict(zip((field.path for field in term.schema.fields), rows.columns, strict=True))
    offsets = [column[:, None] for path, column in data.items() if path[0] == "offsets"]
    if columns is None:
        count = min(_STORED_SUMS, 1 << max(len(rows) // _FEWEST_ROWS_A_SUM, 1).bit_length() - 1)
    else:
        count = max(_STORED_SUMS, 2 << columns.bit_length())
    factors = np.random.default_rng(0).normal(size=len(rows))
    ones = np.ones((len(rows), 1))
    matrices = {
        path[0]: data[path] for path in data if data[path].ndim == 2 and path != ("slopes",)
    }
    matrices |= {"offset": sum(offsets) * ones, "ones": ones}
    return tuple(
        Sketch(key, np.array([factors[k::count] @ matrix[k::count] for k in range(count)]))
        for key, matrix in matrices.items()
    )


def check_nested(null: Estimate, full: Estimate) -> None:
    """Refuse a null that `full` does not contain."""
    if reason := _not_nested(null, full):
        raise InputError(
            f"The null {reason}. For models that are not nested, use mle.compare. If you know that "
            "these are, pass nested=True."
        )


def _not_nested(null: Estimate, full: Estimate) -> str | None:
    """Return why the null is not nested in the full model, in words, or None if it is."""
    if null.family != full.family:
        return f"is not nested in the full model: one is {null.family} and the other {full.family}"
    with_slopes = {term.leaf for term in null.formula_terms if term.pieces != ("Intercept",)}
    differing = {each.partition(":")[0] for each in {*null.changed_links} ^ {*full.changed_links}}
    if leaves := sorted(differing & with_slopes):
        return f"is not nested in the full model, which has another link for {listing(leaves)}"
    if extra := null.template.keys() - full.template.keys():
        return f"is not nested in the full model, which lacks {listing(sorted(extra))}"
    if extra := [name for name in covariance_names(null) if name not in full.names]:
        return f"may not be nested in the full model, which lacks {listing(extra)}"
    if null.cov is None or full.cov is None:
        return "may not be nested: that is not checked above 2,000 parameters"
    held = {name: null.values[i] if null.fixed[i] else None for i, name in enumerate(null.names)}
    for entry in np.flatnonzero(full.fixed):
        if held.get(name := full.names[entry], 0.0) != full.values[entry]:
            return f"is not nested in the full model, which fixes {name} at another value"
    ours, theirs = _sums(null), _sums(full)
    if ours and theirs and _named(null) != _named(full):
        return "is not nested in the full model: they differ in which rows are censored"
    for name in not_absorbed(null, full):
        return f"may not be nested in the full model, which does not absorb {name} as it does"
    if not _has_columns(
        *({k: v for k, v in side.items() if "offsets:" in k} for side in (theirs, ours))
    ):
        return "may not be nested: the models differ in the offsets of a parameter"
    is_aligned = bool(ours and theirs) and np.allclose(ours["y"], theirs["y"], 1e-11, 0)
    spans = _spans(null, full) if is_aligned else None
    # A sketch does not show what absorbed factors span.
    if spans or (spans is not None and not full.absorbed):
        return None if spans else "is not nested: the full model cannot reproduce its terms"
    if ours and theirs and _has_columns(theirs, ours):
        return None
    return "may not be nested: it has terms or offsets that the full model lacks"


def _sums(fit: Estimate) -> dict[str, Floats]:
    columns = fit._signature.columns if fit._signature else ()
    return {column.name: column.sums for column in columns if not column.is_absorbed}


def _named(fit: Estimate) -> set[str]:
    """Return the names of the response and of the columns that say how it is censored."""
    return {c.name for c in fit._signature.columns if c.is_named} if fit._signature else set()


def _has_columns(full: dict[str, Floats], null: dict[str, Floats]) -> bool:
    """Whether each column of the null is one of the full model's, and the offsets are the same."""
    return all(key in null for key in full if "offsets" in key) and all(
        any(have_same_values(column, other) for other in full.get(key, ()))
        for key, columns in null.items()
        for column in columns
    )


def _spans(null: Estimate, full: Estimate) -> bool | None:
    """Whether the full predictors can equal the null's, or None if the sketches are too small."""
    count = min(len(sketch.sums) for fit in (null, full) for sketch in fit._sketches)
    ours, theirs = (
        {s.name: np.sum(np.split(s.sums, len(s.sums) // count), axis=0) for s in fit._sketches}
        for fit in (null, full)
    )
    none = np.zeros((count, 0))
    # Cut points, sets or absorbed levels stand in for an intercept.
    implied = none if full.has_intercept else ours["ones"]
    pairs = [
        (
            np.hstack([ours.get("x", none), ours["offset"] - theirs["offset"]]),
            np.hstack([theirs.get("x", none), implied]),
        ),
    ]
    # A parameter that has no formula is an intercept, and one that the null lacks is on an edge.
    for key in (ours.keys() | theirs.keys()) - {"x", "offset", "ones"}:
        is_number = key not in ours and key.partition(":")[2] in null.template
        pairs.append(
            (ours.get(key, ours["ones"] if is_number else none), theirs.get(key, ours["ones"]))
        )
    if any(basis.shape[1] + 2 > count for _, basis in pairs):
        return None
    return all(_are_combinations(targets, basis, ours["ones"]) for targets, basis in pairs)


def _are_combinations(targets: Floats, basis: Floats, ones: Floats) -> bool:
    """Whether every column of `targets` is a linear combination of `basis`, up to rounding."""

    def residuals(basis: Floats) -> tuple[Floats, Floats]:
        scaled = basis / np.linalg.norm(basis, axis=0).clip(1e-300)
        weights = np.linalg.lstsq(scaled, targets, rcond=1e-15)[0]
        return np.linalg.norm(targets - scaled @ weights, axis=0), abs(weights).sum(axis=0)

    (left, size), (spread, _) = residuals(basis), residuals(ones)
    return bool((left <= _OF_SPREAD * spread + _OF_SIZE * size).all())
