"""Fitting a formula with smooth terms: their penalty, its multipliers, and what the fit records."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mle_jax import latents
from mle_jax.data import SparseDesign
from mle_jax.fitting import Fit
from mle_jax.formula.smooth_terms import curves_of
from mle_jax.inference import Handle
from mle_jax.likelihood import Prior
from mle_jax.models.families.linking import Tree
from mle_jax.models.formula_model import FormulaModel
from mle_jax.parameters import with_values_of
from mle_jax.results import (
    Array,
    FitWarning,
    Floats,
    InputError,
    Ints,
    Problem,
    Smooth,
    listing,
    warn,
)
from mle_jax.runtime import host_algebra

# A curve of a later parameter starts with this standard deviation, on the scale of its link.
_OTHER_SD = 0.3
# A curve may be too stiff for its data if it leaves less than this many degrees of freedom unused.
_UNUSED = 0.5
# A test rounds its degrees of freedom up from this fraction on (Wood 2013).
_ROUNDED_UP = 0.05
# The multipliers are chosen again if the fit ends on other edges than the last, at most this often.
_MOST_SEARCHES = 3


@dataclass(frozen=True, eq=False)
class Curve:
    """One curve among a model's coefficients.

    Attributes:
        places: Its coefficients in the flattened leaf.
        roughness: That of each of them.
        sizes: The root mean square of each one's column.
    """

    name: str
    leaf: str
    places: Ints
    roughness: Floats
    sizes: Floats


def curves(model: FormulaModel, data: Tree) -> list[Curve]:
    """The curves of all the model's formulas. A nominal response has one for each of its levels."""
    found = []
    for key, leaf in model.family.linking.matrices.items():
        matrix, design = model.matrices[key], SparseDesign.of(data[key])
        is_nominal = leaf == "coef" and model.family.kind == "nominal"
        outcomes = [f" for {level}" for level in model.response.levels[1:]] if is_nominal else [""]
        for name, (_, columns, roughness) in curves_of(matrix):
            columns = columns - (len(matrix.names) - design.width)
            some = design.dense[
                :: -(-len(design) // 2**14), np.searchsorted(design.columns, columns)
            ]
            sizes = np.sqrt(np.mean(some**2, axis=0)).clip(1e-150)
            for k, outcome in enumerate(outcomes):
                label = name + outcome if leaf == "coef" else f"{leaf}[{name}]"
                found.append(Curve(label, leaf, columns * len(outcomes) + k, roughness, sizes))
    return found


def check_options(constrains: bool, reml: bool, is_firth: bool, options: Tree) -> None:
    """Refuse the keywords that do not go with smooth terms."""
    if constrains:
        raise InputError("With s(...), init takes no constraint on the coefficients.")
    if reml:
        raise InputError("s(...) chooses its smoothness by REML already. Leave out reml=.")
    if is_firth:
        raise InputError('s(...) has a penalty of its own. Leave out penalty="firth".')
    for keyword in ("optimizer", "max_steps"):
        if options.get(keyword) is not None:
            raise InputError(f"Smooth terms have a solver of their own. Leave out {keyword}=.")


def fit_smooths(
    fitted: Callable[[Tree, Prior], Fit],
    init: Tree,
    found: list[Curve],
    leaves: list[str],
    typical: float,
    penalty: Any,
    has_own_scale: bool,
) -> Fit:
    """Fit with the multipliers that the marginal likelihood chooses.

    Args:
        fitted: `(init, penalty) -> fit`.
        init: The start.
        found: The curves.
        leaves: The leaves that hold coefficients.
        typical: About how much the first predictor varies.
        penalty: The user's own penalty, or None.
        has_own_scale: Whether the log-likelihood is in nats, which a pseudo-likelihood is not.
    """
    multipliers = np.array([_first_multiplier(each, typical) for each in found])
    prior, has_converged, dispersion = _prior(found, multipliers, init, penalty, 1.0), True, 1.0
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        fit = fitted(init, prior)
        for _ in range(_MOST_SEARCHES):
            handle = fit._handle_for("A smooth")
            if handle.solution.basis is None:
                raise InputError(
                    "Beside s(...), a model may have 2,000 parameters. Pass a factor of many "
                    "levels as absorb=, or make it random."
                )
            if handle.solution.stopped_short or handle.solution.is_unbounded:
                break
            with host_algebra(len(handle.solution.point)):
                dispersion = 1.0 if has_own_scale else _dispersion(handle)
                multipliers, point, has_converged = _searched(
                    fit, found, leaves, multipliers, dispersion
                )
            prior = _prior(found, multipliers, init, penalty, dispersion)
            params = handle.likelihood.parameters.tree(point)
            nearby = {
                leaf: params[leaf] for leaf in init if leaf not in ("sd", "cor") or not fit.random
            }
            fit = fitted(
                init | with_values_of(nearby, {leaf: init[leaf] for leaf in nearby}), prior
            )
            if has_own_scale and fit._handle_for("A smooth").solution.rank <= handle.solution.rank:
                break
    fit = _with_smooths(fit, found, multipliers)
    if not has_converged:
        message = (
            "The smoothness of the curves did not settle, so they may be too rough or too stiff. "
            "Lower k, or drop a term that repeats another."
        )
        fit = replace(
            fit, converged=False, problems=(*fit.problems, Problem("not_converged", (), message))
        )
    for problem in fit.problems:
        warn(str(problem))
    return fit


def _first_multiplier(curve: Curve, typical: float) -> float:
    """The multiplier of a prior under which the curve bends by about a typical amount."""
    is_rough, size = curve.roughness > 0, typical if curve.leaf == "coef" else _OTHER_SD
    return np.sum(curve.sizes[is_rough] ** 2 / curve.roughness[is_rough]) / size**2


def _prior(
    found: list[Curve], multipliers: Floats, init: Tree, penalty: Any, dispersion: float
) -> Prior:
    weights = {each.leaf: np.zeros(np.size(init[each.leaf])) for each in found}
    for each, multiplier in zip(found, multipliers, strict=True):
        weights[each.leaf][each.places] = multiplier * each.roughness

    def roughness(params: Tree) -> Array:
        total = sum(own @ params[leaf].ravel() ** 2 for leaf, own in weights.items()) / 2
        return total if penalty is None else total + penalty(params)

    return Prior(roughness, dispersion)


def _coordinates(fit: Fit, leaf: str) -> Ints:
    parameters = fit._handle_for("A smooth").likelihood.parameters
    return np.arange(parameters.size)[parameters.coordinates_at((leaf,))]


def _searched(
    fit: Fit, found: list[Curve], leaves: list[str], multipliers: Floats, dispersion: float
) -> tuple[Floats, Floats, bool]:
    handle = fit._handle_for("A smooth")
    penalties = [
        latents.Roughness(
            _coordinates(fit, c.leaf)[c.places[c.roughness > 0]], c.roughness[c.roughness > 0]
        )
        for c in found
    ]
    coefficients = np.concatenate([_coordinates(fit, leaf) for leaf in leaves])
    is_coefficient = np.isin(np.arange(len(handle.solution.point)), coefficients)
    return latents.best_smoothness(
        handle.likelihood, handle.solution, penalties, multipliers, is_coefficient, dispersion
    )


def _dispersion(handle: Handle) -> float:
    """How many times as large the variance of the scores is as the curvature of the rows."""
    likelihood, (point, _, basis, *_) = handle.likelihood, handle.solution
    rows = likelihood.with_terms(likelihood.data_terms)
    return np.trace(rows.outer_products(point, basis)[0]) / np.trace(rows.hessian(point, basis))


def _with_smooths(fit: Fit, found: list[Curve], multipliers: Floats) -> Fit:
    """Record each curve's degrees of freedom, which are the data's share of its coefficients."""
    handle, smooths, stiff = fit._handle_for("A smooth"), [], []
    basis, weights = handle.solution.basis, np.zeros(len(handle.solution.point))
    places = [_coordinates(fit, each.leaf)[each.places] for each in found]
    for each, multiplier, at in zip(found, multipliers, places, strict=True):
        weights[at] = handle.likelihood.unit * multiplier * each.roughness
    shares = basis @ basis.T * weights
    for each, multiplier, at in zip(found, multipliers, places, strict=True):
        edf = len(at) - np.trace(shares[np.ix_(at, at)]) if fit.converged else np.nan
        # A test counts the degrees of freedom that allow for the bias of smoothing.
        tested = np.nan_to_num(len(at) - np.sum(shares[at] * shares[:, at].T))
        rank = int(np.clip(np.ceil(tested - _ROUNDED_UP), 1, len(at)))
        positions = tuple(fit.locate(each.leaf).ravel()[each.places].tolist())
        smooths.append(Smooth(each.name, positions, float(edf), rank, float(multiplier)))
        stiff += [each.name] * bool(edf > len(at) - _UNUSED)
    note = f"{listing(stiff)} may need more knots than k gives. Compare a fit with twice as many."
    return replace(fit, smooths=tuple(smooths), notes=(*fit.notes, *[note] * bool(stiff)))
