"""A fit maximizes the function as it was written, whatever its program is rewritten to."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy import stats

import mle_jax as mle
from mle_jax.tracing import jaxprs
from tests.optional import given, settings, st

RNG = np.random.default_rng(0)
LEVELS = 40
DATA = {
    "g": np.arange(240) % LEVELS,
    "k": RNG.integers(3, size=240),
    "x": RNG.normal(size=240),
    "y": RNG.normal(size=240),
}
INIT = {"a": np.zeros(LEVELS), "b": 0.3}


def bisected(value, k):
    """The root of z³ + (2k + 1) z = value, whose own derivative is 0."""

    def halve(_, ends):
        is_low = (middle := ends.mean()) ** 3 + (2 * k + 1) * middle < value
        return jnp.where(is_low, ends.at[0].set(middle), ends.at[1].set(middle))

    return lax.fori_loop(0, 60, halve, jnp.array([-9.0, 9.0]))[0]


def slope(root, k):
    return 1 / (3 * root**2 + 2 * k + 1)


by_tangent, by_cotangent = jax.custom_jvp(bisected), jax.custom_vjp(bisected)
by_tangent.defjvps(lambda change, root, _, k: change * slope(root, k), None)
by_cotangent.defvjp(
    lambda value, k: (root := by_cotangent(value, k), slope(root, k)),
    lambda slope, change: (change * slope, None),
)


def drawn(row, most):
    return jax.random.randint(jax.random.fold_in(jax.random.key(1), row["g"]), (), 0, most)


# Each gives an integer from 0 to 59, which may be past the end of the levels.
INTEGERS = [
    lambda r: r["g"] + 10 * r["k"],
    lambda r: r["g"] * (r["k"] + 1) % 60,
    lambda r: drawn(r, 20 * r["k"] + 20),
    lambda r: lax.select_n(r["k"], r["g"] * r["k"], r["g"] + 20, 59 - r["g"]),
    lambda r: jnp.max(r["g"] + jnp.arange(3) * r["k"], where=jnp.arange(3) < r["k"], initial=5),
    lambda r: jnp.min(r["g"] * jnp.arange(3), where=jnp.arange(3) > r["k"], initial=2**63 - 1) % 60,
    lambda r: (r["g"] * 6364136223846793005 + r["k"] >> 33) % 60,
    lambda r: lax.fori_loop(0, 3, lambda step, i: (i * 7 + step) % 60, r["g"]),
]
LOOKUPS = [
    lambda a, i: a[i % LEVELS],
    lambda a, i: a.at[i].get(mode="fill", fill_value=0.5),
    lambda a, i: jnp.exp(a).at[i].get(mode="fill", fill_value=0.0) - 1,
    lambda a, i: jnp.nan_to_num(jnp.take(a, i), nan=-1.0),
    lambda a, i: jnp.take(2 * a + 1, i, mode="clip"),
    lambda a, i: jnp.where(i < LEVELS, a[i], 0.25),
    lambda a, i: jnp.concatenate([jnp.zeros(20), a])[i],
    lambda a, i: jnp.take(a, jnp.array([i, i // 2]), fill_value=1.0) @ jnp.array([1.0, 0.5]),
]
CURVES = [
    lambda v, k: v,
    lambda v, k: lax.cond(k > 0, jnp.tanh, lambda v: v / 2, v),
    lambda v, k: lax.switch(k, [jnp.negative, jax.nn.softplus, lambda v: v * (k * k)], v),
    by_tangent,
    by_cotangent,
]


def ridge(params):
    return jnp.sum(params["a"] ** 2) / 2


def assert_is_maximum(fit, log_density, data=DATA):
    def loglik(params, data):
        return jax.vmap(log_density, (None, 0))(params, data).sum()

    with jax.enable_x64(True):
        value, gradient = jax.jit(jax.value_and_grad(loglik))(fit.params, data)
        pull = jax.grad(ridge)(fit.params) if fit.penalty is not None else {"a": 0, "b": 0}
    assert not fit.problems
    np.testing.assert_allclose(fit.loglik, value, rtol=1e-10)
    for name in INIT:
        np.testing.assert_allclose(gradient[name], pull[name], atol=1e-5)


def is_rewritten(fit):
    return fit._handle_for("").likelihood.term.density.program.is_rewritten


@pytest.mark.slow
@settings(max_examples=6, phases=["generate"])
@given(st.tuples(*(st.permutations(pieces) for pieces in (INTEGERS, LOOKUPS, CURVES))))
def test_random_programs_are_fitted_as_written(pieces):
    integers, lookups, curves = pieces

    def log_density(p, row):
        pairs = zip(integers[:3], lookups, strict=False)
        mean = sum(lookup(p["a"], integer(row)) for integer, lookup in pairs)
        return stats.norm.logpdf(row["y"], mean + curves[0](p["b"] * row["x"], row["k"]))

    fit = mle.fit(log_density, DATA, INIT, penalty=ridge)
    assert_is_maximum(fit, log_density)
    assert is_rewritten(fit)


def with_fill_value(p, row):
    mean = p["a"].at[row["g"] + 10 * row["k"]].get(mode="fill", fill_value=0.5)
    return stats.norm.logpdf(row["y"], mean + p["b"] * row["x"])


def test_a_fill_value_and_an_integer_draw_and_a_rule_are_kept():
    def log_density(p, row):
        shift = by_tangent(p["b"] * drawn(row, 2 * row["k"] + 2), row["k"]) / 4
        return with_fill_value(p, row | {"y": row["y"] - shift})

    fit = mle.fit(log_density, DATA, INIT, penalty=ridge)
    assert_is_maximum(fit, log_density)
    assert is_rewritten(fit)


@pytest.mark.parametrize("factor", [1.01, np.nan])
def test_a_faulty_rewrite_is_found_and_left_out(factor, monkeypatch):
    def faulty(eqn, inputs):
        is_slope = eqn.primitive.name == "sinh"
        return [factor * result if is_slope else result for result in jaxprs.bind(eqn, inputs)]

    def log_density(b, x):
        return -((x - jnp.sinh(b)) ** 2) / 2 - np.isnan(factor)

    monkeypatch.setattr("mle_jax.runtime.kernels.with_short_forms", faulty)
    x = DATA["x"] + 2
    np.testing.assert_allclose(mle.fit(log_density, x, 0.0).params, np.arcsinh(x.mean()))
    if np.isfinite(factor):
        fits = mle.fit_many(log_density, x.reshape(2, -1), 0.0)
        np.testing.assert_allclose(fits.params, np.arcsinh(x.reshape(2, -1).mean(axis=1)))


def by_custom_gradient(factor):
    return jax.custom_gradient(lambda v: (v, lambda change: factor * change))


def by_custom_root(factor):
    def solved(v):
        return lax.custom_root(lambda z: z - v, v, lambda f, z: z, lambda g, z: factor * z)

    return solved


def around_a_function_of_jaxs(factor):
    function = jax.custom_jvp(jnp.positive)
    function.defjvps(lambda change, *_: factor * change)
    return function


@pytest.mark.parametrize("make", [by_custom_gradient, by_custom_root, around_a_function_of_jaxs])
def test_a_changed_rule_is_another_program(make):
    def program(factor):
        function, table = make(factor), mle.data.InputTable.read(DATA["x"], {})
        parameters = mle.parameters.Parameters(0.0, None)
        return mle.tracing.Density.trace(lambda m, x: function(m) * x, parameters, table).program

    assert program(1.0) is program(1.0)
    assert program(1.0) is not program(2.0)
