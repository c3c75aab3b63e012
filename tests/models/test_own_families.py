"""Any density as a regression, against SciPy's distributions and optimizer."""

import pickle

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.scipy import stats as jax_stats
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats

import mle_jax as mle
from mle_jax import models
from mle_jax.models.families.links import link_of
from tests.common import unwarned

RNG = np.random.default_rng(27)
FRAME = pd.DataFrame({"x": RNG.normal(size=300), "z": RNG.normal(size=300)})
FRAME = FRAME.assign(g=RNG.integers(10, size=300), trials=RNG.integers(3, 9, size=300))
FRAME["y"] = RNG.gamma(4, np.exp(FRAME["x"] / 2) / 4)
FRAME["count"] = RNG.poisson(np.exp(1 + FRAME["x"] / 2))
NEW = FRAME.head(3)


def gamma_density(y, mean, shape):
    return jax_stats.gamma.logpdf(y, shape, scale=mean / shape)


def poisson_density(y, rate):
    return jax_stats.poisson.logpmf(y, rate)


GAMMA = models.family(gamma_density, {"mean": "log", "shape": "log"}, support=(0, np.inf))
POISSON = models.family(poisson_density, {"rate": "log"}, mle.efficiency.integers(0))


@pytest.fixture(autouse=True)
def quiet():
    """Some models here are not the one that made the data, and say so."""
    with unwarned():
        yield


@pytest.fixture(scope="module")
def fit():
    return models.regression(GAMMA, "y ~ x", FRAME, formulas={"shape": "~ z"})


def gamma_at(values, frame=FRAME):
    mean, shape = (
        np.exp(values[0] + values[1] * frame["x"]),
        np.exp(values[2] + values[3] * frame["z"]),
    )
    return stats.gamma(shape, scale=mean / shape)


def assert_is_maximum(fit, loglik):
    peer = optimize.minimize(lambda values: -loglik(values), fit.values + 0.02, tol=1e-7)
    assert_allclose(fit.loglik, -peer.fun, atol=1e-5)
    assert_allclose(fit.values, peer.x, atol=2e-4)


def test_the_fit_is_the_maximum(fit):
    assert fit.names == ("coef[Intercept]", "coef[x]", "shape[Intercept]", "shape[z]")
    assert_is_maximum(fit, lambda values: gamma_at(values).logpdf(FRAME["y"]).sum())


def test_predictions_and_residuals_are_those_of_the_distribution(fit):
    peer = gamma_at(fit.values, NEW)
    assert_allclose(fit.predict(NEW), peer.mean(), rtol=1e-6)
    assert_allclose(fit.predict(NEW, times=[1.5])[1.5], peer.sf(1.5), rtol=1e-6)
    assert_allclose(fit.predict(NEW, parameter="shape"), peer.args[0])
    assert_allclose(fit.residuals(NEW), stats.norm.ppf(peer.cdf(NEW["y"])), atol=1e-6)
    assert list(fit.marginal_effects().index) == ["x"]
    assert_allclose(fit.marginal_effects()["estimate"], fit.values[1] * fit.predict(FRAME).mean())


def test_a_quantile_has_the_interval_of_the_delta_method(fit):
    def logs(values):
        return np.log(gamma_at(values, NEW).ppf(0.9))

    slopes = optimize.approx_fprime(fit.values, logs, 1e-7)
    reach = stats.norm.ppf(0.975) * np.sqrt(np.diag(slopes @ fit.cov @ slopes.T))
    expected = np.exp(logs(fit.values)[:, None] + np.outer(reach, [0, -1, 1]))
    assert_allclose(fit.predict(NEW, 0.95, quantiles=[0.9]), expected, rtol=1e-5)


@pytest.mark.parametrize("family", [GAMMA, "gamma"], ids=["own", "built in"])
@pytest.mark.slow
def test_censoring_and_late_entry_need_only_the_density(family):
    frame = FRAME[FRAME["y"] > 0.4].assign(seen=lambda f: f["y"] < 2, y=lambda f: f["y"].clip(0, 2))
    options = {"formulas": {"shape": "~ z"}, "event": "seen", "entry": 0.4}
    fit = models.regression(family, "y ~ x", frame, **options)

    def loglik(values):
        peer = gamma_at(values, frame)
        return (
            np.where(frame["seen"], peer.logpdf(frame["y"]), peer.logsf(2)) - peer.logsf(0.4)
        ).sum()

    assert_is_maximum(fit, loglik)
    peer, drawn = gamma_at(fit.values, frame), fit.simulate()
    assert stats.kstest(peer.sf(drawn) / peer.sf(0.4), "uniform").pvalue > 0.001


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("count ~ x", {"cov_type": "robust", "offset": "z"}),
        ("count ~ x", {"absorb": "g"}),
        ("count ~ x + (1 | trials)", {"offset": 0.1 * FRAME["trials"]}),
    ],
)
def test_an_own_poisson_is_the_built_in_one(formula, options):
    own, built_in = (models.regression(f, formula, FRAME, **options) for f in (POISSON, "poisson"))
    assert_allclose(own.values, built_in.values, atol=1e-5)
    assert_allclose(own.errors, built_in.errors, rtol=1e-3)
    assert_allclose(own.residuals(), built_in.residuals(), atol=1e-4)
    assert_allclose(own.marginal_effects(), built_in.marginal_effects(), rtol=1e-3, atol=1e-9)


