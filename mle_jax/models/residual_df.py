"""The conventions of least squares: errors from n - p degrees of freedom, and Student's t."""

from dataclasses import replace

import numpy as np

from mle_jax.models.fitted import ModelFit


def with_residual_df(fit: ModelFit) -> ModelFit:
    """A linear model's fit, with its errors allowing for the coefficients that were estimated.

    Robust errors become HC1, and cluster errors get (n - 1) / (n - p) and t with G - 1 df. There p
    leaves out absorbed levels that lie within the clusters. HAC and survey errors stay as they are.
    """
    handle, sigma = fit._handle_for("A linear model"), int(fit.locate("sigma"))
    # A sigma that is known, or held back by a limit, has lost no degrees of freedom.
    if not (fit.errors[sigma] > 0 or "sigma" in handle.single_cluster):
        return fit
    if (fit.penalty is not None and not fit.smooths) or not handle.likelihood.has_row_densities:
        return fit  # With a penalty or random effects, no t distribution is exact.
    rank = handle.elimination.rank if handle.elimination else handle.solution.rank
    absorbed, nested = fit._effects.rank, fit._effects.nested
    # A curve uses only its effective degrees of freedom.
    rank -= (
        np.nansum([len(each.positions) - each.edf for each in fit.smooths]) if fit.smooths else 0
    )
    df = fit.n - (rank - 1) - absorbed
    singletons = len(handle.likelihood.term.singletons) * fit.is_robust
    inflation, df_resid = (fit.n - singletons) / df, df
    if fit.n_clusters is not None:
        inflation, df_resid = (fit.n - singletons - 1) / (df + nested), max(fit.n_clusters - 1, 1)
    if fit.cov_type == "hac" or handle.model.terms[0].spec.roles.strata is not None:
        inflation, df_resid = 1.0, min(fit.df_resid or df, df)
    factor = None if handle.factor is None else handle.factor * np.sqrt(inflation)
    bias_factors = np.ones(len(fit.names))
    if np.isinf(fit.ceiling[sigma]):
        bias_factors[sigma] = np.sqrt(fit.n / df)
    note = (
        "sigma is the maximum-likelihood estimate. Its interval is built around "
        f"{fit.values[sigma] * bias_factors[sigma]:.6g}, the residual standard error."
    )
    return replace(
        fit,
        cov=None if fit.cov is None else fit.cov * inflation,
        variances=None if fit.variances is None else fit.variances * inflation,
        df_resid=max(round(df_resid), 1),
        small_sample=(rule := fit.small_sample) and replace(rule, most_df=min(rule.most_df, df)),
        bias_factors=bias_factors,
        notes=(*fit.notes, note),
        _handle=replace(handle, factor=factor, inflation=inflation),
    )
