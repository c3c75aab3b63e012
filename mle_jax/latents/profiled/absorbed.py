"""Adding absorbed factors to a likelihood."""

from typing import Any

import numpy as np

from mle_jax.latents.profiled.indexed_rows import MOST_ROW_DERIVATIVES, IndexedRows
from mle_jax.latents.profiled.indexed_terms import ProfiledTerm
from mle_jax.latents.profiled.level_fits import LevelFits
from mle_jax.likelihood import Likelihood, Observations
from mle_jax.results import InputError


def absorb(likelihood: Likelihood, observations: Observations) -> Likelihood:
    """The profile likelihood, in which the absorbed levels are refitted at every point."""
    term, absorbed, units = likelihood.term, observations.spec.absorbed, observations.units
    assert absorbed is not None
    if not (predictors := term.density.program.predictors) or (
        predictors.count**2 * term.counts.rows > MOST_ROW_DERIVATIVES
    ):
        raise InputError(
            "With absorb, a response has at most 33 levels and a set at most 32 rows, and the "
            f"square of that times the number of examples is at most {MOST_ROW_DERIVATIVES:,}."
        )
    size, width, rows = likelihood.parameters.size, absorbed.start.shape[1], term.data.held
    # A group's predictors are those of its rows, which share the levels.
    chosen: Any = [slice(None) if len(rows) == len(absorbed.factors[0].codes) else rows.positions]
    if units is not None:
        chosen = units.positions_from(rows.positions, predictors.count)[0].T

    by_predictor = [
        absorbed.of_rows(some).on_predictor(k, size) for some in chosen for k in range(width)
    ]
    indexed = IndexedRows.of(term, by_predictor)
    start = np.concatenate([likelihood.parameters.start, absorbed.start.ravel(), [0.0]])
    fits = LevelFits(indexed, start[indexed.coordinates])
    return likelihood.replacing(term, ProfiledTerm.over(fits, likelihood.parameters))
