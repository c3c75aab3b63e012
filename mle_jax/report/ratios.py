"""A formula's coefficients as odds, rate, hazard, time or mean ratios."""

from typing import TYPE_CHECKING, Any

import numpy as np

from mle_jax.results import Estimate, picks

if TYPE_CHECKING:
    import pandas as pd


def ratios(estimate: Estimate, level: float = 0.95) -> "pd.DataFrame | None":
    """A frame of kind, ratio, low, high and pvalue, or None for a family that has no ratios."""
    import pandas as pd

    if (columns := ratio_columns(estimate, level)) is None:
        return None
    names = columns.pop("parameter")
    return pd.DataFrame(columns, pd.Index(names, name="parameter"))


def ratio_columns(estimate: Estimate, level: float = 0.95) -> dict[str, Any] | None:
    """The columns of `ratios`, with its index as the column "parameter"."""
    if not (by_leaf := {each.leaf: each for each in estimate.ratio_kinds}):
        return None
    curved = {position for each in estimate.smooths for position in each.positions}
    terms = [t for t in estimate.formula_terms if t.leaf in by_leaf and not t.is_baseline]
    terms = [term for term in terms if curved.isdisjoint(term.positions)]
    at = np.array([position for term in terms for position in term.positions], int)
    kinds = [by_leaf[term.leaf].kind for term in terms for _ in term.positions]
    logs, size = estimate.values[at], len(estimate.names)
    if factor := estimate.ratio_kinds[0].factor:
        # The log of the ratio is minus that parameter times the coefficient.
        shape = estimate.values[last := estimate.locate(factor)]
        gradients = picks(at, size, -shape) + picks(np.full(len(at), last), size, -logs)
        unknown = np.full((size, 1), np.nan) if estimate.cov is None else None
        logs, covariance = -shape * logs, Estimate._covariance(estimate, gradients, unknown)
    else:
        covariance = estimate._each_entry(at)
    with np.errstate(all="ignore"):
        low, high = np.exp(covariance.interval(logs, level))
        columns = {"kind": kinds, "ratio": np.exp(logs), "low": low, "high": high}
    return columns | {"pvalue": covariance.pvalues(logs), "parameter": np.take(estimate.names, at)}