def test_a_response_on_the_whole_line_may_be_censored_on_the_left():
    seen = FRAME.assign(z=(FRAME["z"] + FRAME["x"]).clip(-0.5))
    ends = seen.assign(top=seen["z"], z=seen["z"].mask(seen["z"] == -0.5, -np.inf))
    fit, tobit = models.linear("z ~ x", ends, upper="top"), models.tobit("z ~ x", seen, left=-0.5)
    assert_allclose(fit.values, tobit.values, atol=1e-6)
    assert_allclose(fit.residuals(), tobit.residuals(), atol=1e-5)
    assert mle.lr_test(models.linear("z ~ 1", ends, upper="top"), fit).df == 1


def test_a_count_has_quantiles_a_bound_and_draws():
    fit = models.regression(POISSON, "count ~ x", FRAME)
    means = np.exp(fit.values[0] + fit.values[1] * NEW["x"].to_numpy())
    shares = [0.1, 0.5, 0.99]
    assert_allclose(fit.predict(NEW, quantiles=shares), stats.poisson.ppf(shares, means[:, None]))
    assert_allclose(fit.cramer_rao().cov, fit.cov, rtol=1e-5)
    assert_allclose(fit.simulate(NEW, 3000).var(axis=1), means, rtol=0.12)
    with pytest.raises(mle.InputError, match="moves in steps"):
        fit.predict(NEW, 0.95, quantiles=[0.5])


def test_a_stored_fit_gets_its_function_back(fit, tmp_path):
    fit.save(path := tmp_path / "fit.json")
    expected = gamma_at(fit.values, NEW).mean()
    loaded = mle.load(path, functions={"gamma_density": gamma_density})
    for each in (loaded, pickle.loads(pickle.dumps(fit))):
        assert_allclose(each.predict(NEW), expected, rtol=1e-6)
    assert_allclose(mle.load(path).predict(NEW, parameter="mean"), expected)
    with pytest.raises(mle.InputError, match=r'functions=."gamma_density"'):
        mle.load(path).predict(NEW)
    other = {"gamma_density": lambda y, mean, shape: gamma_density(y, 2 * mean, shape)}
    with pytest.raises(mle.InputError, match="gives other values"):
        mle.load(path, functions=other).predict(NEW)


def test_a_density_without_its_constant_is_reported():
    family = models.family(
        lambda y, mean: -y / mean - jnp.log(mean / 3), {"mean": "log"}, (0, np.inf)
    )
    fit = models.regression(family, "y ~ x", FRAME)
    (problem,) = (each for each in fit.problems if each.kind == "not_a_density")
    assert "but to 3 " in problem.message


def test_a_mean_that_does_not_exist_is_nan():
    cauchy = models.family(jax_stats.cauchy.logpdf, {"loc": "identity", "scale": "log"})
    frame = FRAME.assign(y=np.random.default_rng(1).standard_t(0.6, 300))
    for family in (cauchy, "student"):
        fit = models.regression(family, "y ~ x", frame)
        with pytest.warns(mle.FitWarning, match="no finite mean"):
            assert fit.predict(NEW).isna().all()
        with pytest.warns(mle.FitWarning, match="no finite mean"):
            assert fit.marginal_effects()["estimate"].isna().all()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: models.regression(GAMMA, "x ~ z", FRAME), "outside this family's support"),
        (lambda: models.regression("beta", "y ~ z", FRAME), "strictly between 0 and 1"),
        (lambda: models.regression("betta", "y ~ z", FRAME), "got 'betta'"),
        (lambda: models.family(gamma_density, {"mean": "lg", "shape": "log"}), "link of mean"),
        (lambda: models.family(gamma_density, {"mu": "log", "shape": "log"}), "mu="),
        (lambda: models.poisson("count ~ x", FRAME, formulas={"sigma": "~ z"}), "names 'sigma'"),
        (lambda: models.linear("y ~ x", FRAME).predict(NEW, parameter="sd"), "names 'sd'"),
    ],
)
def test_bad_input_is_named(call, words):
    with pytest.raises(mle.InputError, match=words):
        call()


