"""Setting fits of the same rows against each other."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from mle_jax.fitting.result import Fit
from mle_jax.inference import TestResult, check_same_rows, likelihood_ratio
from mle_jax.results import InputError

if TYPE_CHECKING:
    import pandas as pd

_ROBUST = "Comparing a fit with robust or cluster errors"


def lr_test(null: Fit, full: Fit, *, boundary: bool | None = None) -> TestResult:
    """The likelihood-ratio test of a model against a larger one that contains it.

    Args:
        null: The smaller model.
        full: The larger, fitted to the same rows.
        boundary: Whether the null puts one parameter on the edge of the full model's constraint,
            which calls for a mixed chi-squared p-value. This is seen by itself when the null holds
            it with `mle.fixed`, or leaves it out and names the other parameters alike.
    """
    fits = {"null": null, "full": full}
    _check_comparable(fits)
    for name, fit in fits.items():
        if _may_be_weighted(fit):
            fit.handle(_ROBUST).require_independent_rows("A likelihood-ratio test")
        if any(problem.kind == "unidentified" for problem in fit.problems):
            raise InputError(
                f"The {name} model has parameters that the data do not determine, so the degrees "
                "of freedom would be wrong. Drop or fix them; see its problems."
            )
    return likelihood_ratio(null, full, full._handle, boundary)


def compare(*fits: Fit | Sequence[Fit] | Mapping[str, Fit]) -> "pd.DataFrame":
    """Rank fits of the same rows by AIC, best first.

    Args:
        *fits: Fits, or one list of them, or one mapping from names to fits.

    Returns:
        A data frame of k (free parameters), loglik, aic, bic, delta_aic, the Akaike weight, and
        the kinds of any problems.
    """
    import pandas as pd

    given: Any = fits[0] if len(fits) == 1 and not isinstance(fits[0], Fit) else fits
    named: dict[Any, Fit] = dict(given) if isinstance(given, Mapping) else dict(enumerate(given))
    _check_comparable(named)
    if any(_may_be_weighted(fit) and fit.handle(_ROBUST).is_weighted for fit in named.values()):
        raise InputError("AIC and BIC do not apply with sampling weights. Use fit.wald_test.")
    rows = [(fit.n_free, fit.loglik, fit.aic, fit.bic) for fit in named.values()]
    frame = pd.DataFrame(rows, pd.Index(list(named), name="model"), ["k", "loglik", "aic", "bic"])
    frame["delta_aic"] = frame["aic"] - frame["aic"].min()
    frame["weight"] = special.softmax(-np.asarray(frame["aic"]) / 2)
    frame["problems"] = [", ".join(p.kind for p in fit.problems) for fit in named.values()]
    return frame.sort_values("aic", kind="stable")


def _may_be_weighted(fit: Fit) -> bool:
    """The record alone does not tell whether robust errors came from sampling weights."""
    return fit._handle is not None or fit.cov_type in ("robust", "cluster")


def _check_comparable(fits: Mapping[Any, Fit]) -> None:
    if not fits or not all(isinstance(fit, Fit) for fit in fits.values()):
        raise InputError("Pass the results of mle.fit.")
    for name, fit in fits.items():
        is_unbounded = fit._handle is not None and fit._handle.verdict.is_unbounded
        if is_unbounded or any(problem.kind == "not_converged" for problem in fit.problems):
            raise InputError(
                f"Model {name} did not reach a maximum, so its likelihood says nothing."
            )
    check_same_rows({name: (fit, fit._handle) for name, fit in fits.items()})
