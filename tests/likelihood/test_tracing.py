import functools
import gc
import math
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from types import MappingProxyType, ModuleType

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import threadpoolctl

import mle_jax as mle
from tests.common import NORMAL_START, assert_is_normal_fit, compilations, normal, sample

Y = sample()


def test_a_second_fit_compiles_nothing(compiles_by_count):
    with compilations() as first:
        mle.fit(lambda p, y: normal(p, y * 1.25), Y, NORMAL_START, devices="cpu")
    assert 1 <= len(first) <= 3  # The gradient, the Hessian and the scan.
    other = sample(120, seed=1)
    with compilations() as second:
        start = {"mean": 5, "sd": mle.positive(3)}
        fit = mle.fit(lambda p, y: normal(p, y * 1.25), other, start, devices="cpu")
    assert not second
    assert_is_normal_fit(fit, other * 1.25)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit, lambda f: functools.partial(jax.jit(f))])
def test_changed_closures_are_never_stale(wrap):
    state = {"shift": 0.0, "table": np.zeros(2)}
    function = wrap(lambda p, y: normal(p, y + state["shift"] + (y * state["table"]).sum()))
    first = mle.fit(function, Y, NORMAL_START)
    before = first.log_density(Y)
    state["shift"] = 1.0
    assert_is_normal_fit(mle.fit(function, Y, NORMAL_START), Y + 1)
    state["table"][0] = 2.0
    assert_is_normal_fit(mle.fit(function, Y, NORMAL_START), 3 * Y + 1)
    np.testing.assert_array_equal(first.log_density(Y), before)


def test_arrays_inside_helpers_tell_programs_apart():
    for value in (0.0, 1.0):
        table = np.full(2000, value)
        helper = jax.jit(lambda y, table=table: y + (table + 0 * y).mean())
        fit = mle.fit(lambda p, y, helper=helper: normal(p, helper(y)), Y, NORMAL_START)
        assert_is_normal_fit(fit, Y + value)


def test_float32_code_around_a_fit_neither_rounds_it_nor_breaks():
    constant = np.array([0.1, 0.2])
    helper = jax.jit(lambda y: (y * jnp.asarray(constant)).sum())
    helper(1.0)
    fit = mle.fit(lambda p, y: normal(p, helper(y)), Y, NORMAL_START)
    assert_is_normal_fit(fit, Y * constant.sum(), rtol=1e-11)
    assert (jnp.ones(2) * constant).dtype == helper(1.0).dtype == np.float32
    assert not jax.config.jax_enable_x64
    assert isinstance(fit.params["mean"], np.float64)


def test_memory_stays_flat():
    def used_after(count):
        for _ in range(count):
            mle.fit(lambda p, y: normal(p, y), Y, NORMAL_START)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    used_after(20)
    tracemalloc.start()
    try:
        before = used_after(10)
        assert used_after(50) - before < 50 * 4000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda p, y: y if y > 0 else p["mean"], "jnp.where"),
        (lambda p, y: np.log(p["sd"]), "jax.numpy"),
        (lambda p, y: math.log(p["sd"]), "math.log"),
        (lambda p, y: jnp.stack([y, p["mean"]]), r"shape \(2,\)"),
        (lambda p, y: (y, y), "tuple"),
        (lambda p, y: normal(p, y).astype("float32"), "less than float64"),
        (lambda p, y: None, "NoneType"),
        (lambda p, y: jnp.ones(3)[y], r"astype\(int\)"),
        (lambda p: 0.0, r"log_density\(params, example\)"),
        (Y, "must be a function"),
    ],
)
def test_a_function_that_cannot_be_traced_says_what_to_write(function, words):
    with pytest.raises(mle.InputError, match=words):
        mle.fit(function, Y, NORMAL_START)


