"""The predictions that `plot_effect` draws: along one column, with the others at typical values."""

import math
from collections.abc import Callable, Iterator
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from mle_jax import report
from mle_jax.data import is_number
from mle_jax.models.factors.absorbing import columns_of
from mle_jax.models.families.base import CENSORING
from mle_jax.models.formula_model import FormulaModel
from mle_jax.models.postestimation.changes import Changes, column_like
from mle_jax.models.postestimation.marginal_effects import grid
from mle_jax.models.postestimation.samples import Sample
from mle_jax.results import Floats, InputError, listing

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_POINTS = 101


def plot_effect(
    predict: Callable[..., Any],
    model: FormulaModel,
    sample: Sample,
    name: str,
    at: Any,
    by: str | None,
    level: float | None,
    options: dict[str, Any],
    ax: "Axes | None",
) -> "Axes":
    """Draw `ModelFit.plot_effect`, without a band if `level` is None."""
    import pandas as pd

    known, columns = model.columns(), sample.rows.columns
    if model.family.set_keys:
        raise InputError("A row's chance depends on its whole set, so it has no effect to plot.")
    if name not in known or by not in (None, *known) or by == name:
        raise InputError(
            f"plot_effect takes one of {listing(known)}, and by another; got {name!r} and {by!r}."
        )
    factors = Changes(model.all_matrices, sample.rows).categories

    # The columns of an absorbed "a:b" are held at a combination that the fit has met.
    commonest: dict[str, Any] = {}
    for parts in (columns_of([each], columns) for each in model.absorbed):
        counts = pd.DataFrame({key: columns[key] for key in parts}).value_counts(sort=False)
        commonest.update(zip(parts, counts.idxmax(), strict=True))

    def is_factor(key: str) -> bool:
        return (
            key in factors | commonest or not is_number(columns[key]) or columns[key].nunique() < 3
        )

    def levels(key: str) -> list[Any]:
        return factors.get(key) or sorted(columns[key].unique().tolist())

    def span(key: str) -> Any:
        column = columns[key]
        return levels(key) if is_factor(key) else np.linspace(column.min(), column.max(), _POINTS)

    def typical(key: str) -> Any:
        if key in commonest:
            return commonest[key]
        return columns[key].mode().iloc[0] if is_factor(key) else columns[key].median()

    at = dict(at or {})
    if by is not None and by not in at:
        at[by] = levels(by) if is_factor(by) else np.quantile(columns[by], [0.1, 0.5, 0.9])
    values = np.atleast_1d(at.pop(name) if name in at else span(name))
    lists, settings = grid(model, sample, at)
    others = (key for key in (*known, *commonest) if key != name and key not in lists)
    held = {key: at[key] if key in at else typical(key) for key in others}
    roles = model.roles.keys() - {*CENSORING, "trials"}
    options = {r: np.quantile(sample.rows.numbers(r), 0.5, method="lower") for r in roles} | options
    lines: dict[str, Floats] = {}
    for setting in settings:
        given = (held | setting | {name: values}).items()
        frame = {key: column_like(columns[key], value, len(values)) for key, value in given}
        predicted = predict(frame, level, **options)
        parts = (
            [predicted]
            if level is None
            else [predicted[key] for key in ("estimate", "low", "high")]
        )
        lines.update(_lines(parts, {key: setting[key] for key in lists}, model.response.name))
    held |= {r: v for r, v in options.items() if isinstance(v, Real) and math.isfinite(v)}
    title = f"At {listing(_equations(held), most=8)}" if held else ""
    band = "" if level is None else f", with a {100 * level:g}% interval"
    labels = name, _quantity(model, options) + band, title
    return report.plot_effect(values, lines, is_factor(name), labels, ax)


def _lines(
    parts: list[Any], setting: dict[str, Any], response: str
) -> Iterator[tuple[str, Floats]]:
    """Yield each line's label and values. There is one for each level, time or quantile."""
    if parts[0].ndim == 1:
        yield ", ".join(_equations(setting)), np.array(parts)
        return
    for outcome in (outcomes := parts[0].columns):
        named = setting | {outcomes.name or response: outcome}
        yield ", ".join(_equations(named)), np.array([part[outcome] for part in parts])


def _quantity(model: FormulaModel, options: dict[str, Any]) -> str:
    """What is predicted, for the label of the vertical axis."""
    name, levels = model.response.name, model.response.levels
    if "times" in options or model.has_levels:
        return "probability" + " of survival" * ("times" in options)
    if "parameter" in options:
        return f"{options['parameter']} of {name}"
    if model.family.kind == "binary" or "trials" in model.roles:
        return f"probability of {name}" + ("" if levels is None else f" = {levels[1]}")
    return f"{'quantile' if 'quantiles' in options else 'mean'} of {name}"


def _equations(values: dict[str, Any]) -> Iterator[str]:
    """Each setting as text such as "age = 40", with four digits of a fraction."""
    for name, value in values.items():
        if isinstance(value, float):
            value = f"{value:.4g}" if value % 1 else f"{value:.15g}"
        yield f"{name} = {value}"
