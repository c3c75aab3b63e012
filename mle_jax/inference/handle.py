"""What a fit keeps so that profiles, bootstraps and tests can be computed later."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from mle_jax import latents
from mle_jax.likelihood import Likelihood, Model, rounding
from mle_jax.results import Floats, InputError, Path
from mle_jax.runtime import host_algebra
from mle_jax.solvers import Solution, noise

if TYPE_CHECKING:
    from mle_jax.inference.simulation.replicates import Replicates

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Handle:
    """A likelihood and its maximum. It refers to the user's arrays, and keeps no copy of them.

    Attributes:
        factor: A matrix whose outer product is the covariance of the entries, if there is one.
        single_cluster: The names of the entries that a single cluster or row decides.
        outcome: The field that the model describes, if that is known.
        elimination: The solver of the Hessian, in a fit with levels that is too large for a basis.
        is_serial: Whether its errors allow for dependence in time.
        inflation: The factor by which a linear model multiplies its variances.
        starts: How many starting points its search tried.
        refit: A call that gives other data the same search. It returns None if that fails.
    """

    likelihood: Likelihood
    solution: Solution
    model: Model
    factor: Floats | None
    single_cluster: tuple[str, ...]
    seed: int
    outcome: Path | None = None
    elimination: "latents.Elimination | None" = None
    is_serial: bool = False
    inflation: float = 1.0
    starts: int = 1
    refit: Callable[[Model], "Handle | None"] | None = None
    _kept: dict[Hashable, Any] = field(default_factory=dict, init=False)

    @property
    def is_weighted(self) -> bool:
        return any(term.is_weighted for term in self.model.terms)

    @property
    def is_local(self) -> bool:
        """Whether all rows are in this process's memory."""
        is_in_memory = all(term.data.resident is not None for term in self.model.terms)
        return is_in_memory and self.likelihood.processes.size == 1

    @property
    def is_clustered(self) -> bool:
        return any(term.is_clustered for term in self.model.terms)

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Compute something that depends on the fit's rows alone, at its first use only."""
        if key not in self._kept:
            self._kept[key] = compute()
        return self._kept[key]

    def checked(self) -> Likelihood:
        """Return the likelihood, or refuse if the user's data has changed since the fit."""
        likelihood = self.likelihood.reread()
        point, before = self.solution.point, self.solution.value
        with host_algebra(len(point)):
            now = likelihood.value_and_grad(point[None])[0][0]
            change = abs(now - before) - 100 * rounding(before)
            if not (change < 1e-7 or change < 30 * noise(likelihood, point)):
                raise InputError(
                    "The data has changed since this fit was made. Fit again, or fit a copy of "
                    "arrays that you go on to modify."
                )
        return likelihood

    def at_maximum(self, what: str) -> Likelihood:
        """Return the checked likelihood, or refuse `what` if the fit has no maximum or Hessian."""
        if self.solution.basis is None:
            raise InputError(f"{what} needs a Hessian, so at most 2,000 free parameters.")
        if self.solution.stopped_short or self.solution.is_unbounded:
            raise InputError(f"{what} needs a fit that reached a maximum. See print(fit).")
        return self.checked()

    @property
    def dependence(self) -> str | None:
        """The name of what keeps the rows from being independent and of equal weight, or None."""
        if self.is_weighted:
            return "sampling weights"
        return "clusters" if self.is_clustered else "HAC errors" if self.is_serial else None

    @property
    def can_simulate(self) -> bool:
        """Whether a sampler of single rows can stand for the data."""
        return not self.dependence and self.likelihood.is_sum_over_rows

    def refits(self, replicates: Iterable["Replicates"]) -> Iterator["Handle | None"]:
        """Fit the model to each of some simulated data sets in turn."""
        assert self.refit is not None
        return (self.refit(model) for chunk in replicates for model in chunk.models())

    def require_independent_rows(self, what: str, remedy: str) -> None:
        if cause := self.dependence:
            raise InputError(
                f"{what} assumes independent rows of equal weight, and this fit has {cause}. "
                f"{remedy}"
            )
