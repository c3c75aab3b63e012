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


@dataclass(frozen=True)
class TestResult:
    """The outcome of a test.

    Attributes:
        name: Which test it is.
        statistic: The value of the test statistic.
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

    @property
    def significance(self) -> float:
        """The p-value in standard deviations: the z above which a normal has that chance."""
        return float(-scipy_special.ndtri(self.pvalue))

    def __str__(self) -> str:
        return (
            f"{self.name}: statistic {self.statistic:.4g}, p = {self.pvalue:.3g} ({self.reference})"
        )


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
    if [term.summand.kind for term in handle.likelihood.terms] != ["example"]:
        raise InputError(
            f"{name} is for one data set of independent rows, with no penalty or expected count. "
            'Compare the errors with those of cov_type="robust".'
        )
    if not solution.is_regular or not len(solution.point):
        raise InputError(f"{name} needs a fit with free parameters and no problems.")
    products = handle.at_maximum(name).outer_products(solution.point, solution.basis)
    observed = float(_information_gap(products[0]))
    simulated: list[float] = []
    for solved in refits(handle, replicates, sample, seed, progress):
        ends = solved.solutions
        if len(regular := np.flatnonzero(ends.is_regular)):
            (term,), at = batch_terms(solved.batch.only(regular)), (ends.point, ends.basis)
            outer = term.score_products(solved.batch.mode.gradient, *(a[regular] for a in at))
            simulated.extend(_information_gap(outer))
    reference = f"{len(simulated):,} simulated data sets"
    if failed := replicates - len(simulated):
        reference += f", {failed:,} more failed"
        warn(f"{failed:,} of {replicates:,} simulated data sets had no regular fit; left out.")
    pvalue = (1 + np.sum(np.array(simulated) >= observed)) / (1 + len(simulated))
    size = len(solution.point)
    return TestResult(
        "Information matrix test", observed, size * (size + 1) // 2, float(pvalue), reference
    )


def _information_gap(outer: Floats) -> Floats:
    """Sum the squared logs of the eigenvalues of H⁻¹J, which is 0 when the informations agree."""
    return (np.log(np.linalg.eigvalsh(outer).clip(1e-12)) ** 2).sum(axis=-1)
