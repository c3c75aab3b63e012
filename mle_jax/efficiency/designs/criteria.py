"""The weights on candidate rows that minimize a criterion of their information."""

from dataclasses import dataclass
from typing import final

import numpy as np

from mle_jax.results import Floats, Ints

# Of the information of equal weights. It keeps a singular design's criterion finite.
_RIDGE = 1e-13
# The efficiency that a search may leave, and the duality gap on the rows in hand.
_LEFT, _GAP = 1e-7, 1e-10
_MOST_ROUNDS, _MOST_STEPS = 200, 60


@final
@dataclass(frozen=True, eq=False)
class Criterion:
    """A variance for one run, which halves when the information doubles.

    Informations are in a basis where that of equal weights is the identity.

    Attributes:
        gradients: Those of the quantities whose variances are summed. None for the geometric mean
            of the principal variances, which is the D criterion.
    """

    gradients: Floats | None

    def __call__(self, information: Floats) -> float:
        root = _inverse_root(information)
        if self.gradients is None:
            return float(np.exp(2 * np.linalg.slogdet(root)[1] / len(root)))
        return float(np.sum((self.gradients @ root) ** 2))

    def sensitivities(self, information: Floats, rows: Floats) -> Floats:
        """How fast each row lowers its logarithm. The equivalence theorem: at best, none over 1."""
        root = _inverse_root(information)
        return rows.reshape(len(rows), -1) @ (root @ self._shares(root) @ root.T).ravel()

    def hessian(self, information: Floats, rows: Floats) -> Floats:
        """In the rows' weights, apart from a term of rank 1 that only slows a step."""
        root = _inverse_root(information)
        whitened = root.T @ rows @ root
        products = (self._shares(root) @ whitened).reshape(len(rows), -1)
        return (1 if self.gradients is None else 2) * products @ whitened.reshape(len(rows), -1).T

    def _shares(self, root: Floats) -> Floats:
        whitened = np.eye(len(root)) if self.gradients is None else self.gradients @ root
        return whitened.T @ whitened / np.sum(whitened**2)


def _inverse_root(information: Floats) -> Floats:
    sizes, axes = np.linalg.eigh(information)
    return axes / np.sqrt(sizes.clip(_RIDGE))


def best_weights(criterion: Criterion, rows: Floats) -> tuple[Floats, Floats]:
    """The weights, and the sensitivities there.

    They are solved on a few rows. Then the rows that would help most join those, until none would.
    """
    size = rows.shape[1]
    spanning = _most_helpful(Criterion(None), 1e-6 * np.eye(size), rows, 1.0)
    chosen = spanning
    for _ in range(_MOST_ROUNDS):
        weights = _on_rows(criterion, rows[solved := chosen])
        information = np.tensordot(weights, rows[chosen], 1)
        if (sensitivities := criterion.sensitivities(information, rows)).max() < 1 + _LEFT:
            break
        helpful = _most_helpful(
            criterion, information, rows, min(sensitivities.max() - 1, 1) / size
        )
        if np.isin(helpful, chosen).all():
            break
        chosen = np.unique(np.r_[spanning, chosen[sensitivities[chosen] > 0.5], helpful])
    return np.bincount(solved, weights, len(rows)).astype(float), sensitivities


def _most_helpful(criterion: Criterion, information: Floats, rows: Floats, weight: float) -> Ints:
    """One after another, each added at some weight, so that they are not all neighbours."""
    found = []
    for _ in range(len(information) + 1):
        found.append(best := criterion.sensitivities(information, rows).argmax())
        information = information + weight * rows[best]
    return np.unique(found)


def _on_rows(criterion: Criterion, rows: Floats) -> Floats:
    """By a primal-dual interior-point method, on the criterion's logarithm plus the total weight.

    At that minimum the total is 1. No weight reaches 0, so a singular design needs no special case.
    """
    weights, slacks = np.full(len(rows), 1 / len(rows)), np.ones(len(rows))
    for _ in range(_MOST_STEPS):
        information = np.tensordot(weights, rows, 1)
        gradient = 1 - criterion.sensitivities(information, rows)
        residual = abs(gradient - slacks).max()
        if weights @ slacks < _GAP and residual < _LEFT / 10:
            break
        target = max(
            0.1 * weights @ slacks, min(0.01 * residual, weights @ slacks), _GAP / 10
        ) / len(rows)
        matrix = criterion.hessian(information, rows) + np.diag(slacks / weights)
        step = np.linalg.solve(matrix, target / weights - gradient)
        change = (target - slacks * step) / weights - slacks
        length = 1 / max(1, *(np.append(-step / weights, -change / slacks) / 0.95))
        weights, slacks = weights + length * step, slacks + length * change
    return weights / weights.sum()


def rounded(criterion: Criterion, rows: Floats, weights: Floats, runs: int) -> Ints:
    """Whole numbers near `runs * weights`. Runs are then moved one by one while that helps."""
    counts = np.floor(runs * weights).astype(int)

    def information(counts: Ints) -> Floats:
        return np.tensordot(counts / runs, rows, 1)

    def with_one_more(counts: Ints) -> Ints:
        return counts + (
            np.arange(len(rows)) == criterion.sensitivities(information(counts), rows).argmax()
        )

    while counts.sum() < runs:
        counts = with_one_more(counts)
    while True:
        moves = (
            with_one_more(counts - (np.arange(len(rows)) == k)) for k in np.flatnonzero(counts)
        )
        best = min(moves, key=lambda each: criterion(information(each)))
        if not criterion(information(best)) < (1 - _LEFT) * criterion(information(counts)):
            return counts
        counts = best
