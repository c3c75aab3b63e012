"""What a formula with random terms needs before its fit, and after."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mle_jax.data import Factor
from mle_jax.latents import LevelDesign, integrated_term_of
from mle_jax.linalg import norm
from mle_jax.models.factors.absorbing import Levels
from mle_jax.models.factors.random_terms import RandomTerms
from mle_jax.models.families.base import CENSORING, Family
from mle_jax.models.families.linking import Tree, linear_predictor
from mle_jax.models.fitted import ModelFit
from mle_jax.models.starts import constrains
from mle_jax.parameters import Constrained, CovarianceParameters, positive
from mle_jax.results import InputError, Ints, listing

# The starting standard deviation of all effects together, in units of a logarithm or log-odds.
_TYPICAL_SD = 0.7
# A residual below this share of its column's length is only rounding.
_REPRODUCED = 1e-9


def check_options(
    family: Family,
    is_random: bool,
    init: Any,
    nodes: int | None,
    reml: bool,
    columns: Collection[str],
) -> None:
    """Refuse the keywords that need random terms, or that do not go with them."""
    if not is_random:
        if nodes is not None or reml:
            raise InputError(
                "nodes and reml apply to a formula with random terms, such as (1 | g)."
            )
        return
    if "sd" in family.linking.names[1:]:
        raise InputError("Random terms have the parameter sd, so give the family's another name.")
    is_normal = family.canonical == "normal" and not (
        family.linking.modelled or {*columns} & {*CENSORING}
    )
    if reml not in (True, False) or (reml and not is_normal):
        raise InputError(
            "reml must be True or False, and only a linear model has it, without another link, "
            "formulas or censoring."
        )
    if constrains(init, "sd", "cor", *["coef"] * bool(reml)):
        raise InputError(
            "init takes no constraint on sd or cor, nor under reml on coef. For uncorrelated "
            "effects write (1 + x || g), and for any other structure use mle.mixed."
        )


def check_distinct(
    terms: RandomTerms, data: Tree, codes: Sequence[Ints], names: Any, absorbed: Levels
) -> None:
    """Refuse a term that absorbed levels reproduce, or effects that all the fixed terms do.

    REML is flat in the variance of such effects. `names` are the labels of "coef".
    """
    pairs = zip(absorbed.codes, absorbed.labels.values(), strict=True)
    dummies = tuple(Factor(each, np.arange(len(labels))) for each, labels in pairs)
    beside_levels: Any = np.asarray
    if dummies:
        beside_levels = LevelDesign(dummies).residuals
        left = abs(np.linalg.qr(beside_levels(data["x"])).R.diagonal())
        if (is_lost := left <= _REPRODUCED * norm(data["x"].T)[: len(left)]).any():
            raise InputError(
                f"{(names[0] if terms.outcomes else names)[is_lost.argmax()]} is a combination of "
                "other terms, or does not vary within the absorbed levels of "
                f"{listing(absorbed.labels)}, so its effect is not determined. Leave it out."
            )
    for factor, levels in zip(terms.factors, codes, strict=True):
        if len(factor.labels) > data["x"].shape[1] + sum(len(each.columns) for each in dummies):
            continue
        fixed = beside_levels(data["x"])
        draws = np.random.default_rng(0).normal(size=levels.max() + 1)
        columns = terms.design(factor.effects, data)[:, 0] * draws[levels, None]
        left = beside_levels(columns) - fixed @ np.linalg.lstsq(fixed, columns)[0]
        if (is_fixed := norm(left.T) < _REPRODUCED * norm(columns.T)).any():
            raise InputError(
                f"The fixed terms already give each level of {factor.name} its own "
                f"{factor.effects[is_fixed.argmax()].name}, so no variance is left to fit. Make "
                "the factor fixed or random, not both. For a slope alone, write (0 + x | g)."
            )


def typical_size(family: Family, fixed: Tree, data: Tree) -> float:
    """About how much random effects or a curve may add to the first predictor, for a start."""
    own, link = family.linking.links_of("coef")
    if _has_residual_variance(family, fixed):
        return float(fixed["sigma"].value) / np.sqrt(2)
    if not (link.low < 0 or link.is_partial):
        return _TYPICAL_SD
    # Such a predictor has units, so its effects start small beside its own size and spread.
    predictor = linear_predictor(fixed, data)
    return data["y"].std() / 2 if own == link else abs(predictor).min() / 10 or _TYPICAL_SD


def _has_residual_variance(family: Family, fixed: Tree) -> bool:
    is_plain = not (family.linking.is_relinked or family.functions)
    return is_plain and isinstance(fixed.get("sigma"), Constrained)


def start(family: Family, terms: RandomTerms, fixed: Tree, data: Tree) -> Tree:
    """Extend the start of the fixed terms. The effects take half of any residual variance."""
    size = typical_size(family, fixed, data)
    if _has_residual_variance(family, fixed):
        fixed = fixed | {"sigma": positive(size)}
    random = terms.start(data, size / np.sqrt(len(terms.factors)))
    return {"coef": fixed["coef"], **random, **fixed}


def in_predictor_units(fit: ModelFit, terms: RandomTerms) -> ModelFit:
    """Rescale a fit's effects from standard normals to what they add to the predictor."""
    handle = fit._handle_for("A model")
    term, parameters = integrated_term_of(handle.likelihood), handle.likelihood.parameters
    assert isinstance(parameters, CovarianceParameters)
    precision = term.marginal.modes(handle.solution.point).precision
    roots, scaled = terms.roots(parameters, handle.solution.point), []
    for factor, effects, root in zip(terms.factors, fit.random, roots, strict=False):
        number = [each.name for each in term.groupings].index(factor.name)
        errors = np.sqrt(
            np.einsum("ia,abg,ib->gi", root, precision.level_covariances(number), root)
        )
        columns = tuple(effect.name for effect in factor.effects)
        scaled.append(replace(effects, columns=columns, modes=effects.modes @ root.T, sds=errors))
    # A sandwich does not trust the model, under which a variance is a chi-squared.
    count = 0 if fit.is_robust else len(fit.params["sd"])
    sds = tuple(parameters.covariance_entries[:count].tolist())
    return replace(
        fit,
        random=tuple(scaled),
        small_sample=fit.small_sample and replace(fit.small_sample, sds=sds),
    )
