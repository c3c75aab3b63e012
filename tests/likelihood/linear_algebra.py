"""Fit a model with batched linear algebra as many times as the argument says."""

import sys

import jax.numpy as jnp
import numpy as np
from jax.scipy import stats

import mle_jax as mle


def growth(p, row):
    design = jnp.stack([jnp.ones(10), row["day"]], axis=1)
    cov = design @ p["between"] @ design.T + p["within"] * jnp.eye(10)
    return stats.multivariate_normal.logpdf(row["y"], design @ p["coef"], cov)


init = {"coef": [0, 0], "between": mle.positive_definite(np.eye(2)), "within": mle.positive(1.0)}
design = np.vander(np.arange(10.0), 2, increasing=True)
for seed in range(int(sys.argv[1])):
    rng = np.random.default_rng(seed)
    y = rng.normal([5, 1], [3, 1], (18, 2)) @ design.T + rng.normal(0, 0.5, (18, 10))
    fit = mle.fit(growth, {"y": y, "day": np.tile(design[:, 1], (18, 1))}, init)
    # In a balanced design, the estimates are moments of each subject's own line.
    lines, squares = np.linalg.lstsq(design, y.T)[:2]
    within = squares.mean() / 8
    between = np.cov(lines, bias=True) - within * np.linalg.inv(design.T @ design)
    np.testing.assert_allclose(fit.values, [*lines.mean(axis=1), *between.ravel(), within], 1e-6)
