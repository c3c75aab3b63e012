"""A formula's fit does all that another does, with frames in place of arrays."""

import inspect
import pickle
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import mle_jax as mle
from mle_jax.models import linear


def blank(frame, **rows):
    return frame.assign(**{c: frame[c].mask(np.arange(len(frame)) == r) for c, r in rows.items()})


def test_missing_covers_offsets_weights_and_clusters(frame):
    frame = frame.assign(site=[f"s{i}" for i in range(60)], weight=frame.dose, unused=np.nan)
    messy = blank(frame, x=0, dose=1, site=2, weight=3).set_axis(["same"] * 60)
    before = messy.copy()
    roles = {"offset": messy.dose.to_numpy(), "clusters": "site", "sampling_weights": messy.weight}
    with pytest.raises(mle.InputError, match=r"x \(row 0\), offset \(row 1\), sampling.*site"):
        linear("y ~ center(x)", messy, **roles)

    fit, kept = linear("y ~ center(x)", messy, missing="drop", **roles), frame[4:]
    peer = smf.wls("I(y - dose) ~ center(x)", kept, weights=kept.weight).fit()
    assert_allclose(fit.params["coef"], peer.params)
    assert (fit.n, fit.n_dropped, fit.n_clusters) == (56, 4, 56)
    assert "4 incomplete rows dropped" in str(fit)
    pd.testing.assert_frame_equal(messy, before)

    with pytest.raises(mle.InputError, match="Pass offset="):
        fit.predict(kept)
    assert_allclose(fit.predict(kept, offset="dose"), peer.fittedvalues + kept.dose)
    with pytest.raises(mle.InputError, match="without exposure"):
        fit.predict(kept, offset=0, exposure=1)


def test_rows_of_weight_zero_count_for_nothing(frame):
    frame["n"] = pd.array(np.where(frame.group == "a", 0, 1 + frame.won), "int64[pyarrow]")
    frame.loc[1, "y"] = np.nan
    fit = linear("y ~ .", frame[["y", "group", "n"]], freq_weights="n")
    peer = smf.ols("y ~ group", frame.loc[frame.index.repeat(frame.n)]).fit()
    assert fit.names == ("coef[Intercept]", "coef[group[T.c]]", "sigma")
    assert_allclose([*fit.params["coef"], fit.loglik], [*peer.params, peer.llf])
    assert (fit.n, fit.n_dropped) == (peer.nobs, 0)
    assert_allclose(fit.cross_entropy(frame, "n"), -peer.llf / peer.nobs)


def test_predictions_and_densities_keep_the_frames_rows(frame):
    fit, (slope, intercept) = linear("y ~ x", frame), np.polyfit(frame.x, frame.y, 1)
    new = pd.DataFrame({"x": np.linspace(-3, 3, 2500), "y": 1.0}, ["b", "a"] * 1250)
    found, mean = fit.predict(new, 0.95), intercept + slope * new.x
    pd.testing.assert_series_equal(fit.predict(new), mean.rename("y"))
    assert list(found) == ["estimate", "low", "high"] and found.index.equals(new.index)
    assert_allclose(fit.predict(pl.from_pandas(new)), mean)

    logs = stats.norm.logpdf(1.0, mean[:9], fit.params["sigma"])
    assert_allclose(fit.log_density(new[:9]), logs)
    assert_allclose(fit.cross_entropy(new[:9]), -logs.mean())

    gappy = blank(new[:9], x=2)
    with pytest.raises(mle.InputError, match=r"x \(row 2\)"):
        fit.predict(gappy)
    assert np.flatnonzero(fit.predict(gappy, missing="drop").isna()).tolist() == [2]
    dropping = linear("y ~ x", frame, missing="drop")
    assert_allclose(dropping.log_density(gappy), np.where(gappy.x.isna(), np.nan, logs))
    with pytest.raises(mle.InputError, match="level must lie"):
        fit.predict(new, 95)


