import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.scipy import stats as jstats
from numpy.testing import assert_allclose
from scipy import stats

import mle_jax as mle
from mle_jax import models
from tests.common import unwarned

RNG = np.random.default_rng(3)
FRAME = pd.DataFrame(RNG.normal(size=(300, 4)), columns=list("xzuv")).assign(
    k=lambda f: RNG.negative_binomial(6, 6 / (6 + np.exp(0.5 + f.x / 3))) * (RNG.random(300) < 0.9),
    j=RNG.poisson(2, 300),
    t=RNG.weibull(1.1, 300),
    s=RNG.weibull(1.1, 300),
    a=RNG.permutation(300) < 120,
    b=RNG.permutation(300) < 120,
    years=RNG.uniform(1, 2, 300),
    site=np.arange(300) % 6,
)


@pytest.fixture(params=["live", "loaded", "unpickled"])
def kept(request, tmp_path):
    def through(*fits):
        if request.param == "unpickled":
            return pickle.loads(pickle.dumps(fits))
        for number, fit in enumerate(fits if request.param == "loaded" else ()):
            fit.save(tmp_path / f"{number}.json")
        return (
            [mle.load(tmp_path / f"{k}.json") for k in range(2)]
            if request.param == "loaded"
            else fits
        )

    return through


def assert_p_value(null, full, df, on_edge):
    statistic = 2 * (full.loglik - null.loglik)
    tails = [stats.chi2.sf(statistic, df), stats.chi2.sf(statistic, df - 1) if df > 1 else 0]
    assert statistic > 0.1
    assert_allclose(mle.lr_test(null, full).pvalue, np.mean(tails) if on_edge else tails[0])


def inflated_binomial(formula, frame):
    return models.zero_inflated(formula, frame, family="negative_binomial")


@pytest.mark.parametrize(
    ("null", "formula", "full", "df", "on_edge"),
    [
        (models.poisson, "k ~ 1", models.poisson, 1, False),
        (models.poisson, "k ~ x", models.negative_binomial, 1, True),
        (models.poisson, "k ~ 1", models.negative_binomial, 2, True),
        (models.poisson, "k ~ x", models.zero_inflated, 1, True),
        (models.zero_inflated, "k ~ x", inflated_binomial, 1, True),
    ],
)
def test_edges_between_formula_models(null, formula, full, df, on_edge, kept):
    assert_p_value(*kept(null(formula, FRAME), full("k ~ x", FRAME)), df, on_edge)


def test_edges_between_functions_of_ones_own(kept):
    def counts(p, k):
        return mle.dist.negative_binomial.logpmf(k, p["mean"], p.get("dispersion", 0.0))

    def power_law(p, row):
        return jstats.norm.logpdf(row["y"], p["size"] * row["years"] ** p.get("power", 1.0))

    start = {"mean": mle.positive(1.0)}
    fits = (
        mle.fit(counts, FRAME.k, start | more) for more in ({}, {"dispersion": mle.positive(1)})
    )
    assert_p_value(*kept(*fits), 1, on_edge=True)
    # A power of 0 is a model too, but not the null.
    data, start = FRAME.assign(y=FRAME.years**0.5 + FRAME.u), {"size": 1.0}
    fits = (mle.fit(power_law, data, start | more) for more in ({}, {"power": mle.positive(1)}))
    assert_p_value(*kept(*fits), 1, on_edge=False)


def test_slopes_that_the_null_leaves_undefined_are_refused():
    with unwarned(), pytest.raises(mle.InputError, match=r"slopes in zero.*\| 1"):
        mle.lr_test(models.poisson("k ~ x", FRAME), models.zero_inflated("k ~ x | z", FRAME))


