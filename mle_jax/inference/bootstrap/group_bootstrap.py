"""Refits of a model with random effects, each to a resample of its independent groups."""

from collections.abc import Iterator

import numpy as np

from mle_jax.inference.covariance.of_one_fit import FEWEST_UNITS
from mle_jax.inference.handle import Handle
from mle_jax.latent import marginal_solution, mixed_term, with_mixed_term
from mle_jax.results import Floats, InputError
from mle_jax.runtime import host_algebra
from mle_jax.solvers import Monitor, Progress, Solution, Status, WarmStart, batch_of


def refits_of_groups(
    handle: Handle, replicates: int, seed: int | None, progress: bool | None
) -> Iterator[tuple[Solution, Floats]]:
    """Each solution with its start, as a batch of one."""
    likelihood, solution = handle.at_maximum("The bootstrap"), handle.solution
    term, start = mixed_term(likelihood), likelihood.parameters.start
    if len(likelihood.data_terms) > 1:
        raise InputError(
            "A joint fit with random effects has no bootstrap. Use a profile interval."
        )
    if (count := term.independent_units().max() + 1) < FEWEST_UNITS:
        raise InputError(
            f"The bootstrap needs at least {FEWEST_UNITS} independent groups or clusters to "
            f"resample, and this fit has {count}. Crossed effects link all rows into one. Use a "
            "Wald or profile interval."
        )
    # A refit could not leave an edge, where the gradient is 0.
    guess = WarmStart(solution.point, solution.basis) if solution.is_regular else WarmStart(start)
    rng = np.random.default_rng(handle.seed if seed is None else seed)
    with Progress(progress, "replicates", replicates) as bar:
        for _ in range(replicates):
            try:
                drawn = term.resampled(rng.integers(count, size=count))
                own = with_mixed_term(likelihood, drawn)
                with host_algebra(len(start)):
                    found = marginal_solution(own, start, guess, Monitor(start))
            except InputError:
                found = Solution.unconverged(likelihood, start, np.nan, Status.NO_START)
            bar.advance()
            yield batch_of(found), guess.point[None]
