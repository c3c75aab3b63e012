"""`solve` under JAX's transformations, against closed forms."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats
from jax.sharding import Mesh, PartitionSpec

import mle_jax as mle
from tests.common import NORMAL_START, draw_normal, normal, sample

STACK = sample((4, 500))
MEANS, SDS = STACK.mean(axis=1), STACK.std(axis=1)


def solve(y):
    return mle.solve(normal, y, NORMAL_START)


def sharded(stack):
    mesh, rows = Mesh(np.array(jax.devices()[:2]), ("sets",)), PartitionSpec("sets")
    return jax.shard_map(jax.vmap(solve), mesh=mesh, in_specs=rows, out_specs=rows)(stack)


@pytest.mark.parametrize(
    ("over_sets", "x64"),
    [
        (jax.vmap(solve), True),
        (jax.vmap(solve), False),
        (lambda stack: jax.lax.map(solve, stack), True),
        (sharded, True),
    ],
    ids=["vmap", "float32", "scan", "shard_map"],
)
@pytest.mark.slow
def test_under_transformations(over_sets, x64):
    chex.clear_trace_counter()
    with jax.enable_x64(x64):
        run = jax.jit(chex.assert_max_traces(lambda stack: over_sets(stack), 1))
        found, constant = (jax.device_get(run(stack.copy())) for stack in (STACK, 0 * STACK))
    assert found.loglik.dtype == (np.float64 if x64 else np.float32)
    assert found.converged.all()
    errors = {"mean": SDS / 500**0.5, "sd": SDS / 1000**0.5}
    expected = {"mean": MEANS, "sd": SDS}, errors, -250 * (np.log(2 * np.pi * SDS**2) + 1)
    chex.assert_trees_all_close(
        (found.params, found.stderr, found.loglik), expected, rtol=1e-8 if x64 else 1e-4
    )
    assert not constant.converged.any()
    assert np.isnan(constant.cov).all()


def test_derivatives_go_through_the_estimate():
    def shrunk(y, weights, strength):
        found = mle.solve(
            lambda p, y: stats.norm.logpdf(y, p[0], p[1]) - strength * p[0] ** 2 / 2,
            y,
            (0.0, mle.fixed(1.0)),
            weights,
        )
        return found.params[0] + sum(found.stderr)

    def closed_form(y, weights, strength):
        return (
            weights @ y / weights.sum() / (1 + strength) + (weights.sum() * (1 + strength)) ** -0.5
        )

    with jax.enable_x64(True):
        at = STACK[0, :20].copy(), np.linspace(1, 2, 20), 0.3
        for derivative in (lambda f: jax.grad(f, (0, 1, 2)), lambda f: jax.hessian(f, 2)):
            found, expected = (jax.jit(derivative(f))(*at) for f in (shrunk, closed_form))
            chex.assert_trees_all_close(found, expected, rtol=1e-8)


def test_a_fit_without_a_maximum_has_no_derivative():
    def rate(y):
        return mle.solve(lambda r, y: jnp.log(r) - r * y, y, mle.positive(1.0)).params

    assert np.isnan(jax.jit(jax.grad(rate))(jnp.zeros(9))).all()


@pytest.mark.parametrize(
    "call",
    [
        lambda y: mle.fit(normal, y, NORMAL_START),
        lambda y: mle.fit(normal, STACK[0], {"mean": y[0], "sd": 1.0}),
        lambda y: mle.fit(lambda p, x: normal(p, x - y[0]), STACK[0], NORMAL_START),
        lambda y: mle.efficiency.cramer_rao(normal, draw_normal, {"mean": y[0], "sd": 1.0}, 10),
    ],
)
def test_other_calls_on_traced_values_point_to_solve(call):
    with pytest.raises(mle.InputError, match=r"mle\.solve"):
        jax.jit(call)(STACK[0].copy())


@pytest.mark.parametrize(
    ("data", "weights"), [(1.0, None), ((MEANS, STACK[0]), None), (MEANS, STACK)]
)
def test_rows_must_line_up(data, weights):
    with pytest.raises(mle.InputError, match="one row for each example"):
        mle.solve(normal, data, NORMAL_START, weights)


@pytest.mark.slow
def test_integers_do_not_wrap_and_padding_may_be_impossible():
    ages, level = np.int8([20, 90, 0, 60]), np.array([0, 1, 0, 1])
    found = mle.solve(
        lambda p, row: -((jnp.log(row[0] ** 2) - p[row[1]]) ** 2),
        (ages, level),
        np.zeros(2),
        ages > 0,
    )
    assert found.converged
    np.testing.assert_allclose(found.params, [2 * np.log(20), np.log(90 * 60)], rtol=1e-5)
