"""Each cause of an irregular maximum, as it is put to the user."""

import numpy as np

from mle_jax.parameters import Parameters
from mle_jax.results import Bools, Kind, Problem, listing
from mle_jax.solvers import Cause

# In order of precedence: an entry is reported under the first cause that touches it.
_WORDS: dict[Cause, tuple[Kind, str]] = {
    "collapse": (
        "no_maximum",
        "The likelihood grows without limit through {names}, as the density closes in on some of "
        "the rows. Look for tied or exactly fitted values, and bound the scale away from 0 with "
        "mle.bounded, use fewer components, or try other starts.",
    ),
    "runaway": (
        "no_maximum",
        "The likelihood never stops rising as {names} run{s} off to infinity, so the value shown "
        "is only where the search stopped. A predictor may separate the outcomes, or a simpler "
        "limiting model may fit best. Drop or merge such terms, or hold them with mle.fixed.",
    ),
    "edge": (
        "boundary",
        "The maximum is on the edge of the constraint on {names}, where a standard error means "
        "nothing. Use a profile interval, or fit the simpler model that the edge stands for.",
    ),
    "support": (
        "boundary",
        "The maximum is at the edge of the support: moving {names} any further makes a row "
        "impossible. The estimate stands, but the usual standard error does not apply. Simulate "
        "from the model to see its spread.",
    ),
    "flat": (
        "unidentified",
        "The data do not determine {names}: other values fit exactly as well. Look for an unused "
        "parameter or for redundant terms, such as an intercept beside a dummy for every level, "
        "and drop one or hold it with mle.fixed.",
    ),
    "kink": (
        "non_smooth",
        "The likelihood is not smooth in {names} at the maximum, as happens with abs or maximum. "
        "The estimate stands, but curvature gives no standard error. Use "
        'confint(method="bootstrap").',
    ),
}


def problems(parameters: Parameters, touched: dict[Cause, Bools]) -> tuple[Problem, ...]:
    """One problem for each cause, given the entries that it touches."""
    found, told = [], np.zeros(len(parameters.names), bool)
    for cause, (kind, text) in _WORDS.items():
        entries = touched.get(cause, told) & ~told
        if names := tuple(parameters.names[entry] for entry in np.flatnonzero(entries)):
            message = text.format(names=listing(names), s="s" * (len(names) == 1))
            found.append(Problem(kind, names, message))
        told = told | entries
    return tuple(found)
