"""Tests of hypotheses: Wald, and the information matrix."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mle_jax.inference.bootstrap.refits import refits
from mle_jax.inference.handle import Handle
from mle_jax.lazy import scipy_special
from mle_jax.likelihood import batch_terms
from mle_jax.results import Covariance, Estimate, Floats, InputError, warn

# A singular value of the standardized restrictions below this marks one that the others imply.
_REDUNDANT = 1e-10
# Statistics that differ by less are ties, which counts and maxima on an edge make common.
TIE = 1e-4


@dataclass(frozen=True)
class TestResult:
    """The outcome of a test.

    Attributes:
        name: Which test it is.
        statistic: The value of the test statistic.
        df: The number of restrictions tested.
        pvalue: The chance of a statistic at least this large under the null.
        reference: The distribution that the p-value comes from.
        pvalue_se: The Monte Carlo error of a p-value that comes from simulation, and otherwise 0.
    """

    __test__ = False  # Not a pytest class.

    name: str
    statistic: float
    df: int
    pvalue: float
    reference: str
    pvalue_se: float = 0.0

    @property
    def significance(self) -> float:
        """The p-value in standard deviations: the z above which a normal has that chance."""
        return float(-scipy_special.ndtri(self.pvalue))

    def __str__(self) -> str:
        pvalue = f"{self.pvalue:.3g}" + f" ± {self.pvalue_se:.2g}" * bool(self.pvalue_se)
        return f"{self.name}: statistic {self.statistic:.4g}, p = {pvalue} ({self.reference})"


def by_simulation(name: str, observed: float, df: int, simulated: Floats) -> TestResult:
    """Rank a statistic among those of simulated data sets, in which NaN marks a failed fit."""
    kept = simulated[~np.isnan(simulated)]
    reference = f"{len(kept):,} simulated data sets"
    if failed := len(simulated) - len(kept):
        reference += f", {failed:,} more failed"
        warn(f"{failed:,} of {len(simulated):,} simulated data sets had no usable fit; left out.")
    pvalue = float((1 + np.sum(kept >= observed - TIE)) / (1 + len(kept)))
    error = (pvalue * (1 - pvalue) / max(len(kept), 1)) ** 0.5
    return TestResult(name, observed, df, pvalue, reference, error)


def wald(estimate: Estimate, departures: Floats, covariance: Covariance) -> TestResult:
    """Test whether some quantities, which were estimated as `departures`, are all 0."""
    factor, errors = covariance.factor, covariance.errors
    if not (errors > 0).all():
        raise InputError(
            "The hypothesis involves something with no standard error: a fixed parameter, or one "
            "that a problem touches. See fit.problems"
            + (
                "."
                if estimate.is_robust or estimate.penalty is not None
                else ", and consider mle.lr_test."
            )
        )
    axes, sizes, _ = np.linalg.svd(factor / errors[:, None], full_matrices=False)
    axes, sizes = axes[:, sizes > _REDUNDANT], sizes[sizes > _REDUNDANT]
    scaled = departures / errors
    if np.linalg.norm(scaled - axes @ (axes.T @ scaled)) > 1e-6 * (1 + np.linalg.norm(scaled)):
        raise InputError(
            "These restrictions cannot be tested together: they contradict each other or a "
            "constraint, or outnumber the clusters. Test fewer."
        )
    joint = covariance.together(count := len(sizes))
    # The same contrasts are whitened by the covariance that the test takes.
    turn, sizes, _ = np.linalg.svd(axes.T @ (joint.factor / errors[:, None]), full_matrices=False)
    statistic = float(((scaled @ axes @ turn / sizes) ** 2).sum())
    reference = f"chi-squared, {count} df"
    if joint.df is not None:
        reference = f"F, {count} and {round(joint.df, 1):.10g} df"
    pvalue = float(joint.pvalues(statistic, count))
    return TestResult("Wald test", joint.scale * statistic, count, pvalue, reference)


def information_matrix(
    handle: Handle,
    sample: Callable[..., Any],
    replicates: int,
    seed: int | None,
    progress: bool | None,
) -> TestResult:
    """White's test that the two forms of the information agree, by parametric bootstrap."""
    name, solution = "The information matrix test", handle.solution
    handle.require_independent_rows(name, "Test a larger model with fit.wald_test.")
    kinds = [term.summand.kind for term in handle.likelihood.terms]
    if kinds != ["example"] or not handle.model.is_sum_over_rows:
        raise InputError(
            f"{name} is for one data set of independent rows, with no penalty or expected count. "
            'Compare the errors with those of cov_type="robust".'
        )
    if not solution.is_regular or not len(solution.point):
        raise InputError(f"{name} needs a fit with free parameters and no problems.")
    products = handle.at_maximum(name).outer_products(solution.point, solution.basis)
    observed = float(_information_gap(products[0]))
    simulated = []
    for solved in refits(handle, replicates, sample, seed, progress):
        ends = solved.solutions
        simulated.append(gaps := np.full(len(ends.point), np.nan))
        if len(regular := np.flatnonzero(ends.is_regular)):
            (term,), at = batch_terms(solved.batch.only(regular)), (ends.point, ends.basis)
            outer = term.score_products(solved.batch.mode.gradient, *(a[regular] for a in at))
            gaps[regular] = _information_gap(outer)
    size = len(solution.point)
    return by_simulation(
        "Information matrix test", observed, size * (size + 1) // 2, np.concatenate(simulated)
    )


def _information_gap(outer: Floats) -> Floats:
    """Sum the squared logs of the eigenvalues of H⁻¹J, which is 0 when the informations agree."""
    return (np.log(np.linalg.eigvalsh(outer).clip(1e-12)) ** 2).sum(axis=-1)
