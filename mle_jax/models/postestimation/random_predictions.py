"""Predictions with random effects: at the modes for known levels, and averaged for new ones."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np

from mle_jax.data import FormulaRows, name_rows
from mle_jax.fitting import Fit, check_choice
from mle_jax.lazy import scipy_special
from mle_jax.likelihood import Absorbed, Observations
from mle_jax.models.evaluation import (
    predicted,
    values_at,
)
from mle_jax.models.factors.random_terms import RandomTerms
from mle_jax.models.families.base import (
    SHARE,
    Family,
    Quantity,
)
from mle_jax.models.families.linking import Tree
from mle_jax.models.formula_model import FormulaModel
from mle_jax.models.postestimation import prediction
from mle_jax.models.postestimation.known_levels import KnownLevels
from mle_jax.parameters import CovarianceParameters
from mle_jax.results import (
    Bools,
    Covariance,
    Estimate,
    Floats,
    InputError,
    Ints,
    listing,
    trees,
    warn,
)

Average: TypeAlias = Literal["new", "all"] | None

# In standard deviations: how far the nodes of an average reach beyond the peak of its integrand.
_REACH = 7.0
# The quasi-random points of an average over too many effects for a grid.
_DRAWS = 2**10
# An average does not converge if its furthest nodes hold more than this share of it.
_DIVERGENT = 1e-3
# A quantity whose scale is unknown is taken to be smooth over this share of its effects' spread.
_FINEST = 1 / 8
# In standard errors: the step of a forward difference, which is exact to about this share.
_STEP = 1e-5
# These leaves hold the variances behind a row that is averaged over effects, and behind any other.
_PARTS = ("sd", "sigma"), ("sigma",)


def with_random_effects(
    model: FormulaModel,
    quantity: Quantity,
    fit: Fit,
    rows: FormulaRows,
    data: Tree,
    absorbed: Ints,
    level: float | None,
    average: Average,
) -> list[Floats]:
    """The predictions, and the ends of any intervals. `absorbed` is as in `KnownLevels.of`."""
    family, terms = model.family, model.random
    check_choice("average", average, [None, "new", "all"])
    codes = [np.full(len(rows), -1) for _ in terms.factors]
    if average != "all":
        codes = [factor.codes(rows) for factor in terms.factors]
        data = terms.added(data, _at_modes(terms, fit, codes, data))
    are_new = [each < 0 for each in codes]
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

    def at(values: Floats, shifts: Floats | None = None) -> Floats:
        """The predictions at other entries, with the effects of known levels shifted."""
        moved = data if shifts is None else terms.added(data, shifts)
        params = trees.unravel(fit.template, values)
        return _means(family, quantity, terms, params, moved, are_new)

    if level is None:
        return [at(fit.values)]
    has_none = np.all(are_new) and not absorbed.size
    known = None if has_none else KnownLevels.of(fit, terms, codes, absorbed, data)
    centre, covariance = _with_errors(at, fit, known, np.any(are_new, axis=0))
    ends = covariance.interval(centre.ravel(), level, *quantity.limits)
    limits = data.get("left", -np.inf), data.get("right", np.inf)
    return [centre, *(end.reshape(centre.shape).clip(*limits) for end in ends)]


def with_modes(terms: RandomTerms, estimate: Estimate, rows: FormulaRows, data: Tree) -> Tree:
    """Add the sum of each row's modes to its data, as "effects". A new level is an error."""
    if not terms:
        return data
    codes = [factor.codes(rows) for factor in terms.factors]
    effects = _at_modes(terms, estimate, codes, data)
    for factor, each in zip(terms.factors, codes, strict=True):
        rule = f"That level of {factor.name} is new, so its effect is unknown."
        rows.refuse(each < 0, factor.by[-1], rows.columns[factor.by[-1]], rule)
    return terms.added(data, effects)


