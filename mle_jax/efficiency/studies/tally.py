"""The errors of every estimator at one sample size, summed as the replicates come in."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mle_jax.efficiency.simulated.moments import RunningMoments
from mle_jax.efficiency.studies.reference import Reference
from mle_jax.results import Bools, Floats


class ErrorTally:
    """The running errors at one size, in arrays with axes of estimators, MLE first, and entries."""

    def __init__(self, n: int, reference: Reference, estimators: list[str]) -> None:
        self.n, self.reference, self.estimators = n, reference, estimators
        shape = len(estimators), len(reference.values)
        self._errors, self._squares = RunningMoments(*shape), RunningMoments(*shape)
        self._covered, self._losses = RunningMoments(shape[1]), RunningMoments(shape[0])
        self._is_given = np.zeros(shape, bool)
        self._rejected: RunningMoments | None = None

    def add(self, estimates: Floats, is_given: Bools, covered: Floats, losses: Floats) -> None:
        """Take in the results of a stack of data sets.

        Args:
            estimates: The estimates, with axes of estimators, replicates and entries.
            is_given: Which entries each estimator gives.
            covered: For each replicate and entry, 1 if the MLE's interval holds the target, 0 if it
                does not, and NaN if there is no interval.
            losses: The generalization errors, with axes of estimators and replicates.
        """
        errors = estimates.swapaxes(0, 1) - self.reference.values
        self._errors.add(errors)
        self._squares.add(errors**2)
        self._covered.add(covered)
        self._losses.add(losses.T)
        self._is_given |= is_given

    def add_tests(self, rejected: Floats) -> None:
        """Take in 1 for each replicate and entry whose null is rejected, and 0 for the others."""
        self._rejected = self._rejected or RunningMoments(rejected.shape[1])
        self._rejected.add(rejected)

    def errors(self, replicates: int, is_outside: bool) -> Iterator[dict[str, Any]]:
        """The rows of `Study.to_frame`."""
        parameters, theory = self.reference.model.parameters, self.reference.variance / self.n
        bound = np.full_like(theory, np.nan) if is_outside else theory
        bias, variance = self._errors.mean, self._errors.variance
        mse, mse_se, coverage = self._squares.mean, self._squares.error, self._covered.mean
        for k, entry in np.argwhere(self._is_given & (parameters.floor < parameters.ceiling)):
            row = {
                "estimator": self.estimators[k],
                "parameter": parameters.names[entry],
                "n": self.n,
                "bias": bias[k, entry],
                "variance": variance[k, entry],
                "mse": mse[k, entry],
                "mse_se": mse_se[k, entry],
                "bound": bound[entry],
                "efficiency": bound[entry] / mse[k, entry] if bound[entry] < np.inf else np.nan,
                "coverage": np.nan if k else coverage[entry],
                "failed": replicates - int(self._errors.count[k, entry]),
            }
            if is_outside:
                row["sandwich"] = theory[entry]
            if self._rejected:
                row["power"] = np.nan if k else self._rejected.mean[entry]
            yield row

    def losses(self) -> Iterator[dict[str, Any]]:
        """The rows of `Study.generalization`."""
        asymptote = self.reference.dimension / (2 * self.n)
        means, errors = self._losses.mean, self._losses.error
        for name, kl, error in zip(self.estimators, means, errors, strict=True):
            yield {"estimator": name, "n": self.n, "kl": kl, "kl_se": error, "asymptote": asymptote}
