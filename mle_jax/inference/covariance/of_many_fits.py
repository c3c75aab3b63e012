"""Covariances from the scores of many fits at once, for those that leave no doubt."""

from typing import NamedTuple

import numpy as np

from mle_jax.data import Stack
from mle_jax.inference.batches import Solved
from mle_jax.inference.covariance.of_one_fit import FEWEST_BY_WEIGHT, SINGULAR
from mle_jax.likelihood import MODES, batch_terms
from mle_jax.linalg import eigh, product
from mle_jax.results import CovType, Floats, Ints
from mle_jax.runtime import sums_by_code


class Covariances(NamedTuple):
    """The covariances of many fits, with a leading axis of fits.

    Attributes:
        factors: Each fit's `FitCovariance.factor`, or NaN if `fit_covariance` must take it alone.
        n_clusters: Each fit's number of clusters, which is 0 without clusters.
    """

    factors: Floats
    n_clusters: Ints


def covariances(solved: Solved, cov_type: CovType) -> Covariances:
    """Compute the opg, robust or cluster covariance of each fit of a chunk that has no problem."""
    solutions, (stack, *others) = solved.solutions, solved.chunk.stacks
    count, rows = len(solutions.point), stack.rows
    clusters, is_plain = np.zeros(count, int), solutions.is_regular
    if others or solved.summands[0].kind == "series" or cov_type == "hac":
        return Covariances(np.full_like(solutions.basis, np.nan), clusters)
    is_plain &= solutions.mode_number == MODES.index(solved.batch.mode)
    points = np.where(is_plain[:, None], solutions.point, solved.chunk.starts)
    scores = batch_terms(solved.batch)[0].stacked_scores(
        solved.batch.mode.gradient, points, solutions.basis, stack.sizes
    )
    fits = np.repeat(np.arange(count), stack.sizes)
    weights = rows.weights * solved.units[fits]
    examples, squares = stack.totals(rows.frequencies), stack.totals(weights**2 / rows.frequencies)
    is_plain &= examples**2 / squares >= np.minimum(FEWEST_BY_WEIGHT, examples / 2)
    if cov_type == "cluster":
        codes, clusters = cluster_codes(stack)
        meat = _grams(sums_by_code(weights, scores, codes, np.zeros(clusters.sum())), clusters)
        meat *= (clusters / np.maximum(clusters - 1, 1))[:, None, None]
    else:
        meat = _grams(scores * (weights / np.sqrt(rows.frequencies))[:, None], stack.sizes)
    sizes, axes = eigh(np.nan_to_num(meat))
    is_plain &= np.isfinite(meat).all(axis=(1, 2))
    is_plain &= sizes[:, 0] > SINGULAR * np.maximum(sizes[:, -1], 1.0)
    roots = np.where(is_plain[:, None], sizes, np.nan) ** (-0.5 if cov_type == "opg" else 0.5)
    return Covariances(product(solutions.basis, axes) * roots[:, None], clusters)


def cluster_codes(stack: Stack) -> tuple[Ints, Ints]:
    """Return each row's cluster, numbered on from fit to fit, and each fit's count of clusters."""
    import pandas as pd

    labels, met = pd.factorize(stack.rows.clusters)
    fits = np.repeat(np.arange(len(stack.sizes)), stack.sizes)
    codes, keys = pd.factorize(fits * len(met) + labels)
    return codes, np.bincount(keys // len(met), minlength=len(stack.sizes))


def _grams(vectors: Floats, sizes: Ints) -> Floats:
    """Sum the outer products of the vectors in each run of the given sizes."""
    columns = (Stack.totals_of(vectors * each[:, None], sizes) for each in vectors.T)
    return np.stack(list(columns), axis=-1)
