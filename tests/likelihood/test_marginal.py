"""The algebra of random effects against dense matrices, and gradients against differences."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import mle_jax as mle
from mle_jax.latents import integrated_term_of
from mle_jax.latents.integrated.cells import Cells
from mle_jax.latents.integrated.precision import Precision
from tests.optional import given, st


@given(
    st.lists(st.tuples(st.integers(1, 3), st.booleans()), min_size=1, max_size=4), st.integers(0)
)
def test_a_precision_agrees_with_its_dense_matrix(factors, seed):
    rng, codes = np.random.default_rng(seed), []
    for _, is_nested in factors:
        drawn = codes[-1] // 2 if is_nested and codes else rng.integers(12, size=30)
        codes.append(np.unique(drawn, return_inverse=True)[1])
    widths = [width for width, _ in factors]
    cells = Cells.of(codes, widths)[0]
    roots = rng.normal(size=(len(cells), sum(widths), sum(widths)))
    precision = Precision(cells, np.moveaxis(roots @ roots.mT, 0, -1))

    zeros = cells.zeros()
    size = sum(each.size for each in zeros)
    parts = np.split(np.arange(size), np.cumsum([each.size for each in zeros])[:-1])
    numbers = [part.reshape(each.shape) for part, each in zip(parts, zeros, strict=True)]
    places, dense = cells.gathered(numbers), np.eye(size)
    for own, root in zip(places.T, roots, strict=True):
        dense[np.ix_(own, own)] += root @ root.T
    inverse, vector = np.linalg.inv(dense), rng.normal(size=size)

    solved = precision.solve([vector[own] for own in numbers])
    assert_allclose(np.concatenate([each.ravel() for each in solved]), inverse @ vector, atol=1e-10)
    assert_allclose(precision.covariances, inverse[places[:, None], places], atol=1e-10)
    assert_allclose(cells.by_group(precision.logdets).sum(), np.linalg.slogdet(dense)[1])


@pytest.mark.parametrize("nodes", [1, 3])
def test_the_gradient_is_that_of_the_value(nodes):
    rng = np.random.default_rng(0)
    a, b, x = rng.integers(15, size=120), rng.integers(5, size=120), rng.normal(size=120)
    y = rng.poisson(np.exp(rng.normal(size=15)[a] + 0.7 * x * rng.normal(size=15)[a] + np.cos(b)))

    def log_density(p, effects, row):
        own = p["sd"] * jnp.append(effects["a"], effects["b"])
        log_mean = p["level"] + own[0] + jnp.tanh(own[1]) * row["x"] + own[2]
        return row["y"] * log_mean - jnp.exp(log_mean)

    init = {"level": 0.0, "sd": mle.positive(np.ones(3))}
    fit = mle.fit(
        mle.mixed(log_density, {"a": 2, "b": ()}, 1), {"a": a, "b": b, "x": x, "y": y}, init
    )
    marginal = integrated_term_of(fit._handle_for("A test").likelihood).with_nodes(nodes).marginal
    point, steps = rng.normal(0, 0.3, 4), 3e-3 * np.eye(4)
    values = [[marginal.group_values(point + k * s).sum() for k in (-2, -1, 1, 2)] for s in steps]
    differences = np.dot(values, [1, -8, 8, -1]) / (12 * 3e-3)
    assert_allclose(marginal.value_and_gradient(point)[1], differences, rtol=1e-6)
