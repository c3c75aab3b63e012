"""Tests by term, marginal means, simulated responses and the mixed logit."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import mle_jax as mle
from mle_jax import models
from tests.optional import sm

RNG = np.random.default_rng(11)
FRAME = pd.DataFrame(
    {"a": RNG.choice([*"pqr"], 240, p=[0.5, 0.3, 0.2]), "b": RNG.choice([*"uv"], 240)}
)
FRAME = FRAME.assign(x=RNG.normal(size=240), g=np.arange(240) // 8)
ETA = FRAME["x"] / 2 + 0.5 * (FRAME["a"] == "q") * (FRAME["b"] == "v")
FRAME = FRAME.assign(y=RNG.normal(ETA), count=RNG.poisson(np.exp(ETA)))
FRAME["shared"] = FRAME["y"] + RNG.normal(0, 1.5, 30)[FRAME["g"]]


def test_anova_is_that_of_least_squares_whatever_the_reference():
    peer = sm.stats.anova_lm(sm.OLS.from_formula("y ~ a * b + x", FRAME).fit(), typ=2).dropna()
    for frame in FRAME, FRAME.assign(b=FRAME["b"].map({"u": "w", "v": "v"})):
        table = models.linear("y ~ a * b + x", frame).anova().loc[peer.index]
        assert_allclose(
            table[["df", "statistic", "pvalue"]], peer[["df", "F", "PR(>F)"]], rtol=1e-6
        )


def test_a_wald_test_within_an_interaction_says_so():
    fit = models.linear("y ~ a * b", FRAME)
    with pytest.warns(mle.FitWarning, match=r"a is part of a:b.*anova"):
        fit.wald_test("a")
    assert fit.wald_test(["a", "a:b"]).df == 4


def test_means_and_contrasts_are_those_of_the_delta_method():
    fit = models.poisson("count ~ a * b + x", FRAME)
    peer = sm.Poisson.from_formula("count ~ a * b + x", FRAME).fit(disp=0)
    averages = [peer.get_prediction(FRAME.assign(a=level), average=True) for level in "pqr"]
    means = fit.means("a")
    assert_allclose(means["estimate"], [each.predicted.item() for each in averages], rtol=1e-6)
    assert_allclose(means["stderr"], [each.se.item() for each in averages], rtol=1e-5)
    table = fit.contrasts("a")
    assert list(table.index) == ["q - p", "r - p", "r - q"]
    differences = [b.predicted - a.predicted for a, b in itertools.combinations(averages, 2)]
    assert_allclose(table["estimate"], np.ravel(differences), rtol=1e-5)
    assert_allclose(table["adjusted"], sm.stats.multipletests(table["pvalue"], method="holm")[1])
    with pytest.raises(mle.InputError, match="x is a number"):
        fit.means("x")


def test_means_hold_the_absorbed_levels():
    absorbed = models.linear("shared ~ a + x", FRAME, absorb="g").means("a")
    peer = sm.OLS.from_formula("shared ~ a + x + C(g)", FRAME).fit()
    assert_allclose(absorbed["estimate"], [peer.predict(FRAME.assign(a=a)).mean() for a in "pqr"])


def test_a_simulation_has_new_or_fitted_effects():
    fit = models.linear("shared ~ x + (1 | g)", FRAME)
    (sd,), sigma = fit.params["sd"], fit.params["sigma"]
    new = np.cov(fit.simulate(replicates=4000).iloc[[0, 1, 8]])
    same_group = np.array([[1, 1, 0], [1, 1, 0], [0, 0, 1]])
    assert_allclose(new, sd**2 * same_group + sigma**2 * np.eye(3), atol=0.25)
    fitted = fit.simulate(replicates=1000, effects="fitted")
    assert_allclose(fitted.mean(axis=1), fit.predict(FRAME), atol=0.15)
    assert fit.simulate(seed=1).equals(fit.simulate(seed=1))
    assert not fit.simulate(seed=1).equals(fit.simulate(seed=2))


def test_a_simulation_has_the_levels_and_the_index_of_the_frame():
    frame = FRAME.assign(x=FRAME["x"].mask(FRAME.index == 3)).set_axis(FRAME.index[::-1])
    drawn = models.multinomial("a ~ x", frame, missing="drop").simulate(replicates=40)
    assert drawn.index.equals(frame.index)
    assert drawn.iloc[3].isna().all()
    shares = drawn.stack().value_counts(normalize=True).sort_index()
    assert_allclose(shares, frame["a"].value_counts(normalize=True).sort_index(), atol=0.02)


@pytest.mark.parametrize(
    ("formula", "options"),
    [("y ~ x", {}), ("shared ~ x + (1 | g)", {}), ("shared ~ x", {"absorb": "g"})],
)
def test_the_parametric_bootstrap_has_the_spread_of_the_model(formula, options):
    fit = models.linear(formula, FRAME, **options)
    slopes = fit.bootstrap(60, parametric=True).values[:, fit.locate("coef[x]")]
    error = fit.errors[fit.locate("coef[x]")]
    assert abs(slopes.mean() - fit.values[fit.locate("coef[x]")]) < error / 2
    assert_allclose(slopes.std(), error, rtol=0.3)


def test_an_interval_takes_the_parametric_bootstrap():
    fit = models.linear("y ~ x", FRAME)
    ends = fit.confint("x", method="bootstrap", parametric=True)
    assert_allclose(ends, fit.confint("x"), atol=0.02)


def choices(rng):
    """Forty people each choose from six sets of two to four options."""
    sets = np.arange(240).repeat(rng.integers(2, 5, 240))
    frame = pd.DataFrame({"set": sets, "person": sets // 6, "x": rng.normal(size=len(sets))})
    utility = rng.normal(1, 1, 40)[frame["person"]] * frame["x"] + rng.gumbel(size=len(sets))
    frame["chosen"] = utility == utility.groupby(sets).transform("max")
    return frame.sample(frac=1, random_state=0)


def test_a_mixed_logit_integrates_over_each_person(tmp_path):
    frame = choices(np.random.default_rng(5))
    fit = models.conditional_logit("chosen ~ x + (0 + x | person)", frame, by="set")
    nodes, weights = special.roots_hermitenorm(80)
    odds = pd.DataFrame(
        np.exp(np.outer(frame["x"], fit.values[0] + fit.values[1] * nodes)), frame.index
    )
    chances, weights = odds / odds.groupby(frame["set"]).transform("sum"), weights / weights.sum()
    by_person = chances[frame["chosen"]].groupby(frame["person"]).prod()
    assert fit.n == 240
    assert_allclose(fit.loglik, np.log(by_person @ weights).sum(), atol=1e-3)
    fit.save(tmp_path / "fit.json")
    for each in fit, mle.load(tmp_path / "fit.json"):
        assert_allclose(each.predict(frame, average="all"), chances @ weights, atol=1e-4)
    assert (fit.simulate().groupby(frame["set"]).sum() == 1).all()


def test_simulated_sets_keep_their_cases_with_the_right_chances():
    frame = pd.DataFrame({"set": np.arange(90) // 3, "x": [0.0, 1, 3] * 30})
    frame["case"] = np.concatenate([[0, 1, 1]] * 18 + [[1, 0, 1]] * 9 + [[1, 1, 0]] * 3)
    fit = models.conditional_logit("case ~ x", frame, by="set")
    controls = (1 - fit.simulate(replicates=100)).sum(axis=1).groupby(frame["x"]).sum()
    expected = 3000 * special.softmax(-fit.values[0] * np.array([0, 1, 3]))
    assert stats.chisquare(controls, expected).pvalue > 0.001
