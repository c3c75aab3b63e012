"""Sums over the rows of a block or of each tile, in NumPy or JAX. Padding has weight 0."""

import jax
import numpy as np

from mle_jax.lazy import sparse
from mle_jax.results import Array


def weighted_loss(weights: Array, logs: Array) -> Array:
    """The weighted sum of the negative log-densities, without the rows of weight 0."""
    xp = logs.__array_namespace__()
    return -xp.where(weights != 0, weights * logs, 0).sum(axis=-1)


def failures_and_loss(weights: Array, logs: Array) -> Array:
    """How many rows have no finite log-density, and the loss of the others."""
    xp = logs.__array_namespace__()
    is_finite = xp.isfinite(logs)
    failures = ((weights != 0) & ~is_finite).sum(dtype=logs.dtype)
    return xp.stack([failures, weighted_loss(weights * is_finite, logs)])


def weighted_gram(weights: Array, scores: Array) -> Array:
    """The weighted sum of the outer products of the scores, and of a series' steps too."""
    weighted = (scores.T * weights.T).T
    flat = (*weights.shape[:-1], -1, scores.shape[-1])
    return weighted.reshape(flat).mT @ scores.reshape(flat)


def sums_by_code(weights: Array, scores: Array, codes: Array, slots: Array) -> Array:
    """The sum of the weighted scores of each code. Codes are positions in `slots`."""
    scores = scores.sum(axis=1) if scores.ndim == 3 else scores
    if isinstance(scores, np.ndarray):
        entries = (weights, codes, np.arange(len(codes) + 1))
        return sparse.csc_array(entries, (len(slots), len(codes))) @ scores
    return jax.ops.segment_sum(weights[:, None] * scores, codes, len(slots))


def score_powers(weights: Array, scores: Array) -> Array:
    """The sums of w s², w s⁴ and w² s⁴ for each direction. Rows lie along the last axis."""
    xp, squares = scores.__array_namespace__(), scores * scores
    weighted = weights[..., None, :] * squares
    powers = weighted, weighted * squares, weighted * weighted
    return xp.stack([each.sum(axis=-1) for each in powers], axis=-1)
