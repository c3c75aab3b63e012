"""A formula's fit and a design, as a term for the efficiency module."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mle_jax.data import FormulaRows, Frame, Roles
from mle_jax.likelihood import FormulaDensity, TermSpec
from mle_jax.models import bias_reduction as firth
from mle_jax.models.families.base import Family, of_row
from mle_jax.models.families.distribution import completed
from mle_jax.models.families.linking import Tree
from mle_jax.models.formula_fit import FormulaFit
from mle_jax.models.formula_model import FormulaModel, density_of, with_offsets_joined
from mle_jax.models.keywords import allowed_columns
from mle_jax.models.postestimation.responses import CENSOR, sampler_of
from mle_jax.models.postestimation.samples import weights_of
from mle_jax.parameters import CovarianceParameters, Parameters
from mle_jax.quadrature.supports import Support
from mle_jax.results import Floats, InputError


def keywords(
    fit: FormulaFit, truth: Parameters, frame: Any, columns: Mapping[str, Any], draws: bool
) -> dict[str, Any]:
    """The term, and the sampler or support that describes its response.

    With `draws` there is always a sampler, and otherwise only if no integral will do.
    """
    model, fitted = fit._formula_model("A plan"), fit._handle_for("A plan").model
    if model.absorbed:
        raise InputError(
            "A plan draws from the parameters, which do not hold the absorbed levels. Write the "
            "factor in the formula, as C(name), or as a random term."
        )
    rows, data = _design(fit, frame, dict(columns))
    family = completed(model.family, "log_density", truth.template, data)
    density: Any = density_of(family, data, None, "", bool(fitted.firth))
    given: dict[str, Any] = {
        "penalty": firth.penalty(family, data, rows) if fitted.firth else fitted.penalty
    }
    is_plain = not (model.random.factors or family.set_keys or data.keys() & {"event", "entry"})
    log_density, support = family.integrand or (family.log_density, _support(model))
    if is_plain and not family.has_atom and (log_density is family.log_density or not draws):
        given |= {"support": support, "outcome": "y"}
        density = density if draws else FormulaDensity(of_row(family, log_density), True)
    if draws or "support" not in given:
        given["sample"] = sampler_of(model, truth.template, data)
    if mixed := fitted.terms[0].spec.mixed:
        assert isinstance(truth, CovarianceParameters)
        groupings = tuple(each.of_rows(rows.positions) for each in model.random.groupings(rows))
        shifted = replace(density, function=model.random.shifted(density.function))
        density = replace(mixed, function=shifted, groupings=groupings)
        data = model.random.in_bases(data, truth.bases)
    arrays = {
        k: np.asarray(each, int if k in family.set_keys else None) for k, each in data.items()
    }
    roles = Roles(freq_weights=weights_of(rows) if "freq_weights" in rows.roles else None)
    return given | {"log_density": TermSpec(density, with_offsets_joined(family, arrays), roles)}


def _support(model: FormulaModel) -> Support | None:
    is_coded = model.has_levels
    return Support(0, len(model.response.levels) - 1, True) if is_coded else model.family.support


def _design(fit: FormulaFit, frame: Any, columns: dict[str, Any]) -> tuple[FormulaRows, Tree]:
    """The rows of a design and their arrays, with numbers that stand in for the response."""
    model, times = fit._formula_model("A plan"), columns.pop("censor", None)
    if frame is None:
        sample = fit._own_sample(columns, with_response=True)
        table, rows, data = sample.frame, sample.rows, sample.data
    else:
        table = Frame(frame)
        rows, data = model.read(table, columns, "raise", False, also=("trials", "entry"))
        data["y"] = _first_of_each_set(data) if model.family.set_keys else np.ones(len(rows))
    data = {key: column for key, column in data.items() if key not in ("event", "upper")}
    if times is not None:
        rows = replace(rows, roles=rows.roles | {"censor": table.beside("censor", times)})
        return rows, data | {CENSOR: _times(model.family, rows, data), "event": np.ones(len(rows))}
    if model.roles.keys() & {"event", "upper"}:
        raise InputError(
            "The model does not say how its responses come to be censored. Give the time at which "
            "each row's follow-up ends as censor=: a column, an array, a number, or np.inf."
        )
    return rows, data


def _first_of_each_set(data: Tree) -> Floats:
    """A response that has one case in each set."""
    cases = np.zeros(len(data["by"]))
    cases[np.unique(data["by"], return_index=True)[1]] = 1
    return cases


def _times(family: Family, rows: FormulaRows, data: Tree) -> Floats:
    """The checked times of censoring."""
    if "event" not in allowed_columns(family) or family.support is None:
        raise InputError(f"{family.title} takes no censor.")
    times, earliest = rows.numbers("censor"), data.get("entry", family.support.low)
    rule = "It must be above any entry and the least response. np.inf means no censoring."
    rows.refuse(~(times > earliest), "censor", times, rule)
    return times
