"""The interval of a change point or threshold, whose profile is a step function."""

import numpy as np

from mle_jax.inference.intervals.quantities import Quantities
from mle_jax.likelihood import Likelihood
from mle_jax.results import Floats, Ints, any_in_row, warn
from mle_jax.solvers import Solution, Status, profile_over_splits


def step_intervals(
    likelihood: Likelihood, solution: Solution, quantities: Quantities, level: float
) -> tuple[Ints, Floats]:
    """Return the quantities that depend on an entry with steps, and their intervals' two ends.

    An interval covers every step within the cutoff, whole. The cutoff is Hansen's (2000,
    Econometrica 68) for a threshold, whose likelihood ratio is larger than a chi-squared.
    """
    parameters, has_steps = likelihood.parameters, solution.status == Status.STEP
    entries = parameters.values(solution.point)
    is_free = parameters.floor < parameters.ceiling
    depends = (quantities.gradients(entries[None])[0] != 0) & is_free
    chosen = np.flatnonzero(any_in_row(depends & has_steps))
    ends = np.full((2, len(chosen)), np.nan)
    for place, quantity in enumerate(chosen):
        entry, *others = np.flatnonzero(depends[quantity]).tolist()
        if others:
            warn("A function of a change point and other parameters has no profile interval.")
            continue
        splits = profile_over_splits(likelihood, solution.point, entry)
        is_inside = splits.values - solution.value < -np.log(1 - np.sqrt(level))
        span = np.array([splits.lows[is_inside].min(), splits.highs[is_inside].max()])
        moved = np.tile(entries, (2, 1))
        moved[:, entry] = span.clip(parameters.floor[entry], parameters.ceiling[entry])
        ends[:, place] = np.sort(quantities.values(moved)[:, quantity])
    return chosen, ends
