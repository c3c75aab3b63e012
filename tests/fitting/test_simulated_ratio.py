"""The likelihood-ratio test by simulation."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.scipy import stats
from numpy.testing import assert_allclose
from scipy import stats as scipy_stats

import mle_jax as mle
from mle_jax import models

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"x": RNG.normal(size=12), "g": np.arange(12) % 4})
FRAME["y"] = 0.4 * FRAME["x"] + RNG.normal(size=12)
NORMAL = {"mean": 0.0, "sd": mle.positive(1.0)}


def normal(params, y):
    return stats.norm.logpdf(y, params["mean"], params["sd"])


def draw_normal(key, params):
    return params["mean"] + params["sd"] * jax.random.normal(key)


def line(params, row):
    return stats.norm.logpdf(row["y"], params["mean"] + params["slope"] * row["x"], params["sd"])


def assert_agrees(test, pvalue):
    assert abs(test.pvalue - pvalue) < 4 * test.pvalue_se + 1e-3


def test_a_slope_in_a_small_sample_has_the_p_value_of_the_t_test():
    # The null's data is a bare array, and the full model finds it among its columns.
    null = mle.fit(normal, FRAME["y"].to_numpy(), NORMAL)
    full = mle.fit(line, FRAME, NORMAL | {"slope": 0.0})
    test = mle.lr_test(null, full, sample=draw_normal, replicates=9999)
    pvalue = scipy_stats.linregress(FRAME["x"], FRAME["y"]).pvalue
    assert_agrees(test, pvalue)
    assert abs(mle.lr_test(null, full).pvalue - pvalue) > 4 * test.pvalue_se
    assert test.pvalue_se == pytest.approx(np.sqrt(pvalue * (1 - pvalue) / 9999), rel=0.1)
    assert "±" in str(test) and pickle.loads(pickle.dumps(test)) == test
    assert test == mle.lr_test(null, full, sample=draw_normal, replicates=9999)


def test_a_formula_needs_no_sampler_and_keeps_its_weights_and_dropped_rows():
    frame = FRAME.assign(times=np.arange(12) % 3)
    frame.loc[4, "y"] = np.nan
    null, full = (
        models.linear(f, frame, freq_weights="times", missing="drop") for f in ("y ~ 1", "y ~ x")
    )
    long = frame.dropna().loc[lambda rows: rows.index.repeat(rows["times"])]
    test = mle.lr_test(null, full, replicates=4999)
    assert_agrees(test, scipy_stats.linregress(long["x"], long["y"]).pvalue)


@pytest.mark.slow
def test_the_position_of_a_peak_is_searched_in_every_replicate():
    def bump(params, row):
        shape = jnp.exp(-(((row["x"] - params["position"]) / 0.04) ** 2) / 2)
        return stats.norm.logpdf(row["y"], params["height"] * shape)

    def draw(key, params, row):
        return {"y": jax.random.normal(key)}

    x, rng = np.linspace(-0.1, 1.1, 60), np.random.default_rng(1)
    shapes = np.exp(-(((x - np.linspace(0, 1, 301)[:, None]) / 0.04) ** 2) / 2)
    data = {"x": x, "y": 1.2 * shapes[100] + rng.normal(size=60)}
    null = mle.fit(bump, data, {"height": mle.fixed(0.0), "position": mle.fixed(0.5)})
    full = mle.fit(bump, data, {"height": mle.positive(1.0), "position": mle.bounded(0.33, 0, 1)})
    with pytest.raises(mle.InputError, match="replicates=999"):
        mle.lr_test(null, full)
    test = mle.lr_test(null, full, sample=draw, replicates=399)
    # At each position of a fine grid, the statistic is a squared normal score.
    scores = rng.normal(size=(20_000, 60)) @ shapes.T / np.linalg.norm(shapes, axis=1)
    assert_agrees(test, np.mean(scores.max(axis=1) > test.statistic**0.5))
    assert test.pvalue > 3 * scipy_stats.chi2.sf(test.statistic, 1)


def test_a_variance_component_has_the_p_value_of_the_f_test():
    frame = FRAME.assign(y=FRAME["y"] + 0.8 * (FRAME["g"] == 1))
    null, full = (models.linear(f, frame) for f in ("y ~ 1", "y ~ 1 + (1 | g)"))
    pvalue = scipy_stats.f_oneway(*(rows["y"] for _, rows in frame.groupby("g"))).pvalue
    assert_agrees(mle.lr_test(null, full, replicates=79), pvalue)


def test_absorbed_levels_are_refitted():
    frame = FRAME.assign(z=np.cos(np.arange(12)))
    null, full = (models.linear(f, frame, absorb="g") for f in ("y ~ z", "y ~ z + x"))
    written = (models.linear(f"y ~ C(g) + {terms}", frame) for terms in ("z", "z + x"))
    assert_agrees(mle.lr_test(null, full, replicates=49), mle.lr_test(*written).pvalue)


def test_joint_counts_have_the_chance_of_so_large_a_statistic():
    def on(params, count):
        return stats.poisson.logpmf(count, params["s"] + params["b"])

    def off(params, count):
        return stats.poisson.logpmf(count, params["b"])

    terms = {"on": mle.term(on, np.array([22])), "off": mle.term(off, np.array([14]))}
    null, full = (
        mle.fit_joint(terms, {"s": s, "b": mle.positive(10.0)})
        for s in (mle.fixed(0.0), mle.positive(1.0))
    )
    sample = dict.fromkeys(terms, lambda key, params: jax.random.poisson(key, params["b"]))
    test = mle.lr_test(null, full, sample=sample, replicates=1999)
    first, second = np.meshgrid(*[np.arange(1, 70)] * 2)
    logpmf = scipy_stats.poisson.logpmf
    gains = sum(logpmf(n, n) - logpmf(n, (first + second) / 2) for n in (first, second))
    is_as_large = 2 * gains * (first > second) > test.statistic - 1e-4
    assert_agrees(test, np.exp(logpmf(first, 18) + logpmf(second, 18))[is_as_large].sum())


def test_refusals():
    null, full = mle.fit(normal, FRAME["y"], NORMAL), mle.fit(line, FRAME, NORMAL | {"slope": 0.0})
    with pytest.raises(mle.InputError, match="needs sample="):
        mle.lr_test(null, full, replicates=99)
    with pytest.raises(mle.InputError, match="replicates must be"):
        mle.lr_test(null, full, replicates=0, sample=draw_normal)
    with pytest.raises(mle.InputError, match="loaded fit"):
        mle.lr_test(null, pickle.loads(pickle.dumps(full)), sample=draw_normal)
    reordered = mle.fit(line, FRAME[::-1], NORMAL | {"slope": 0.0})
    with pytest.raises(mle.InputError, match="same order"):
        mle.lr_test(null, reordered, sample=draw_normal, replicates=9)
    frame = FRAME.assign(t=np.exp(FRAME["y"]), died=FRAME["g"] > 0)
    censored = (models.weibull(f, frame, event="died") for f in ("t ~ 1", "t ~ x"))
    with pytest.raises(mle.InputError, match="come to be censored"):
        mle.lr_test(*censored, replicates=9)


def test_the_bootstrap_of_random_effects_takes_a_sampler():
    def one_way(params, effects, row):
        return stats.norm.logpdf(row["y"], params["mean"] + 2 * effects["g"])

    def draw(key, params, effects, row):
        return {"y": params["mean"] + 2 * effects["g"] + jax.random.normal(key)}

    fit = mle.fit(mle.mixed(one_way, {"g": ()}), FRAME, {"mean": 0.0})
    assert_allclose(fit.bootstrap(100, draw).values.std(), np.sqrt((4 + 1 / 3) / 4), rtol=0.25)