@pytest.mark.parametrize(
    "make",
    [
        lambda: (models.poisson("k ~ z", FRAME), models.poisson("k ~ x + u", FRAME)),
        lambda: (models.poisson("k ~ 1", FRAME), models.poisson("k ~ 0 + x + years", FRAME)),
        lambda: (models.poisson("k ~ 1", FRAME, offset="z"), models.poisson("k ~ x", FRAME)),
        lambda: (
            models.poisson("k ~ x", FRAME),
            models.poisson("k ~ x + z", FRAME.assign(x=FRAME.u)),
        ),
        lambda: (models.linear("k ~ 1", FRAME), models.poisson("k ~ x + z", FRAME)),
        lambda: (models.probit("a ~ 1", FRAME), models.logistic("a ~ x", FRAME)),
        lambda: (models.negative_binomial("k ~ 1", FRAME), models.zero_inflated("k ~ x", FRAME)),
        lambda: (models.weibull("t ~ 1", FRAME), models.weibull("t ~ x", FRAME, event="a")),
        lambda: (
            models.weibull("t ~ 1", FRAME),
            models.weibull("t ~ x + z", FRAME, init={"shape": mle.fixed(1.1)}),
        ),
    ],
)
def test_formula_models_that_are_not_nested_are_refused(make, kept):
    with pytest.raises(mle.InputError, match=r"not (be )?nested"):
        mle.lr_test(*kept(*make()))


@pytest.mark.parametrize(
    ("model", "null", "options", "full", "df"),
    [
        (models.poisson, "k ~ I(x - z)", {}, "k ~ x + z", 1),
        (models.poisson, "k ~ site", {}, "k ~ 0 + C(site)", 4),
        (models.poisson, "k ~ x", {}, "k ~ bs(x, df=4)", 3),
        (models.poisson, "k ~ I(1.7e9 + 1e3 * x)", {}, "k ~ I(1.6e9 + 1e3 * x) + z", 1),
        (models.poisson, "k ~ x", {"exposure": "years"}, "k ~ x + np.log(years)", 1),
        (models.ordinal, "site ~ center(x)", {}, "site ~ x + z", 1),
    ],
)
def test_nesting_is_of_spaces_and_not_of_names(model, null, options, full, df, kept):
    assert mle.lr_test(*kept(model(null, FRAME, **options), model(full, FRAME))).df == df


def test_designs_wider_than_a_stored_sketch(kept):
    frame = FRAME.assign(many=np.arange(300) % 70)
    full = models.linear("u ~ x + z + C(many)", frame)
    assert mle.lr_test(*kept(models.linear("u ~ x", frame), full)).df == 70
    with pytest.raises(mle.InputError, match="nested"):
        mle.lr_test(*kept(models.linear("u ~ v", frame), full))


def test_the_user_may_vouch_for_nesting():
    exponential = models.weibull("t ~ x", FRAME, init={"shape": mle.fixed(1.0)})
    full = models.gamma("t ~ x", FRAME)
    test = mle.lr_test(exponential, full, nested=True)
    assert_allclose(test.pvalue, stats.chi2.sf(2 * (full.loglik - exponential.loglik), 1))


def test_a_coefficient_with_a_limit_has_an_edge(kept):
    start = {"coef": mle.bounded([0.0, 0.1], [-np.inf, 0], np.inf)}
    fits = kept(models.poisson("k ~ 1", FRAME), models.poisson("k ~ x", FRAME, init=start))
    assert_p_value(*fits, 1, on_edge=True)


def test_edges_at_infinity_in_any_units_and_under_other_names(kept):
    def inflated(p, k):
        counted = jax.nn.log_sigmoid(-p["logit"]) + jstats.poisson.logpmf(k, p["mean"])
        return jnp.where(k == 0, jnp.logaddexp(jax.nn.log_sigmoid(p["logit"]), counted), counted)

    def by_size(p, k):
        return mle.dist.negative_binomial.logpmf(k, p["mean"], 1 / p["size"])

    def excess(p, y):
        return jstats.norm.logpdf(y, p["mean"], jnp.sqrt(0.8e-8 + p.get("excess", 0.0)))

    null, start = models.poisson("k ~ 1", FRAME), {"mean": mle.positive(1.0)}
    for density, more in ((inflated, {"logit": 0.0}), (by_size, {"size": mle.positive(1.0)})):
        assert_p_value(*kept(null, mle.fit(density, FRAME.k, start | more)), 1, on_edge=True)
    starts = ({"mean": 0.0}, {"mean": 0.0, "excess": mle.positive(1.0)})
    assert_p_value(*kept(*(mle.fit(excess, FRAME.u / 1e4, s) for s in starts)), 1, on_edge=True)


def test_rows_may_come_in_another_order():
    assert (
        mle.lr_test(models.poisson("k ~ x", FRAME[::-1]), models.poisson("k ~ x + z", FRAME)).df
        == 1
    )


