"""A formula's coefficients as odds, rate, hazard, time or mean ratios."""

from typing import TYPE_CHECKING, Any

import numpy as np

from mle_jax.results import Estimate, picks

if TYPE_CHECKING:
    import pandas as pd

_KINDS = dict.fromkeys(["logistic", "conditional_logit", "multinomial", "ordinal"], "odds") | {
    "poisson": "rate",
    "gamma": "mean",
    "weibull": "hazard",
    "lognormal": "time",
}


def ratios(estimate: Estimate, level: float = 0.95) -> "pd.DataFrame | None":
    """A frame of kind, ratio, low, high and pvalue, or None for a family that has no ratios."""
    import pandas as pd

    if (columns := ratio_columns(estimate, level)) is None:
        return None
    names = columns.pop("parameter")
    return pd.DataFrame(columns, pd.Index(names, name="parameter"))


def ratio_columns(estimate: Estimate, level: float = 0.95) -> dict[str, Any] | None:
    """The columns of `ratios`, with its index as the column "parameter"."""
    if estimate.family not in _KINDS:
        return None
    terms = [term for term in estimate.formula_terms if not term.is_baseline]
    at = np.array([position for term in terms for position in term.positions], int)
    kinds = [
        _KINDS[estimate.family] if t.leaf == "coef" else "odds" for t in terms for _ in t.positions
    ]
    logs, size = estimate.values[at], len(estimate.names)
    if estimate.family == "weibull":
        # The log of the ratio is -shape * coef.
        shape = estimate.values[last := estimate.locate("shape")]
        gradients = picks(at, size, -shape) + picks(np.full(len(at), last), size, -logs)
        unknown = np.full((size, 1), np.nan) if estimate.cov is None else None
        logs, covariance = -shape * logs, Estimate._covariance(estimate, gradients, unknown)
    else:
        covariance = estimate._each_entry(at)
    with np.errstate(all="ignore"):
        low, high = np.exp(covariance.interval(logs, level))
        columns = {"kind": kinds, "ratio": np.exp(logs), "low": low, "high": high}
    return columns | {"pvalue": covariance.pvalues(logs), "parameter": np.take(estimate.names, at)}
