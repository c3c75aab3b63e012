"""Where a search ended, with all that the record of the fit is made from."""

from dataclasses import dataclass
from typing import Any, TypeVar

from mle_jax.likelihood import Likelihood
from mle_jax.results import Estimate
from mle_jax.solvers import Solution

E = TypeVar("E", bound=Estimate)


@dataclass(frozen=True, eq=False)
class End:
    """A solution, with the likelihood that it belongs to. Latent parameters add to both."""

    likelihood: Likelihood
    solution: Solution

    @property
    def elimination(self) -> Any:
        """The solver for the Hessian, if the search profiled out levels that the fit reports."""
        return None

    def completed(self, estimate: E, small_sample: bool) -> E:
        """The record of the solution, with whatever the latent parameters add to it."""
        return estimate
