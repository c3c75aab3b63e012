"""The likelihood-ratio test."""

import numpy as np

from mle_jax.comparison.edges import candidates, count_edges
from mle_jax.comparison.restrictions import restrictions
from mle_jax.inference.hypotheses import TestResult
from mle_jax.lazy import scipy_special
from mle_jax.results import Bools, Estimate, Floats, InputError


def likelihood_ratio(null: Estimate, full: Estimate, boundary: bool | None) -> TestResult:
    """Compute the statistic of two nested fits, and choose the distribution of its p-value."""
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
    statistic, df_resid = max(statistic, 0.0), full.df_resid if null.df_resid else None

    def tail(count: int) -> float:
        if not count:
            return float(statistic < 1e-6)
        if df_resid is None:
            return float(scipy_special.chdtrc(count, statistic))
        ratio = np.expm1(statistic / full.n) * df_resid / count
        return float(scipy_special.fdtrc(count, df_resid, ratio))

    edges = count_edges(null, full) if boundary is None else int(boundary)
    tested = None if edges else _fixed_terms(null, full)
    family, rest = ("chi-squared", "") if df_resid is None else ("exact F", f" over {df_resid}")
    pvalue, reference = tail(df), f"{family}, {df} df{rest}"
    if tested is not None:
        contrasts = full._covariance(tested)
        pvalue, reference = _for_few_groups(statistic, contrasts.widening, contrasts.df)
    if edges == 1:
        pvalue = (pvalue + tail(df - 1)) / 2
        reference = f"equal mixture of {family}, {df - 1} and {df} df{rest}"
    elif edges:
        reference += f"; conservative, as the null is on {edges} edges"
    elif boundary is None and full._edges is None and candidates(full, null):
        reference += "; if the null is on an edge of the full model, pass boundary=True"
    return TestResult("Likelihood-ratio test", statistic, df, pvalue, reference)


def _fixed_terms(null: Estimate, full: Estimate) -> Floats | None:
    """Return uncorrelated contrasts of what is tested, if that is fixed terms of a mixed model."""
    if any(not fit.integration or fit.small_sample is None for fit in (null, full)):
        return None
    gradients = restrictions(null, full)
    if len(gradients) != full.n_free - null.n_free or gradients[:, _variances(full)].any():
        return None
    assert full.cov is not None
    # The last term comes first, as in a table of sequential sums of squares.
    gradients = gradients[::-1]
    try:
        root = np.linalg.cholesky(gradients @ np.nan_to_num(full.cov) @ gradients.T)
    except np.linalg.LinAlgError:
        # A coefficient that a problem touches has no error, so the contrasts stay as they are.
        return gradients
    return np.linalg.solve(root, gradients)


def _variances(fit: Estimate) -> Bools:
    """Mark the entries that the record shows to be variances or correlations of random effects."""
    leaves = [leaf.name for leaf in fit.constraints if leaf.kind == "positive_definite"]
    leaves += [leaf for leaf in ("sd", "cor") if fit.family and leaf in fit.template]
    is_variance = (fit.floor == -1) & (fit.ceiling == 1)
    for leaf in leaves:
        is_variance[fit.locate(leaf)] = True
    return is_variance


def _for_few_groups(statistic: float, widening: Floats, df: Floats) -> tuple[float, str]:
    """Return the p-value and its reference, from each contrast's widening and degrees of freedom.

    In a regression on m independent groups with df left, the statistic of q terms is
    m log(1 + q F / df), and the squared widening is m / df. Where the contrasts differ in those, m
    is chosen so that the statistic has the mean of the tests of one contrast after another.
    """
    order, count = np.argsort(df), len(df)
    groups, df = (df * widening**2)[order], df[order]
    # A contrast that has been dropped gives its degree of freedom back to those that are like it.
    mean = groups @ _mean_log_ratio(1, df.cumsum() / df - 1 + df)
    left = 1 / np.mean(1 / df)
    ratio = scipy_special.expm1(statistic * _mean_log_ratio(count, left) / mean) * left / count
    reference = f"F, {count} and {round(left, 1):.4g} df, for the number of groups"
    return float(scipy_special.fdtrc(count, left, ratio)), reference


def _mean_log_ratio(count: int, df: Floats) -> Floats:
    """The expectation of log(1 + count F / df)."""
    return scipy_special.digamma((df + count) / 2) - scipy_special.digamma(df / 2)
