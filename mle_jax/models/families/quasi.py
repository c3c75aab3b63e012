"""Pseudo-likelihoods: Poisson regression of amounts, and binary regression of shares.

Their scores have mean 0 whenever the mean of the response is right, so the estimates and a sandwich
hold (Gourieroux, Monfort and Trognon 1984; Papke and Wooldridge 1996). They describe no
distribution of the response.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mle_jax.data import FormulaRows
from mle_jax.models.families.base import Family, Faults, Tree
from mle_jax.models.families.choices import BINARY_RULE, of_counts
from mle_jax.models.families.registry import FAMILIES
from mle_jax.models.formula_model import FormulaModel
from mle_jax.results import Array, CovType, InputError

NOTE = "This is a pseudo-likelihood: it models the mean alone, and has no AIC or BIC."


def _not_amounts(data: Tree) -> Faults:
    yield data["y"] < 0, "A count or an amount cannot be negative."


def _not_shares(data: Tree) -> Faults:
    rule = f"{BINARY_RULE} For counts of successes, pass trials=. A share lies from 0 to 1."
    yield (data["y"] < 0) | (data["y"] > 1), rule


def _of_share(binary: Callable[[Tree, Tree], Array]) -> Callable[[Tree, Tree], Array]:
    def log_density(params: Tree, row: Tree) -> Array:
        return of_counts(binary, params, row, 1 - row["y"], row["y"])

    return log_density


def _for_shares(binary: Family) -> Family:
    """The pseudo-likelihood of a binary family, for a response from 0 to 1."""
    return binary._replace(
        title=f"{binary.title} of shares",
        log_density=_of_share(binary.log_density),
        faults=_not_shares,
        kind="number",
        ends=lambda data: np.where(np.isin(data["y"], (0, 1)), data["y"], np.nan),
        outcome=None,
    )


# Each keeps the name of the family that it extends, under which a saved fit predicts alike.
_EXTENDED = {
    "poisson": FAMILIES["poisson"]._replace(
        title="Poisson regression of amounts", faults=_not_amounts, outcome=None
    ),
    "logistic": _for_shares(FAMILIES["logistic"]),
    "probit": _for_shares(FAMILIES["probit"]),
}


def lenient(family: Family) -> Family:
    """The family that reads a response before it is known whether that holds fractions."""
    return family._replace(faults=_EXTENDED.get(family.name, family).faults)


def strict(model: FormulaModel) -> FormulaModel:
    """The model that was learnt with a `lenient` family, once its response proved whole."""
    name = model.family.name
    return replace(model, family=FAMILIES[name]) if name in _EXTENDED else model


def extended(model: FormulaModel) -> FormulaModel:
    """The model with the pseudo-likelihood of its family."""
    return replace(model, family=_EXTENDED.get(model.family.name, model.family))


def is_needed(
    model: FormulaModel, data: Tree, rows: FormulaRows, cov_type: CovType, obstacle: str | None
) -> bool:
    """Whether the response holds fractions. `obstacle` names what in the fit rules them out."""
    if model.family.name not in _EXTENDED or not (is_fraction := data["y"] % 1 != 0).any():
        return False
    if obstacle or cov_type in ("observed", "opg"):
        rule = _rule_for_fractions(model.family, obstacle)
        rows.refuse(is_fraction, model.response.name, data["y"], rule)
    return True


def _rule_for_fractions(family: Family, obstacle: str | None) -> str:
    whole, fractions, remedy = "0 or 1", "Shares", "For counts of successes, pass trials=."
    if family.name == "poisson":
        whole, fractions = "a whole number", "Amounts"
        remedy = "For a rate, model the count and pass exposure=."
    needs = 'cov_type="robust" or clusters=' + (f", and no {obstacle}" if obstacle else "")
    return f"It must be {whole} here. {fractions} have a pseudo-likelihood, with {needs}. {remedy}"


def no_distribution(what: str) -> InputError:
    """The refusal of something that needs a distribution. `what` begins its sentence."""
    return InputError(
        f"{what} the distribution of the response, and a pseudo-likelihood of amounts or shares "
        "models only its mean. Compare the response with fit.predict(frame)."
    )
