"""Keeping a search for other maxima from hanging in the open-ended loops of a user's function."""

from dataclasses import replace

import numpy as np

from mle_jax.likelihood import Likelihood
from mle_jax.results import Floats

# A loop may take this many times as many turns as suffice at the estimate.
_MARGIN = 16
_LIMITS = 4 ** np.arange(2, 13)


def turns_allowed(likelihood: Likelihood, point: Floats) -> int | None:
    """The limit on the turns of its loops while other points are tried, if it has such loops."""
    if not any(term.density.program.has_open_loop for term in likelihood.terms):
        return None
    enough = (each for each in _LIMITS if np.isfinite(with_turns(likelihood, int(each)).at(point)))
    return _MARGIN * int(next(enough, _LIMITS[0]))


def with_turns(likelihood: Likelihood, limit: int | None) -> Likelihood:
    """The likelihood that is NaN wherever a loop would take more turns than this."""
    if limit is None:
        return likelihood
    terms = likelihood.terms
    return likelihood.with_terms(
        t.with_density(replace(t.density, most_turns=limit)) for t in terms
    )
