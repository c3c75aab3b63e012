"""The bias that a factor of many short levels leaves in the other estimates of a model.

Each level's effect fits some of the noise in its own rows, so the noise looks smaller than it is,
by one part in the rows of a level (Neyman and Scott 1948). More levels shrink the errors and leave
that bias. It falls on the dispersion if the family has one. A model of choices has none, and
measures its coefficients in units of the noise, so those grow instead.

The size is worked out from the rows and the factors, so it is the same whether they are absorbed or
written in the formula.
"""

import math
from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

import numpy as np

from mle_jax.data import WEIGHTS, FormulaRows, SparseDesign, combinations, lies_within
from mle_jax.lazy import scipy_special
from mle_jax.models.factors.absorbing import Levels
from mle_jax.models.families.base import Family
from mle_jax.models.families.distribution import ends
from mle_jax.models.families.linking import Tree
from mle_jax.models.families.links import LOGIT
from mle_jax.models.fitted import ModelFit
from mle_jax.models.formula_model import FormulaModel
from mle_jax.results import Floats, Ints, Problem, listing

# A factor of fewer levels biases a fit no more than the covariates of any small model do.
_FEWEST_LEVELS = 8
# A 95 % interval may miss this share of the time, as it does under a bias of half an error.
_MOST_MISSES = 0.08
# These leaves are on the scale of the predictor. A family's other leaves describe its dispersion.
_LOCATIONS = "coef", "cuts"


class _Factor(NamedTuple):
    """A factor's columns in the frame, each row's level, and the places of its coefficients."""

    name: str
    codes: Ints
    positions: tuple[int, ...] = ()


class _Panel(NamedTuple):
    """The rows that inform a fit, in the levels of its largest factor.

    Attributes:
        codes: Each row's level.
        counts: How many independent outcomes each row stands for.
        effects: How many effects all the factors add to the constant.
    """

    codes: Ints
    counts: Floats
    effects: int

    @property
    def sizes(self) -> Floats:
        """The number of outcomes in each level."""
        return self.sums(np.ones(1))

    @property
    def shrinkage(self) -> float:
        """The reported standard errors as a share of the true ones."""
        return math.sqrt(max(1 - self.effects / self.counts.sum(), 0))

    def sums(self, values: Floats) -> Floats:
        """The sum of some values in each level, where each row is taken by its count."""
        return np.asarray(np.bincount(self.codes, self.counts * values), float)

    def means(self, values: Floats) -> Floats:
        """The mean of each row's level."""
        return _ratio(self.sums(values), self.sizes)[self.codes]

    def squares(self, values: Floats) -> Floats:
        """The sum of squares about the mean, in each level."""
        return self.sums((values - self.means(values)) ** 2)


def few_rows(
    fit: ModelFit,
    model: FormulaModel,
    rows: FormulaRows,
    data: Tree,
    absorbed: Levels,
    leaves: Iterable[str],
) -> tuple[Problem, ...]:
    """Report `few_rows` if the bias spoils an interval. `leaves` are the family's parameters."""
    if model.family.absorbs_consistently:
        return ()
    if not (factors := _factors(fit, model, rows, absorbed)):
        return ()
    counts = _counts(model.family, rows, data, factors)
    levels = {f.name: int(np.count_nonzero(np.bincount(f.codes, counts))) for f in factors}
    factors = [f for f in factors if levels[f.name] >= _FEWEST_LEVELS]
    factors.sort(key=lambda factor: (-levels[factor.name], factor.name))
    if not factors:
        return ()
    # A factor adds nothing to a finer one, as states add nothing to their counties.
    distinct = [
        factor.name
        for place, factor in enumerate(factors)
        if not any(lies_within(finer.codes, factor.codes) for finer in factors[:place])
    ]
    panel = _Panel(factors[0].codes, counts, sum(levels[name] - 1 for name in distinct))
    panel = _with_sampling_weights(panel, rows)
    if dispersions := [leaf for leaf in leaves if leaf not in _LOCATIONS]:
        shifts = _in_dispersion(fit, panel, dispersions)
    else:
        shifts = _in_coefficients(fit, model.family, data, panel, factors)
    if np.isnan(shifts).all():
        return ()
    shift, reach = np.nanmax(shifts), scipy_special.ndtri(0.975) * panel.shrinkage
    if (
        misses := scipy_special.ndtr(shift - reach) + scipy_special.ndtr(-shift - reach)
    ) <= _MOST_MISSES:
        return ()
    message = (
        f"There are only {panel.counts.sum() / (panel.effects + 1):.3g} rows for each level of "
        f"{listing(distinct)}. In this model that biases {fit.names[np.nanargmax(shifts)]} by "
        f"about {shift:.1f} standard errors, and makes all errors about {1 - panel.shrinkage:.0%} "
        f"too small. Its 95% interval misses about {misses:.0%} of the time, and more levels "
        f"would not help. Use {_remedy(fit, model.family)}"
    )
    return (Problem("few_rows", (), message),)


def _factors(
    fit: ModelFit, model: FormulaModel, rows: FormulaRows, absorbed: Levels
) -> list[_Factor]:
    """The absorbed factors and the formula's terms of categories, unless all have few levels."""
    factors = list(map(_Factor, absorbed.labels, absorbed.codes))
    variables, terms = model.matrices["x"].variables, []
    # A penalty holds back the levels in a formula, and Firth's removes this very bias.
    for term in fit.formula_terms if fit.penalty is None else ():
        pieces = [variables.get(code) for code in term.pieces] if term.leaf == "coef" else []
        categories = [each for each in pieces if each is not None and each.levels is not None]
        if categories and categories == pieces and not fit.fixed[list(term.positions)].all():
            terms.append((term, categories))
    sizes = [math.prod(len(each.levels) for each in categories) for _, categories in terms]
    if max([0, *sizes, *(f.codes.max() + 1 for f in factors)]) < _FEWEST_LEVELS:
        return []
    for term, categories in terms:
        parts = (each.value(rows).numbers for each in categories)
        codes = reduce(combinations, parts, np.zeros(len(rows), int))
        name = ":".join(term.columns if all(term.columns) else term.pieces)
        is_taken = any(name == factor.name for factor in factors)
        factors.append(_Factor(":".join(term.pieces) if is_taken else name, codes, term.positions))
    return factors


