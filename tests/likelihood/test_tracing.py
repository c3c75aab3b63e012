import functools
import gc
import math
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mle_jax as mle
from tests.common import NORMAL_START, assert_is_normal_fit, compilations, normal, sample

Y = sample()


def test_a_second_fit_compiles_nothing():
    with compilations() as first:
        mle.fit(lambda p, y: normal(p, y * 1.25), Y, NORMAL_START)
    assert 1 <= len(first) <= 2
    other = sample(120, seed=1)
    with compilations() as second:
        fit = mle.fit(lambda p, y: normal(p, y * 1.25), other, {"mean": 5, "sd": mle.positive(3)})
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