class Tweedie:
    """A Poisson number of gamma amounts, summed term by term."""

    def __init__(self, mean, dispersion, power):
        events = np.arange(1, 120)[:, None]
        self.rate = np.asarray(mean ** (2 - power) / (dispersion * (2 - power)))
        self.chances, self.mean = stats.poisson.pmf(events, self.rate), lambda: mean
        scale = np.asarray(dispersion * (power - 1) * mean ** (power - 1))
        self.amounts = stats.gamma(events * (2 - power) / (power - 1), scale=scale)

    def logpdf(self, y):
        density = (self.chances * self.amounts.pdf(np.where(y > 0, y, 1))).sum(axis=0)
        return np.where(y > 0, np.log(density), -self.rate)

    def sf(self, y):
        return (self.chances * self.amounts.sf(y)).sum(axis=0)

    def rvs(self, random_state):
        events = random_state.poisson(self.rate)
        return random_state.gamma(events * self.amounts.args[0][0], self.amounts.kwds["scale"])


def generalized_gamma(eta, sigma, q):
    return stats.gengamma(q**-2, q / sigma, scale=np.exp(eta) * (q**2) ** (sigma / q))


def shapes(eta, precision):
    return special.expit(eta) * precision, special.expit(-eta) * precision


NAMED = {
    "beta": (lambda eta, precision: stats.beta(*shapes(eta, precision)), [6.0]),
    "student": (lambda eta, sigma, df: stats.t(df, eta, sigma), [0.5, 4.0]),
    "tweedie": (lambda eta, *rest: Tweedie(np.exp(eta), *rest), [0.8, 1.4]),
    "beta_binomial": (lambda eta, p: stats.betabinom(FRAME["trials"], *shapes(eta, p)), [4.0]),
    "loglogistic": (lambda eta, shape: stats.fisk(shape, scale=np.exp(eta)), [5.0]),
    "generalized_gamma": (generalized_gamma, [0.4, -0.6]),
    "gev": (lambda eta, scale, shape: stats.genextreme(-shape, eta, scale), [0.5, 0.1]),
}


@pytest.mark.parametrize("name", NAMED)
@pytest.mark.slow
def test_a_named_family_is_scipys_distribution(name):
    of, truth = NAMED[name]
    x, is_count = FRAME["x"].to_numpy(), name == "beta_binomial"
    y = of(x / 2, *truth).rvs(random_state=np.random.default_rng(4))
    fit = models.regression(name, "y ~ x", FRAME.assign(y=y), trials="trials" if is_count else None)
    peer = of(fit.values[0] + fit.values[1] * x, *fit.values[2:])
    assert fit.converged
    assert (abs(fit.values - [0, 0.5, *truth]) < 4 * fit.errors).all()
    assert_allclose(fit.loglik, (peer.logpmf if is_count else peer.logpdf)(y).sum(), atol=1e-7)
    assert_allclose(fit.predict(FRAME) * (FRAME["trials"] if is_count else 1), peer.mean())
    cut = np.median(y)
    assert_allclose(fit.predict(FRAME, times=[cut])[cut], peer.sf(cut), atol=2e-6)
    above = (fit.simulate(replicates=50) > cut).to_numpy().mean()
    assert abs(above - peer.sf(cut).mean()) < 0.015


def test_a_hurdle_is_a_logit_and_a_truncated_poisson():
    fit, x, y = models.regression("hurdle", "count ~ x | z", FRAME), FRAME["x"], FRAME["count"]

    def loglik(values):
        mean, zero = (
            np.exp(values[0] + values[1] * x),
            special.expit(values[2] + values[3] * FRAME["z"]),
        )
        counted = (1 - zero) * stats.poisson.pmf(y, mean) / -np.expm1(-mean)
        return np.log(np.where(y == 0, zero, counted)).sum()

    assert_is_maximum(fit, loglik)


def test_a_built_in_model_takes_links_and_formulas(tmp_path):
    options = {"link": {"mean": "log", "sigma": "softplus"}, "formulas": {"sigma": "~ x"}}
    fit, x = models.linear("y ~ x", FRAME, **options), FRAME["x"]

    def loglik(values):
        mean, sigma = np.exp(values[0] + values[1] * x), np.logaddexp(0, values[2] + values[3] * x)
        return stats.norm.logpdf(FRAME["y"], mean, sigma).sum()

    assert_is_maximum(fit, loglik)
    fit.save(tmp_path / "fit.json")
    expected = np.exp(fit.values[0] + fit.values[1] * x)
    assert_allclose(mle.load(tmp_path / "fit.json").predict(FRAME), expected)


def test_a_range_link_bounds_a_parameter_that_has_no_formula():
    fit = models.linear("y ~ x", FRAME, link={"sigma": (0.1, 0.3)})
    assert_allclose(fit.params["sigma"], 0.3, atol=1e-6)


