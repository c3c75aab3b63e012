"""The tables of average effects, of marginal means and of their contrasts."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mle_jax.models.factors.absorbing import columns_of
from mle_jax.models.formula_fit import FormulaFit
from mle_jax.models.formula_model import FormulaModel
from mle_jax.models.postestimation.averages import Averages
from mle_jax.models.postestimation.samples import Sample
from mle_jax.results import Floats, InputError, listing

if TYPE_CHECKING:
    import pandas as pd

_MOST_EFFECTS = 10_000


def marginal_effects(
    fit: FormulaFit,
    model: FormulaModel,
    sample: Sample,
    names: str | Sequence[str] | None,
    at: Mapping[str, Any] | None,
    by: str | Sequence[str] | None,
    level: float,
) -> "pd.DataFrame":
    """Compute the table of `ModelFit.marginal_effects`."""
    # Where the mean is the predictor, the absorbed levels cancel from every effect.
    averages = Averages.of(fit, model, sample, by, model.family.mean_link != "identity")
    lists, settings = grid(model, sample, at)
    keys, parts = [], []
    for setting in settings:
        for name, effect in averages.at(setting).effects(names):
            keys += averages.keys(tuple(setting[key] for key in lists), name)
            parts.append(effect)
            if len(keys) > _MOST_EFFECTS:
                raise InputError(f"That is over {_MOST_EFFECTS:,} effects. Name those you want.")
    if not parts:
        raise InputError("The formula has no variable whose effect could be averaged.")
    return averages.table(parts, keys, [*lists, *averages.by, "variable"], level)


def means(
    fit: FormulaFit, model: FormulaModel, sample: Sample, factor: str, by: Any, level: float
) -> "pd.DataFrame":
    """Compute the table of `ModelFit.means`."""
    averages = Averages.of(fit, model, sample, by, with_levels=True)
    at_levels = averages.at_each_level(factor)
    keys = [key for name in at_levels for key in averages.keys((), name)]
    titles, limits = [*averages.by, factor], averages.quantity.limits
    table = averages.table(list(at_levels.values()), keys, titles, level, limits)
    return table.drop(columns="pvalue")


def contrasts(
    fit: FormulaFit, model: FormulaModel, sample: Sample, factor: str, by: Any, level: float
) -> "pd.DataFrame":
    """Compute the table of `ModelFit.contrasts`."""
    averages = Averages.of(fit, model, sample, by, model.family.mean_link != "identity")
    at_levels = averages.at_each_level(factor)
    if math.comb(len(at_levels), 2) * len(averages.groups) > _MOST_EFFECTS:
        raise InputError(f"That is over {_MOST_EFFECTS:,} contrasts. Use fit.means instead.")
    pairs = list(itertools.combinations(at_levels, 2))
    keys = [key for first, second in pairs for key in averages.keys((), f"{second} - {first}")]
    parts = [at_levels[second] - at_levels[first] for first, second in pairs]
    table = averages.table(parts, keys, [*averages.by, factor], level)
    table.insert(5, "adjusted", _holm(table["pvalue"].to_numpy()))
    return table


def _holm(pvalues: Floats) -> Floats:
    """Holm's adjustment, which bounds the chance of any false rejection. A NaN stays one."""
    order, adjusted = np.argsort(pvalues), np.empty(len(pvalues))
    adjusted[order] = np.maximum.accumulate(pvalues[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1)


def grid(
    model: FormulaModel, sample: Sample, at: Mapping[str, Any] | None
) -> tuple[list[str], list[dict[str, Any]]]:
    """The columns that `at` gives a list for, and each combination of its values."""
    import pandas as pd

    at, absorbed = {} if at is None else at, columns_of(model.absorbed, sample.rows.columns)
    known = list(dict.fromkeys([*model.columns(), *absorbed]))
    if not isinstance(at, Mapping) or not at.keys() <= set(known):
        raise InputError(f"at must map some of {listing(known)} to values; got {at!r:.80}.")
    choices = {name: list(given) if np.ndim(given) else [given] for name, given in at.items()}
    for name, values in choices.items():
        if not values or pd.isna(values).any():
            raise InputError(
                f"at needs a value for {name}, and none missing; got {at[name]!r:.80}."
            )
    settings = [dict(zip(at, each, strict=True)) for each in itertools.product(*choices.values())]
    return [name for name in at if np.ndim(at[name])], settings