@pytest.mark.parametrize(
    "options",
    [{"cov_type": "robust"}, {"clusters": np.arange(300) // 2}, {"sampling_weights": "years"}],
)
def test_the_likelihood_ratio_of_robust_fits_is_refused(options, kept):
    with pytest.raises(mle.InputError, match="wald_test"):
        mle.lr_test(*kept(*(models.poisson(f, FRAME, **options) for f in ("k ~ 1", "k ~ x"))))


@pytest.mark.parametrize(
    ("log_density", "outcomes"),
    [
        (lambda b, x, y: jstats.norm.logpdf(y, b[0] + b[1] * x), "uv"),
        (lambda b, x, y: -((y - b[0] - jnp.sin(b[1] * x)) ** 2) / 2, "uv"),
        (lambda b, x, y: y * (eta := b[0] + b[1] * x) - jnp.exp(eta), "kj"),
        (lambda b, x, y: y * (eta := b[0] + b[1] * x) - jax.nn.softplus(eta), "ab"),
        (lambda b, x, y: jstats.norm.logpdf(jnp.log(y), b[0] + b[1] * x), "ts"),
        (lambda b, x, y: (eta := b[0] + b[1] * x) - jnp.exp(eta) * y, "ts"),
    ],
)
def test_a_shared_covariate_is_not_a_shared_outcome(log_density, outcomes, kept):
    def fit(x, y):
        return mle.fit(lambda b, row: log_density(b, row[x], row[y]), FRAME, [0.0, 0.1])

    first, second = outcomes
    with pytest.raises(mle.InputError, match="outcomes"):
        mle.compare(kept(fit("x", first), fit("x", second)))
    assert len(mle.compare(kept(fit("x", first), fit("z", first)))) == 2


def test_outcomes_in_one_matrix_and_in_formulas(kept):
    def fit(x, y):
        rows = FRAME[["x", "u", "v"]].to_numpy()
        return mle.fit(lambda b, row: jstats.norm.logpdf(row[y], b * row[x]), rows, 0.0)

    for pair in (
        (fit(0, 1), fit(0, 2)),
        (fit(0, 1), fit(1, 0)),
        (models.logistic("a ~ x", FRAME), models.logistic("b ~ x", FRAME)),
        (models.linear("t ~ x", FRAME), models.linear("np.log(t) ~ x", FRAME)),
    ):
        with pytest.raises(mle.InputError, match="different rows"):
            mle.compare(kept(*pair))


def test_an_outcome_that_cannot_be_recognized_is_said_to_be_unchecked():
    def fit(y):
        return mle.fit(lambda b, row: -((row[y] - b * row["x"]) ** 2), FRAME, 0.0)

    with pytest.warns(mle.FitWarning, match="which column is the outcome"):
        mle.compare(fit("u"), fit("v"))


def test_criteria_apply_to_robust_fits_but_not_to_sampling_weights(kept):
    plain = models.poisson("k ~ x", FRAME)
    robust, weighted = kept(
        models.poisson("k ~ x", FRAME, cov_type="robust"),
        models.poisson("k ~ x", FRAME, sampling_weights="years"),
    )
    assert_allclose(mle.compare(plain, robust).aic, 4 - 2 * plain.loglik)
    assert np.isnan([weighted.aic, weighted.bic]).all()
    assert not any(
        "AIC" in text or "BIC" in text for text in (str(weighted), str(mle.table(weighted)))
    )
    assert "nan" not in str(mle.table([plain, weighted]))
    with pytest.raises(mle.InputError, match="sampling weights"):
        mle.compare(weighted, weighted)


def test_one_example_has_no_bic():
    fit = mle.fit(lambda m, series: jstats.norm.logpdf(series, m).sum(), np.ones((1, 9)), 0.0)
    assert np.isnan(fit.bic)
    assert "AIC" in str(fit)
    assert "BIC" not in str(fit)


def test_a_fit_is_saved_whole_after_its_data_has_changed(tmp_path):
    y = np.array(FRAME.u)
    fit = mle.fit(lambda m, y: jstats.norm.logpdf(y, m), y, 0.0)
    y += 1
    fit.save(tmp_path / "fit.json")
    assert str(mle.load(tmp_path / "fit.json")) == str(fit)
