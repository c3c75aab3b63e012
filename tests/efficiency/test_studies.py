"""Studies against closed forms. Tolerances are four Monte Carlo errors."""

import jax
import numpy as np
import pytest
from scipy import special, stats

import mle_jax as mle
from mle_jax.efficiency import study
from mle_jax.efficiency.studies import running as studies
from tests.efficiency import models
from tests.efficiency.models import CLOSE, QUICK

PARAMS = {"mean": 1.0, "var": mle.positive(4.0)}
REPLICATES = 1500


def sorting_median(x):
    x.sort()
    return {"mean": (x[len(x) // 2] + x[(len(x) - 1) // 2]) / 2}


@pytest.fixture(scope="module")
def normal():
    estimators = {
        "median": sorting_median,
        "_$jax$": jax.jit(lambda x: {"var": x.var(), "mean": x.mean()}),
        "first": lambda x: {"mean": x[0]},
    }
    return study(*models.NORMAL_BY_VARIANCE, PARAMS, [500, 10], REPLICATES, estimators, **QUICK)


def row(result, estimator, parameter, n):
    return result.to_frame().set_index(["estimator", "parameter", "n"]).loc[estimator, parameter, n]


def test_table(normal):
    frame = normal.to_frame()
    columns = "estimator parameter n bias variance mse mse_se bound efficiency coverage failed"
    assert list(frame) == columns.split()
    assert list(frame.estimator) == ["mle"] * 4 + ["median"] * 2 + ["_$jax$"] * 4 + ["first"] * 2
    np.testing.assert_allclose(frame.mse, frame.bias**2 + frame.variance)
    np.testing.assert_allclose(frame.efficiency, frame.bound / frame.mse)
    assert normal.applies and not frame.failed.any()


@pytest.mark.parametrize("n", [10, 500])
def test_normal_variance(normal, n):
    found = row(normal, "mle", "var", n)
    assert abs(found.mse - (2 * n - 1) * 16 / n**2) < 4 * found.mse_se
    assert abs(found.bias + 4 / n) < 4 * np.sqrt(found.variance / REPLICATES)
    assert found.bound == pytest.approx(2 * 16 / n, rel=CLOSE)


@pytest.mark.parametrize("n", [10, 500])
def test_normal_mean_and_its_interval(normal, n):
    found = row(normal, "mle", "mean", n)
    assert found.mse_se == pytest.approx(4 / n * np.sqrt(2 / REPLICATES), rel=0.2)
    covered = 1 - 2 * stats.t.sf(1.96 * np.sqrt((n - 1) / n), n - 1)
    assert abs(found.coverage - covered) < 4 * np.sqrt(covered * (1 - covered) / REPLICATES)


def test_median_has_efficiency_two_over_pi(normal):
    found = row(normal, "median", "mean", 500)
    assert abs(found.mse - np.pi / 2 * 4 / 500) < 4 * found.mse_se
    assert found.efficiency == pytest.approx(2 / np.pi, rel=0.15)
    assert np.isnan(found.coverage)


def test_estimators_see_the_same_untouched_draws(normal):
    for name in PARAMS:
        assert row(normal, "_$jax$", name, 10).mse == pytest.approx(
            row(normal, "mle", name, 10).mse
        )
    assert abs(row(normal, "first", "mean", 500).bias) < 4 * 2 / np.sqrt(REPLICATES)


@pytest.mark.parametrize("n", [10, 500])
def test_generalization_error(normal, n):
    found = normal.generalization().set_index(["estimator", "n"]).loc["mle", n]
    exact = (special.digamma((n - 1) / 2) + np.log(2 / n) + (n + 1) / (n - 3) - 1) / 2
    assert abs(found.kl - exact) < 4 * found.kl_se < 0.3 * exact
    assert found.asymptote == 2 / (2 * n)


def test_examples_needed(normal):
    needed = normal.examples_needed({"mean": 0.1}).set_index("estimator")
    assert needed.n["mle"] == pytest.approx(4 / 0.1**2, rel=0.15)
    assert needed.n["median"] == pytest.approx(np.pi / 2 * 4 / 0.1**2, rel=0.15)
    assert needed.n["first"] > 1e9
    assert list(needed.extrapolated) == [False, True, False, True]
    with pytest.raises(mle.InputError, match="mean and var"):
        normal.examples_needed({"scale": 0.1})


def test_plot(normal):
    figure = pytest.importorskip("matplotlib.figure").Figure()
    left, right = axes = figure.subplots(1, 2)
    assert normal.plot("mean", axes) is figure
    figure.draw_without_rendering()
    assert (left.get_xscale(), left.get_yscale(), right.get_yscale()) == ("log", "log", "linear")
    labels = [text.get_text() for text in left.get_legend().get_texts()]
    assert labels == ["mle", "median", r" _\$jax\$", "first", "bound for unbiased estimators"]
    np.testing.assert_allclose(left.lines[-1].get_ydata(), [4 / 10, 4 / 500], rtol=CLOSE)
    with pytest.raises(mle.InputError, match="mean and var"):
        normal.plot("scale")


def test_small_stacks_still_run_every_replicate(monkeypatch):
    monkeypatch.setattr(studies, "_STACK_BYTES", 2**19)
    seen = []

    def mean(x):
        seen.append(x.mean())
        return {"mean": x.mean()}

    result = study(*models.NORMAL_BY_VARIANCE, PARAMS, [10], 131, {"m": mean}, **QUICK)
    assert len(set(seen)) == 131
    assert row(result, "mle", "mean", 10).variance == pytest.approx(np.var(seen))


def test_failures_are_counted_and_edges_are_not_failures():
    seen = []

    def fussy(y):
        seen.append(y.mean())
        return y.mean() if y.any() else np.nan

    with pytest.warns(mle.FitWarning, match="of fussy at n = 10"):
        result = study(
            *models.BERNOULLI, mle.bounded(0.2, 0, 1), [10], 20, {"fussy": fussy}, **QUICK
        )
    shares = np.array(seen)
    zeros = int(np.sum(shares == 0))
    assert list(result.to_frame().failed) == [0, zeros]
    assert result.problems == {"boundary": zeros}
    assert row(result, "mle", "params", 10).mse == pytest.approx(np.mean((shares - 0.2) ** 2))
    assert result.generalization().kl[0] == np.inf


def test_fits_without_a_maximum_fail():
    with pytest.warns(mle.FitWarning, match="2 of mle at n = 1"):
        result = study(*models.NORMAL_BY_VARIANCE, PARAMS, [1], 2, **QUICK)
    assert list(result.to_frame().failed) == [2, 2]
    assert result.to_frame().mse.isna().all()


def test_whole_repeats_of_a_design_have_just_its_bound():
    design = np.vander(np.linspace(0, 3, 16), 3)
    result = study(*models.REGRESSION, np.ones(3), [16, 32], 400, covariates={"x": design}, **QUICK)
    for n, part in result.to_frame().groupby("n"):
        exact = np.diag(np.linalg.inv(design.T @ design)) * 16 / n
        np.testing.assert_allclose(part.bound, exact, rtol=CLOSE)
        assert (abs(part.mse - exact) < 4 * part.mse_se).all()


def test_truth_outside_the_family():
    """An exponential has mean 1, variance 1 and a fourth central moment of 9."""
    log_density, truth = models.NORMAL_BY_VARIANCE[0], jax.random.exponential
    result = study(log_density, None, PARAMS, [500], 600, truth=truth)
    assert result.target == pytest.approx({"mean": 1, "var": 1}, rel=0.012)
    frame = result.to_frame()
    np.testing.assert_allclose(frame.sandwich, [1 / 500, 8 / 500], rtol=0.07)
    assert (abs(frame.mse - frame.sandwich) < 4 * frame.mse_se).all()
    assert frame.bound.isna().all() and not result.applies
    # The usual error of the variance is half of what it should be.
    assert frame.coverage[1] == pytest.approx(1 - 2 * stats.norm.sf(1.96 / 2), abs=0.08)
    loss = result.generalization().iloc[0]
    assert loss.asymptote == pytest.approx((1 + 8 / 2) / (2 * 500), rel=0.05)
    assert abs(loss.kl - loss.asymptote) < 4 * loss.kl_se
    robust = study(log_density, None, PARAMS, [500], 200, truth=truth, cov_type="robust")
    assert robust.to_frame().coverage[1] > 0.85


def test_uniform_mle_is_the_maximum_and_has_no_bound():
    result = study(*models.UNIFORM, 1.0, [10], 3, {"max": np.max})
    frame = result.to_frame()
    assert frame.bound.isna().all() and frame.coverage.isna().all() and not frame.failed.any()
    assert frame.mse[0] == pytest.approx(frame.mse[1], rel=1e-4)
    assert "support" in repr(result)


def test_uniform_maximum_converges_as_one_over_n_squared():
    """Only the sampler and the estimator matter here, so the density is one that fits quickly."""
    estimators = {"max": np.max, "moments": lambda x: 2 * x.mean()}
    with pytest.warns(mle.FitWarning, match="sampler does not match"):
        result = study(models.EXPONENTIAL[0], models.UNIFORM[1], 1.0, [10, 500], 600, estimators)
    rows = result.to_frame().query("estimator != 'mle'")
    exact = [2 / (11 * 12), 2 / (501 * 502), 1 / (3 * 10), 1 / (3 * 500)]
    assert (abs(rows.mse - exact) < 4 * rows.mse_se).all()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"sizes": []}, "sizes"),
        ({"sizes": [10.5]}, "sizes"),
        ({"replicates": 1}, "replicates"),
        ({"estimators": [np.median]}, "map names"),
        ({"estimators": {"mle": np.median}}, "another name"),
        ({"estimators": {"m": np.median}}, r"mean \(\) and var \(\)"),
        ({"estimators": {"m": lambda x: None}}, "must return numbers"),
        ({"truth": 1.0}, "truth"),
    ],
)
def test_bad_input(options, words):
    with pytest.raises(mle.InputError, match=words):
        study(*models.NORMAL_BY_VARIANCE, PARAMS, **{"sizes": [10], **QUICK, **options})
