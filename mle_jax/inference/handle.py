"""What a fit keeps so that profiles, bootstraps and tests can be computed later."""

from dataclasses import dataclass

from mle_jax.data import Recipe, Roles
from mle_jax.inference.diagnosis import Verdict
from mle_jax.likelihood import Likelihood, host_algebra, rounding
from mle_jax.optimize import noise
from mle_jax.results import Floats, InputError
from mle_jax.results.trees import Path


@dataclass(frozen=True, eq=False)
class Handle:
    """A likelihood and its maximum. It refers to the user's arrays and does not copy them.

    Attributes:
        factor: A matrix whose outer product is the covariance of the entries, if there is one.
        lonely: The names of the entries that a single cluster or row decides.
        roles: The weights and clusters, as the user gave them.
        outcome: The field that the model describes, if that is known.
    """

    likelihood: Likelihood
    verdict: Verdict
    recipe: Recipe
    factor: Floats | None
    lonely: tuple[str, ...]
    roles: Roles
    seed: int
    outcome: Path | None = None

    @property
    def is_weighted(self) -> bool:
        return self.roles.sampling_weights is not None

    @property
    def is_local(self) -> bool:
        """Whether all rows are in this process's memory."""
        return (
            self.likelihood.blocks.dataset.resident is not None and self.likelihood.team.size == 1
        )

    @property
    def is_clustered(self) -> bool:
        return self.likelihood.blocks.dataset.held.clusters is not None

    def checked(self) -> Likelihood:
        """The likelihood, if its data is as it was."""
        likelihood, point, before = self.likelihood.reread(), self.verdict.point, self.verdict.value
        with host_algebra(len(point)):
            change = abs(likelihood.slope(point[None])[0][0] - before) - 100 * rounding(before)
            if not (change < 1e-7 or change < 30 * noise(likelihood, point)):
                raise InputError(
                    "The data has changed since this fit was made. Fit again, or fit a copy of "
                    "arrays that you go on to modify."
                )
        return likelihood

    def at_maximum(self, what: str) -> Likelihood:
        """The checked likelihood, for something that starts from its maximum."""
        if self.verdict.basis is None:
            raise InputError(f"{what} needs a Hessian, so at most 2,000 free parameters.")
        if self.verdict.is_unbounded or any(
            p.kind == "not_converged" for p in self.verdict.problems
        ):
            raise InputError(f"{what} needs a fit that reached a maximum. See fit.problems.")
        return self.checked()

    def require_independent_rows(self, what: str) -> None:
        if self.is_weighted or self.is_clustered:
            cause = "sampling weights" if self.is_weighted else "clusters"
            raise InputError(
                f"{what} assumes independent rows of equal weight, and this fit has {cause}. Use "
                'the Wald test, fit.wald_test, or the bootstrap, confint(method="bootstrap").'
            )
