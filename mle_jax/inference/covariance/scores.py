"""The score of every example, all in memory at once."""

from typing import Any, NamedTuple

import numpy as np

from mle_jax.likelihood import Likelihood, Observations
from mle_jax.results import Bools, Floats, InputError, Ints

_MOST_SCORES = 5 * 10**8


class ExampleScores(NamedTuple):
    """The scores of a term's examples, in the order of the data.

    Attributes:
        positions: Each example's row in the data. That of a group is its first.
        values: Each example's gradient of its log-density, in a basis.
        weights: Each example's weight, as the likelihood scales it.
        frequencies: How many examples each stands for.
        clusters: Each one's label, if there are clusters.
    """

    positions: Ints
    values: Floats
    weights: Floats
    frequencies: Floats
    clusters: Any = None

    @property
    def weighted(self) -> Floats:
        return self.values * self.weights[:, None]


def scores_of(
    term: Observations, likelihood: Likelihood, point: Floats, basis: Floats
) -> ExampleScores:
    """Return the scores of a term from its own `likelihood`, or refuse if they cannot be held."""
    needs = "The scores of single rows, which HAC, two-way and survey errors also use,"
    if not likelihood.has_row_densities:
        raise InputError(f"{needs} do not exist where rows share random effects.")
    if term.data.resident is None or likelihood.processes.size > 1:
        raise InputError(f"{needs} need all rows in one process's memory.")
    if term.data.counts.rows * len(point) > _MOST_SCORES:
        raise InputError(f"At most {_MOST_SCORES:,} scores, or rows times parameters, can be held.")
    if term.spec.is_series and (term.units is None or term.summands[0].steps is None):
        raise InputError('The steps of a series have scores if cov_type is "robust".')
    return scores_in_memory(term, likelihood, point, basis)


def scores_in_memory(
    term: Observations, likelihood: Likelihood, point: Floats, basis: Floats
) -> ExampleScores:
    """Return the scores unchecked, from a likelihood that may hold only some of the term's rows."""
    parts = []
    for part in likelihood.data_terms:
        rows, values = part.data.held, part.example_scores(likelihood.mode.gradient, point, basis)
        chosen: Any = slice(None) if isinstance(rows.numbers, range) else np.argsort(rows.positions)
        positions = rows.positions[chosen]
        if term.spec.is_series:
            positions, is_real = _steps(term, positions, values.shape[1])
            chosen = np.arange(len(rows))[chosen][np.nonzero(is_real)[0]]
            positions, values = positions[is_real], values[is_real]
        weights = part.scale * rows.weights[chosen], rows.frequencies[chosen]
        labels = None if rows.clusters is None else rows.clusters[chosen]
        parts.append(ExampleScores(positions, values, *weights, labels))
    if len(parts) == 1 and not term.spec.is_series:
        return parts[0]
    order = np.argsort(np.concatenate([part.positions for part in parts]))
    fields = (
        None if each[0] is None else np.concatenate(each)[order]
        for each in zip(*parts, strict=True)
    )
    return ExampleScores(*fields)  # type: ignore[arg-type]


def _steps(term: Observations, firsts: Ints, length: int) -> tuple[Ints, Bools]:
    """Return the positions of the padded steps of some series, and which steps are real."""
    if term.units is not None:
        return term.units.positions_from(firsts, length)
    # One of many fits does not know its series' lengths, and the padding has scores of 0.
    return firsts[:, None] + np.arange(length), np.ones((len(firsts), length), bool)