def test_other_densities_or_links_are_not_nested(fit):
    def other(y, mean, shape):
        return jax_stats.gamma.logpdf(y, 1 + shape, scale=mean / (1 + shape))

    family = models.family(other, {"mean": "log", "shape": "log"}, (0, np.inf))
    for density, link in (family, None), (GAMMA, {"shape": "softplus"}):
        full = models.regression(density, "y ~ x + z", FRAME, formulas={"shape": "~ z"}, link=link)
        with pytest.raises(mle.InputError, match="not nested"):
            mle.lr_test(fit, full)
    assert mle.lr_test(models.regression(GAMMA, "y ~ x", FRAME), fit).df == 1


def test_intervals_stay_in_order_and_rows_outside_a_links_range_are_nan():
    frame = {"x": [0] * 10 + [1] * 10, "b": [1] * 2 + [0] * 8 + [1] * 5 + [0] * 5}
    ends = special.expit(stats.norm.interval(0.95, 0, np.sqrt(1 / 5 + 1 / 5)))
    for link in "identity", "inverse", "log":
        fit = models.logistic("b ~ x", frame, link=link)
        with pytest.warns(mle.FitWarning, match="a link leaves its range"):
            table = fit.predict({"x": [1, 5]}, level=0.95)
        assert_allclose(table, [[0.5, *ends], [np.nan] * 3], rtol=1e-4)
        assert fit.simulate({"x": [1, 5]}).isna().tolist() == [False, True]
    counts = models.poisson("b ~ x", frame, link="identity")
    assert_allclose(counts.predict({"x": [1, -5]}, quantiles=[0.9]), [[1], [np.nan]])


def test_random_effects_in_a_second_parameter_are_integrated_and_averaged():
    rng = np.random.default_rng(2)
    frame = FRAME.assign(y=rng.normal(FRAME["x"], np.exp(rng.normal(0, 0.5, 10))[FRAME["g"]]))
    fit = models.linear("y ~ x", frame, formulas={"sigma": "~ 1 + (1 | g)"})
    (first, slope), (level,), (sd,) = (fit.params[leaf] for leaf in ("coef", "sigma", "sd"))
    grid = np.linspace(-8, 8, 801)
    sigmas, prior = np.exp(level + sd * grid), stats.norm.pdf(grid)
    logs = stats.norm.logpdf(
        (frame["y"] - first - slope * frame["x"]).to_numpy()[:, None], 0, sigmas
    )
    by_group = np.exp(pd.DataFrame(logs).groupby(frame["g"]).sum())
    assert_allclose(
        fit.loglik, np.log(integrate.trapezoid(by_group * prior, grid)).sum(), atol=1e-3
    )
    averaged = fit.predict(NEW, parameter="sigma", average="all")
    assert_allclose(averaged, np.exp(level + sd**2 / 2))


def test_marginal_effects_average_over_the_effects_of_both_parts():
    rng = np.random.default_rng(6)
    frame = pd.DataFrame({"g": np.arange(600) // 20, "x": rng.normal(size=600)})
    first, second = rng.normal(size=(2, 30))[:, frame["g"]]
    is_counted = rng.logistic(size=600) > first + second / 2 + frame["x"] / 2
    frame["y"] = rng.poisson(np.exp(1.5 + frame["x"] / 3 + second / 2)) * is_counted
    fit = models.zero_inflated("y ~ x + (1 | g) | x + (1 | g)", frame, nodes=1)
    (nodes, weights), x = np.polynomial.hermite_e.hermegauss(40), frame[["x"]].to_numpy()

    def effect(values):
        (a, b), (c, d), (sd, sd_zero) = (
            values[fit.locate(leaf)] for leaf in ("coef", "zero", "sd")
        )
        zero = special.expit(c + d * x + sd_zero * nodes)
        slopes = np.exp(a + b * x + sd**2 / 2) * (1 - zero) * (b - d * zero)
        return (slopes @ weights).mean() / weights.sum()

    gradient = optimize.approx_fprime(fit.values, effect, 1e-7)
    expected = effect(fit.values), np.sqrt(gradient @ fit.cov @ gradient)
    assert_allclose(fit.marginal_effects().iloc[0, :2], expected, rtol=1e-4)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.sampled_from(
        [
            "log",
            "logit",
            "probit",
            "cloglog",
            "loglog",
            "cauchit",
            "softplus",
            "inverse",
            "sqrt",
            (0, 2),
        ]
    ),
    st.floats(0.01, 0.99),
)
def test_a_link_and_its_inverse_undo_each_other(name, value):
    link = link_of(name, "mean")
    linked = link.forward(np.array([value]))
    assert_allclose(link.inverse(linked), value)
    assert_allclose(link.log_inverse(linked), np.log(value))
    assert_allclose(link.log_complement(linked), np.log1p(-value))
