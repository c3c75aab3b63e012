"""Least squares on some of the rows, from which the families start."""

import numpy as np

from mle_jax.data import SparseDesign
from mle_jax.models.families.linking import Tree, offset
from mle_jax.results import Array, Floats

# A start from more rows would be no better, and slower.
_START_ROWS = 10_000


def sampled(data: Tree) -> Tree:
    """An evenly spread sample of the rows, which is enough for a start."""
    if (count := len(data["y"])) <= _START_ROWS:
        return data
    starts = np.linspace(0, count, _START_ROWS, endpoint=False)
    chosen = starts + np.random.default_rng(0).uniform(0, count / _START_ROWS, _START_ROWS)
    return {key: column[chosen.astype(int).clip(max=count - 1)] for key, column in data.items()}


def least_squares(x: Floats | SparseDesign, target: Array) -> Floats:
    """Coefficients good enough for a start. The levels of a factor in codes all start alike."""
    design, target = SparseDesign.of(x), np.broadcast_to(target, len(x))
    sample = design.dense
    # Without an intercept, the first factor has a column for every level.
    whole = [f.columns for f in design.factors if f.values is None and f.columns.min() >= 0][:1]
    sample = np.hstack([sample, np.ones((len(sample), 1))]) if whole else sample
    sizes = abs(sample).max(axis=0)
    sizes[sizes == 0] = 1
    solved, coef = np.linalg.lstsq(sample / sizes, target)[0] / sizes, np.zeros(design.width)
    coef[design.columns] = solved[: len(design.columns)]
    if whole:
        coef[whole[0]] = solved[-1]
    return coef


def fitted_line(data: Tree, target: Floats) -> tuple[Floats, float]:
    """Least-squares coefficients, and the size of the residuals."""
    target = target - offset(data)
    coef = least_squares(data["x"], target)
    return coef, float(np.sqrt(np.mean((target - data["x"] @ coef) ** 2))) or 1.0
