"""Errors and tests beside few levels of random effects, against the analysis of variance."""

import pickle

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.scipy.stats import norm
from numpy.testing import assert_allclose
from scipy import special, stats

import mle_jax as mle
from mle_jax import models
from tests.common import unwarned

# Six blocks of three plots of four rows. An arm has two blocks, and a time is crossed with plots.
BLOCK, PLOT, TIME = np.indices((6, 3, 4)).reshape(3, -1)
ARM = BLOCK % 3
CELL = 3 * BLOCK + PLOT


def layout(y):
    letters = np.array([*"abcd"])
    columns = {"arm": letters[ARM], "plot": letters[PLOT], "time": letters[TIME], "t": TIME}
    return pd.DataFrame({"y": y, "block": BLOCK, "cell": CELL, "w": BLOCK % 2, **columns})


def drawn(*groupings, seed=0):
    rng = np.random.default_rng(seed)
    return sum(rng.normal(0, 3, g.max() + 1)[g] for g in groupings) + rng.normal(size=72)


def dummies(*factors):
    return np.hstack([np.ones((72, 1)), *(np.eye(f.max() + 1)[f] for f in factors)])


def mean_square(y, without, within):
    """Of what the second design adds to the first, and its degrees of freedom."""
    fits = [x @ np.linalg.lstsq(x, y)[0] for x in (without, within)]
    df = np.linalg.matrix_rank(within) - np.linalg.matrix_rank(without)
    return ((fits[1] - fits[0]) ** 2).sum() / df, df


def exact_f(y, term, before, stratum):
    top, count = mean_square(y, dummies(*before), dummies(*before, term))
    bottom, df = mean_square(y, dummies(*before, term), dummies(*before, term, stratum))
    return stats.f.sf(top / bottom, count, df)


ROW = np.arange(72)
# The tested term, the rest of the formula, the random groupings, and the arguments of `exact_f`.
DESIGNS = {
    "one way": ("arm", "(1 | block)", [BLOCK], (ARM, [], BLOCK)),
    "blocks": ("plot", "(1 | block)", [BLOCK], (PLOT, [BLOCK], ROW)),
    "nested": ("arm", "(1 | block/plot)", [BLOCK, CELL], (ARM, [], BLOCK)),
    "whole plots": ("plot", "time + (1 | block/plot)", [BLOCK, CELL], (PLOT, [BLOCK], CELL)),
    "subplots": ("time", "plot + (1 | block/plot)", [BLOCK, CELL], (TIME, [CELL], ROW)),
    "strips": (
        "time",
        "(1 | block/plot) + (1 | block:time)",
        [BLOCK, CELL, 4 * BLOCK + TIME],
        (TIME, [BLOCK], 4 * BLOCK + TIME),
    ),
    "crossed": ("arm", "(1 | block) + (1 | time)", [BLOCK, TIME], (ARM, [], BLOCK)),
}


@pytest.mark.parametrize("design", DESIGNS)
def test_a_balanced_design_gets_the_exact_f_test(design):
    term, rest, groupings, anova = DESIGNS[design]
    frame = layout(y := drawn(*groupings, BLOCK, seed=2) + 0.3 * anova[0])
    reml, full = (models.linear(f"y ~ {term} + {rest}", frame, reml=r) for r in (True, False))
    tests = reml.wald_test(term), full.wald_test(term)
    tests += (mle.lr_test(models.linear(f"y ~ {rest}", frame), full),)
    # Maximum likelihood shares the intercept's degree of freedom between crossed factors.
    tolerances = [2e-3, *[0.05 if design == "crossed" else 2e-3] * 2]
    for test, tolerance in zip(tests, tolerances, strict=True):
        assert_allclose(test.pvalue, exact_f(y, *anova), rtol=tolerance)


@pytest.mark.parametrize("reml", [True, False])
def test_a_random_slope_gets_the_t_test_of_the_groups_slopes(reml):
    y = drawn(BLOCK) + np.random.default_rng(1).normal(1, 2, 6)[BLOCK] * TIME
    fit = models.linear("y ~ t + (1 + t | block)", layout(y), reml=reml)
    lines = np.polyfit(TIME[:12], y.reshape(6, 12).T, 1)
    for name, own in zip(("t", "Intercept"), lines, strict=True):
        exact = stats.ttest_1samp(own, 0)
        assert_allclose(fit.wald_test(name).pvalue, exact.pvalue, rtol=2e-3)
        assert_allclose(fit.confint(name), exact.confidence_interval(), atol=2e-3)
    assert_allclose(
        fit.confint("Intercept", method="profile"), exact.confidence_interval(), atol=0.01
    )


def test_a_contrast_across_strata_gets_satterthwaites_degrees_of_freedom():
    y = drawn(BLOCK, CELL, seed=2)
    fit = models.linear("y ~ plot + (1 | block/plot)", layout(y), reml=True)
    squares, dfs = np.transpose(
        [
            mean_square(y, dummies(), dummies(BLOCK)),
            mean_square(y, dummies(BLOCK, PLOT), dummies(CELL)),
        ]
    )
    parts = squares * [1, 2] / 72
    df = parts.sum() ** 2 / (parts**2 / dfs).sum()
    expected = stats.t.interval(0.95, df, y[PLOT == 0].mean(), parts.sum() ** 0.5)
    assert_allclose(fit.confint("Intercept"), expected, atol=2e-3)


