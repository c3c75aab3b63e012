"""All that absorbed levels and random effects change about the comparison of two records."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mle_jax.comparison.restrictions import restrictions
from mle_jax.comparison.same_rows import have_same_values
from mle_jax.lazy import scipy_special
from mle_jax.results import Bools, Estimate, Floats, InputError


def covariance_names(fit: Estimate, leaves: tuple[str, ...] = ("sd", "cor")) -> list[str]:
    """Name the standard deviations and correlations of a formula's random terms."""
    if not (fit.family and fit.integration):
        return []
    return [
        fit.names[entry] for leaf in leaves if leaf in fit.template for entry in fit.locate(leaf)
    ]


def correlations(fit: Estimate) -> Bools:
    """Mark the entries that the record shows to be correlations of random effects."""
    return (fit.floor == -1) & (fit.ceiling == 1) & bool(fit.integration)


def not_absorbed(null: Estimate, full: Estimate) -> list[str]:
    """Name the factors that the null absorbs, and that the full model does not absorb alike."""
    pairs = zip(null.absorbed, _absorbed_sums(null), strict=False)
    theirs = _absorbed_sums(full)
    return [name for name, sums in pairs if not any(have_same_values(sums, s) for s in theirs)]


def _absorbed_sums(fit: Estimate) -> list[Floats]:
    return [c.sums[0] for c in fit._signature.columns if c.is_absorbed] if fit._signature else []


def check_restricted(fits: Mapping[Any, Estimate]) -> None:
    """Refuse REML fits of different designs, since REML depends on the columns and their units."""
    flat = {name: sum(e.modes.size for e in fit.latent if e.is_flat) for name, fit in fits.items()}
    if not (restricted := [k for k, fit in fits.items() if fit.integration == "reml" or flat[k]]):
        return

    def design(fit: Estimate) -> Floats:
        signatures = filter(None, [fit._signature, *(term.signature for term in fit.terms)])
        columns = [column for each in signatures for column in each.columns]
        matrices = [c for c in columns if (len(c.sums) > 1 if fit.latent else c.name == "x")]
        # Without a design matrix, any column may multiply a latent coefficient.
        columns = matrices or columns * bool(fit.latent)
        sums = [*(c.sums for c in columns), *sorted(_absorbed_sums(fit), key=tuple)]
        return np.vstack([np.zeros((0, 5)), *sums])

    first, *others = map(design, fits.values())
    is_alike = (sums.shape == first.shape and have_same_values(sums, first) for sums in others)
    if len(restricted) < len(fits) or len({*flat.values()}) > 1 or not all(is_alike):
        raise InputError(
            f"Model {restricted[0]} was fitted by REML, whose likelihood compares only with that "
            "of another such fit with the same fixed terms. Fit both without reml, or with the "
            "coefficients as ordinary parameters."
        )


def fixed_terms(null: Estimate, full: Estimate) -> Floats | None:
    """Return uncorrelated contrasts of what is tested, if that is fixed terms of a mixed model."""
    if any(not fit.integration or fit.small_sample is None for fit in (null, full)):
        return None
    if len(null.absorbed) != len(full.absorbed):
        raise InputError(
            "Beside random terms, a test allows for the number of groups, and so needs the "
            "coefficients that it tests. Absorb the same factors in both, and write a tested "
            "factor in the formula, as C(name)."
        )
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
    is_variance = correlations(fit) | np.isin(fit.names, covariance_names(fit))
    for leaf in (leaf for leaf in fit.constraints if leaf.kind == "positive_definite"):
        is_variance[fit.locate(leaf.name)] = True
    return is_variance


def for_few_groups(statistic: float, widening: Floats, df: Floats) -> tuple[float, str]:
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
