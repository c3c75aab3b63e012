"""`fit_many` of joint terms, and of models that are fitted one at a time."""

import pickle

import numpy as np
import pandas as pd
import pytest
from jax.scipy import stats
from numpy.testing import assert_allclose

import mle_jax as mle

RNG = np.random.default_rng(0)
INIT = {"s": 1.0, "b": mle.positive(1.0)}


def on(params, count):
    return stats.poisson.logpmf(count, params["s"] + params["b"])


def off(params, count):
    return stats.poisson.logpmf(count, 3 * params["b"])


def test_toys_of_a_counting_experiment_have_their_closed_forms():
    first, second = RNG.poisson(40, (200, 1)), RNG.poisson(90, (200, 2))
    terms = {"on": mle.term(on, first), "off": mle.term(off, second)}
    fits = mle.fit_many(terms, INIT)
    background = second.mean(axis=1) / 3
    assert_allclose(fits.params["s"], first[:, 0] - background, atol=1e-5)
    assert_allclose(fits.stderr["s"], np.sqrt(first[:, 0] + background / 6), rtol=1e-4)
    assert (fits.n == 3).all() and [term.name for term in fits[5].terms] == ["on", "off"]
    assert_allclose(mle.fit_many(terms, None, INIT).loglik, fits.loglik)
    assert pickle.loads(pickle.dumps(fits))[5].terms[1].loglik == fits[5].terms[1].loglik


def level(params, row):
    return stats.norm.logpdf(row["y"], params["mean"])


def long_terms(**keywords):
    first = pd.DataFrame({"site": list("aabbc"), "y": [1.0, 3, 5, np.nan, 2]})
    second = pd.DataFrame({"site": list("dba"), "y": [4.0, 9, 8], "w": [1, 3, 2]})
    return {
        "first": mle.term(level, first, missing="drop"),
        "second": mle.term(level, second, freq_weights="w"),
    } | keywords


def test_terms_may_lack_a_key_and_one_may_be_shared():
    fits = mle.fit_many(long_terms(), {"mean": 0.0}, by="site")
    assert list(fits) == list("abcd") and fits.n.tolist() == [4, 4, 1, 1]
    assert_allclose(fits.params["mean"], [5, 8, 2, 4])
    assert fits["b"].n_dropped == 1
    assert pickle.loads(pickle.dumps(fits))["d"].params["mean"] == pytest.approx(4)
    assert [term.name for term in fits["c"].terms] == ["first"]
    terms = long_terms(outside=mle.term(level, None))
    shared = mle.fit_many(terms, {"mean": 0.0}, by="site", shared={"outside": {"y": [0.0]}})
    assert_allclose(shared.params["mean"], [4, 6.4, 1, 2])


def test_init_gets_a_dict_by_term():
    seen = []

    def init(data):
        seen.append({name: len(rows["y"]) for name, rows in data.items()})
        return {"mean": 0.0}

    mle.fit_many(long_terms(), init, by="site")
    assert seen[-3:] == [
        {"first": 1, "second": 1},
        {"first": 1, "second": 0},
        {"first": 0, "second": 1},
    ]


def test_robust_errors_of_terms_are_those_of_a_joint_fit():
    first, second = RNG.normal(size=(2, 3, 40))
    terms = {"first": mle.term(level, {"y": first}), "second": mle.term(level, {"y": 3 * second})}
    fits = mle.fit_many(terms, {"mean": 0.0}, cov_type="robust", small_sample=False)
    pooled = np.hstack([first, 3 * second])
    assert_allclose(fits.errors[:, 0], pooled.std(axis=1) / np.sqrt(80), rtol=1e-6)


def one_way(params, effects, row):
    return stats.norm.logpdf(row["y"], params["mean"] + params["sd"] * effects["g"])


