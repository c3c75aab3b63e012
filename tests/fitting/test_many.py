import pickle
import tracemalloc

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import mle_jax as mle
from mle_jax.inference import batches
from mle_jax.likelihood import Likelihood
from mle_jax.runtime import Placement
from tests.common import (
    NORMAL_START,
    SHAPE_SCALE,
    assert_is_normal_fit,
    compilations,
    gamma,
    kinds,
    logistic,
    normal,
    regression,
    sample,
    unwarned,
    zeros,
)
from tests.optional import sm

STACK = sample(300 * 30).reshape(300, 30)


def column(p, row):
    return normal(p, row["y"])


def assert_are_normal_fits(fits, groups):
    means, sds, sizes = (np.array([f(y) for y in groups]) for f in (np.mean, np.std, len))
    assert fits.converged.all()
    np.testing.assert_array_equal(fits.n, sizes)
    np.testing.assert_allclose(fits.params["mean"], means, atol=1e-7)
    np.testing.assert_allclose(fits.params["sd"], sds, rtol=1e-7)
    np.testing.assert_allclose(fits.stderr["mean"], sds / np.sqrt(sizes), rtol=1e-4)
    np.testing.assert_allclose(fits.loglik, -sizes / 2 * (np.log(2 * np.pi * sds**2) + 1))


def test_stacked_data_sets():
    fits = mle.fit_many(normal, STACK, NORMAL_START)
    assert_are_normal_fits(fits, STACK)
    assert_is_normal_fit(fits[7], STACK[7])
    assert fits[7].confint("sd", method="profile").low < STACK[7].std()


def test_ragged_groups_share_a_few_compilations():
    rng = np.random.default_rng(0)
    site = rng.permutation(np.repeat(np.arange(150), np.arange(150) * 3 + 4))
    frame = pd.DataFrame(
        {"y": sample(len(site)), "site": site % 50, "arm": np.array(list("abc"))[site // 50]}
    )
    with compilations() as compiled:
        fits = mle.fit_many(column, frame, NORMAL_START, by=["arm", "site"])
    assert len(compiled) <= 6
    groups = dict(list(frame.groupby(["arm", "site"])["y"]))
    assert list(fits) == list(groups) == list(fits.to_frame().index)
    assert_are_normal_fits(fits, [y.to_numpy() for y in groups.values()])
    assert_is_normal_fit(fits["b", 3], groups["b", 3].to_numpy())


def test_init_may_be_a_function_of_the_group():
    seen = []

    def init(y):
        seen.append(y.shape)
        return {"mean": np.median(y), "sd": mle.positive(np.ptp(y))}

    assert_are_normal_fits(mle.fit_many(normal, STACK, init), STACK)
    assert set(seen) == {(30,)}
    with pytest.raises(mle.InputError, match="same names, shapes, constraints"):
        mle.fit_many(normal, STACK, lambda y: {"mean": mle.fixed(y[0]), "sd": 1.0})


def test_bad_groups_keep_their_problems_and_spoil_nothing(monkeypatch):
    y, diagnosed = np.random.default_rng(0).gamma(2, size=(50, 30)), []
    y[3], y[4, 7], y[5] = 2.0, -1.0, np.nan
    alone = batches._alone
    monkeypatch.setattr(batches, "_alone", lambda *a: diagnosed.append(a[1]) or alone(*a))
    with pytest.warns(mle.FitWarning, match="3 of 50 fits") as caught:
        fits = mle.fit_many(gamma, y, SHAPE_SCALE, missing="drop")
    assert len(caught) == 1
    assert diagnosed == [4]
    with unwarned():
        assert kinds(fits[3]) == kinds(mle.fit(gamma, y[3], SHAPE_SCALE))
    assert "no_maximum" in kinds(fits[3])
    assert "not finite" in fits[4].problems[0].message
    assert np.flatnonzero(~fits.converged).tolist() == [3, 4, 5]
    np.testing.assert_allclose(fits.estimates[6:].prod(axis=1), y[6:].mean(axis=1))


def test_weights_and_robust_errors():
    data = regression(logistic, 400) | {"w": np.arange(400) % 3, "site": np.arange(400) // 200}
    fits = mle.fit_many(logistic, data, zeros(), by="site", freq_weights="w", cov_type="robust")
    y, x = (np.repeat(data[key][200:], data["w"][200:], axis=0) for key in "yx")
    expected = sm.Logit(y, x).fit(disp=0, cov_type="HC0")
    np.testing.assert_allclose(fits.stderr["coef"][1], expected.bse, rtol=1e-4)


def test_finished_fits_stop_costing_and_chunks_bound_memory(monkeypatch):
    sizes, curvature = [], Likelihood.value_grad_hessian
    monkeypatch.setattr(
        Likelihood, "value_grad_hessian", lambda *a: sizes.append(len(a[1])) or curvature(*a)
    )
    monkeypatch.setattr(Placement, "block_bytes", 2**16)
    assert_are_normal_fits(mle.fit_many(normal, STACK, NORMAL_START), STACK)
    assert max(sizes) <= 150
    assert len(set(sizes) - {8}) > 3


@pytest.mark.parametrize(
    ("data", "by", "words"),
    [
        ({"y": STACK[0]}, None, "pass by="),
        ({"y": STACK[0]}, "site", "'site' names no column"),
        ({"y": STACK[0], "site": [None] + ["a"] * 29}, "site", "site is missing in rows 0"),
    ],
)
def test_bad_groupings(data, by, words):
    with pytest.raises(mle.InputError, match=words):
        mle.fit_many(column, data, NORMAL_START, by=by)


@pytest.mark.parametrize(
    "keys", [[1, "1"], list(pd.date_range("2020", periods=2, tz="Asia/Tokyo"))]
)
def test_keys_come_back_as_they_were(keys):
    frame = pd.DataFrame({"y": STACK[0], "key": keys * 15})
    fits = mle.fit_many(column, frame, NORMAL_START, by="key")
    assert_is_normal_fit(fits[keys[1]], STACK[0, 1::2])


@pytest.mark.parametrize("cov_type", ["observed", "robust"])
def test_pickled_fits_keep_every_record(cov_type):
    y, keys = np.r_[1.0, np.nan, sample(60)], np.r_[["one", "b"], np.repeat(["a", "b", "c"], 20)]
    with unwarned():
        fits = mle.fit_many(normal, y, NORMAL_START, by=keys, missing="drop", cov_type=cov_type)
    copy = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(fits))))
    assert copy.to_frame().equals(fits.to_frame())
    assert [str(fit) for fit in copy.values()] == [str(fit) for fit in fits.values()]
    assert np.isclose(copy["b"].params["mean"], y[22:42].mean())
    with pytest.raises(mle.InputError, match="needs the function and the data"):
        copy["a"].confint(method="profile")


