"""What a formula must meet to take weights that may be negative."""

import numpy as np

from mle_jax.data import FormulaRows, check_total, is_positive_total
from mle_jax.models.formula_model import FormulaModel
from mle_jax.models.postestimation.samples import weights_of
from mle_jax.results import InputError, listing


def check(model: FormulaModel, rows: FormulaRows) -> None:
    """Refuse a level whose weights have no positive total, before a long search finds that out."""
    weights = weights_of(rows)
    check_total(weights.sum(), weights @ weights)
    for factor in (each for each in model.variables if each.levels is not None):
        codes = np.asarray(factor.values(rows), int)
        totals, squares = np.bincount(codes, weights), np.bincount(codes, weights**2)
        if len(wrong := np.flatnonzero(~is_positive_total(totals, squares) & (squares > 0))):
            levels = listing(map(repr, factor.levels[wrong].tolist()), most=5)
            raise InputError(
                f"signed_weights add up to 0 or less where {factor.name} is {levels}, so the "
                "likelihood has no maximum. Merge each such level with another, or drop its rows."
            )
