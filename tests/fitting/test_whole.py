"""Likelihoods of all the data at once."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from jax.scipy import stats
from numpy.testing import assert_allclose

import mle_jax as mle
from tests.common import NORMAL_START, normal

Y = np.random.default_rng(0).normal(3, 2, 50)


def summed(p, y):
    return normal(p, y).sum()


def fitted(**options):
    return mle.fit(mle.whole(summed, n=50), Y, NORMAL_START, **options)


def test_correlated_data_have_the_generalized_least_squares_mean():
    cov = 0.7 ** abs(np.subtract.outer(np.arange(50), np.arange(50)))

    def process(p, data):
        return stats.multivariate_normal.logpdf(data["y"], jnp.full(50, p["mean"]), data["cov"])

    fit, weights = (
        mle.fit(mle.whole(process), {"y": Y, "cov": cov}, {"mean": 0.0}),
        np.linalg.inv(cov).sum(0),
    )
    assert_allclose(
        [*fit.values, *fit.errors], [weights @ Y / weights.sum(), weights.sum() ** -0.5]
    )
    assert np.isnan(fit.bic)


def test_the_data_may_be_any_tree_with_settings_in_it():
    def parts(p, data):
        assert (data["kind"], data["nothing"]) == ("normal", None)
        samples = [*data["samples"][: data["count"]], data["table"]["y"], data["one"]]
        return sum(summed(p, each) for each in samples)

    table = pd.DataFrame({"y": Y[30:49], "unused": "text"}, index=range(7, 26))
    data = {"samples": [Y[:10], list(Y[10:30]), Y], "count": 2, "table": table, "one": Y[49]}
    fit = mle.fit(mle.whole(parts, n=50), data | {"kind": "normal", "nothing": None}, NORMAL_START)
    assert_allclose(fit.values, [Y.mean(), Y.std()])
    assert_allclose(fit.bic, 2 * np.log(50) - 2 * fit.loglik)


def test_the_data_may_be_none():
    fit = mle.fit(mle.whole(lambda p, _: summed(p, Y)), None, NORMAL_START)
    assert_allclose(fit.values, [Y.mean(), Y.std()])


def test_it_is_compared_with_a_fit_of_the_same_rows_and_no_other():
    null = {"mean": mle.fixed(0.0), "sd": mle.positive(1.0)}
    test = mle.lr_test(mle.fit(normal, Y, null), fitted())
    assert_allclose(test.statistic, 50 * np.log(np.mean(Y**2) / Y.var()))
    with pytest.raises(mle.InputError, match="different rows"):
        mle.lr_test(mle.fit(mle.whole(summed, n=50), Y + 1, null), fitted())


def test_a_sampler_draws_all_the_data():
    draws = fitted().bootstrap(
        400, lambda key, p: p["mean"] + p["sd"] * jax.random.normal(key, (50,))
    )
    assert_allclose(draws.values[:, 0].std(), Y.std() / np.sqrt(50), rtol=0.15)


REFUSED = {
    "cov_type='robust'.* one number for all the data": lambda: fitted(cov_type="robust"),
    "no rows for freq_weights": lambda: fitted(freq_weights=np.ones(50)),
    "batch_size": lambda: fitted(optimizer=optax.adam(0.1), batch_size=5),
    "The bootstrap needs independent": lambda: fitted().bootstrap(),
    "A score needs independent": lambda: fitted().scores(),
    r"missing value at \[50\]": lambda: mle.fit(mle.whole(summed), np.r_[Y, np.nan], NORMAL_START),
    "n must be": lambda: mle.whole(summed, n=2.5),
    "not here": lambda: mle.solve(mle.whole(summed), Y, NORMAL_START),
    "no column.*mle.whole": lambda: mle.fit(summed, None, NORMAL_START),
    "has 49.*mle.whole": lambda: mle.fit(summed, (Y, Y[1:]), NORMAL_START),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_needs_rows_is_refused_with_its_reason(message):
    with pytest.raises(mle.InputError, match=message):
        REFUSED[message]()


def test_the_length_of_a_table_is_its_number_of_rows():
    def total(p, table):
        return -len(table) * jnp.log(p["sd"]) - jnp.sum(table["y"] ** 2) / (2 * p["sd"] ** 2)

    fit = mle.fit(mle.whole(total), pd.DataFrame({"name": "a", "y": Y}), {"sd": mle.positive(1.0)})
    assert_allclose(fit.params["sd"], np.sqrt(np.mean(Y**2)))


def test_a_missing_sum_is_named():
    with pytest.raises(mle.InputError, match="Return the sum"):
        mle.fit(mle.whole(normal), Y, NORMAL_START)