@pytest.mark.parametrize("cov_type", ["opg", "robust", "cluster"])
def test_errors_from_scores_need_no_call_for_each_fit(cov_type, monkeypatch):
    site, unit = np.arange(900) % 3, np.arange(900) // 15
    data = regression(logistic, 900) | {"site": site, "unit": unit}
    clusters = "unit" if cov_type == "cluster" else None
    monkeypatch.delattr("mle_jax.fitting.many.members.assemble")
    fits = mle.fit_many(logistic, data, zeros(), by="site", cov_type=cov_type, clusters=clusters)
    peer = sm.Logit(data["y"][site == 2], data["x"][site == 2]).fit(disp=0)
    scores = peer.model.score_obs(peer.params)
    if clusters:
        scores = pd.DataFrame(scores).groupby(unit[site == 2]).sum().to_numpy() * np.sqrt(60 / 59)
    meat, bread = scores.T @ scores, peer.cov_params()
    cov = np.linalg.inv(meat) if cov_type == "opg" else bread @ meat @ bread
    np.testing.assert_allclose(fits.errors[2], np.sqrt(np.diag(cov)), rtol=1e-4)


def _line(p, row):
    return -((row["y"] - p["level"] - p["slope"] * row["x"]) ** 2) / 2


def test_shared_covariates_join_each_data_set():
    x, init = np.linspace(0, 1, 30), {"level": 0.0, "slope": 0.0}
    y = np.random.default_rng(0).normal(x, size=(500, 30))
    y[7, 3] = np.nan
    fits = mle.fit_many(_line, {"y": y[8:]}, init, shared={"x": x, "unused": ["a"] * 30})
    np.testing.assert_allclose(fits.estimates, np.polyfit(x, y[8:].T, 1)[::-1].T, atol=1e-8)
    np.testing.assert_allclose(fits[5].confint(method="profile"), fits[5].confint(), rtol=1e-4)
    gap = mle.fit_many(_line, {"y": y}, init, shared={"x": x}, missing="drop")[7]
    np.testing.assert_allclose(gap.values, np.polyfit(np.delete(x, 3), np.delete(y[7], 3), 1)[::-1])
    with pytest.raises(mle.InputError, match="each of the 30 examples"):
        mle.fit_many(_line, {"y": y}, init, shared={"x": x[1:]})


def test_shared_covariates_are_not_copied_for_each_data_set(monkeypatch):
    monkeypatch.setattr("mle_jax.inference.batches._BLOCKS_A_CHUNK", 1)
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(50, 400)), rng.normal(size=(4000, 50))
    tracemalloc.start()
    mle.fit_many(
        lambda p, row: -((row["y"] - p * row["x"].sum()) ** 2), {"y": y}, 0.0, shared={"x": x}
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(y) * x.nbytes / 5


def test_each_fit_may_have_a_start_from_an_array():
    def periodic(p, y):
        return 20 * jnp.cos(y - p["phase"])

    y, turns = np.random.default_rng(0).normal(0, 0.1, (6, 10)), 2 * np.pi * np.arange(6)
    fits = mle.fit_many(periodic, y, {"phase": 0.0}, starts={"phase": np.r_[turns[:-1], np.nan]})
    np.testing.assert_allclose(
        fits.params["phase"], np.r_[turns[:-1], 0] + y.mean(axis=1), atol=0.01
    )
    with pytest.raises(mle.InputError, match="leading axis of 6"):
        mle.fit_many(periodic, y, {"phase": 0.0}, starts={"phase": 1.0})


def test_a_table_of_starts_goes_by_its_index():
    data = {"g": np.repeat(["a", "b"], 3), "y": np.tile([-0.1, 0.0, 0.1], 2)}
    starts = pd.DataFrame({"phase": [6.0, -6.0]}, index=["b", "a"])

    def fit(starts):
        periodic = lambda p, row: jnp.cos(row["y"] - p["phase"])  # noqa: E731
        return mle.fit_many(periodic, data, {"phase": 0.0}, by="g", starts=starts)

    np.testing.assert_allclose(fit(starts).params["phase"], [-2 * np.pi, 2 * np.pi])
    with pytest.raises(mle.InputError, match="must hold the groups' keys"):
        fit(starts.set_axis(["b", "c"]))
