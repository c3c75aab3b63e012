"""A weighted sample of rows that holds all the leverage of large data.

Each sampled row stands for those that were left out, so the cost of the small-sample rule does not
grow with the data.
"""

from dataclasses import replace
from itertools import starmap

import numpy as np

from mle_jax.data import Rows
from mle_jax.likelihood import Likelihood, Term
from mle_jax.linalg import squared
from mle_jax.results import Floats
from mle_jax.runtime import ProcessGroup
from mle_jax.solvers import Solution

# A sample of so many rows a parameter gives the Hessian to about 7 % in every direction.
_ROWS_A_PARAMETER, _FEWEST_ROWS = 2**10, 2**13
# A sample that misses the Hessian by more than this share has missed rows with leverage.
_TOLERANCE = 0.12
# At any one point, about one such row in 25 has a small score by chance. So several may be tried.
_MOST_DRAWS = 4


def with_leverage(likelihood: Likelihood, solution: Solution) -> tuple[Likelihood, Floats]:
    """Return the likelihood of such a sample, held in this process, and a basis that whitens it."""
    most = max(_FEWEST_ROWS, _ROWS_A_PARAMETER * solution.rank)
    large = [
        term
        for term in likelihood.data_terms
        if term.counts.rows > 2 * most and term.is_sum_over_rows
    ]
    if not large:
        return _on(likelihood, {}), solution.basis
    uniform = _on(likelihood, {term: _uniform(term, most) for term in large})
    sizes, axes = _curvature(uniform, solution)
    sample, rng = uniform, np.random.default_rng(0)
    # The levels of a factor are gone over faster all at once than by their scores.
    drawn = {term: term.data.head(0) for term in large if term is term.plain}
    for _ in range(_MOST_DRAWS):
        if abs(sizes - 1).max() < _TOLERANCE:
            break
        if not drawn:
            return _on(likelihood, {}), solution.basis
        # A row that decides a direction alone has a score only away from the maximum.
        point = solution.point + solution.basis @ rng.choice([-1.0, 1.0], len(solution.point))
        for term, rows in drawn.items():
            drawn[term] = _union(rows, _by_size(term, uniform, point, solution.basis, most))
        sample = _on(likelihood, drawn)
        sizes, axes = _curvature(sample, solution)
    if not sizes.min() > 0:
        return sample, solution.basis
    basis = solution.basis.copy()
    basis[:, : len(sizes)] = basis[:, : len(sizes)] @ (axes / np.sqrt(sizes)) @ axes.T
    return sample, basis


def _curvature(likelihood: Likelihood, solution: Solution) -> tuple[Floats, Floats]:
    """Return the eigenvalues and eigenvectors of the Hessian in the solution's basis."""
    hessian = likelihood.hessian(solution.point, solution.basis)
    return np.linalg.eigh(np.nan_to_num(hessian[: solution.rank, : solution.rank]))


def _uniform(term: Term, most: int) -> Rows:
    """Draw this process's share of `most` rows with equal chances."""
    held = term.data.counts.rows
    rows = term.data.few(np.random.default_rng(0), -(-most * held // term.counts.rows) or 1)
    return _standing_for(rows.on_host(), held / max(len(rows), 1))


def _by_size(term: Term, uniform: Likelihood, point: Floats, basis: Floats, most: int) -> Rows:
    """Draw each row with a chance that grows with its score, and is at least the uniform one."""
    typical = np.trace(uniform.outer_products(point, basis)[0]) / term.scale**2

    def drawn(rows: Rows, scores: Floats) -> Rows:
        sizes = squared(scores.reshape(len(rows), -1)) * rows.weights**2 / rows.frequencies
        shares = np.nan_to_num(sizes / typical, nan=1.0)
        chances = (most * (shares + 1 / term.counts.rows)).clip(max=1)
        # A block's seed is its own, since blocks come in any order.
        is_drawn = np.random.default_rng(int(rows.numbers[0])).random(len(rows)) < chances
        return _standing_for(rows[is_drawn].on_host(), 1 / chances[is_drawn])

    shares = term.scores(uniform.mode.gradient, point, basis, lambda b: list(starmap(drawn, b)))
    return Rows.joined([term.data.head(0), *(part for share in shares for part in share)])


def _union(first: Rows, second: Rows) -> Rows:
    """Join two draws, in order. A row's random number is the same, so its larger chance holds."""
    rows = Rows.joined([first, second])
    order = np.lexsort([rows.frequencies, rows.positions])
    return rows[order[np.unique(rows.positions[order], return_index=True)[1]]]


def _standing_for(rows: Rows, times: Floats | float) -> Rows:
    return replace(rows, weights=rows.weights * times, frequencies=rows.frequencies * times)


def _on(likelihood: Likelihood, drawn: dict[Term, Rows]) -> Likelihood:
    """Put the drawn rows in their terms. Each process gets those of all, so that all agree."""

    def local(term: Term) -> Term:
        if term in drawn:
            rows = drawn[term]
        elif term.data.resident is None or term.processes.size > 1:
            rows = Rows.joined([term.data.head(0), *term.data.batches(term.block_rows)])
        else:
            return term
        return term.with_rows(_gathered(rows, term.processes))

    return likelihood.with_terms(map(local, likelihood.terms))


def _gathered(rows: Rows, processes: ProcessGroup) -> Rows:
    """Join the rows of all processes."""
    if processes.size == 1:
        return rows

    def joined(array: np.ndarray) -> np.ndarray:
        parts = processes.gather(array)
        return np.concatenate([part for part in parts if len(part)] or parts)

    weights = joined(rows.weights)
    labels = None if rows.clusters is None else joined(np.array(rows.clusters.tolist()))
    columns = tuple(map(joined, rows.columns))
    return Rows(columns, weights, joined(rows.frequencies), range(len(weights)), labels)