def test_bodies_and_helpers_that_jax_remembers_are_not_stale():
    shift = [0.0]

    def body(total, y):
        return total + y + shift[0], None

    helper = jax.jit(lambda y: y + shift[0])

    def log_density(p, y):
        return normal(p, helper(jax.lax.scan(body, 0.0, y[None])[0]))

    for shift[0] in (0.0, 1.0):
        assert_is_normal_fit(mle.fit(log_density, Y, NORMAL_START), Y + 2 * shift[0])
    with compilations() as again:
        mle.fit(log_density, Y, NORMAL_START)
    assert not again


SETTINGS = {"shift": 0.0}


def shifted(y):
    return y + SETTINGS["shift"]


inlined = jax.jit(shifted, inline=True)
helpers = ModuleType("helpers")
helpers.shifted = inlined


class Shifter:
    table = MappingProxyType({"helper": [inlined]})

    def apply(self, y):
        return self.table["helper"][0](y)


@pytest.mark.parametrize(
    "helper",
    [
        shifted,
        inlined,
        functools.partial(inlined),
        lambda y: jax.jit(shifted, inline=True)(y),
        lambda y: jax.closure_convert(shifted, y)[0](y),
        lambda y: helpers.shifted(y),
        lambda y, batched=jax.vmap(inlined): batched(y[None])[0],  # noqa: B008
        Shifter().apply,
        lambda y, name="shifted": getattr(helpers, name)(y),
        jnp.frompyfunc(shifted, 1, 1),
    ],
)
def test_cached_traces_that_leave_no_mark_are_not_stale(helper, monkeypatch):
    def log_density(p, y):
        return normal(p, helper(y))

    for shift in (0.0, 1.0):
        monkeypatch.setitem(SETTINGS, "shift", shift)
        fit = mle.fit(log_density, Y, NORMAL_START)
        assert_is_normal_fit(fit, Y + shift)
        assert np.isclose(fit.derive(lambda p: helper(p["sd"])).value, Y.std() + shift)


def test_an_ordinary_function_is_traced_once():
    calls = []

    def log_density(p, y):
        calls.append(None)
        return normal(p, y) + 0 * jax.nn.softplus(mle.dist.gev.ppf(0.5, 0, 1, 0))

    mle.fit(log_density, Y, NORMAL_START)
    assert len(calls) == 1


@pytest.mark.parametrize("make_key", [jax.random.key, jax.random.PRNGKey])
def test_a_helper_may_hold_a_random_key(make_key):
    for seed in (0, 1):
        key = make_key(seed)
        helper = jax.jit(lambda y, key=key: y + jax.random.normal(key, dtype=np.float32))
        shift = float(jax.random.normal(key))
        for function in (helper, helper.__wrapped__):
            fit = mle.fit(lambda p, y, f=function: normal(p, f(y)), Y, NORMAL_START)
            assert_is_normal_fit(fit, Y + shift, rtol=1e-6)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_a_float32_constant_leaves_the_users_compiled_code_alone(wrap):
    constant, own = np.float32([0.5, 2.0]), jax.jit(lambda x: x + 1)
    helper = wrap(lambda y: (y * jnp.asarray(constant)).sum())
    mle.fit(lambda p, y: normal(p, helper(y)), Y, NORMAL_START)
    own(1.0)
    with compilations() as again:
        fit = mle.fit(lambda p, y: normal(p, helper(y)), Y, NORMAL_START)
        own(1.0)
    assert not again
    assert_is_normal_fit(fit, 2.5 * Y)


def test_fits_in_several_threads_leave_blas_as_it_was():
    def counts():
        return [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]

    sets = [sample(100 + 30_000 * (seed % 3), seed) for seed in range(12)]
    before = counts()
    with ThreadPoolExecutor(4) as pool:
        fits = list(pool.map(lambda y: mle.fit(normal, y, NORMAL_START), sets))
    assert counts() == before
    for fit, y in zip(fits, sets, strict=True):
        assert_is_normal_fit(fit, y)
