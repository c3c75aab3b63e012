"""The spellings of R and fixest get advice, and the advice works."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import CubicSpline

import mle_jax as mle


@pytest.mark.parametrize(
    ("formula", "advice"),
    [
        ("cbind(won, 1 - won) ~ x", 'trials="total"'),
        ("won ~ factor(count)", "C(g)"),
        ("factor(won) ~ x", "C(g)"),
        ("won ~ x * as.factor(count)", "C(g)"),
        ("won ~ x + (as.factor(count) | group)", "C(g)"),
        ("won ~ i(count)", "C(g)"),
        ("won ~ relevel(factor(group), ref='b')", 'C(g, Treatment("b"))'),
        ("won ~ as.numeric(x)", "x.astype(float)"),
        ("won ~ ns(x, df=3)", "cr(x, df=4)"),
        ("won ~ splines::ns(x, 3)", "cr(x, df=4)"),
        ("won ~ x | group", "absorb='group'"),
        ("won ~ x | group + C(count)", "absorb=['group', 'count']"),
        ("won ~ x | group^count", 'absorb="column"'),
        ("won ~ 1 | group", "add C(group)"),
        ("won ~ x + (1 | count) | group", "absorb='group'"),
    ],
)
def test_the_refusal_says_what_to_write(formula, advice, frame):
    with pytest.raises(mle.InputError, match=re.escape(advice)):
        mle.models.logistic(formula, frame.assign(factor=1))


def test_a_function_of_the_users_keeps_its_name(frame):
    def factor(x):
        return 2 * x

    assert_allclose(mle.design("0 + factor(x)", frame).x[:, 0], factor(frame.x))


def test_the_advised_spline_spans_that_of_r(frame):
    """ns(x, df=3) has its knots at the ends and the terciles."""
    basis = CubicSpline(np.quantile(frame.x, [0, 1 / 3, 2 / 3, 1]), np.eye(4), bc_type="natural")
    columns, expected = mle.design("cr(x, df=4)", frame).x, basis(frame.x)
    assert_allclose(
        columns @ np.linalg.pinv(columns), expected @ np.linalg.pinv(expected), atol=1e-10
    )


def test_the_advised_keywords_work(frame):
    counts = {"successes": [3, 5, 1], "total": [10, 8, 2]}
    fit = mle.models.logistic("successes ~ 1", counts, trials="total")
    assert_allclose(fit.values, [np.log(9 / 11)])
    dummies = np.column_stack([frame.x, pd.get_dummies(frame.group)])
    fit = mle.models.linear("y ~ x", frame, absorb="group")
    assert_allclose(fit.params["coef"], np.linalg.lstsq(dummies, frame.y)[0][:1])
