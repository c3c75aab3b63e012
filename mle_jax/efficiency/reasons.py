"""What simulation and quadrature both find: the inverse information, or why it bounds nothing."""

from dataclasses import dataclass

import numpy as np

from mle_jax.efficiency.score_sums import InverseInformation
from mle_jax.efficiency.simulated.scorer import Scorer
from mle_jax.parameters import Parameters
from mle_jax.results import Array, Bools, Floats, InputError, listing
from mle_jax.solvers import LBFGS_ABOVE

JUMPS = (
    "The support, or a jump in the density, moves with {names}. The bound assumes that it does "
    "not, and estimators can then beat any multiple of 1/n. Measure them with study()."
)
_SINGULAR = (
    "The information is singular: the data do not determine {names}, so no unbiased estimator has "
    "a finite variance. Drop a redundant parameter, or hold it with mle.fixed."
)


@dataclass(frozen=True, eq=False)
class Measurement:
    """The information as simulation or quadrature found it.

    Attributes:
        draws: How many examples were simulated. It is 0 for quadrature.
        reason: Why the bound does not apply, or "".
        inverse: The inverse information, even a singular one. It is None after other violations.
        scorer: What gave the scores, after a simulation that kept an inverse.
        is_contradicted: Whether the reason is that the sampler does not match the density.
    """

    draws: int
    reason: str = ""
    inverse: InverseInformation | None = None
    scorer: Scorer | None = None
    is_contradicted: bool = False

    @staticmethod
    def of(
        draws: int, inverse: InverseInformation, parameters: Parameters, scorer: Scorer | None
    ) -> "Measurement":
        """The measurement of a regular model, whose information may still be singular."""
        is_flat = inverse.undetermined(entry_gradients(parameters))
        reason = _about_entries(_SINGULAR, parameters, is_flat) if inverse.is_singular else ""
        return Measurement(draws, reason, inverse, scorer)

    def least_covariance(self, gradients: Floats) -> tuple[Floats, Floats]:
        """The bound for one example, and the relative Monte Carlo errors of its diagonal."""
        if self.inverse is None:
            return np.full((len(gradients),) * 2, np.nan), np.full(len(gradients), np.nan)
        factor, is_lost = gradients @ self.inverse.factor, self.inverse.undetermined(gradients)
        cov = np.where(is_lost | is_lost[:, None], np.nan, factor @ factor.T)
        cov[is_lost, is_lost] = np.inf
        return cov, np.where(is_lost, np.nan, self.inverse.relative_errors(gradients))


def entry_gradients(parameters: Parameters) -> Floats:
    """The derivative of each entry (rows) in each free coordinate, at the true parameters."""
    return parameters.jacobian(parameters.start, np.eye(parameters.size))


def check_size(parameters: Parameters) -> None:
    if not 0 < parameters.size <= LBFGS_ABOVE:
        raise InputError(f"The information needs 1 to {LBFGS_ABOVE} parameters that are not fixed.")


def naming(text: str, parameters: Parameters, coordinates: Bools) -> str:
    """Fill a message with the names of the entries that depend on the marked free coordinates."""
    return _about_entries(text, parameters, entry_gradients(parameters)[:, coordinates].any(axis=1))


def _about_entries(text: str, parameters: Parameters, entries: Array) -> str:
    names = [name for name, is_marked in zip(parameters.names, entries, strict=True) if is_marked]
    return text.format(names=listing(names), s="s" * (len(names) == 1))
