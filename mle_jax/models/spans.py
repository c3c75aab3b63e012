"""Whether the linear predictors of one model can take every value that another's can."""

from typing import Any

import numpy as np

from mle_jax.inference import Handle
from mle_jax.models.family import Family, Tree, offset
from mle_jax.results import Floats

# The residual that rounding may leave, relative to a column's spread and to its size.
_OF_SPREAD, _OF_SIZE = 1e-7, 1e-13


def spans(family: Family, full: Handle, null: Handle) -> bool:
    """`family` is the null's. Both were fitted to the same rows."""
    ours, theirs = _rows(full), _rows(null)
    size = len(ours["y"])
    # Cut points stand in for an intercept.
    implied = [np.ones((size, 1))] * (family.kind == "ordinal")
    for key in family.matrices:
        basis, wanted = (rows.get(key, np.zeros((size, 0))) for rows in (ours, theirs))
        known = _summaries(basis)
        targets = [
            x
            for x, sums in zip(wanted.T, _summaries(wanted), strict=True)
            if not _among(sums, known)
        ]
        if key == "x":
            pair = np.column_stack([np.broadcast_to(offset(rows), size) for rows in (ours, theirs)])
            first, second = _summaries(pair)
            targets += [] if _among(first, second[None]) else [pair[:, 1] - pair[:, 0]]
        if targets and not _are_combinations(
            np.column_stack(targets), np.hstack([basis, *implied])
        ):
            return False
    return True


def _rows(handle: Handle) -> Tree:
    """The fit's own arrays. A column that the density does not use is left out."""
    likelihood = handle.likelihood
    row: Any = likelihood.density.row(likelihood.blocks.dataset.held.columns)
    return {key: column for key, column in row.items() if column is not None}


def _summaries(matrix: Floats) -> Floats:
    """Sums that tell columns apart, so that those in both models need no least squares."""
    return (np.random.default_rng(0).normal(size=(2, len(matrix))) @ matrix).T


def _among(sums: Floats, known: Floats) -> bool:
    return bool(np.isclose(sums, known, rtol=1e-12, atol=0).all(axis=1).any())


def _are_combinations(targets: Floats, basis: Floats) -> bool:
    scaled = basis / np.linalg.norm(basis, axis=0).clip(1e-300)
    coefficients = np.linalg.lstsq(scaled, targets, rcond=1e-15)[0]
    residuals = np.linalg.norm(targets - scaled @ coefficients, axis=0)
    spread = targets.std(axis=0) * np.sqrt(len(targets))
    return bool((residuals <= _OF_SPREAD * spread + _OF_SIZE * abs(coefficients).sum(axis=0)).all())
