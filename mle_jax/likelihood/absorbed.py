"""Adding absorbed factors to a likelihood."""

import numpy as np

from mle_jax.likelihood.indexed import LevelFits, ProfiledTerm
from mle_jax.likelihood.levels import IndexedRows
from mle_jax.likelihood.likelihood import Likelihood
from mle_jax.likelihood.wrappers import Absorbed


def absorb(likelihood: Likelihood, absorbed: Absorbed) -> Likelihood:
    """The profile likelihood, with the factors' levels refitted at every point."""
    term, first = likelihood.term, absorbed.factors[0]
    kept = term.data.held.numbers
    chosen = slice(None) if len(kept) == len(first.codes) else term.data.held.positions
    rows = IndexedRows.of(term, [factor.of_rows(chosen) for factor in absorbed.factors])
    levels = np.zeros((1 + max(f.columns.max() for f in absorbed.factors), len(absorbed.start)))
    levels[first.columns[first.columns >= 0]] = absorbed.start
    start = np.concatenate([likelihood.parameters.start, levels.ravel(), [0.0]])[rows.coordinates]
    profiled = ProfiledTerm.over(LevelFits(rows, start), likelihood.parameters)
    return likelihood.with_terms(profiled if each is term else each for each in likelihood.terms)
