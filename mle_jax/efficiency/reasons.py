"""What simulation and quadrature both find: the inverse information, or why it bounds nothing."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mle_jax.efficiency.simulated.score_moments import Inverse
from mle_jax.efficiency.simulated.scorer import Scorer
from mle_jax.parameters import Parameters
from mle_jax.results import Floats, InputError, listing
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
    """The outcome of either.

    Attributes:
        draws: 0 for quadrature.
        reason: Why the bound does not apply, or "".
        inverse: None if the information means nothing. A singular one is kept.
        scorer: After simulation, what gave the scores.
        is_contradicted: Whether the reason is that the sampler does not match the density.
    """

    draws: int
    reason: str = ""
    inverse: Inverse | None = None
    scorer: Scorer | None = None
    is_contradicted: bool = False

    @staticmethod
    def of(
        draws: int, inverse: Inverse, parameters: Parameters, entries: Floats, scorer: Any = None
    ) -> "Measurement":
        """For a regular model. `entries` are the `entry_gradients`."""
        is_flat = inverse.undetermined(entries)
        reason = naming(_SINGULAR, parameters, is_flat) if inverse.is_singular else ""
        return Measurement(draws, reason, inverse, scorer)


def entry_gradients(model: Any) -> Floats:
    """The change of each entry (rows) with each free coordinate."""
    return model.parameters.jacobian(model.point, np.eye(model.parameters.size))


def check_size(parameters: Parameters) -> None:
    if not 0 < parameters.size <= LBFGS_ABOVE:
        raise InputError(f"The information needs 1 to {LBFGS_ABOVE} parameters that are not fixed.")


def naming(text: str, parameters: Parameters, marks: np.ndarray) -> str:
    """The text, about the entries whose row of `marks` is not all 0."""
    names = [name for name, mark in zip(parameters.names, marks, strict=True) if mark.any()]
    return text.format(names=listing(names), s="s" * (len(names) == 1))
