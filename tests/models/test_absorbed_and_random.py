"""`absorb` beside random terms, against statsmodels, dense algebra and integrals on a grid."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import mle_jax as mle
from mle_jax import models
from tests.common import unwarned
from tests.optional import sm

RNG = np.random.default_rng(3)
FRAME = pd.DataFrame({"g": RNG.integers(24, size=360), "f": RNG.integers(9, size=360)})
FRAME = FRAME.assign(x=RNG.normal(size=360), state=FRAME["g"] // 3, pair=FRAME["f"] // 2)
ETA = FRAME["x"] / 2 + RNG.normal(0, 0.7, 24)[FRAME["g"]] + RNG.normal(0, 0.5, 9)[FRAME["f"]]
FRAME = FRAME.assign(y=RNG.normal(ETA), count=RNG.poisson(np.exp(ETA)))
FRAME["grade"] = np.digitize(RNG.logistic(ETA), [-0.7, 0.7])


@pytest.fixture(autouse=True)
def quiet():
    """Some models leave out one of the factors that made the data, and say so."""
    with unwarned():
        yield


def written_out(formula, absorb):
    return formula + "".join(f" + C({name})" for name in absorb)


@pytest.mark.parametrize("reml", [False, True])
@pytest.mark.parametrize("absorb", [["f"], ["state"], ["f", "state"]])
def test_a_linear_model_is_that_of_statsmodels(absorb, reml):
    fit = models.linear("y ~ x + (1 | g)", FRAME, absorb=absorb, reml=reml)
    peer = sm.MixedLM.from_formula(written_out("y ~ x", absorb), FRAME, groups="g")
    peer = peer.fit(reml=reml, gtol=1e-9)
    expected = peer.params["x"], peer.cov_re.iloc[0, 0] ** 0.5, peer.scale**0.5
    assert_allclose(fit.values, expected, rtol=1e-5)
    assert_allclose(fit.loglik, peer.llf, atol=1e-7)
    assert fit.n_free == len(peer.params) + 1
    assert_allclose(fit.predict(FRAME), peer.fittedvalues, atol=1e-5)


@pytest.mark.parametrize(("model", "response"), [(models.linear, "y"), (models.poisson, "count")])
def test_a_column_may_vary_mostly_between_the_levels(model, response):
    frames = FRAME, FRAME.assign(x=FRAME["x"] + 1e4 * FRAME["f"])
    plain, shifted = (model(f"{response} ~ x + (1 | g)", each, absorb="f") for each in frames)
    assert_allclose(shifted.values, plain.values, rtol=1e-5)
    assert_allclose(shifted.errors, plain.errors, rtol=1e-3)


def test_an_absorbed_null_is_not_tested_against_written_out_levels():
    null = models.linear("y ~ x + (1 | g)", FRAME, absorb="f")
    full = models.linear("y ~ x + state + C(f) + (1 | g)", FRAME)
    with pytest.raises(mle.InputError, match="Absorb the same factors in both"):
        mle.lr_test(null, full, nested=True)


def test_a_redundant_factor_changes_nothing():
    one, both = (
        models.linear("y ~ x + (1 | g)", FRAME, absorb=names, reml=True)
        for names in ("f", ["pair", "f"])
    )
    assert_allclose([*both.values, both.loglik], [*one.values, one.loglik], rtol=1e-7)
    assert both.n_free == one.n_free
    # No fitted row has this pair of levels, and no chain of rows connects them.
    assert both.predict(
        {"x": [0, 0], "g": [1, 1], "f": [0, 0], "pair": [0, 3]}
    ).isna().tolist() == [False, True]


def test_counts_reach_the_maximum_of_an_integral_on_a_grid():
    grid, member = np.linspace(-7, 7, 141), np.eye(24)[FRAME["g"]]
    x, f, y = (FRAME[name].to_numpy() for name in ("x", "f", "count"))

    def loss(p):
        means = np.exp((p[0] * x + p[2:][f])[:, None] + p[1] * grid)
        logs = member.T @ stats.poisson.logpmf(y[:, None], means) + stats.norm.logpdf(grid)
        return -(special.logsumexp(logs, axis=1) + np.log(0.1)).sum()

    best = optimize.minimize(loss, np.r_[0.5, 0.7, np.zeros(9)], options={"gtol": 1e-5})
    fit = models.poisson("count ~ x + (1 | g)", FRAME, absorb="f")
    assert_allclose([*fit.values, *fit.effects("f")], best.x, atol=1e-3)
    assert_allclose(fit.loglik, -best.fun, atol=1e-3)


def test_predictions_have_hendersons_variance():
    fit = models.linear("y ~ x + (1 | g)", FRAME, absorb="f", reml=True, small_sample=False)
    design = np.c_[FRAME["x"], np.eye(9)[FRAME["f"]], np.eye(24)[FRAME["g"]]]
    prior = np.diag(np.r_[np.zeros(10), np.full(24, fit.params["sd"][0] ** -2)])
    inverse = np.linalg.inv(design.T @ design / fit.params["sigma"] ** 2 + prior)
    for average, rows in (("new", design[:9]), ("all", design[:9] * (np.arange(34) < 10))):
        table = fit.predict(FRAME[:9], level=0.95, average=average)
        errors = np.sqrt(np.diag(rows @ inverse @ rows.T))
        assert_allclose(
            table["high"] - table["estimate"], stats.norm.ppf(0.975) * errors, rtol=1e-4
        )


@pytest.mark.parametrize(
    ("model", "formula", "absorb", "options"),
    [
        (models.linear, "y ~ x + (1 | g)", ["state"], {}),
        (models.linear, "y ~ x + (0 + x | g) + (1 | state)", ["f"], {"reml": True}),
        (models.poisson, "count ~ x + (1 | g)", ["f"], {"nodes": 1}),
        (models.multinomial, "grade ~ x + (1 | g)", ["f"], {"nodes": 1}),
    ],
)
def test_all_that_follows_is_as_with_the_levels_written_out(model, formula, absorb, options):
    fit = model(formula, FRAME, absorb=absorb, **options)
    whole = model(written_out(formula, absorb), FRAME, **options)
    table, columns = fit.to_frame(), ["estimate", "stderr", "adjusted_stderr", "df"]
    assert_allclose(
        table[columns], whole.to_frame().loc[table.index, columns], rtol=0.01, atol=1e-4
    )
    new = FRAME[:30].assign(g=np.r_[[99] * 5, FRAME["g"][5:30]])
    assert_allclose(fit.cross_entropy(new), whole.cross_entropy(new), rtol=1e-6)
    assert_allclose(fit.residuals(), whole.residuals(), atol=1e-5)
    ours, theirs = (each.predict(new, level=0.95, average="all") for each in (fit, whole))
    # The levels' whole variance takes the fewest degrees of freedom, which is conservative.
    ratios = np.asarray((ours["high"] - ours["low"]) / (theirs["high"] - theirs["low"]))
    assert ratios.min() > 0.95 and ratios.max() < 1.2
    if model is not models.multinomial:
        assert_allclose(
            *(each.marginal_effects("x").iloc[:, :4] for each in (fit, whole)), rtol=0.01
        )


def test_a_sandwich_and_the_bootstrap_are_those_of_the_levels_written_out():
    fit = models.linear("y ~ x + (1 | g)", FRAME, absorb="f", cov_type="robust")
    whole = models.linear("y ~ x + C(f) + (1 | g)", FRAME, cov_type="robust")
    place = whole.locate("x")
    assert_allclose(fit.errors[0], whole.errors[place], rtol=1e-4)
    assert_allclose(np.ptp(fit.confint("x")), np.ptp(whole.confint("x")), rtol=0.15)
    assert_allclose(fit.bootstrap(3).values[:, 0], whole.bootstrap(3).values[:, place], rtol=1e-6)


def test_levels_are_not_limited_to_the_parameters_of_a_hessian():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"f": np.arange(9000) // 3, "g": np.arange(9000) % 3})
    frame["x"] = rng.normal(size=9000)
    frame["y"] = rng.normal(frame["x"] + frame["g"] + frame["f"] % 7)
    fit = models.linear("y ~ x + (1 | g)", frame, absorb="f", reml=True)
    # With groups so large, the slope is nearly that within both factors.
    x, y = (frame[name].to_numpy().reshape(-1, 3) for name in "xy")
    x, y = (a - a.mean(axis=0) - a.mean(axis=1, keepdims=True) + a.mean() for a in (x, y))
    assert_allclose(fit.values[0], (x * y).sum() / (x * x).sum(), atol=1e-4)
    assert fit.n_free == 3003


@pytest.mark.parametrize(
    ("formula", "absorb", "message"),
    [
        ("y ~ x + pair + (1 | g)", "f", "pair is a .* not vary within the absorbed levels of f"),
        ("y ~ x + (1 | state)", "g", "already give each level of state its own Intercept"),
    ],
)
def test_what_the_levels_reproduce_is_refused(formula, absorb, message):
    with pytest.raises(mle.InputError, match=message):
        models.linear(formula, FRAME, absorb=absorb)


def test_absorbed_factors_count_as_fixed_terms_in_comparisons():
    def fit(absorb, **options):
        return models.linear("y ~ x + (1 | g)", FRAME, absorb=absorb, **options)

    with pytest.raises(mle.InputError, match="same fixed terms"):
        mle.compare(fit("f", reml=True), fit("state", reml=True))
    with pytest.raises(mle.InputError, match="write a tested factor in the formula"):
        mle.lr_test(fit("f"), fit(["f", "state"]))


def test_clustered_intervals_do_not_depend_on_the_order_of_the_rows():
    # A variance gives some clusters a negative share of the information, which is set to 0.
    frame = FRAME.assign(y=FRAME["y"] + FRAME["x"] * np.cos(FRAME["g"]))
    first, second = (
        models.linear("y ~ x + (x | g)", rows, absorb="f", clusters="g").confint()
        for rows in (frame, frame.sample(frac=1, random_state=0))
    )
    # The Hessian is a forward difference over 1e-4 standard errors.
    assert_allclose(first, second, atol=1e-4)
