"""Firth's reduction of bias, for a formula."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from mle_jax.data import WEIGHTS, FormulaRows
from mle_jax.likelihood import Firth
from mle_jax.models.families.base import CENSORING, Family
from mle_jax.models.families.linking import Tree, offset
from mle_jax.results import InputError

NOTE = (
    "Firth's penalty reduces the bias and keeps every estimate finite. loglik and the errors leave "
    'it out. Where outcomes are separated, use confint(method="profile"), which includes it.'
)
_ADVICE = 'This model has finite estimates with penalty="firth".'


def is_asked(
    family: Family, options: Mapping[str, Any], columns: Collection[str], has_effects: bool
) -> bool:
    """Whether the options ask for Firth's penalty. It is an error if this fit cannot take it."""
    if not isinstance(penalty := options.get("penalty"), str):
        return False
    if penalty != "firth" or not _suits(family, columns):
        raise InputError(
            'penalty is a function of the parameters, or "firth" for logistic, multinomial and '
            f"poisson with their own links and no censoring; got {penalty!r}."
        )
    if not _goes_with(options, has_effects):
        raise InputError(
            "Firth's penalty does not go with absorb, random terms, sampling_weights, "
            "signed_weights, an optimizer or opg errors."
        )
    return True


def advice(
    family: Family, options: Mapping[str, Any], columns: Collection[str], has_effects: bool
) -> str:
    """A sentence that offers the penalty against a runaway, or "" if this fit could not take it."""
    is_open = _suits(family, columns) and options.get("penalty") is None
    return _ADVICE if is_open and _goes_with(options, has_effects) else ""


def _suits(family: Family, columns: Collection[str]) -> bool:
    return family.canonical in ("binomial", "poisson") and not {*columns} & {*CENSORING}


def _goes_with(options: Mapping[str, Any], has_effects: bool) -> bool:
    """Whether the rest of the fit allows the penalty."""
    others = (options.get(key) is not None for key in (*WEIGHTS[1:], "optimizer"))
    return not (has_effects or any(others) or options.get("cov_type") == "opg")


def penalty(family: Family, data: Tree, rows: FormulaRows) -> Firth:
    """Firth's penalty for these rows, each of which counts by its frequency and its trials."""
    counts = rows.numbers("freq_weights") if "freq_weights" in rows.roles else 1.0
    trials = data.get("trials", 1.0)
    return Firth(np.asarray(data["x"]), offset(data), counts, trials, family.canonical == "poisson")
