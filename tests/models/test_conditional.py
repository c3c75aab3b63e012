"""`conditional_logit`, against statsmodels."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special
from statsmodels.discrete.conditional_models import ConditionalLogit

import mle_jax as mle


def matched(most, seed=0):
    rng = np.random.default_rng(seed)
    label = rng.permutation(np.repeat(np.arange(80), rng.integers(most + 1, 9, 80)))
    frame = pd.DataFrame({"set": label, "x": rng.normal(size=len(label))})
    frame["kind"] = rng.choice(["a", "b", "c"], len(label))
    rank = (frame["x"] + rng.gumbel(size=len(label))).groupby(label).rank(ascending=False)
    return frame.assign(y=rank <= 1 + label % most)


def peer(frame, columns=3):
    x = np.c_[frame["x"], frame["kind"] == "b", frame["kind"] == "c"][:, :columns]
    model = ConditionalLogit(frame["y"].to_numpy(float), x, groups=frame["set"].to_numpy())
    return model.fit(method="newton", disp=False)


@pytest.mark.parametrize("most", [1, 3])
def test_sets_with_one_case_or_several(most):
    frame = matched(most)
    fit, expected = mle.models.conditional_logit("y ~ x + kind", frame, by="set"), peer(frame)
    assert_allclose([fit.values, fit.errors], [expected.params, expected.bse], rtol=1e-5)
    assert_allclose([fit.n, fit.loglik, fit.log_density(frame).sum()], [80, *[expected.llf] * 2])
    null = mle.models.conditional_logit("y ~ x", frame, by=frame["set"].astype(str))
    assert_allclose(mle.lr_test(null, fit).statistic, 2 * (expected.llf - peer(frame, 1).llf))


def test_a_missing_value_drops_its_row_and_not_its_set():
    frame = matched(1)
    gaps = frame.index.isin(frame.index[~frame["y"] & (frame.groupby("set").cumcount() > 2)][:9])
    holed = frame.assign(x=frame["x"].mask(gaps))
    fit = mle.models.conditional_logit("y ~ x + kind", holed, by="set", missing="drop")
    assert_allclose(fit.values, peer(frame[~gaps]).params, rtol=1e-5)
    assert (fit.n, fit.n_dropped) == (80, 9)


def test_predictions_are_shares_of_the_set():
    frame = matched(1)
    fit = mle.models.conditional_logit("y ~ x", frame, by="set")
    expected = (
        (peer(frame, 1).params[0] * frame["x"]).groupby(frame["set"]).transform(special.softmax)
    )
    assert_allclose(fit.predict(frame.drop(columns="y")), expected, rtol=1e-5)
    with pytest.raises(mle.InputError, match="more cases"):
        fit.log_density(matched(3))


def test_a_covariate_that_is_constant_in_each_set_is_unidentified():
    with pytest.warns(mle.FitWarning, match="unidentified|determine"):
        fit = mle.models.conditional_logit("y ~ x + set", matched(1), by="set")
    assert fit.problems[0].parameters == ("coef[set]",)