def test_random_effects_are_fitted_in_turn():
    frame = pd.DataFrame({"site": np.repeat(["b", "a", "c"], 24), "g": list("pqrstu") * 12})
    frame["y"] = 3 * RNG.normal(size=6)[np.arange(72) % 6] + RNG.normal(size=72)
    frame.loc[frame["site"] == "c", "y"] = np.nan
    init = {"mean": 0.0, "sd": mle.positive(1.0)}
    with pytest.warns(mle.FitWarning, match="1 of 3 fits"):
        fits = mle.fit_many(mle.mixed(one_way, {"g": ()}), frame, init, by="site", missing="drop")
    means = frame.groupby(["site", "g"])["y"].mean().unstack()
    assert_allclose(fits.params["mean"], means.mean(axis=1), rtol=1e-5)
    assert_allclose(fits.params["sd"] ** 2, means.var(axis=1, ddof=0) - 1 / 4, rtol=1e-4)
    assert fits.converged.tolist() == [True, True, False] and "no rows" in str(fits["c"])
    assert fits["a"].effects("g").index.tolist() == list("pqrstu")
    assert_allclose(np.array(fits.wald())[:, 0], fits["a"].wald())
    loaded = pickle.loads(pickle.dumps(fits))
    pd.testing.assert_frame_equal(loaded.to_frame(), fits.to_frame())
    pd.testing.assert_frame_equal(loaded["b"].effects("g"), fits["b"].effects("g"))


def test_latent_leaves_and_whole_functions_are_fitted_in_turn():
    def observed(params, y):
        return stats.norm.logpdf(y, params["mean"] + params["u"]).sum()

    prior = mle.whole(lambda params, _: stats.norm.logpdf(params["u"]).sum())
    y = RNG.normal(size=(3, 8))
    terms = {"y": mle.term(mle.whole(observed), y), "prior": mle.term(prior, None)}
    fits = mle.fit_many(terms, {"mean": 0.0, "u": mle.latent(np.zeros(8))})
    assert_allclose(fits.params["mean"], y.mean(axis=1), atol=1e-6)
    assert_allclose(fits.stderr["mean"], np.sqrt(2 / 8), rtol=1e-4)
    assert_allclose(fits.params["u"], (y - y.mean(axis=1, keepdims=True)) / 2, atol=1e-6)


def test_beside_random_effects_a_term_may_lack_a_key_but_not_a_value():
    frame = pd.DataFrame({"site": np.repeat(["a", "b"], 12), "g": np.arange(24) % 3})
    frame["y"] = RNG.normal(size=24)
    model, init = mle.mixed(one_way, {"g": ()}), {"mean": 0.0, "sd": mle.fixed(1.0)}
    terms = {"rows": mle.term(model, frame), "more": mle.term(level, frame[:1])}
    fits = mle.fit_many(terms, init, by="site")
    assert fits["b"].params["mean"] == pytest.approx(frame["y"][12:].mean(), abs=1e-6)
    with pytest.raises(mle.InputError, match="row 13"):
        mle.fit_many(model, frame.assign(y=frame["y"].mask(frame.index == 13)), init, by="site")


def test_a_change_point_that_starts_on_a_value_of_the_data_reaches_the_best_split():
    def shifted(params, row):
        return stats.norm.logpdf(row["y"], params["a"] + params["d"] * (row["t"] > params["c"]))

    y, init = np.random.default_rng(1).normal(size=(20, 30)), {"a": 0.0, "d": 0.1}
    with pytest.warns(mle.FitWarning):
        fits = mle.fit_many(
            shifted, {"y": y}, init | {"c": mle.bounded(15.0, 5, 25)}, shared={"t": np.arange(30)}
        )
    squares = [k * y[:, :k].var(axis=1) + (30 - k) * y[:, k:].var(axis=1) for k in range(6, 26)]
    assert_allclose(fits.loglik, -np.min(squares, axis=0) / 2 - 15 * np.log(2 * np.pi), atol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: mle.fit_many(long_terms(), {"mean": 0.0}, by="site", missing="drop"),
            "in mle.term",
        ),
        (lambda: mle.fit_many(long_terms(), {"mean": 0.0}, by="place"), "In term 'first'"),
        (lambda: mle.fit_many(level, {"y": np.ones((2, 2))}), "and then init"),
        (
            lambda: mle.fit_many(
                {"on": mle.term(on, np.ones((2, 1))), "off": mle.term(off, np.ones((3, 1)))}, INIT
            ),
            "'on' has 2, 'off' has 3",
        ),
    ],
)
def test_refusals(call, message):
    with pytest.raises(mle.InputError, match=message):
        call()
