"""A formula fit as a model for the efficiency module, which needs its outcome's distribution."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mle_jax.inference import Handle
from mle_jax.likelihood import FormulaDensity
from mle_jax.models.families.base import CENSORING, OFFSETS, Tree
from mle_jax.models.formula_model import FormulaModel
from mle_jax.results import InputError


def model_of(model: FormulaModel, handle: Handle) -> dict[str, Any]:
    """The keywords that describe the model at its estimates."""
    family, solution = model.family, handle.solution
    are_independent = handle.likelihood.data_terms[0].is_sum_over_rows
    if not are_independent or family.outcome is None or model.roles.keys() & CENSORING:
        raise InputError(
            "Bounds, designs and studies need independent rows whose response the model describes "
            "in full: no random terms, absorb, sets or censoring. Write the density and a sampler, "
            "and use mle.efficiency."
        )
    if not solution.is_regular:
        raise InputError("A plan needs estimates at a regular maximum. See print(fit).")
    params = handle.likelihood.parameters.init_at(solution.point)
    return {"params": params, "labels": model.labels()}


def integrand_of(model: FormulaModel, params: Tree) -> dict[str, Any]:
    """The keywords that an integral over the response needs."""
    assert model.family.outcome is not None
    outcome = model.family.outcome
    return {
        "log_density": FormulaDensity(outcome.integrand or model.family.log_density, True),
        "support": outcome.support(params),
        "outcome": "y",
    }


def simulation_of(model: FormulaModel, params: Tree) -> dict[str, Any]:
    """The keywords of a study. Its bound is exact if the fitted density is the integrand."""
    family, outcome = model.family, model.family.outcome
    assert outcome is not None
    return ({} if outcome.integrand else integrand_of(model, params)) | {
        "log_density": FormulaDensity(family.log_density, family.is_unimodal),
        "sample": lambda key, params, row: {"y": outcome.sample(key, params, row)},
    }


def own_design(handle: Handle) -> Tree:
    """The rows that were fitted, each as often as it counts."""
    handle.require_independent_rows("A bound on the fit's own rows", "Pass a design as frame=.")
    handle.checked()
    term = handle.model.term(None)
    rows = term.data.held
    chosen = np.repeat(np.arange(len(rows)), rows.frequencies.round().astype(int))
    columns = {
        f.path: np.asarray(c)[chosen] for f, c in zip(term.schema.fields, rows.columns, strict=True)
    }
    offsets = tuple(column for path, column in columns.items() if path[0] == "offsets")
    return {path[0]: column for path, column in columns.items() if path[0] != "y"} | {
        "offsets": offsets
    }


def as_design(data: Mapping[str, Any]) -> Tree:
    """The arrays of a new frame, as the covariates that the efficiency module takes."""
    offsets = tuple(data[key] for key in OFFSETS if key in data)
    return {k: np.asarray(v) for k, v in data.items() if k not in OFFSETS} | {"offsets": offsets}
