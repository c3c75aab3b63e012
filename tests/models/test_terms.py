"""Operators, splines, bands and limits in formulas, and designs that are pickled."""

import copy
import pickle
import re
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from statsmodels.miscmodels.ordinal_model import OrderedModel

import mle_jax as mle


def refused(formula, frame, text):
    with pytest.raises(mle.InputError, match=re.escape(text)):
        mle.design(formula, frame)


@pytest.mark.parametrize(
    ("formula", "remedy"),
    [
        ("y ~ x + x**2", "I(x**2)"),
        ("y ~ x^2", "I(x**2)"),
        ("y ~ group:x**3", "I(x**3)"),
        ("y ~ np.log(dose)**2", "I(np.log(dose)**2)"),
        ("y ~ `x (mg)`**2", "I(`x (mg)`**2)"),
        ("y ~ (x + 1)**2", "I((x + 1)**2)"),
        ("y ~ x**0.5", "I(x**0.5)"),
        ("y ~ x**-1", "I("),
        ("y ~ 2**x", "I(2**x)"),
        ("y ~ x*x", "I(x**2)"),
        ("y ~ x:x", "I(x**2)"),
        ("y ~ x:dose:x", "I(x**2)"),
        ("y ~ 2*x", "I(2 * x)"),
        ("y ~ x*-1", "I("),
        ("y ~ x*(-dose)", "I(-dose)"),
        ("y ~ x/100", "I(x / 100)"),
        ("y ~ 1/x", "I(1 / x)"),
        ("y ~ dose - x", "I(dose - x)"),
        ("y ~ x - 50", "I(x - 50)"),
        ("y ~ -x", "I(-x)"),
        ("y ~ . - dos", "dos is not among the terms"),
        ("y ~ x | dose**2", "I(dose**2)"),
        ("y**2 ~ x", "I(y**2)"),
        ("y - x ~ dose", "I(y-x)"),
        ("y - 1 ~ dose", "I(y-1)"),
        ("y ~ (x + dose)**1000", "Lower the power"),
    ],
)
def test_arithmetic_outside_i_is_refused(frame, formula, remedy):
    refused(formula, frame, remedy)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ (x + dose + won)**2",
        "y ~ (x + dose + won)**3 - x:dose",
        "y ~ (x + dose):(x + won)",
        "y ~ x*(x + dose)",
        "y ~ group/x",
        "y ~ x*dose - 1",
        "y ~-1 + x",
        "(y) ~ 0 + x**1",
        "~ x",
    ],
)
def test_operators_on_terms_equal_patsys(frame, formula):
    design, expected = mle.design(formula, frame), patsy.dmatrix(formula.split("~")[1], frame)
    assert sorted(design.names) == sorted(expected.design_info.column_names)


def test_the_dot_may_lose_a_column_that_it_never_had(frame):
    assert mle.design("y ~ . - y - won", frame[["y", "x", "won"]]).names == ("Intercept", "x")
    assert mle.design("y ~ .**2", frame[["y", "x"]]).names == ("Intercept", "x")


@pytest.mark.parametrize(
    "terms",
    [
        "cr(x, df=4)",
        "cc(x, df=4)",
        "cr(x, knots=[-0.5, 0.5])",
        "0 + cr(x, df=4)",
        "0 + group + cr(x, df=4)",
        "cr(x, df=4) + cr(dose, df=3)",
        "0 + cr(x, df=4) + cc(dose, df=3)",
        "group * cr(x, df=3)",
        "group:cr(x, df=3)",
        "dose:cr(x, df=3)",
        "dose * cr(x, df=3)",
        "cr(x, df=3) * cr(dose, df=3)",
        "cr(x, df=3):cr(dose, df=3)",
        "cr(x, df=4, constraints='center')",
        "0 + cr(x, df=4, constraints='center')",
        "bs(x, df=5, include_intercept=True)",
    ],
)
def test_splines_have_full_rank_and_span_patsys_space(frame, terms):
    design, peer = mle.design(terms, frame), patsy.dmatrix(terms, frame)
    assert np.linalg.matrix_rank(design.x) == len(design.names) == np.linalg.matrix_rank(peer)
    new = frame[:9].assign(x=frame.x[:9] / 2)
    expected = patsy.dmatrix(peer.design_info, new) @ np.linalg.lstsq(peer, frame.y, 1e-10)[0]
    assert_allclose(design.matrix(new) @ np.linalg.lstsq(design.x, frame.y)[0], expected, atol=1e-8)