def _with_errors(
    at: Callable[..., Floats], fit: Fit, known: KnownLevels | None, is_averaged: Bools
) -> tuple[Floats, Covariance]:
    """The predictions, and their variances by the delta method."""
    # A variance on its edge has no error, and is held there.
    errors = np.where(np.isnan(fit.errors) & _is_in(fit, "sd", "cor"), 0.0, fit.errors)
    centre = at(fit.values)
    # The variances are taken as known, as Henderson does, unless the small-sample rule is on.
    is_moving = ~_is_in(fit, "sd", "cor", "sigma") | (fit.small_sample is not None)

    def slope(step: Floats) -> Floats:
        shifts = known and known.responses @ (step * is_moving)
        return (at(fit.values + step, shifts) - centre) / step.sum() if step.any() else 0 * centre

    slopes = [slope(step).ravel() for step in np.diag(_STEP * errors)]
    covariance = fit._covariance(np.transpose(slopes))
    if known is None:
        return centre, covariance
    axes = np.moveaxis(roots_of(known.covariances), -1, 0)
    changes = [(at(fit.values, _STEP * axis) - centre).ravel() / _STEP for axis in axes]
    variances = np.square(changes).sum(axis=0)
    if not fit.absorbed:
        return centre, covariance.plus(variances)
    is_averaged = is_averaged.repeat(centre[0].size)
    adjustments = np.where(
        is_averaged, *(np.c_[[*of_variances(fit, *leaves)]] for leaves in _PARTS)
    )
    return centre, covariance.plus(variances, *adjustments)


def of_variances(fit: Fit, *leaves: str) -> tuple[float, float]:
    """The largest bias and the fewest degrees of freedom among the variances in some leaves.

    The variance of an absorbed level is made of those, so the small-sample rule gives it these.
    """
    each = fit._each_entry(np.flatnonzero(_is_in(fit, *leaves) & (fit.errors > 0)))
    if fit.small_sample is None or not len(each.errors):
        return 1.0, np.inf
    # The widening of a standard deviation of effects allows for its bias twice.
    powers = np.where(_is_in(fit, "sd")[_is_in(fit, *leaves) & (fit.errors > 0)], 1, 2)
    return (each.widening**powers).max(), each.df.min()


def _is_in(estimate: Estimate, *leaves: str) -> Bools:
    """Whether each entry belongs to one of these parameters."""
    places = prediction.places_of(estimate.params)
    chosen = [places[leaf].ravel() for leaf in leaves if leaf in places]
    return np.isin(np.arange(len(estimate.names)), np.concatenate([[], *chosen]))


def roots_of(covariances: Floats) -> Floats:
    """A matrix whose outer product is the covariance, of which each row may have one."""
    sizes, axes = np.linalg.eigh(covariances)
    return axes * np.sqrt(sizes.clip(0))[..., None, :]


def _at_modes(terms: RandomTerms, estimate: Estimate, codes: list[Ints], data: Tree) -> Floats:
    """What the modes of each row's known levels add to its predictors."""
    if not estimate.random:
        raise InputError(
            "This fit found no modes of its random effects, so it predicts only with "
            'average="all". See print(fit).'
        )
    modes = np.hstack([each.modes[at] for each, at in zip(estimate.random, codes, strict=True)])
    return np.einsum("ipk,ik->ip", terms.known_design(codes, data), modes)


def _means(
    family: Family,
    quantity: Quantity,
    terms: RandomTerms,
    params: Tree,
    data: Tree,
    are_new: Sequence[Bools],
) -> Floats:
    """The predictions, averaged in each row over the factors whose level is new."""
    if (is_new := np.any(are_new, axis=0)).all():
        return over_new_levels(family, quantity, terms, params, data, are_new)
    means = np.array(predicted(family, quantity, params, data))
    if is_new.any():
        chosen = {key: column[is_new] for key, column in data.items()}
        means[is_new] = over_new_levels(
            family, quantity, terms, params, chosen, [e[is_new] for e in are_new]
        )
    return means


