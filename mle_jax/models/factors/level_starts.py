"""Starts for the levels of factors. Newton's method is slow to bridge a wide range of means."""

from collections.abc import Sequence

import numpy as np

from mle_jax.data import SparseDesign
from mle_jax.models.families.base import Family
from mle_jax.models.families.lines import least_squares, sampled
from mle_jax.models.families.linking import Tree, linear_predictor
from mle_jax.parameters import positive
from mle_jax.results import Floats, Ints

# Passes over several factors. A start need only be near the maximum.
_SWEEPS = 2


def matched(
    family: Family, start: Tree, data: Tree, codes: Sequence[Ints]
) -> tuple[Tree, list[Floats]]:
    """Effects that match each level's total, factor by factor, and a start that suits them."""
    effects = [np.zeros(each.max() + 1) for each in codes]
    if not (family.mean_link and codes):
        return start, effects
    y, link = data["y"], linear_predictor(start, data)
    left = y - link if family.mean_link == "identity" else np.exp(np.clip(link, -300, 300))
    totals = [np.bincount(each, None if family.mean_link == "identity" else y) for each in codes]
    for _ in range(_SWEEPS if len(codes) > 1 else 1):
        for each, total, effect in zip(codes, totals, effects, strict=True):
            if family.mean_link == "identity":
                effect += (change := np.bincount(each, left) / total.clip(1))
                left -= change[each]
            else:
                # A level of zeros has no best effect, and one without rows keeps its own.
                fitted = np.bincount(each, left)
                ratio = np.divide(total, fitted, out=0.1 / (0.1 + fitted), where=total > 0)
                effect += np.log(ratio)
                left *= ratio[each]
    if family.mean_link == "identity" and left.std() > 1e-6 * y.std():
        start = start | {"sigma": positive(left.std())}
    return start, effects


def with_levels(family: Family, start: Tree, data: Tree) -> Tree:
    """A start for a design that holds factors as codes. The intercept takes their references."""
    if not isinstance(design := data["x"], SparseDesign) or not family.mean_link:
        return start
    factors = [f for f in design.factors if f.values is None and (f.columns < 0).sum() <= 1]
    start, effects = matched(family, start, data, [factor.codes for factor in factors])
    coef, shift = start["coef"].copy(), 0.0
    for factor, effect in zip(factors, effects, strict=True):
        columns = factor.columns[: len(effect)]
        shift += (reference := effect[columns < 0].sum())
        coef[columns[columns >= 0]] += effect[columns >= 0] - reference
    return start | {"coef": coef + least_squares(sampled(data)["x"], shift)}