@pytest.mark.parametrize("name", ["cr", "cs"])
def test_a_natural_spline_predicts_as_statsmodels_does(frame, name):
    fit, new = mle.models.poisson(f"count ~ {name}(x, df=4)", frame), {"x": [-1.0, 0.3, 3.0]}
    peer = sm.GLM.from_formula("count ~ 0 + cr(x, df=4)", frame, family=sm.families.Poisson())
    expected = peer.fit().get_prediction(pd.DataFrame(new)).summary_frame()
    assert not fit.problems
    assert_allclose(fit.predict(new, level=0.95), expected.drop(columns="mean_se"), rtol=1e-5)


def test_a_natural_spline_in_an_ordinal_model(frame):
    frame["grade"] = np.digitize(frame.x + np.random.default_rng(1).logistic(size=60), [-1, 1])
    fit = mle.models.ordinal("grade ~ cr(x, df=3)", frame)
    basis = np.asarray(patsy.dmatrix("0 + cr(x, df=3)", frame))[:, :-1]
    peer = OrderedModel(frame.grade, basis, distr="logit").fit(method="newton", disp=False)
    assert not fit.problems
    assert_allclose(fit.predict(frame), peer.predict(basis), atol=1e-5)


@pytest.mark.parametrize(
    "bands",
    [
        ["<25", "25-29", "30-35", ">35"],
        ["<65", "65+"],
        ["<=10", ">10"],
        ["<=10", "10 to 20", ">20", "unknown"],
        ["≤ 18", "19–64", "≥ 65"],
        ["<18.5", "18.5-<25", ">=25"],
        ["<$25,000", "$25,000 - $49,999", ">$50,000"],
        ["<5%", "5-10%", ">10%"],
        ["<5 kg", ">=5 kg"],
        ["(0, 10]", "(10, 20]", "(20.0, 30.5]"],
        ["0", "1-2", ">2"],
        ["0", "1", "2", "3+"],
    ],
)
def test_bands_are_categories(bands):
    design = mle.design("0 + age", {"age": bands})
    assert_array_equal(design.x, pd.get_dummies(bands))
    assert_array_equal(design.matrix({"age": bands[-1:]}), design.x[-1:])


@pytest.mark.parametrize(
    "values",
    [
        ["<0.5", "0.7", "1.2"],
        ["<0.5", "0.7", ">10"],
        ["<1", "1", "2", "3"],
        ["<5", "7", "12", "31", ">100"],
        ["12", "15", "300", "10-20"],
        ["(1,200)", "(300)", "450"],
        ["-1", "-2", "1e-5"],
        [*map(str, range(18, 90)), "90+"],
    ],
)
def test_measurements_with_a_few_limits_are_not_categories(values):
    refused("x", {"x": values}, "C(x)")


@pytest.mark.parametrize(
    "formula",
    [
        "bs(x, df=10**6)",
        "bs(x, 10**6)",
        "bs(x, degree=10**5)",
        "bs(x, None, range(10**9))",
        "bs(x, knots=np.linspace(0.1, 0.9, 5000))",
        "cr(x, df=50000)",
        "cc(x, 50000)",
        "cs(x, knots=x[1:3000])",
        "poly(x, 5000)",
        "poly(x, degree=5000, raw=True)",
        "center(poly(x, 5000))",
        "poly(x, 5000) ~ x",
        "bs(x, df=1500) + cr(x, df=1500)",
        "bs(x, df=500):poly(x, 500)",
        "bs(x, df=1500):C(x // 0.1)",
    ],
)
def test_a_wide_basis_is_refused_before_it_is_built(formula):
    table = {"x": np.linspace(0, 1, 10_000)}
    mle.design("x", table)  # imports
    tracemalloc.start()
    try:
        refused(formula, table, "The limit is 2,000 columns")
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()


