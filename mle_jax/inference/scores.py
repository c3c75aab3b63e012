"""The score of every example, all in memory at once."""

from typing import NamedTuple

import numpy as np

from mle_jax.likelihood import Likelihood, Observations
from mle_jax.results import Floats, InputError, Ints

_MOST_SCORES = 5 * 10**8


class Scores(NamedTuple):
    """With a row for each example, in the order of the data. A group is at its first row.

    Attributes:
        values: Gradients of the log-density in a basis.
        weights: Those of the likelihood, as it scales them.
        frequencies: How many examples each stands for.
    """

    positions: Ints
    values: Floats
    weights: Floats
    frequencies: Floats

    @property
    def weighted(self) -> Floats:
        return self.values * self.weights[:, None]


def scores_of(term: Observations, likelihood: Likelihood, point: Floats, basis: Floats) -> Scores:
    """`likelihood` is the term's own part."""
    needs = "The scores of single rows, which HAC, two-way and survey errors also use,"
    if term.spec.mixed:
        raise InputError(f"{needs} do not exist where rows share random effects.")
    if term.data.resident is None or likelihood.processes.size > 1:
        raise InputError(f"{needs} need all rows in one process's memory.")
    if term.data.counts.rows * len(point) > _MOST_SCORES:
        raise InputError(f"At most {_MOST_SCORES:,} scores, or rows times parameters, can be held.")
    parts = []
    for part in likelihood.data_terms:
        rows, values = part.data.held, part.example_scores(likelihood.mode.gradient, point, basis)
        order = np.argsort(rows.positions, kind="stable")
        own = rows.positions[order], part.scale * rows.weights[order], rows.frequencies[order]
        if term.spec.is_series:
            if part.summand.steps is None or term.units is None:
                raise InputError('The steps of a series have scores if cov_type is "robust".')
            positions, is_real = term.units.positions_from(own[0], values.shape[1])
            units = np.nonzero(is_real)[0]
            own, values = (positions[is_real], own[1][units], own[2][units]), values[is_real]
        parts.append(Scores(own[0], values, *own[1:]))
    if len(parts) == 1 and not term.spec.is_series:
        return parts[0]
    order = np.argsort(np.concatenate([part.positions for part in parts]))
    return Scores(*(np.concatenate(arrays)[order] for arrays in zip(*parts, strict=True)))
