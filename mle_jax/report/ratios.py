"""A formula's coefficients as odds, rate, hazard, time or mean ratios."""

from typing import TYPE_CHECKING

import numpy as np

from mle_jax.results import Estimate, two_sided, wald_interval

if TYPE_CHECKING:
    import pandas as pd

_KINDS = dict.fromkeys(["logistic", "conditional_logit", "multinomial", "ordinal"], "odds") | {
    "poisson": "rate",
    "gamma": "mean",
    "weibull": "hazard",
    "lognormal": "time",
}


def ratios(estimate: Estimate, level: float = 0.95) -> "pd.DataFrame | None":
    """A row for each coefficient but the intercepts: kind, ratio, low, high and pvalue."""
    import pandas as pd

    if estimate.family not in _KINDS:
        return None
    terms = [term for term in estimate.formula_terms if not term.is_baseline]
    at = np.array([position for term in terms for position in term.positions], int)
    kinds = [
        _KINDS[estimate.family] if t.leaf == "coef" else "odds" for t in terms for _ in t.positions
    ]
    logs, errors = estimate.values[at], estimate.errors[at]
    widening, df = (np.take(e, at) if np.ndim(e) else e for e in estimate.small_sample())
    if estimate.family == "weibull":
        # The log of the ratio is -shape * coef.
        shape = estimate.values[last := estimate.locate("shape")]

        def variances(cov: np.ndarray) -> np.ndarray:
            own = estimate.values[at]
            return (
                shape**2 * cov[at, at] + 2 * shape * own * cov[at, last] + own**2 * cov[last, last]
            )

        logs = -shape * logs
        errors = errors * np.nan if estimate.cov is None else np.sqrt(variances(estimate.cov))
        if estimate.few_groups:
            widening, df = estimate.few_groups.given(variances)
    with np.errstate(all="ignore"):
        low, high = np.exp(wald_interval(logs, errors * widening, level, df=df))
        z = np.where(errors > 0, logs / errors / widening, np.nan)
        columns = {"kind": kinds, "ratio": np.exp(logs), "low": low, "high": high}
    columns["pvalue"] = two_sided(z, df)
    return pd.DataFrame(columns, pd.Index(np.take(estimate.names, at), name="parameter"))
