import pickle
import re

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from jax.scipy import stats

import mle_jax as mle
from mle_jax import models
from mle_jax.fitting.many.members import Members
from mle_jax.inference import without_comparison
from tests.common import compilations, unwarned
from tests.inference import right_models
from tests.inference.right_models import SINGLE, STACKED, is_flagged, poisson

START = {"a": 1.0, "b": 0.0}


def counts(size, seed=0, spread=1.0):
    """Negative binomial counts, whose variance is `mean + spread * mean**2`."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=size)
    extra = rng.gamma(1 / spread, spread, size) if spread else 1
    return {"x": x, "y": rng.poisson(np.exp(1.5 + 0.3 * x) * extra)}


def found(fit):
    (problem,) = fit.problems
    assert problem.kind == "misspecified"
    return problem


def factors(problem):
    text = re.search(r"factor of ([\d.]+\d)(?: to ([\d.]+\d))?", problem.message)
    return [float(each) for each in text.groups() if each]


def test_overdispersion_is_named_with_its_size_and_the_errors_are_kept():
    data = counts(200)
    with pytest.warns(mle.FitWarning, match="misspecified.*too small.*robust.*negative binomial"):
        fit = models.poisson("y ~ x", data)
    design = np.column_stack([np.ones(200), data["x"]])
    mean = np.exp(design @ fit.values)
    bread = np.linalg.inv(design.T * mean @ design)
    sandwich = bread @ (design.T * (data["y"] - mean) ** 2 @ design) @ bread
    ratios = np.sqrt(np.diag(sandwich) / np.diag(bread))
    assert found(fit).parameters == fit.names
    np.testing.assert_allclose(factors(found(fit)), sorted(ratios), atol=0.051)
    np.testing.assert_allclose(fit.errors, np.sqrt(np.diag(bread)), rtol=1e-6)
    assert fit.converged and "misspecified" in str(fit)
    assert np.isfinite(fit.confint("coef[x]", method="profile")).all()
    with unwarned():
        assert mle.lr_test(models.poisson("y ~ 1", data), fit).pvalue < 0.05


def test_the_remedies_and_a_right_model_raise_no_alarm():
    assert not models.poisson("y ~ x", counts(200), cov_type="robust").problems
    assert not models.poisson("y ~ x", counts(200, spread=0)).problems


def test_underdispersion_is_named():
    data = counts(200) | {"y": np.random.default_rng(0).binomial(10, 0.8, 200)}
    with unwarned():
        problem = found(models.poisson("y ~ x", data))
    assert "too large" in problem.message and "binomial" not in problem.message
    # The binomial's variance is a fifth of its mean.
    np.testing.assert_allclose(factors(problem), np.sqrt(5), rtol=0.15)


def test_successes_out_of_trials_are_not_sent_to_the_negative_binomial():
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=200), "y": rng.binomial(10, rng.random(200))}
    with unwarned():
        message = found(models.logistic("y ~ x", data, trials=10)).message
    assert "too small" in message and "binomial" not in message


def test_a_formula_judges_its_coefficients_alone():
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=3000), np.arange(3000) % 100
    assert not models.linear("y ~ x", {"x": x, "y": rng.laplace(size=3000)}).problems
    frame = {"x": x, "g": g, "y": x * rng.normal(size=3000)}
    with unwarned():
        limited = {"coef": mle.bounded(np.zeros(2), -9, 9)}
        routes = {}, {"absorb": "g"}, {"init": limited}
        fits = [models.linear("y ~ x", frame, **keywords) for keywords in routes]
    for fit in fits:
        assert found(fit).parameters == ("coef[x]",)
        # The variance of x² e is E x⁴ = 3 times what equal variances give.
        np.testing.assert_allclose(factors(found(fit)), np.sqrt(3), rtol=0.15)


def test_a_difference_that_does_not_matter_is_no_problem():
    # The variance is about 1.15 times the mean, which 8,000 rows show beyond doubt.
    assert not models.poisson("y ~ x", counts(8000, spread=0.03)).problems


def test_a_curvature_that_a_few_rows_decide_is_named():
    truth = scipy.stats.gennorm(1.2)
    error = (500 * truth.expect(lambda x: (1.2 * abs(x) ** 0.2) ** 2)) ** -0.5
    with unwarned():
        samples = (truth.rvs(500, random_state=seed) for seed in range(10))
        fits = [mle.fit(lambda m, x: -(abs(x - m) ** 1.2), x, 0.3) for x in samples]
    off = [fit for fit in fits if abs(fit.errors[0] / error - 1) > 0.25]
    assert off and all('"opg"' in found(fit).message for fit in off)


def test_frequencies_count_as_rows_and_a_stream_as_its_chunks():
    data = counts(200)
    twice = {key: np.tile(column, 2) for key, column in data.items()}
    with unwarned():
        plain = mle.fit(poisson, twice, START)
        weighted = mle.fit(poisson, data, START, freq_weights=np.full(200, 2))
        streamed = mle.fit(poisson, mle.stream(lambda: iter([data, data])), START)
    assert found(plain) == found(weighted) == found(streamed)


def test_a_penalty_is_no_shortfall_of_the_scores():
    fit = mle.fit(
        poisson, counts(200, spread=0), START, penalty=lambda p: 1e4 * (p["b"] - 0.3) ** 2
    )
    assert not fit.problems


def test_the_comparison_compiles_nothing_and_adds_no_pass(compiles_by_count):
    def log_density(p, row):
        return stats.poisson.logpmf(row["y"], jnp.exp(p["a"] + 1.25 * p["b"] * row["x"]))

    with without_comparison():
        before = mle.fit(log_density, counts(200), START)
    with unwarned(), compilations() as compiled:
        fit = mle.fit(log_density, counts(200), START)
    assert not before.problems and found(fit)
    assert not compiled and fit.passes == before.passes


def test_many_fits_are_compared_together_as_each_would_be_alone(monkeypatch):
    sets = [counts(200, seed, spread) for seed, spread in enumerate([1, 0, 2, 0])]
    sets[3]["y"] = np.random.default_rng(0).binomial(10, 0.8, 200)
    stack = {key: np.array([each[key] for each in sets]) for key in "xy"}
    with monkeypatch.context() as patch, pytest.warns(mle.FitWarning, match="3 misspecified"):
        patch.delattr(Members, "open")
        fits = mle.fit_many(poisson, stack, START)
    loaded = pickle.loads(pickle.dumps(fits))
    for key, data in enumerate(sets):
        with unwarned():
            alone = mle.fit(poisson, data, START)
        assert fits.problems[key] == fits[key].problems == loaded[key].problems == alone.problems
    assert np.isfinite(fits.errors).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("formula", "keywords"),
    [
        ("y ~ x", {"absorb": "g"}),
        ("y ~ x + C(g)", {}),
        ("y ~ x + (1 | g)", {}),
        ("y ~ x", {"penalty": "firth"}),
    ],
)
def test_overdispersion_is_named_beside_levels_and_robust_errors_are_accepted(formula, keywords):
    frame = counts(20_000) | {"g": np.arange(20_000) % 200}
    with unwarned():
        assert "coef[x]" in found(models.poisson(formula, frame, **keywords)).parameters
        assert not is_flagged(
            models.poisson(formula, frame, **keywords, cov_type="robust").problems
        )


def is_rare(alarms, draws):
    """Whether so many alarms are compatible with a rate of 0.5 %."""
    return alarms <= scipy.stats.binom.ppf(0.99, draws, 0.005)


@pytest.mark.slow
@pytest.mark.parametrize("name", STACKED)
def test_right_models_are_seldom_flagged(name):
    for rows in right_models.sizes_of(name):
        assert is_rare(right_models.stacked_alarms(name, rows, 500, seed=2), 500), rows


@pytest.mark.slow
@pytest.mark.parametrize("name", SINGLE)
def test_right_models_with_levels_groups_and_several_terms_are_seldom_flagged(name):
    assert is_rare(right_models.single_alarms(name, 100, seed=1), 100)
