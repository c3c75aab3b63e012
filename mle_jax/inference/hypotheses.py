"""Tests of hypotheses: likelihood ratio, Wald, and the information matrix."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from mle_jax.inference.bootstrap import refits
from mle_jax.inference.covariance import outer_product
from mle_jax.inference.handle import Handle
from mle_jax.results import Estimate, Floats, InputError, warn


@dataclass(frozen=True)
class TestResult:
    """The outcome of a test.

    Attributes:
        name: Which test it is.
        statistic: Its statistic.
        df: The number of restrictions tested.
        pvalue: The chance of a statistic at least this large under the null.
        reference: The distribution that the p-value comes from.
    """

    __test__ = False  # Not a pytest class.

    name: str
    statistic: float
    df: int
    pvalue: float
    reference: str

    def __str__(self) -> str:
        return (
            f"{self.name}: statistic {self.statistic:.4g}, p = {self.pvalue:.3g} ({self.reference})"
        )


def likelihood_ratio(
    null: Estimate, full: Estimate, handle: Handle | None, boundary: bool | None
) -> TestResult:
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
    statistic = max(statistic, 0.0)
    pvalue, reference = special.chdtrc(df, statistic), f"chi-squared, {df} df"
    edges = (
        _edges(null, full) or int(_is_a_limit(null, full, handle))
        if boundary is None
        else int(boundary)
    )
    if edges == 1:
        fewer = special.chdtrc(df - 1, statistic) if df > 1 else float(statistic < 1e-6)
        pvalue, reference = (
            (pvalue + fewer) / 2,
            f"equal mixture of chi-squared, {df - 1} and {df} df",
        )
    elif edges:
        reference += f"; conservative, as the null is on {edges} edges"
    return TestResult("Likelihood-ratio test", statistic, df, float(pvalue), reference)


def _edges(null: Estimate, full: Estimate) -> int:
    """How many entries the null fixes on a limit of the full model."""
    limits = dict(zip(full.names, zip(full.floor, full.ceiling, strict=True), strict=True))
    held = [
        (limits.get(name, (0, 0)), value)
        for name, value in zip(null.names, null.values, strict=True)
    ]
    return sum(
        bool(is_fixed and low < high and value in (low, high))
        for ((low, high), value), is_fixed in zip(held, null.fixed, strict=True)
    )


def _is_a_limit(null: Estimate, full: Estimate, handle: Handle | None) -> bool:
    """Whether the null is what the full model tends to as one more parameter nears its limit."""
    given = dict(zip(null.names, null.values, strict=True))
    is_extra = ~np.isin(full.names, null.names) & ~full.fixed
    limited = np.flatnonzero(is_extra & np.isfinite([full.floor, full.ceiling]).any(axis=0))
    if handle is None or len(limited) != 1 or not given.keys() <= set(full.names):
        return False
    values = np.array([given.get(name, 0.0) for name in full.names])
    values, (entry,) = np.where(full.fixed, full.values, values), limited
    likelihood = handle.checked()
    for limit in filter(np.isfinite, (full.floor[entry], full.ceiling[entry])):
        values[entry] = limit + 1e-8 * (
            likelihood.layout.values(likelihood.layout.start)[entry] - limit
        )
        with np.errstate(all="ignore"):
            if (
                abs(likelihood.at(likelihood.layout.free(values)) + null.loglik)
                < 1e-3 + 1e-6 * null.n
            ):
                return True
    return False


def wald(departures: Floats, factor: Floats) -> TestResult:
    """Whether quantities with covariance `factor @ factor.T` are all 0."""
    errors = np.linalg.norm(factor, axis=1)
    if not (errors > 0).all():
        raise InputError(
            "The hypothesis involves something with no standard error: a fixed parameter, or one "
            "that a problem touches. See fit.problems, and consider mle.lr_test."
        )
    axes, sizes, _ = np.linalg.svd(factor / errors[:, None], full_matrices=False)
    axes, sizes = axes[:, sizes > 1e-10], sizes[sizes > 1e-10]
    scaled = departures / errors
    if np.linalg.norm(scaled - axes @ (axes.T @ scaled)) > 1e-6 * (1 + np.linalg.norm(scaled)):
        raise InputError(
            "These restrictions cannot be tested together: they contradict each other or a "
            "constraint, or outnumber the clusters. Test fewer."
        )
    statistic, df = float(((axes.T @ scaled / sizes) ** 2).sum()), len(sizes)
    pvalue = float(special.chdtrc(df, statistic))
    return TestResult("Wald test", statistic, df, pvalue, f"chi-squared, {df} df")


def information_matrix(
    handle: Handle,
    sample: Callable[..., Any],
    replicates: int,
    seed: int | None,
    progress: bool | None,
) -> TestResult:
    """White's test that the two forms of the information agree, by parametric bootstrap."""
    name = "The information matrix test"
    handle.require_independent_rows(name)
    if handle.verdict.problems or not len(handle.verdict.point):
        raise InputError(f"{name} needs a fit with free parameters and no problems.")
    observed = float(_disagreement(outer_product(handle.at_maximum(name), handle.verdict)))
    simulated = []
    for solved in refits(handle, replicates, sample, seed, progress):
        regular = np.setdiff1d(
            np.arange(len(solved.points)), [f for f, v in solved.examined.items() if v.problems]
        )
        if len(regular):
            outer = solved.batch.only(regular).outer(solved.points[regular], solved.bases[regular])
            simulated.extend(_disagreement(outer))
    reference = f"{len(simulated):,} simulated data sets"
    if failed := replicates - len(simulated):
        reference += f", {failed:,} more failed"
        warn(f"{failed:,} of {replicates:,} simulated data sets had no regular fit; left out.")
    pvalue = (1 + np.sum(np.array(simulated) >= observed)) / (1 + len(simulated))
    size = len(handle.verdict.point)
    return TestResult(
        "Information matrix test", observed, size * (size + 1) // 2, float(pvalue), reference
    )


def _disagreement(outer: Floats) -> Any:
    """The squared logs of the eigenvalues of H⁻¹J, summed: 0 when the two informations agree."""
    return (np.log(np.linalg.eigvalsh(outer).clip(1e-12)) ** 2).sum(axis=-1)
