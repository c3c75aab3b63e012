"""Getting close to the maximum of large data while touching all rows rarely."""

from itertools import islice
from typing import NamedTuple

import numpy as np

from mle_jax.data import thinned
from mle_jax.likelihood import Likelihood
from mle_jax.optimize.driver import landing, minimize
from mle_jax.optimize.feasible import feasible
from mle_jax.optimize.quasi_newton import descend
from mle_jax.optimize.watch import Watch
from mle_jax.results import Floats

# The decrement from which one Newton step on all rows finishes a large fit.
NEAR = 1e-4

_ROWS_A_PARAMETER = 20
_MOST_GRADIENT_STEPS = 8


class Guess(NamedTuple):
    """A point for Newton's method to begin at, with a whitened basis if one is known."""

    point: Floats
    basis: Floats | None = None


def rungs(likelihood: Likelihood, rng: np.random.Generator) -> list[Likelihood]:
    """Likelihoods of random subsamples, smallest first. Small data needs none."""
    if not likelihood.is_large:
        return []
    rows = likelihood.blocks.dataset.sample(rng)
    found = [likelihood.on(rows)]
    one_in = -(-found[0].census.rows // likelihood.rows_at_once)
    if one_in > 2:
        found.insert(0, likelihood.on(thinned(rows, one_in, rng)))
    return [rung for rung in found if rung.census.rows > _ROWS_A_PARAMETER * rung.layout.size]


def climb(
    likelihood: Likelihood, subsamples: list[Likelihood], start: Floats, watch: Watch
) -> Guess:
    """Fit each subsample roughly, then step on all rows with the last one's Hessian."""
    # A subsample's maximum is many times this far from that of all rows anyway.
    point, basis, rough = start, None, max(1.0, len(start) / 2)
    for rung, above in zip(subsamples, [*subsamples[1:], likelihood], strict=False):
        # Stopping early also keeps a level that is rare in the subsample from running away.
        state = minimize(
            rung.by(likelihood.way),
            point[None],
            None if basis is None else basis[None],
            steps=100,
            listener=watch.on_part(rung.census.examples / likelihood.census.examples),
            tolerance=rough,
        )
        if state.decrement[0] > 2 * rough or np.isinf(state.value[0]):
            continue
        point, basis = state.point[0], None
        if state.frame.is_definite[0]:
            point = landing(state)[0][0]
            basis = state.frame.basis[0] * np.sqrt(rung.census.examples / above.census.examples)
    return Guess(point) if basis is None else _approach(likelihood, point, basis, watch)


def _approach(likelihood: Likelihood, point: Floats, basis: Floats, watch: Watch) -> Guess:
    # Over this step the Hessian must hold still, and it moves as 1 / sqrt(rows).
    last, aim = None, min(NEAR, 5e-11 * likelihood.census.rows)
    for stage in islice(descend(likelihood, point, basis), _MOST_GRADIENT_STEPS):
        watch(stage.point, stage.value)
        # Each step shrinks the decrement by about the same factor, so the next needs no check.
        if last and stage.decrement**2 / last.decrement < aim and stage.decrement < 10:
            return Guess(stage.point + stage.step, basis)
        last = stage
    # The subsample's maximum may leave other rows outside the support.
    return Guess(last.point, basis) if last else Guess(feasible(likelihood, point))
