"""What each model accepts, and how it behaves far from the usual."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import mle_jax as mle
from mle_jax import models


@pytest.mark.parametrize(
    ("model", "value", "message"),
    [
        (models.poisson, -1, "cannot be negative"),
        (models.negative_binomial, 0.5, "whole number"),
        (models.zero_inflated, -2, "cannot be negative"),
        (models.gamma, 0, "above 0"),
        (models.weibull, 0, "no event at time 0"),
        (models.weibull, -1, "cannot be negative"),
        (models.tobit, -1, "must equal its limit"),
        (models.logistic, 2, r"I\(y == 2\)"),
        (models.probit, 0.5, "must be 0 or 1"),
        (models.linear, np.inf, "finite"),
    ],
)
def test_a_response_outside_the_support_is_refused(frame, model, value, message):
    frame["y"] = 1.0
    frame.loc[2, "x"], frame.loc[7, "y"] = np.nan, value
    with pytest.raises(mle.InputError, match=f"y is {value} in row 7\\. .*{message}"):
        model("y ~ x", frame, missing="drop")


@pytest.mark.parametrize(
    ("model", "formula", "options", "message"),
    [
        (models.linear, "group ~ x", {}, "needs numbers"),
        (models.linear, "x", {}, "needs a response"),
        (models.linear, "y ~ x | dose", {}, "2 parts"),
        (models.linear, "y ~ x + (1 | (group))", {}, "must name a column"),
        (models.linear, "y ~ x", {"offset": np.ones(59)}, "60 rows"),
        (models.linear, "y ~ x", {"offset": "group"}, "must hold numbers"),
        (models.linear, "y ~ x", {"offset": pd.Series(1.0, range(59, -1, -1))}, "different orders"),
        (models.linear, "y ~ x", {"clusters": "site"}, "no column 'site'"),
        (models.linear, "y ~ x", {"freq_weights": np.r_[np.ones(59), -1]}, "row 59"),
        (models.linear, "y ~ x", {"init": {"scale": 1.0}}, "coef and sigma"),
        (models.linear, "y ~ x", {"missing": "omit"}, "missing must be"),
        (models.linear, "y ~ x", {"distributed": True}, "cannot be distributed"),
        (models.logistic, "group ~ x", {}, "needs two"),
        (models.ordinal, "group ~ x", {}, "no stated order"),
        (models.ordinal, "I(group.astype('category')) ~ x", {}, "no stated order"),
        (models.multinomial, "I(x > 99) ~ x", {}, "from 2 to 100"),
        (models.multinomial, "group ~ x", {"offset": "dose"}, "no offset"),
        (models.poisson, "count ~ x", {"exposure": np.arange(60)}, "exposure is 0 in row 0"),
        (models.zero_inflated, "count ~ x", {"family": "nb"}, "family must be"),
        (models.weibull, "dose ~ x", {"event": np.arange(60) % 3}, "event is 2 in row 2"),
        (models.weibull, "dose ~ x", {"event": [1, None] * 30}, r"event \(rows 1, 3"),
        (models.weibull, "I(0 * dose) ~ x", {"event": False}, "Every time is 0"),
        (models.tobit, "dose ~ x", {"left": 9, "right": 0}, "below right"),
    ],
)
def test_bad_input_is_refused(frame, model, formula, options, message):
    with pytest.raises(mle.InputError, match=message):
        model(formula, frame, **options)


def test_a_binary_response_may_be_boolean_or_text_and_the_level_is_printed(frame):
    expected = models.logistic("won ~ x", frame).values
    text = frame.assign(won=np.where(frame.won, "yes", "no"))
    assert_allclose(models.logistic("I(won == 'yes') ~ x", text).values, expected)

    fit = models.logistic("won ~ x", text)
    assert_allclose(fit.values, expected)
    assert "probability that won is 'yes'" in str(fit)
    winners = text[text.won == "yes"]
    assert_allclose(np.exp(fit.log_density(winners)), fit.predict(winners))

    reversed_ = text.astype({"won": pd.CategoricalDtype(["yes", "unused", "no"])})
    fit = models.logistic("won ~ x", reversed_)
    assert_allclose(fit.values, -expected)
    assert "probability that won is 'no'" in str(fit)


def test_an_ordinal_response_keeps_the_order_that_was_stated():
    order, grades = ["low", "mid", "high"], ["low"] * 10 + ["mid"] * 20 + ["high"] * 30
    for formula, table in [
        ("C(y, levels=order) ~ 1", {"y": grades}),
        ("y ~ 1", {"y": pd.Categorical(grades, ["none", *order], ordered=True)}),
        ("y ~ 1", pa.table({"y": pd.Categorical(grades, order, ordered=True)})),
        ("y ~ 1", pl.DataFrame({"y": pl.Series(grades, dtype=pl.Enum(order))})),
    ]:
        fit = models.ordinal(formula, table)
        assert fit.names == ("cuts[low|mid]", "cuts[mid|high]")
        assert_allclose(fit.values, special.logit([1 / 6, 1 / 2]), atol=1e-9)
        assert "'low' < 'mid' < 'high'" in str(fit)
    assert_allclose(fit.predict(table, 0.95)["estimate"][order][:1], [[1 / 6, 1 / 3, 1 / 2]])


def test_separation_is_reported_and_only_its_rows_lose_their_interval(frame):
    frame["flag"] = (frame.won == 1) & (frame.group == "a")
    with pytest.warns(mle.FitWarning, match="no_maximum"):
        fit = models.logistic("won ~ flag", frame)
    assert fit.predict(frame, 0.95).low.isna().equals(frame.flag)


def test_log_densities_are_right_far_in_the_tail(frame):
    far = pd.DataFrame({"x": [-1e4, 1e4], "won": [1, 0]})
    for model, logcdf in ((models.logistic, special.log_expit), (models.probit, stats.norm.logcdf)):
        fit = model("won ~ x", frame)
        assert_allclose(
            fit.log_density(far), logcdf((fit.values[0] + fit.values[1] * far.x) * [1, -1])
        )


def test_huge_counts_and_exposures_need_no_rescaling(frame):
    frame["people"] = 1e9 * frame.dose
    frame["count"] = np.random.default_rng(0).poisson(frame.people * (1 + frame.won) / 10)
    fit = models.poisson("count ~ 0 + C(won)", frame, exposure="people")
    sums = frame.groupby("won")[["count", "people"]].sum()
    assert fit.converged
    assert_allclose(fit.values, np.log(sums["count"] / sums.people), rtol=1e-10)
    assert_allclose(fit.errors, sums["count"] ** -0.5, rtol=1e-6)