def over_new_levels(
    family: Family,
    quantity: Quantity,
    terms: RandomTerms,
    params: Tree,
    data: Tree,
    are_new: Sequence[Bools],
) -> Floats:
    """The predictions of rows that have a new level, averaged over its effects."""
    if SHARE in data:
        raise InputError("Quantiles need known levels. Over new ones, predict at times instead.")
    factors = zip(terms.factors, terms.covariances(params), are_new, strict=True)
    loadings = np.dstack(
        [terms.design(f.effects, data) * new[:, None, None] @ roots_of(c) for f, c, new in factors]
    )
    # Only the rows of a set need the same draw of each effect. Others need it of each predictor.
    if not family.set_keys and loadings.shape[2] > loadings.shape[1]:
        loadings = roots_of(loadings @ loadings.mT)
    spread = relative_spread(family, quantity, params, data, np.linalg.norm(loadings, axis=2))
    nodes, weights = nodes_in(loadings.shape[2], spread)
    means = (predicted(family, quantity, params, terms.added(data, loadings @ n)) for n in nodes)
    # Only effects on a later parameter, such as a lognormal's sigma, can leave no finite average.
    radii = np.linalg.norm(nodes, axis=1)
    are_far = (radii > max(radii.max(), _REACH) - 1) & bool(terms.leaves)
    total, furthest = 0.0, 0.0
    for weight, mean, is_far in zip(weights, means, are_far, strict=True):
        total += weight * mean
        if is_far:
            furthest += weight * abs(mean)
    return np.where(furthest > _DIVERGENT * abs(total), np.nan, total)


def relative_spread(
    family: Family, quantity: Quantity, params: Tree, data: Tree, sds: Floats
) -> float:
    """The largest spread of effects, beside the scale on which a quantity is smooth.

    `sds` has a standard deviation for each row and predictor.
    """
    unit = quantity.unit(values_at(family, params, data)) if quantity.unit else None
    first = 1 / _FINEST if unit is None else np.nanmax(sds[:, 0] / unit, initial=0)
    return float(sds[:, 1:].max(initial=first))


def nodes_in(count: int, sd: float) -> tuple[Floats, Floats]:
    """Standard normal nodes in `count` dimensions and their weights, on a grid if that is small."""
    nodes, weights = _normal_nodes(sd)
    if count == 1 or len(nodes) ** count <= 4 * _DRAWS:
        places = np.indices([len(nodes)] * count).reshape(count, -1).T
        places = places[np.linalg.norm(nodes[places], axis=1) <= nodes[-1]]
        return nodes[places], weights[places].prod(axis=1)
    from scipy.stats import qmc

    return scipy_special.ndtri(qmc.Sobol(count, seed=0).random(_DRAWS)), np.full(_DRAWS, 1 / _DRAWS)


def _normal_nodes(sd: float) -> tuple[Floats, Floats]:
    """Standard normal nodes and their weights, for a function that is smooth over 1 / `sd`.

    For so smooth an integrand, the trapezoid rule is exact to rounding.
    """
    sd = min(float(sd), 100.0)
    count = int((_REACH + sd) * max(2, 1.5 * sd))
    nodes = np.linspace(-1, 1, 2 * count + 1) * (_REACH + sd)
    return nodes, scipy_special.softmax(-(nodes**2) / 2)


def held_out(
    terms: RandomTerms, fitted: Observations, rows: FormulaRows, data: Tree
) -> tuple[Observations, Tree]:
    """The fitted term with the groups of new rows, and their data as its density takes it."""
    parameters = fitted.summands[0].density.parameters
    assert isinstance(parameters, CovarianceParameters)
    mixed = replace(fitted.spec.log_density, groupings=terms.groupings(rows))
    spec = replace(fitted.spec, log_density=mixed)
    if fitted.units:
        raise InputError(
            "Sets with random terms are scored only by their chances. Use fit.predict(frame)."
        )
    if "effects" in data:
        spec = spec.absorbing(
            Absorbed.by_row(rows.expanded(data["effects"].reshape(len(rows), -1)))
        )
        data = {key: column for key, column in data.items() if key != "effects"}
    return replace(fitted, spec=spec), terms.in_bases(data, parameters.bases)
