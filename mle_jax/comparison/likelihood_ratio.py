"""The likelihood-ratio test."""

import numpy as np

from mle_jax.comparison.edges import candidates, count_edges
from mle_jax.comparison.latent_terms import fixed_terms, for_few_groups
from mle_jax.inference.hypotheses import TestResult
from mle_jax.lazy import scipy_special
from mle_jax.results import Estimate, InputError

NAME = "Likelihood-ratio test"


def ratio_statistic(null: Estimate, full: Estimate) -> tuple[float, int]:
    """Return twice the gain in log-likelihood of two nested fits, and their difference in df."""
    df, statistic = full.n_free - null.n_free, 2 * (full.loglik - null.loglik)
    if df < 1:
        raise InputError(
            f"lr_test(null, full) needs more free parameters in the full model; it has "
            f"{full.n_free} and the null has {null.n_free}. For models not nested, use mle.compare."
        )
    # A maximum on an edge is approached, not reached, so it can fall a little short.
    if statistic < -1e-2:
        raise InputError(
            "The full model fits worse than the null, so the null is not nested in it or its fit "
            "is only a local maximum. Fit it again from the null's estimates."
        )
    return max(statistic, 0.0), df


def likelihood_ratio(null: Estimate, full: Estimate, boundary: bool | None) -> TestResult:
    """Compute the statistic of two nested fits, and choose the distribution of its p-value."""
    (statistic, df), df_resid = (
        ratio_statistic(null, full),
        full.df_resid if null.df_resid else None,
    )

    def tail(count: int) -> float:
        if not count:
            return float(statistic < 1e-6)
        if df_resid is None:
            return float(scipy_special.chdtrc(count, statistic))
        ratio = np.expm1(statistic / full.n) * df_resid / count
        return float(scipy_special.fdtrc(count, df_resid, ratio))

    edges = count_edges(null, full) if boundary is None else int(boundary)
    tested = None if edges else fixed_terms(null, full)
    family, rest = ("chi-squared", "") if df_resid is None else ("exact F", f" over {df_resid}")
    pvalue, reference = tail(df), f"{family}, {df} df{rest}"
    if tested is not None:
        contrasts = full._covariance(tested)
        pvalue, reference = for_few_groups(statistic, contrasts.widening, contrasts.df)
    if edges == 1:
        pvalue = (pvalue + tail(df - 1)) / 2
        reference = f"equal mixture of {family}, {df - 1} and {df} df{rest}"
    elif edges:
        reference += f"; conservative, as the null is on {edges} edges; replicates= simulates it"
    elif boundary is None and full._edges is None and candidates(full, null):
        reference += "; if the null is on an edge of the full model, pass boundary=True"
    return TestResult(NAME, statistic, df, pvalue, reference)
