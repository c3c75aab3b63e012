"""Setting fits of the same rows against each other."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from mle_jax.comparison import (
    check_nested,
    check_none_is_idle,
    check_restricted,
    check_same_rows,
    find_edges,
    likelihood_ratio,
    signed,
    simulated_ratio,
    sketches,
)
from mle_jax.fitting.options import check_count
from mle_jax.fitting.result import Fit
from mle_jax.inference import TestResult, can_resample
from mle_jax.lazy import scipy_special
from mle_jax.results import InputError, listing
from mle_jax.runtime import with_progress

if TYPE_CHECKING:
    import pandas as pd


@with_progress
def lr_test(
    null: Fit,
    full: Fit,
    *,
    boundary: bool | None = None,
    nested: bool = False,
    replicates: int | None = None,
    sample: Callable[..., Any] | Mapping[str, Callable[..., Any]] | None = None,
    seed: int | None = None,
    progress: bool | None = None,
) -> TestResult:
    """The likelihood-ratio test of a model against a larger one that contains it.

    No chi-squared distribution applies if a parameter that the full model frees has no effect under
    the null, as the position of a peak of size 0 has none. The test is then refused, unless
    `replicates` or `sample` asks for a p-value by simulation. That draws data sets from the fitted
    null, and fits both models to each by the search that the data got.

    A test of fixed terms between two fits with random effects allows for the number of groups: its
    p-value comes from F. With `small_sample=False` in either fit, it comes from the chi-squared.

    Args:
        null: The fit of the smaller model.
        full: The fit of the larger model, to the same rows.
        boundary: Whether the null puts one parameter on the edge of the full model's constraint,
            which calls for a mixed chi-squared p-value. By default this is worked out.
        nested: Whether to skip the check that one formula model contains the other. That is needed
            to test an exponential model, written with `weibull`, against `gamma`.
        replicates: The number of simulated data sets. With `sample` the default is 999.
        sample: The sampler of the null model, as in `Fit.bootstrap`. A formula needs none.
        seed: The seed of the draws. The default is the null fit's own.
        progress: Whether to show a progress bar for the simulation, as in `mle.fit`.

    Returns:
        The statistic, its degrees of freedom, the p-value and the distribution that it comes from.
        A simulated p-value has its Monte Carlo error in `pvalue_se`.

    Examples:
        For a normal mean of known variance 1, the statistic is n times the squared mean.

        >>> def log_density(params, y):
        ...     return stats.norm.logpdf(y, params["mu"])
        >>> y = np.array([0.0, 0.5, 1.5, 2.0])
        >>> null = mle.fit(log_density, y, {"mu": mle.fixed(0.0)})
        >>> print(mle.lr_test(null, mle.fit(log_density, y, {"mu": 0.0})))
        Likelihood-ratio test: statistic 4, p = 0.0455 (chi-squared, 1 df)
    """
    fits = _comparable({"null": null, "full": full})
    is_simulated = replicates is not None or sample is not None
    for name, fit in fits.items():
        if fit.penalty is not None:
            raise InputError(
                f"The {name} model has a penalty, so its likelihood ratio is not chi-squared. Use "
                "mle.compare, which counts effective parameters, or fit without the penalty."
            )
        if fit.is_robust or (fit._handle and fit._handle.is_clustered):
            other = ', or the bootstrap, confint(method="bootstrap")'
            other = other if fit._handle and can_resample(fit._handle) else ""
            raise InputError(
                f"The {name} model has robust errors, clusters or sampling weights, so its "
                f"likelihood ratio is not chi-squared. Use the Wald test, fit.wald_test{other}."
            )
        for problem in (p for p in fit.problems if p.kind == "unidentified" and not is_simulated):
            raise InputError(
                f"The {name} model has parameters that the data do not determine "
                f"({listing(problem.parameters)}), so the degrees of freedom would be wrong. Drop "
                "or fix them in both models, or simulate the p-value with replicates=999."
            )
    null, full = fits.values()
    # The sketches show whether the models are nested, and which contrasts a mixed one tests.
    if null.family and full.family and (full.small_sample or not nested):
        null, full = (
            replace(fit, _sketches=sketches(fit._handle, len(full.names))) if fit._handle else fit
            for fit in (null, full)
        )
        if not nested:
            check_nested(null, full)
    if is_simulated:
        gains = partial(null._simulated_gains, full, sample)
        seed = null._handle_for("A simulated test").seed if seed is None else seed
        check_count("seed", seed, 0)
        check_count("replicates", replicates := 999 if replicates is None else replicates, 1)
        return simulated_ratio(null, full, gains, replicates, seed, progress)
    check_none_is_idle(null, null._handle, full, full._handle)
    if full._handle and boundary is None:
        full = replace(full, _edges=find_edges(full, full._handle, null))
    return likelihood_ratio(null, full, boundary)


def compare(*fits: Fit | Sequence[Fit] | Mapping[str, Fit]) -> "pd.DataFrame":
    """Rank fits of the same rows by AIC, best first.

    Args:
        *fits: Fits, or one list of them, or one mapping from names to fits.

    Returns:
        A data frame of k (free or effective parameters), loglik, aic, bic, delta_aic, the Akaike
        weight, and the kinds of any problems.

    Examples:
        A free mean gains 2 in log-likelihood for one parameter, so its AIC is lower by 2.

        >>> def log_density(params, y):
        ...     return stats.norm.logpdf(y, params["mu"])
        >>> y = np.array([0.0, 0.5, 1.5, 2.0])
        >>> zero = mle.fit(log_density, y, {"mu": mle.fixed(0.0)})
        >>> free = mle.fit(log_density, y, {"mu": 0.0})
        >>> mle.compare({"zero": zero, "free": free})["delta_aic"].round(3).to_dict()
        {'free': 0.0, 'zero': 2.0}
    """
    import pandas as pd

    given: Any = fits[0] if len(fits) == 1 and not isinstance(fits[0], Fit) else fits
    named: dict[Any, Fit] = dict(given) if isinstance(given, Mapping) else dict(enumerate(given))
    for name, fit in _comparable(named).items():
        if fit.has_sampling_weights:
            raise InputError("AIC and BIC do not apply with sampling weights. Use fit.wald_test.")
        if fit.is_quasi:
            raise InputError(
                f"Model {name} is a pseudo-likelihood of amounts or shares, to which AIC and BIC "
                "do not apply. Use fit.wald_test, or score predictions on held-out rows."
            )
        if np.isnan(fit.k):
            raise InputError(
                f"Model {name} has a penalty but no curvature to count its effective parameters "
                "by. Compare cross_entropy on held-out rows."
            )
        if fit.has_sampling_weights is None and fit.is_robust:
            raise InputError(
                f"Model {name} has robust errors and was stored in format 1, which does not say "
                "whether it had sampling weights. Under those AIC does not apply. Fit it again."
            )
    rows = [(fit.k, fit.loglik, fit.aic, fit.bic) for fit in named.values()]
    frame = pd.DataFrame(rows, pd.Index(list(named), name="model"), ["k", "loglik", "aic", "bic"])
    frame["delta_aic"] = frame["aic"] - frame["aic"].min()
    frame["weight"] = scipy_special.softmax(-np.asarray(frame["aic"]) / 2)
    frame["problems"] = [", ".join(p.kind for p in fit.problems) for fit in named.values()]
    return frame.sort_values("aic", kind="stable")


def _comparable(fits: Mapping[Any, Fit]) -> dict[Any, Fit]:
    """Return the fits with their signatures, if all are maxima on the same rows."""
    if not fits or not all(isinstance(fit, Fit) for fit in fits.values()):
        raise InputError("Pass the results of mle.fit.")
    for name, fit in fits.items():
        if fit.is_trained:
            raise InputError(
                f"Model {name} was trained, not fitted to a maximum, so its likelihood cannot be "
                "ranked or tested. Compare cross_entropy on held-out rows."
            )
        is_unbounded = fit._handle is not None and fit._handle.solution.is_unbounded
        if is_unbounded or any(problem.kind == "not_converged" for problem in fit.problems):
            raise InputError(
                f"Model {name} did not reach a maximum, so its likelihood says nothing."
            )
    fits = {name: signed(fit, fit._handle) if fit._handle else fit for name, fit in fits.items()}
    check_same_rows(fits)
    check_restricted(fits)
    return fits