def test_remls_errors_are_those_of_generalized_least_squares():
    rng = np.random.default_rng(5)
    g = np.repeat(np.arange(6), [1, 2, 2, 3, 8, 15])
    x = rng.normal(size=len(g)) + 2 * (effects := rng.normal(size=6))[g]
    y, design = effects[g] + rng.normal(size=len(g)), np.c_[np.ones(len(g)), x]
    frame = {"y": y, "x": x, "g": g}
    fit = models.linear("y ~ x + (1 | g)", frame, reml=True)
    rows = fit.values[2] ** 2 * (g == g[:, None]) + fit.values[3] ** 2 * np.eye(len(g))
    weighted = np.linalg.solve(rows, design)
    cov = np.linalg.inv(design.T @ weighted)
    assert_allclose(fit.cov[:2], np.c_[cov, np.zeros((2, 2))], rtol=1e-3)
    assert_allclose(fit.derive(lambda p: p["coef"].sum()).stderr, cov.sum() ** 0.5, rtol=1e-3)
    with unwarned():
        robust = models.linear("y ~ x + (1 | g)", frame, reml=True, cov_type="robust")
    scores = np.eye(6)[g].T @ (weighted * (y - design @ fit.values[:2])[:, None])
    assert_allclose(robust.cov[:2, :2], cov @ scores.T @ scores @ cov * 6 / 5, rtol=2e-3)


def test_the_test_finds_its_contrasts_under_any_coding_and_after_storing(tmp_path):
    frame = layout(y := drawn(BLOCK))
    null, full = (models.linear(f"y ~ {f} + (1 | block)", frame) for f in ("1", "0 + plot"))
    test = mle.lr_test(null, full)
    assert_allclose(test.statistic, 2 * (full.loglik - null.loglik))
    assert_allclose(test.pvalue, exact_f(y, PLOT, [BLOCK], ROW), rtol=1e-3)
    assert test.reference.startswith("F, 2 and 64 df")
    full.save(tmp_path / "full.json")
    stored = mle.lr_test(pickle.loads(pickle.dumps(null)), mle.load(tmp_path / "full.json"))
    assert_allclose(stored.pvalue, test.pvalue)


def test_a_variance_of_0_gives_degrees_of_freedom_between_the_groups_and_the_rows():
    y = drawn().reshape(6, 12)
    means, within = y.mean(axis=1, keepdims=True), y.var(axis=1, ddof=1).mean()
    for ratio, df in [(0.999, 5), (1e-4, 71)]:
        scaled = y + (means - y.mean()) * (np.sqrt(ratio * within / 12 / means.var(ddof=1)) - 1)
        with unwarned():
            fit = models.linear("y ~ (1 | block)", layout(scaled.ravel()), reml=True)
        expected = stats.t.interval(0.95, df, y.mean(), stats.sem(scaled, axis=None))
        assert_allclose(np.ptp(fit.confint("Intercept")), np.ptp(expected), rtol=0.005)


def regression(p, effects, row):
    mean = jnp.dot(row["x"], p["coef"]) + p["sd"] * effects["block"]
    return norm.logpdf(row["y"], mean, p["sigma"])


def test_a_function_of_ones_own_may_drop_any_column():
    y, columns = drawn(BLOCK), np.c_[np.ones(72), BLOCK % 2, TIME % 2 - 0.5]

    def fitted(chosen):
        init = {"coef": np.zeros(len(chosen)), "sd": mle.positive(1.0), "sigma": mle.positive(1.0)}
        data = {"y": y, "x": columns[:, chosen], "block": BLOCK}
        return mle.fit(mle.mixed(regression, {"block": ()}), data, init)

    full = fitted([0, 1, 2])
    between, within = (mle.lr_test(fitted(chosen), full).pvalue for chosen in ([0, 2], [0, 1]))
    assert_allclose(between, exact_f(y, BLOCK % 2, [], BLOCK), rtol=1e-3)
    assert_allclose(within, exact_f(y, TIME % 2, [BLOCK], ROW), rtol=1e-3)


def test_a_correlation_and_a_replication_keep_the_chi_squared():
    frame = layout(drawn(BLOCK) + np.random.default_rng(1).normal(1, 2, 6)[BLOCK] * TIME)
    correlation = (models.linear(f"y ~ t + (1 + t {bar} block)", frame) for bar in ("||", "|"))
    plain = (models.linear(f"y ~ {f} + (1 | block)", frame, small_sample=False) for f in "1w")
    for test in (mle.lr_test(*correlation), mle.lr_test(*plain)):
        assert_allclose(test.pvalue, stats.chi2.sf(test.statistic, 1))
        assert test.reference == "chi-squared, 1 df"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "terms"),
    [("linear", "w"), ("linear", "arm + x"), ("poisson", "w"), ("logistic", "x")],
)
def test_the_likelihood_ratio_holds_its_level_with_six_unequal_groups(model, terms):
    rng, g = np.random.default_rng(0), np.repeat(np.arange(6), [5, 8, 10, 12, 15, 30])
    draw = {
        "linear": rng.normal,
        "poisson": lambda eta: rng.poisson(np.exp(1 + eta)),
        "logistic": lambda eta: rng.binomial(1, special.expit(eta)),
    }[model]

    def rejects():
        frame = {"g": g, "w": g % 2, "arm": np.array([*"abc"])[g % 3], "x": rng.normal(size=80)}
        frame["y"] = draw(rng.normal(size=6)[g])
        fits = (getattr(models, model)(f"y ~ {f} + (1 | g)", frame) for f in ("1", terms))
        return mle.lr_test(*fits).pvalue < 0.05

    with unwarned():
        assert stats.binomtest(sum(rejects() for _ in range(300)), 300, 0.05).pvalue > 1e-3