def _counts(family: Family, rows: FormulaRows, data: Tree, factors: list[_Factor]) -> Floats:
    """How many outcomes each row stands for. That is 0 in a level that `absorb` sets aside."""
    counts = np.ones(len(rows)) * data.get("trials", 1.0)
    if "freq_weights" in rows.roles:
        counts *= rows.numbers("freq_weights")
    for key in family.set_keys:
        # The other rows of a set decide the outcome of its last one.
        sets = data[key].astype(int)
        counts *= 1 - 1 / np.bincount(sets)[sets]
    if (codes := ends(family, data)) is not None:
        labels = {str(place): range(f.codes.max() + 1) for place, f in enumerate(factors)}
        counts *= Levels(labels, [f.codes for f in factors]).informative(codes)
    return counts


def _with_sampling_weights(panel: _Panel, rows: FormulaRows) -> _Panel:
    """Unequal weights leave a level with Kish's effective number of rows."""
    for role in rows.roles.keys() & {*WEIGHTS} - {"freq_weights"}:
        weights = rows.numbers(role)
        kept = _ratio(panel.means(weights) ** 2, panel.means(weights**2))
        panel = panel._replace(counts=panel.counts * kept)
    return panel


def _in_dispersion(fit: ModelFit, panel: _Panel, leaves: list[str]) -> Floats:
    """Each estimate's bias in standard errors, or NaN where it is not judged.

    A variance from n rows loses a share of effects / n, and has a relative error of √(2 / n).
    """
    shifts = np.full(len(fit.names), np.nan)
    # A dispersion that this bias has driven to its limit has no error, but the others then do.
    if (fit.errors > 0).any():
        places = np.concatenate([fit.locate(leaf).ravel() for leaf in leaves])
        shifts[places[~fit.fixed[places]]] = panel.effects / np.sqrt(2 * panel.counts.sum())
    return shifts


def _in_coefficients(
    fit: ModelFit, family: Family, data: Tree, panel: _Panel, factors: list[_Factor]
) -> Floats:
    """Each estimate's bias in standard errors, or NaN where it is not judged."""
    design, total, sizes = SparseDesign.of(data["x"]), panel.counts.sum(), panel.sizes
    places = fit.locate("coef").reshape(design.width, -1)
    is_judged = fit.errors > 0
    is_judged[list(factors[0].positions)] = False
    for term in fit.formula_terms:
        is_judged[list(term.positions)] &= term.pieces != ("Intercept",)
    is_slope = is_judged.copy()
    is_slope[[place for factor in factors for place in factor.positions]] = False

    # A coefficient loses one row's worth of its information in each level where its column varies.
    lost = np.full(design.width, panel.effects / total)
    for column, values in zip(design.columns, design.dense.T, strict=True):
        if is_slope[places[column]].any() and (squares := panel.squares(values)).any():
            in_levels = _ratio(squares, sizes).sum() / squares.sum()
            lost[column] += in_levels - np.count_nonzero(sizes) / total
    lost = lost.clip(0, 1 - 1 / total)

    # Rows that the predictor all but decides inform no effect, so a strong one shortens the levels.
    predictors = design @ np.where(is_slope, fit.values, 0.0)[places]
    explained = np.mean([panel.squares(each).sum() for each in predictors.T]) / total
    growth = lost / (1 - lost) * np.sqrt(1 + explained / _latent_variance(family))
    if fit.is_quasi:
        # Shares have less noise for an effect to fit than zeros and ones with the same mean.
        y, means = data["y"], panel.means(data["y"])
        growth *= 1 - panel.counts @ (y * (1 - y)) / (panel.counts @ (means * (1 - means)))

    shifts = np.full(len(fit.names), np.nan)
    shifts[places] = _ratio(abs(fit.values), fit.errors)[places] * (growth / (1 + growth))[:, None]
    return np.where(is_judged, shifts, np.nan)


def _latent_variance(family: Family) -> float:
    """The variance of the noise behind a choice, from the logistic curve that matches its link."""
    with np.errstate(all="ignore"):
        # A link of no chance gives NaN, and such a model is not judged.
        steepness = (
            LOGIT.of(family.linking.chosen[0], np.ones(1))[0]
            - LOGIT.of(family.linking.chosen[0], np.zeros(1))[0]
        )
    return (np.pi / steepness) ** 2 / 3


def _ratio(above: Floats, below: Floats) -> Floats:
    """The quotient, or 0 where the denominator is not positive."""
    return np.divide(above, below, out=np.zeros(len(above)), where=below > 0)


def _remedy(fit: ModelFit, family: Family) -> str:
    """The end of the message, which names the models that this fit could use instead."""
    handle = fit._handle_for("A model")
    is_complex = handle.is_weighted or handle.is_serial or handle.model.terms[0].sampling
    takes_random = not (is_complex or fit.is_quasi)
    return "random effects, or " * takes_random + (
        "mle.models.conditional_logit with the factor as by=."
        if family.kind == "binary" and not family.set_keys
        else "a linear or Poisson model, which like the conditional logit has no such bias."
    )
