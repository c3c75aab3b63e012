"""Pseudo-likelihoods: Poisson regression of amounts, and binary regression of shares.

Their scores have mean 0 whenever the mean of the response is right, so the estimates and a sandwich
hold (Gourieroux, Monfort and Trognon 1984; Papke and Wooldridge 1996). They describe no
distribution of the response.
"""

from mle_jax.data import FormulaRows
from mle_jax.models.families.base import Family
from mle_jax.models.families.linking import Tree
from mle_jax.results import CovType, InputError

NOTE = "This is a pseudo-likelihood: it models the mean alone, and has no AIC or BIC."


def extended(family: Family) -> Family:
    """The pseudo-likelihood of a family. It keeps the name, under which a saved fit predicts."""
    return family._replace(**dict(family.pseudo.changes)) if family.pseudo else family


def lenient(family: Family) -> Family:
    """The family that reads a response before it is known whether that holds fractions."""
    return family._replace(faults=extended(family).faults)


def is_needed(
    family: Family,
    name: str,
    data: Tree,
    rows: FormulaRows,
    cov_type: CovType,
    obstacle: str | None,
) -> bool:
    """Whether the response holds fractions. `obstacle` names what in the fit rules them out."""
    if family.pseudo is None or not (is_fraction := data["y"] % 1 != 0).any():
        return False
    if obstacle or cov_type in ("observed", "opg"):
        _, whole, fractions, remedy = family.pseudo
        needs = 'cov_type="robust" or clusters=' + (f", and no {obstacle}" if obstacle else "")
        rule = f"It must be {whole} here. {fractions} have a pseudo-likelihood, with {needs}."
        rows.refuse(is_fraction, name, data["y"], f"{rule} {remedy}")
    return True


def no_distribution(what: str) -> InputError:
    """The refusal of something that needs a distribution. `what` begins its sentence."""
    return InputError(
        f"{what} the distribution of the response, and a pseudo-likelihood of amounts or shares "
        "models only its mean. Compare the response with fit.predict(frame)."
    )
