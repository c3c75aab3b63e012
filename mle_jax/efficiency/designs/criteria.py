"""The weights on candidate rows that minimize a criterion of their information."""

from dataclasses import dataclass
from typing import final

import numpy as np

from mle_jax.results import Floats, Ints

# Eigenvalues are raised to this, where equal weights give 1, so that a singular design's criterion
# stays finite.
_RIDGE = 1e-13
# A search stops once the design's efficiency is within this of 1.
_SHORTFALL = 1e-7
# The interior-point method stops at this duality gap, which leaves the shortfall room to spare.
_GAP = 1e-10
_MOST_ROUNDS, _MOST_STEPS = 200, 60


@final
@dataclass(frozen=True, eq=False)
class Criterion:
    """What a design minimizes: a variance for one run, which halves when the information doubles.

    Informations are in a basis where that of equal weights is the identity. `rows` holds the
    information of each candidate.

    Attributes:
        gradients: The gradients of the quantities whose variances are summed. It is None for the D
            criterion, which is the geometric mean of the covariance's eigenvalues.
    """

    gradients: Floats | None

    def __call__(self, information: Floats) -> float:
        root = _inverse_root(information)
        if self.gradients is None:
            return float(np.exp(2 * np.linalg.slogdet(root)[1] / len(root)))
        return float(np.sum((self.gradients @ root) ** 2))

    def sensitivities(self, information: Floats, rows: Floats) -> Floats:
        """How fast each row's weight lowers the criterion's logarithm.

        By the equivalence theorem, a design is optimal if none of these exceeds 1.
        """
        root = _inverse_root(information)
        return rows.reshape(len(rows), -1) @ (root @ self._shares(root) @ root.T).ravel()

    def hessian(self, information: Floats, rows: Floats) -> Floats:
        """The Hessian of the criterion's logarithm in the rows' weights.

        A term of rank 1 is left out, which only shortens a step.
        """
        root = _inverse_root(information)
        whitened = root.T @ rows @ root
        products = (self._shares(root) @ whitened).reshape(len(rows), -1)
        return (1 if self.gradients is None else 2) * products @ whitened.reshape(len(rows), -1).T

    def _shares(self, root: Floats) -> Floats:
        """A matrix of trace 1 that weights each whitened direction by its part in the criterion."""
        whitened = np.eye(len(root)) if self.gradients is None else self.gradients @ root
        return whitened.T @ whitened / np.sum(whitened**2)


def _inverse_root(information: Floats) -> Floats:
    """A matrix R such that R R' is the inverse of the information."""
    sizes, axes = np.linalg.eigh(information)
    return axes / np.sqrt(sizes.clip(_RIDGE))


def best_weights(criterion: Criterion, rows: Floats) -> tuple[Floats, Floats]:
    """The optimal weight of each row, and each row's sensitivity at those weights.

    The weights are found on a few rows. The rows that would help most then join, until none would.
    """
    size = rows.shape[1]
    spanning = _most_helpful(Criterion(None), 1e-6 * np.eye(size), rows, 1.0)
    chosen = spanning
    for _ in range(_MOST_ROUNDS):
        weights = _on_rows(criterion, rows[solved := chosen])
        information = np.tensordot(weights, rows[chosen], 1)
        if (sensitivities := criterion.sensitivities(information, rows)).max() < 1 + _SHORTFALL:
            break
        weight = min(sensitivities.max() - 1, 1) / size
        helpful = _most_helpful(criterion, information, rows, weight)
        if np.isin(helpful, chosen).all():
            break
        chosen = np.unique(np.r_[spanning, chosen[sensitivities[chosen] > 0.5], helpful])
    return np.bincount(solved, weights, len(rows)).astype(float), sensitivities


def _most_helpful(criterion: Criterion, information: Floats, rows: Floats, weight: float) -> Ints:
    """Pick the rows with the highest sensitivity.

    Each is added at `weight` before the next is picked, so that they are not all neighbours.
    """
    picked = []
    for _ in range(len(information) + 1):
        picked.append(best := criterion.sensitivities(information, rows).argmax())
        information = information + weight * rows[best]
    return np.unique(picked)


def _on_rows(criterion: Criterion, rows: Floats) -> Floats:
    """The optimal weights on a few rows, by a primal-dual interior-point method.

    It minimizes the criterion's logarithm plus the total weight, and at that minimum the total is
    1. No weight reaches 0, so a singular design needs no special case.
    """
    weights, slacks = np.full(len(rows), 1 / len(rows)), np.ones(len(rows))
    for _ in range(_MOST_STEPS):
        information = np.tensordot(weights, rows, 1)
        gradient = 1 - criterion.sensitivities(information, rows)
        gap, residual = weights @ slacks, abs(gradient - slacks).max()
        if gap < _GAP and residual < _SHORTFALL / 10:
            break
        target = max(0.1 * weights @ slacks, min(0.01 * residual, gap), _GAP / 10) / len(rows)
        matrix = criterion.hessian(information, rows) + np.diag(slacks / weights)
        step = np.linalg.solve(matrix, target / weights - gradient)
        change = (target - slacks * step) / weights - slacks
        length = 1 / max(1, *(np.append(-step / weights, -change / slacks) / 0.95))
        weights, slacks = weights + length * step, slacks + length * change
    return weights / weights.sum()


def rounded(criterion: Criterion, rows: Floats, weights: Floats, runs: int) -> Ints:
    """Round `runs * weights` to whole numbers, then move runs one by one while that helps."""
    counts, one_run = np.floor(runs * weights).astype(int), np.eye(len(rows), dtype=bool)

    def information(counts: Ints) -> Floats:
        return np.tensordot(counts / runs, rows, 1)

    def with_one_more(counts: Ints) -> Ints:
        return counts + one_run[criterion.sensitivities(information(counts), rows).argmax()]

    while counts.sum() < runs:
        counts = with_one_more(counts)
    while True:
        moves = (with_one_more(counts - one_run[k]) for k in np.flatnonzero(counts))
        best = min(moves, key=lambda each: criterion(information(each)))
        if not criterion(information(best)) < (1 - _SHORTFALL) * criterion(information(counts)):
            return counts
        counts = best
