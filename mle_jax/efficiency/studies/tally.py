"""The errors of every estimator at one sample size, summed as the replicates come in."""

from collections import Counter
from typing import Any

import numpy as np

from mle_jax.efficiency.simulated.moments import RunningMoments
from mle_jax.efficiency.studies.reference import Reference
from mle_jax.fitting import Fits
from mle_jax.results import Bools, Floats, critical_value

# An estimate at a boundary is on the edge if it is this near, relative to the target's distance.
_ON_EDGE = 1e-6


class ErrorTally:
    """The running errors at one size, in arrays with axes of estimators, MLE first, and entries.

    Attributes:
        replicates: How many data sets it has taken in.
        problems: How many of the MLE's fits had each kind of problem.
        is_given: Which entries each estimator gives.
    """

    def __init__(
        self, n: int, reference: Reference, names: list[str], level: float, nulls: Floats | None
    ) -> None:
        self.n, self.reference, self.estimators = n, reference, names
        self._level, self._nulls, self._variance = level, nulls, reference.variance(n)
        shape = len(names), len(reference.values)
        self._errors, self._squares = RunningMoments(*shape), RunningMoments(*shape)
        self._covered, self._losses = RunningMoments(shape[1]), RunningMoments(shape[0])
        self._rejected = RunningMoments(shape[1])
        self.replicates = 0
        self.problems = Counter[str]()
        self.is_given = np.zeros(shape, bool)

    def add(self, fits: Fits, others: Floats, is_given: Bools, rng: np.random.Generator) -> None:
        """Take in the MLE's fits to a stack of data sets, and what `run_estimators` gave on it."""
        self.replicates += len(fits.estimates)
        self.problems.update(kind for each in fits.problems for kind in {p.kind for p in each})
        self.is_given |= np.insert(is_given, 0, True, axis=0)

        mle = np.where(fits.converged[:, None], _on_edges(fits, self.reference), np.nan)
        estimates, target = np.array([mle, *others]), self.reference.values
        errors = estimates.swapaxes(0, 1) - target
        self._errors.add(errors)
        self._squares.add(errors**2)
        self._losses.add(self.reference.excess_losses(estimates, rng).T)

        low, high = fits.wald(self._level)
        is_inside = (low <= target) & (target <= high)
        self._covered.add(np.where(np.isnan(mle + fits.errors), np.nan, is_inside))
        if self._nulls is not None:
            # A fit without an error rejects nothing.
            rejects = abs(mle - self._nulls) > critical_value(self._level) * fits.errors
            self._rejected.add(np.where(np.isnan(self._nulls), np.nan, rejects))

    def errors(self, k: int, entry: int) -> dict[str, Any]:
        """The row of `Study.to_frame` for the estimator numbered `k`, and one entry."""
        theory = self._variance[entry]
        bound = np.nan if self.reference.is_outside else theory
        mse = self._squares.mean[k, entry]
        row = {
            "estimator": self.estimators[k],
            "parameter": self.reference.parameters.names[entry],
            "n": self.n,
            "bias": self._errors.mean[k, entry],
            "variance": self._errors.variance[k, entry],
            "mse": mse,
            "mse_se": self._squares.error[k, entry],
            "bound": bound,
            "efficiency": bound / mse if bound < np.inf else np.nan,
            "coverage": np.nan if k else self._covered.mean[entry],
            "failed": self.replicates - int(self._errors.count[k, entry]),
        }
        if self.reference.is_outside:
            row["sandwich"] = theory
        if self._nulls is not None:
            row["power"] = np.nan if k else self._rejected.mean[entry]
        return row

    def losses(self, k: int) -> dict[str, Any]:
        """The row of `Study.generalization` for the estimator numbered `k`."""
        name, asymptote = self.estimators[k], self.reference.dimension / (2 * self.n)
        kl, error = self._losses.mean[k], self._losses.error[k]
        return {"estimator": name, "n": self.n, "kl": kl, "kl_se": error, "asymptote": asymptote}


def _on_edges(fits: Fits, reference: Reference) -> Floats:
    """The estimates, with those that stopped just short of a constraint's edge put on it.

    A probability of 1e-16 would have a finite generalization error, where that of 0 is infinite.
    """
    parameters, estimates = reference.parameters, fits.estimates
    at_edge = np.array([[any(p.kind == "boundary" for p in each)] for each in fits.problems])
    for edge in (parameters.floor, parameters.ceiling):
        is_near = abs(estimates - edge) < _ON_EDGE * abs(reference.values - edge)
        estimates = np.where(at_edge & is_near, edge, estimates)
    return estimates
