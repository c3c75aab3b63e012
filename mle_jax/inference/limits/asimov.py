"""The Asimov data set: every outcome of every row, weighted by its probability without a signal.

Its log-likelihood is the expected one, so it serves any density, binned or not.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from mle_jax.data import Data, Rows, ones
from mle_jax.inference.handle import Handle
from mle_jax.inference.simulation.experiment import expected_count
from mle_jax.inference.simulation.samplers import by_term
from mle_jax.likelihood import Likelihood, Observations, naming_term
from mle_jax.quadrature.exact import ACCURACY, QUICK, THOROUGH, ExactModel, outcome_slot
from mle_jax.quadrature.supports import Support
from mle_jax.results import Floats, InputError, Ints

# An outcome that has less than this share of its row's probability is left out.
_NEGLIGIBLE = 1e-13
_MOST_ROWS = 100_000


def asimov(handle: Handle, support: Any, outcome: Any, null: Floats, other: Floats) -> Likelihood:
    """Return the expected likelihood at `null`. Its nodes also suit `other`, which has a signal."""
    terms, names, parts = handle.model.terms, handle.model.names, []
    supports, outcomes = by_term("support", support, names), by_term("outcome", outcome, names)
    for term, given, name in zip(terms, supports, outcomes, strict=True):
        with naming_term(term.name):
            rows = _expected_rows(handle, term, Support.of(given), name, null, other)
        parts += [Data.of(rows), *term.parts[1:]]
    likelihood = Likelihood.of_parts(handle.model.summands, parts, handle.likelihood.placement)
    return likelihood.with_mode(handle.likelihood.mode)


def _expected_rows(
    handle: Handle,
    term: Observations,
    support: Support,
    outcome: str | None,
    null: Floats,
    other: Floats,
) -> Rows:
    """Return a row for each node of each of a term's rows, weighted by its probability."""
    slot, density = outcome_slot(term, outcome), term.summands[0].density
    points, part = (null, other), handle.likelihood.named(term.name)
    if term.spec.expected_count:
        design = Rows((np.zeros(1),), ones(1), ones(1), range(1))
        totals = np.array([expected_count(part, point) for point in points])
    else:
        design, totals = term.data.held.on_host(), np.ones(2)
    if len(design.columns) == 1:
        count = design.frequencies.sum(keepdims=True)
        design = Rows((np.zeros(1),), count, count, range(1))
    if len(design) > _MOST_ROWS:
        raise InputError(
            f"support= integrates at most {_MOST_ROWS:,} rows. Bin them, or use sample=."
        )
    model = ExactModel(density, other, support, design.columns, slot)

    def with_outcomes(chosen: Ints, nodes: Floats, weights: Floats) -> Rows:
        columns = [column[chosen] for column in design.columns]
        columns[slot] = nodes.astype(density.fields[slot].dtype)
        return Rows(tuple(columns), weights, weights, range(len(chosen)))

    def masses_at(rows: Rows) -> Floats:
        of_nodes = Likelihood.of(density, Data.of(rows), part.placement)
        return np.nan_to_num(np.exp([of_nodes.log_densities(point) for point in points]))

    pending, settled = np.arange(len(design)), []
    for budget in (QUICK, THOROUGH):
        nodes, weights = model.nodes(pending, budget)
        places, _ = is_used = np.nonzero(weights)
        nodes, chosen = nodes[is_used], pending[places]
        masses = weights[is_used] * masses_at(with_outcomes(chosen, nodes, ones(len(nodes))))
        sums = np.array([np.bincount(places, each, len(pending)) for each in masses]).T
        # A looser check of the totals would miss a faint peak of the signal.
        is_good = (abs(sums - totals) <= ACCURACY * totals.max()).all(axis=1)
        kept = is_good[places] & (abs(masses[0]) > _NEGLIGIBLE * totals[0])
        shares = (masses[0] * design.frequencies[chosen])[kept]
        settled.append(with_outcomes(chosen[kept], nodes[kept], shares))
        pending, sums = pending[~is_good], sums[~is_good]
        # More panels cannot mend a total that is far off in many rows, and would take long.
        if not len(pending) or (len(pending) > 10 and abs(sums / totals - 1).min() > 0.01):
            break
    if len(pending):
        worst = abs(sums[0] - totals).argmax()
        raise InputError(
            f"The density's total over {support} is {sums[0, worst]:.7g}, and should be "
            f"{totals[worst]:.7g}. Check that the function has all its constants, and that support "
            "covers every outcome and no more. With expected_count it must be the intensity. If a "
            "narrow peak is missed, use sample=."
        )
    rows = Rows.joined(settled)
    return replace(rows, numbers=range(len(rows)))
