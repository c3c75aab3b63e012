"""Two things that JAX allows without a word: an index past the end, and a negative scale."""

import numpy as np

from mle_jax.likelihood import Likelihood, Objective, along, looks_up, rounding
from mle_jax.results import Floats, InputError, listing


def check_indices(likelihood: Likelihood, point: Floats) -> None:
    """Refuse rows whose log-density reads past the end of an array."""
    if not looks_up(likelihood.density.program):
        return
    # A start of zeros could multiply the faulty value away.
    nudged = point + 1e-6 * (abs(point) + (point == 0)) * np.cos(np.arange(len(point)))
    found = [rows.positions[marks] for rows, marks in likelihood.per_row("clamped", nudged)]
    if len(numbers := np.sort(np.concatenate([np.zeros(0, int), *found]))):
        raise InputError(
            f"The function indexes past the end of an array in row{'s' * (len(numbers) > 1)} "
            f"{listing(numbers)} (counting from 0), where JAX would quietly use the nearest entry. "
            "Codes must run from 0 to the array's length minus 1."
        )


def with_signs_of(starts: Floats, objective: Objective, points: Floats, bases: Floats) -> Floats:
    """For each fit and coordinate, -1 if flipping it changes nothing and restores its sign."""
    signs = np.ones_like(points)
    crossed = (starts * points < 0) & ~objective.logarithmic
    # Away from the maximum, so that an estimate of almost 0 is not taken for a symmetry.
    beside = points + along(bases, 0.3 * np.cos(np.arange(bases.shape[-1])))
    fits, axes = np.nonzero(crossed)
    if len(fits):
        flipped = np.where(np.arange(points.shape[1]) == axes[:, None], -1, 1) * beside[fits]
        concerned, position = np.unique(fits, return_inverse=True)
        before = objective.only(concerned).slope(beside[concerned])[0][position]
        same = abs(objective.only(fits).slope(flipped)[0] - before) <= rounding(before)
        signs[fits[same], axes[same]] = -1
    return signs
