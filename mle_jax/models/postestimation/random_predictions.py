"""Predictions with random effects: at the modes for known levels, and averaged for new ones."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from mle_jax.data import name_rows
from mle_jax.fitting import check_choice
from mle_jax.formula.formula_rows import FormulaRows
from mle_jax.lazy import scipy_special
from mle_jax.models.factors.random_terms import RandomTerms
from mle_jax.models.families.base import Family, Tree
from mle_jax.models.formula_model import FormulaModel
from mle_jax.models.postestimation import prediction
from mle_jax.results import (
    Bools,
    Estimate,
    Floats,
    InputError,
    RandomEffects,
    listing,
    trees,
    warn,
)

Average: TypeAlias = Literal["new", "all"] | None

# In standard deviations: how far the nodes of an average reach beyond the peak of its integrand.
_REACH = 7.0
_DRAWS = 2**10
# In standard errors.
_STEP = 1e-5


def predicted(
    model: FormulaModel,
    estimate: Estimate,
    rows: FormulaRows,
    data: Tree,
    level: float | None,
    average: Average,
) -> list[Floats]:
    """The predictions, and the ends of any intervals."""
    family, terms = model.family, model.random
    assert terms is not None
    check_choice("average", average, [None, "new", "all"])
    if average == "all":
        mean = _averaged(family, terms, estimate.params, data)
        return (
            [mean] if level is None else [mean, *_intervals(family, terms, estimate, data, level)]
        )
    if level is not None or not estimate.random:
        raise InputError(
            'With random terms, intervals need average="all", and so does a fit that found no '
            "modes. fit.effects(name) has the uncertainty of each level."
        )
    codes = [factor.codes(rows) for factor in terms.factors]
    are_new = [own < 0 for own in codes]
    if average is None and np.any(are_new):
        places = (
            f"{factor.name} ({name_rows(rows.positions[is_new])})"
            for factor, is_new in zip(terms.factors, are_new, strict=True)
            if is_new.any()
        )
        warn(
            f"There are new levels of {listing(places)}. Their predictions are averaged over the "
            'effects, and those of known levels use their modes. average="new" asks for that.'
        )
    data = data | {"effects": _at_modes(terms, estimate.random, codes, data)}
    found, is_new = (
        np.array(prediction.means(family, estimate.params, data)),
        np.any(are_new, axis=0),
    )
    if is_new.any():
        own = {key: column[is_new] for key, column in data.items()}
        found[is_new] = _averaged(family, terms, estimate.params, own, [e[is_new] for e in are_new])
    return [found]


def with_modes(terms: RandomTerms, estimate: Estimate, rows: FormulaRows, data: Tree) -> Tree:
    """The data of rows whose levels are all known."""
    if not estimate.random:
        raise InputError("This fit found no modes of its random effects. See print(fit).")
    codes = [factor.codes(rows) for factor in terms.factors]
    for factor, own in zip(terms.factors, codes, strict=True):
        rule = f"That level of {factor.name} is new, so its effect is unknown."
        rows.refuse(own < 0, factor.by[-1], rows.columns[factor.by[-1]], rule)
    return data | {"effects": _at_modes(terms, estimate.random, codes, data)}


def _intervals(
    family: Family, terms: RandomTerms, estimate: Estimate, data: Tree, level: float
) -> tuple[Floats, Floats]:
    """Of predictions that are averaged over all effects. A variance on its edge is held there."""

    def at(values: Floats) -> Floats:
        return _averaged(family, terms, trees.unravel(estimate.template, values), data)

    is_variance = [name.startswith(("sd[", "cor[")) for name in estimate.names]
    errors = np.where(np.isnan(estimate.errors) & is_variance, 0.0, estimate.errors)
    centre, steps = at(estimate.values), np.diag(_STEP * errors)
    changes = [
        (at(estimate.values + s) - centre) / s.sum() if s.any() else 0 * centre for s in steps
    ]
    gradients = np.reshape(changes, (len(errors), -1)).T
    floor = -np.inf if family.mean_link == "identity" else 0.0
    ceiling = np.inf if family.mean_link else 1.0
    low, high = estimate._covariance(gradients).interval(centre.ravel(), level, floor, ceiling)
    return low.reshape(centre.shape), high.reshape(centre.shape)


def _at_modes(
    terms: RandomTerms, fitted: Sequence[RandomEffects], codes: list[Any], data: Tree
) -> Floats:
    total: Any = sum(
        np.einsum(
            "ipk,ik->ip", terms.design(f.effects, data), each.modes[own] * (own >= 0)[:, None]
        )
        for f, each, own in zip(terms.factors, fitted, codes, strict=True)
    )
    return total if terms.outcomes else total[:, 0]


def _averaged(
    family: Family, terms: RandomTerms, params: Tree, data: Tree, are_new: Sequence[Bools] = ()
) -> Floats:
    """Over the effects of the factors whose level is new. The default is all."""
    if "noises" in data:
        raise InputError("Quantiles need known levels. Over new ones, predict at times instead.")
    covariance: Any = 0.0
    for k, own in enumerate(terms.covariances(params)):
        design = terms.design(terms.factors[k].effects, data)
        design *= are_new[k][:, None, None] if are_new else 1
        covariance = covariance + design @ own @ design.mT
    if terms.outcomes:
        from scipy.stats import qmc

        sizes, axes = np.linalg.eigh(covariance)
        roots = axes * np.sqrt(sizes.clip(0))[:, None]
        nodes = scipy_special.ndtri(qmc.Sobol(len(terms.outcomes), seed=0).random(_DRAWS))
        weights, shifts = np.full(_DRAWS, 1 / _DRAWS), (roots @ node for node in nodes)
    else:
        sd = np.sqrt(covariance[:, 0, 0].clip(0))
        nodes, weights = normal_nodes(sd.max() / family.unit(params))
        shifts = (sd * node for node in nodes)
    known = data.get("effects", 0.0)
    means = (
        prediction.means(family, params, data | {"effects": known + shift}) for shift in shifts
    )
    return sum(w * mean for w, mean in zip(weights, means, strict=True))  # type: ignore[return-value]


def normal_nodes(sd: float) -> tuple[Floats, Floats]:
    """Standard normal nodes and their weights, for a function that is smooth over 1 / `sd`.

    For so smooth an integrand, the trapezoid rule is exact to rounding.
    """
    sd = min(float(sd), 100.0)
    count = int((_REACH + sd) * max(2, 1.5 * sd))
    nodes = np.linspace(-1, 1, 2 * count + 1) * (_REACH + sd)
    return nodes, scipy_special.softmax(-(nodes**2) / 2)