def test_a_basis_is_held_to_the_limit_on_cells():
    refused("bs(x, df=1900)", {"x": np.arange(300_000)}, "500,000,000 cells")


def test_the_spellings_of_r_point_to_the_keywords(frame):
    with pytest.raises(mle.InputError, match=r"offset=.*exposure="):
        mle.models.poisson("count ~ x + offset(log(dose))", frame.assign(offset=1))
    with pytest.raises(mle.InputError, match=r'weibull\("time ~ x", frame, event="status"\)'):
        mle.models.weibull("Surv(dose, won) ~ x", frame)


def test_a_function_of_the_users_may_have_any_name(frame):
    def offset(x):
        return x + 1

    def poly(x, degree):
        return x / degree

    design = mle.design("0 + offset(x) + poly(x, 5000)", frame)
    assert_allclose(design.x, np.column_stack([frame.x + 1, frame.x / 5000]))


def test_a_pickled_design_keeps_what_it_learned(frame):
    unused, shift, expit = (row for row in frame), 2.0, special.expit  # noqa: F841
    terms = (
        "center(x) + np.log(dose + shift) + special.erf(x) + expit(x) + bs(dose, df=4)"
        " + cr(x, df=3, constraints='center') + C(group, Sum)"
    )
    design = mle.design(f"y ~ {terms}", frame)
    loaded = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(design))))
    assert loaded.names == design.names
    assert_array_equal(loaded.y, frame.y)
    assert_allclose(loaded.matrix(frame[3:5]), design.x[3:5], atol=1e-12)


def test_a_pickled_design_says_which_function_it_lost(frame):
    def half(x):
        return x / 2

    design = mle.design("y ~ 0 + half(x)", frame)
    loaded = pickle.loads(pickle.dumps(design))
    assert loaded.names == ("half(x)",)
    assert_array_equal(loaded.x[:, 0], frame.x / 2)
    with pytest.raises(mle.InputError, match=r"pickling could not keep half.*top level"):
        loaded.matrix(frame)
    assert_array_equal(copy.deepcopy(design).matrix(frame), loaded.x)
    of_response = pickle.loads(pickle.dumps(mle.design("half(y) ~ 0 + x", frame)))
    assert_array_equal(of_response.matrix({"x": [3]}), [[3]])


def test_a_design_loads_where_its_function_is_not_defined():
    script = """
import pickle, sys, mle_jax as mle
def twice(x): return 2 * x
designs = [mle.design(f"0 + {f}(x)", {"x": [1, 3]}) for f in ("twice", "center")]
sys.stdout.buffer.write(pickle.dumps(designs))
"""
    done = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
    with_function, centred = pickle.loads(done.stdout)
    assert_array_equal(with_function.x, [[2], [6]])
    assert_array_equal(centred.matrix({"x": [7]}), [[5]])
    with pytest.raises(mle.InputError, match="could not keep twice"):
        with_function.matrix({"x": [1]})


def test_scientific_notation_is_no_band_and_a_last_count_is():
    with pytest.raises(mle.InputError, match="numbers as text"):
        mle.design("v", {"v": ["1e-05", "2e-04", "3e-05"]})
    assert len(mle.design("v", {"v": ["0", "1", "2", ">2"]}).names) == 4


def test_a_basis_wider_than_the_rows_is_refused(frame):
    with pytest.raises(mle.InputError, match="60 rows cannot determine"):
        mle.models.linear("y ~ cr(x, df=1500)", frame)
