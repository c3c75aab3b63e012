import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mle_jax as mle
from tests.common import NORMAL_START, draw_normal, logistic, normal, regression, sample, zeros
from tests.optional import healthy, sm

DATA = regression(logistic)
NULL_DATA = DATA | {"x": DATA["x"][:, :1]}
EXPECTED = sm.Logit(DATA["y"], DATA["x"]).fit(disp=0)


@pytest.fixture(scope="module")
def null():
    return mle.fit(logistic, NULL_DATA, zeros(1))


@pytest.fixture(scope="module")
def full():
    return mle.fit(logistic, DATA, zeros())


def test_likelihood_ratio(null, full):
    test = mle.lr_test(null, full)
    np.testing.assert_allclose(
        [test.statistic, test.df, test.pvalue], [EXPECTED.llr, 2, EXPECTED.llr_pvalue]
    )
    with pytest.raises(mle.InputError, match="more free parameters"):
        mle.lr_test(full, null)


def test_a_null_on_the_edge_halves_the_p_value():
    y = sample() / 1.75
    null, full = (
        mle.fit(healthy.variance_component_density, y, {"mean": 0.0, "excess": start})
        for start in (mle.fixed(0.0), mle.positive(1.0))
    )
    statistic = 100 * (y.var() - 1 - np.log(y.var()))
    assert np.isclose(mle.lr_test(null, full).pvalue, stats.chi2.sf(statistic, 1) / 2)


def test_wald_in_each_form(full):
    expected = EXPECTED.wald_test(np.eye(3)[1:], scalar=True)
    for hypothesis in (
        ["coef[1]", "coef[2]"],
        {"coef[1]": 0, "coef[2]": 0},
        lambda p: p["coef"][1:],
    ):
        test = full.wald_test(hypothesis)
        np.testing.assert_allclose(
            [test.statistic, test.df, test.pvalue], [expected.statistic, 2, expected.pvalue]
        )
    assert full.wald_test(lambda p: jnp.array([1, 2]) * p["coef"][1]).df == 1
    assert np.isclose(full.wald_test({"coef": EXPECTED.params}).pvalue, 1)


def test_compare(null, full):
    table = mle.compare({"null": null, "full": full})
    aic = np.array([EXPECTED.aic, 2 - 2 * EXPECTED.llnull])
    assert list(table.index) == ["full", "null"]
    np.testing.assert_allclose(table["aic"], aic)
    np.testing.assert_allclose(
        table["weight"], np.exp(-aic / 2) / np.exp(-aic / 2).sum(), rtol=1e-5
    )
    assert np.isclose(table.loc["full", "bic"], EXPECTED.bic)


def without(data, row):
    x = data["x"].copy()
    x[row] = np.nan
    return data | {"x": x}


@pytest.mark.parametrize("compare", [mle.lr_test, mle.compare])
def test_different_rows_are_refused(compare, null):
    first, second = np.flatnonzero(DATA["y"])[:2]
    fewer = mle.fit(logistic, without(DATA, first), zeros(), missing="drop")
    as_few = mle.fit(logistic, without(NULL_DATA, second), zeros(1), missing="drop")
    other = mle.fit(logistic, regression(logistic, seed=5), zeros())
    for pair in ((null, fewer), (as_few, fewer), (null, other)):
        with pytest.raises(mle.InputError, match="different rows"):
            compare(*pair)


def test_a_clustered_fit_is_pointed_to_wald(null):
    clustered = mle.fit(logistic, DATA, zeros(), clusters=np.arange(200) % 40)
    with pytest.raises(mle.InputError, match=r"Wald.*bootstrap"):
        mle.lr_test(null, clustered)


def test_the_information_matrix_test_sees_the_wrong_family():
    skewed = np.random.default_rng(0).exponential(size=100)
    fits = (mle.fit(normal, y, NORMAL_START) for y in (sample(), skewed))
    right, wrong = (fit.information_matrix_test(draw_normal).pvalue for fit in fits)
    assert right > 0.05
    assert wrong < 0.01


def test_other_rows_with_as_many_events_are_refused():
    other = regression(logistic, seed=5) | {"y": DATA["y"][::-1]}
    with pytest.raises(mle.InputError, match="different rows"):
        mle.compare(mle.fit(logistic, DATA, zeros()), mle.fit(logistic, other, zeros()))
    shuffled = {key: column[::-1] for key, column in DATA.items()}
    assert (
        len(mle.compare(mle.fit(logistic, DATA, zeros()), mle.fit(logistic, shuffled, zeros())))
        == 2
    )


def test_formula_fits_of_one_frame_can_be_compared():
    rng = np.random.default_rng(1)
    frame = {"n": rng.negative_binomial(12, 0.8, 200), "a": rng.random(200), "b": rng.random(200)}
    frame = pd.DataFrame(frame)
    poisson, wider = (
        mle.models.poisson("n ~ a", frame),
        mle.models.negative_binomial("n ~ a", frame),
    )
    test = mle.lr_test(poisson, wider)
    assert np.isclose(test.pvalue, stats.chi2.sf(test.statistic, 1) / 2)
    fits = [mle.models.poisson(f"n ~ 0 + {x}", frame, offset=x) for x in "ab"]
    assert len(mle.compare(fits)) == 2
