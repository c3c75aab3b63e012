"""A formula fit as a model for the efficiency module, which needs its outcome's distribution."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mle_jax.inference import Handle
from mle_jax.likelihood import FormulaDensity
from mle_jax.models.families.base import (
    CENSORING,
    Family,
    of_row,
)
from mle_jax.models.families.distribution import completed
from mle_jax.models.families.linking import Tree, key_of
from mle_jax.models.formula_model import FormulaModel, with_offsets_joined
from mle_jax.quadrature.supports import Support
from mle_jax.results import Array, InputError


def model_of(model: FormulaModel, handle: Handle) -> dict[str, Any]:
    """The keywords that describe the model at its estimates."""
    family, solution = model.family, handle.solution
    are_independent = handle.likelihood.data_terms[0].is_sum_over_rows
    if not are_independent or family.set_keys or model.roles.keys() & CENSORING:
        raise InputError(
            "Bounds, designs and studies need independent rows whose response the model describes "
            "in full: no random terms, absorb, sets or censoring. Write the density and a sampler, "
            "and use mle.efficiency."
        )
    if handle.model.prior:
        raise InputError(
            "Bounds, designs and studies are for estimates without bias, which a smooth term has "
            "by design. Plan with a spline of fixed size, such as cr(x, df=5)."
        )
    if not solution.is_regular:
        raise InputError("A plan needs estimates at a regular maximum. See print(fit).")
    params = handle.likelihood.parameters.init_at(solution.point)
    return {"params": params, "labels": model.labels()}


def integrand_of(model: FormulaModel) -> dict[str, Any]:
    """The keywords that an integral over the response needs."""
    family, levels = model.family, model.response.levels
    support = Support(0, len(levels) - 1, True) if model.has_levels else family.support
    log_density, support = family.integrand or (family.log_density, support)
    if family.has_atom:
        raise InputError(
            "This response has a point mass beside its density, so its bound is no single "
            "integral. fit.study simulates it."
        )
    density = FormulaDensity(of_row(family, log_density), True)
    return {"log_density": density, "support": support, "outcome": "y"}


def simulation_of(model: FormulaModel, params: Tree, design: Tree) -> dict[str, Any]:
    """The keywords of a study. Its bound is exact if the fitted density is the integrand."""
    family = model.family
    is_exact = family.integrand is None or family.integrand[0] is family.log_density
    return (integrand_of(model) if is_exact and not family.has_atom else {}) | {
        "log_density": FormulaDensity(
            of_row(family), family.is_unimodal, is_trusted=family.is_smooth
        ),
        "sample": sampler_of(family, params, design),
    }


def sampler_of(family: Family, params: Tree, data: Tree) -> Callable[[Array, Tree, Tree], Tree]:
    """The family's sampler, in the form that studies and the bootstrap take."""
    sample = completed(family, "sample", params, data).sample
    assert sample is not None
    return lambda key, params, row: {"y": sample(key, family.linking.at(params, row))}


def own_design(family: Family, handle: Handle) -> Tree:
    """The rows that were fitted, each as often as it counts."""
    handle.require_independent_rows("A bound on the fit's own rows", "Pass a design as frame=.")
    handle.checked()
    term = handle.model.term(None)
    rows = term.data.held
    chosen = np.repeat(np.arange(len(rows)), rows.frequencies.round().astype(int))
    columns = {
        f.path: np.asarray(c)[chosen] for f, c in zip(term.schema.fields, rows.columns, strict=True)
    }
    design: Tree = {path[0]: column for path, column in columns.items() if not path[1:]}
    for key in (key_of("offsets", leaf) for leaf in family.linking.matrices.values()):
        design[key] = tuple(column for path, column in columns.items() if path[0] == key)
    return {key: column for key, column in design.items() if key != "y"}


def as_design(family: Family, data: Mapping[str, Any]) -> Tree:
    """The arrays of a new frame, as the covariates that the efficiency module takes."""
    return with_offsets_joined(family, {key: np.asarray(each) for key, each in data.items()})