def test_fits_that_dropped_different_rows_are_not_compared(frame):
    # Even the responses that are left are the same.
    frame.loc[[4, 9], "y"] = 1.0
    messy = blank(frame, x=4, dose=9).assign(twin=lambda f: f.x**2)
    null = linear("y ~ x", messy, missing="drop")
    other = linear("y ~ dose + won", messy, missing="drop")
    for compare in (mle.lr_test, mle.compare):
        with pytest.raises(mle.InputError, match="different rows were dropped"):
            compare(null, other)

    full = linear("y ~ x + twin", messy, missing="drop")
    peers = [smf.ols(formula, messy).fit() for formula in ("y ~ x", "y ~ x + twin")]
    assert_allclose(mle.lr_test(null, full).pvalue, peers[1].compare_f_test(peers[0])[1])
    assert_allclose(mle.compare(null, full).loglik.sort_index(), [peer.llf for peer in peers])


def test_later_inference_works(frame):
    fit, peer = linear("y ~ x", frame), smf.ols("y ~ x", frame).fit()
    total = fit.derive(lambda params: jnp.sum(params["coef"]))
    assert_allclose(total.stderr, peer.t_test([1, 1]).sd.item())
    profile = fit.confint("coef[x]", method="profile")
    assert_allclose(profile, peer.conf_int().loc["x"], rtol=1e-5)
    assert_allclose(fit.bootstrap(400).values[:, 1].std(), peer.HC0_se["x"], rtol=0.15)


def test_init_can_hold_a_parameter(frame):
    fit = linear("y ~ x", frame, init={"sigma": mle.fixed(2.0)}, labels={"coef": ["a", "b"]})
    assert (fit.names, fit.n_free) == (("coef[a]", "coef[b]", "sigma"), 2)
    assert_allclose(fit.errors[1], 2 / np.sqrt(60 * frame.x.var(ddof=0)))


def test_the_record_survives_saving_and_pickling(frame, tmp_path):
    def double(x):
        return 2 * x

    fit = linear("y ~ double(x)", frame)
    fit.save(tmp_path / "fit.json")
    copies = [mle.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))]
    assert "Linear regression: y ~ double(x)" in str(fit)
    assert [str(each) for each in copies] == [str(fit)] * 2
    assert "coef[double(x)]" in str(mle.table([fit, *copies]))
    with pytest.raises(mle.InputError, match="pickling could not keep double"):
        copies[1].predict(frame)


def test_importing_loads_neither_pandas_nor_formulaic():
    code = "import sys, mle_jax.models; assert not {'pandas', 'formulaic'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_poisson_is_seen_to_lie_on_the_edge_of_the_negative_binomial(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=300), "y": rng.negative_binomial(10, 0.7, 300)})
    null, full = mle.models.poisson("y ~ x", frame), mle.models.negative_binomial("y ~ x", frame)
    test = mle.lr_test(null, full)
    assert np.isclose(test.pvalue, stats.chi2.sf(test.statistic, 1) / 2, atol=0)

    full.save(tmp_path / "fit.json")
    assert mle.lr_test(null, mle.load(tmp_path / "fit.json")).pvalue == test.pvalue


def test_tobit_predicts_with_one_open_end(frame):
    frame = frame.assign(y=frame.y.clip(frame.y.median()) - frame.y.median())
    fit = mle.models.tobit("y ~ x", frame, left=0)
    z = np.polyval(fit.params["coef"][::-1], frame.x) / fit.params["sigma"]
    mean = fit.params["sigma"] * (z * stats.norm.cdf(z) + stats.norm.pdf(z))
    assert_allclose(fit.predict(frame), mean)


def test_a_signature_shows_the_keywords_that_a_model_takes(frame):
    shown = inspect.signature(mle.models.linear).parameters
    assert {"absorb", "reml", "nodes", "offset", "penalty", "init"} <= shown.keys()
    of_fit = inspect.signature(mle.fit).parameters
    left_out = {"log_density", "data", "expected_count", "validation", "patience", "distributed"}
    assert of_fit.keys() - shown.keys() == left_out | {"weights"}
    defaults = {name: each.default for name, each in list(shown.items())[2:]}
    plain = mle.models.linear("y ~ x", frame)
    assert (mle.models.linear("y ~ x", frame, **defaults).values == plain.values).all()
    with pytest.raises(TypeError, match="unexpected keyword argument 'cluster'"):
        mle.models.linear("y ~ x", frame, cluster="group")
