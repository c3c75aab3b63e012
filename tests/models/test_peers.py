"""Each model against another library, on a real data set that the library ships."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from lifelines import WeibullAFTFitter
from lifelines.datasets import load_rossi
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.tools.numdiff import approx_fprime, approx_hess3

import mle_jax as mle
from mle_jax import models

NEWTON = {"method": "newton", "tol": 1e-12, "maxiter": 200, "disp": 0}
VISITS = "mdvis ~ lncoins + idp + disea"


def load(name):
    return getattr(sm.datasets, name).load_pandas().data


@pytest.fixture(scope="module")
def visits():
    return load("randhie").iloc[::10].assign(years=lambda f: 1 + np.arange(len(f)) % 3)


def agree(fit, estimates, errors, loglik):
    # Real counts vary more than a Poisson allows.
    assert fit.converged and {problem.kind for problem in fit.problems} <= {"misspecified"}
    assert_allclose(fit.values, estimates, rtol=1e-5)
    assert_allclose(fit.errors, errors, rtol=1e-4)
    assert_allclose(fit.loglik, loglik, rtol=1e-9)


def maximum(loglik, start):
    """A SciPy fit with observed-information errors, on a scale where the start is 1."""
    start = np.asarray(start, float)

    def scaled(u):
        return loglik(u * start)

    def score(u):
        return approx_fprime(u, scaled, centered=True)

    rough = optimize.minimize(lambda u: -scaled(u), np.ones(len(start)), jac=lambda u: -score(u))
    u = rough.x
    for _ in range(2):
        fine, coarse = (approx_hess3(u, scaled, step) for step in (2e-3, 4e-3))
        cov = np.linalg.inv((coarse - 4 * fine) / 3)  # Richardson's extrapolation
        u = u + cov @ score(u)
    return u * start, np.sqrt(np.diag(cov)) * abs(start), scaled(u)


def delta_interval(link, fit, inverse):
    """The 95% interval of `inverse(link(values))`, by numerical derivatives."""
    slopes = approx_fprime(fit.values.copy(), link, centered=True)
    reach = stats.norm.ppf(0.975) * np.sqrt(np.einsum("ij,jk,ik->i", slopes, fit.cov, slopes))
    return inverse(link(fit.values)[:, None] + reach[:, None] * [0, -1, 1])


def test_linear_is_least_squares_on_longley():
    frame, formula = load("longley"), "TOTEMP ~ GNPDEFL + GNP + UNEMP + ARMED + POP + YEAR"
    fit, peer = models.linear(formula, frame), smf.ols(formula, frame).fit(method="qr")
    sigma, unbiased = np.sqrt(peer.ssr / 16), np.sqrt(peer.scale)
    agree(fit, [*peer.params, sigma], [*peer.bse, unbiased / np.sqrt(32)], peer.llf)
    assert fit.names[:2] == ("coef[Intercept]", "coef[GNPDEFL]")

    # With so ill-conditioned a design, x' cov x would lose most of its digits.
    leverage = (np.linalg.qr(peer.model.exog)[0] ** 2).sum(axis=1)
    found = fit.predict(frame, 0.95)
    assert_allclose(found.estimate, peer.fittedvalues, rtol=1e-9)
    reach = 2.262157 * unbiased * np.sqrt(leverage)  # The 97.5 % point of t with 9 df.
    assert_allclose(found.high - found.estimate, reach, rtol=1e-6)


@pytest.mark.parametrize(
    ("ours", "theirs"), [(models.logistic, smf.logit), (models.probit, smf.probit)]
)
def test_binary_models_on_spector(ours, theirs):
    frame, formula = load("spector"), "GRADE ~ GPA + TUCE + PSI"
    fit, peer = ours(formula, frame), theirs(formula, frame).fit(**NEWTON)
    agree(fit, peer.params, peer.bse, peer.llf)
    link = peer.get_prediction(frame, which="linear").summary_frame(alpha=0.1)
    expected = peer.model.cdf(link[["predicted", "ci_lower", "ci_upper"]].to_numpy())
    assert_allclose(fit.predict(frame, 0.9), expected, rtol=1e-6)


def test_poisson_with_exposure_on_the_rand_experiment(visits):
    fit = models.poisson(VISITS, visits, exposure="years")
    peer = smf.poisson(VISITS, visits, exposure=visits.years).fit(**NEWTON)
    agree(fit, peer.params, peer.bse, peer.llf)
    assert_allclose(fit.predict(visits), peer.predict(), rtol=1e-7)
    assert_allclose(fit.predict(visits, exposure=1), peer.predict() / visits.years, rtol=1e-7)


def test_negative_binomial_on_the_rand_experiment(visits):
    fit, model = models.negative_binomial(VISITS, visits), smf.negativebinomial(VISITS, visits)
    peer = model.fit(model.fit(disp=0, maxiter=200).params, **NEWTON)
    agree(fit, peer.params, peer.bse, peer.llf)


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_zero_inflated_on_the_rand_experiment(visits, family):
    fit = models.zero_inflated(f"{VISITS} | lncoins", visits, family=family)
    x, z = (sm.add_constant(visits[c]) for c in (["lncoins", "idp", "disea"], ["lncoins"]))
    kind = sm.ZeroInflatedPoisson if family == "poisson" else sm.ZeroInflatedNegativeBinomialP
    peer = kind(visits.mdvis, x, z)

    def theirs(values):
        return np.r_[values[-2:], values[:-2]]

    # Its Hessian leaves out the terms between the two parts, so differentiate its likelihood.
    start = [0.8, -0.1, -0.2, 0.05, *[1.0] * (family != "poisson"), -2.0, 0.3]
    agree(fit, *maximum(lambda values: peer.loglike(theirs(values)), start))
    assert fit.names[-2:] == ("zero[Intercept]", "zero[lncoins]")
    expected = delta_interval(lambda v: np.log(np.asarray(peer.predict(theirs(v)))), fit, np.exp)
    assert_allclose(fit.predict(visits, 0.95), expected, rtol=1e-6)


def test_gamma_on_the_scottish_vote():
    frame, formula = load("scotland"), "YES ~ COUTAX + UNEMPF + MOR"
    model = smf.glm(formula, frame, family=sm.families.Gamma(sm.families.links.Log()))
    peer = model.fit(tol=1e-13)
    # The maximum-likelihood shape, where statsmodels takes Pearson's.
    half_deviance = peer.deviance / 2 / len(frame)
    shape = optimize.brentq(lambda k: np.log(k) - special.digamma(k) - half_deviance, 1, 1e4)
    cov = np.linalg.inv(-model.hessian(peer.params.to_numpy(), scale=1 / shape, observed=True))
    shape_error = (len(frame) * (special.polygamma(1, shape) - 1 / shape)) ** -0.5
    loglik = model.loglike(peer.params.to_numpy(), scale=1 / shape)
    fit = models.gamma(formula, frame)
    agree(fit, [*peer.params, shape], [*np.sqrt(np.diag(cov)), shape_error], loglik)
    assert_allclose(fit.predict(frame), peer.fittedvalues, rtol=1e-7)


def test_multinomial_on_the_election_study():
    frame, formula = load("anes96"), "PID ~ selfLR + age + educ"
    fit, peer = models.multinomial(formula, frame), smf.mnlogit(formula, frame).fit(**NEWTON)
    agree(fit, peer.params.to_numpy().ravel(), peer.bse.to_numpy().ravel(), peer.llf)
    assert fit.names[6].replace(" ", "") == "coef[selfLR,1]"

    def log_odds(values):
        return special.logit(peer.model.predict(values.reshape(4, 6))[:, 3])

    found = fit.predict(frame, 0.95)
    assert_allclose(found["estimate"], peer.predict(), rtol=1e-6)
    assert_allclose(found.xs(3, 1, 1), delta_interval(log_odds, fit, special.expit), rtol=1e-6)

    far = fit.predict({"selfLR": [-500, 500], "age": 40, "educ": 3}, 0.95)
    assert ((far >= 0) & (far <= 1)).all(axis=None)
    assert_allclose(far["estimate"].sum(axis=1), 1)


def test_ordinal_on_the_election_study():
    frame = load("anes96")
    peer = OrderedModel(frame.PID, frame[["selfLR", "age", "educ"]], distr="logit")

    def theirs(values):
        return np.r_[values[:4], np.log(np.diff(values[3:]))]

    rough = peer.fit(method="bfgs", disp=0).params.to_numpy()
    start = np.r_[rough[:3], peer.transform_threshold_params(rough)[1:-1]]
    fit = models.ordinal("PID ~ selfLR + age + educ", frame)
    agree(fit, *maximum(lambda values: peer.loglike(theirs(values)), start))
    assert fit.names[2:4] == ("coef[educ]", "cuts[0|1]")

    def log_odds(values):
        return special.logit(np.asarray(peer.predict(theirs(values)))[:, 6])

    expected = delta_interval(log_odds, fit, special.expit)
    assert_allclose(fit.predict(frame, 0.95).xs(6, 1, 1), expected, rtol=1e-6)


def test_tobit_on_fairs_affairs():
    frame = load("fair").iloc[::8].assign(affairs=lambda f: f.affairs.clip(upper=6))
    x, y = sm.add_constant(frame[["rate_marriage", "religious"]]).to_numpy(), frame.affairs

    def loglik(values):
        normal = stats.norm(x @ values[:3], values[3])
        parts = [normal.logcdf(0), normal.logsf(6)]
        return np.select([y == 0, y == 6], parts, normal.logpdf(y)).sum()

    fit = models.tobit("affairs ~ rate_marriage + religious", frame, right=6)
    agree(fit, *maximum(loglik, [4, -1, -0.5, 3]))

    new = pd.DataFrame({"rate_marriage": [1, 5, -5, 300, -300], "religious": 2})

    def means(values):
        centres = values[0] + values[1] * new.rate_marriage[:3] + 2 * values[2]
        return np.array(
            [integrate.fixed_quad(stats.norm(c, values[3]).sf, 0, 6, n=30)[0] for c in centres]
        )

    assert ((fit.predict(new, 0.95) >= 0) & (fit.predict(new, 0.95) <= 6)).all(axis=None)
    # A short interval is that of the delta method on any scale.
    found = fit.predict(new, stats.norm.cdf(0.001) - stats.norm.cdf(-0.001))[:3]
    estimate, low, high = delta_interval(means, fit, np.asarray).T
    assert_allclose(found.estimate, estimate, rtol=1e-9)
    assert_allclose((found.high - found.low) / 0.001, (high - low) / 1.959964, rtol=1e-5)


@pytest.mark.filterwarnings("ignore::DeprecationWarning:lifelines")
def test_weibull_on_rossis_recidivism():
    frame = load_rossi()[["week", "arrest", "fin", "age", "prio"]]
    peer = WeibullAFTFitter().fit(frame, "week", "arrest", fit_options={"ftol": 1e-15})
    order = [("lambda_", name) for name in ("Intercept", "fin", "age", "prio")]
    shape = np.exp(peer.params_["rho_", "Intercept"])
    errors = [*peer.standard_errors_[order], shape * peer.standard_errors_["rho_", "Intercept"]]
    # A time censored at 0 adds nothing.
    more = pd.concat([frame, frame[:1].assign(week=0, arrest=0)])
    fit = models.weibull("week ~ fin + age + prio", more, event="arrest")
    agree(fit, [*peer.params_[order], shape], errors, peer.log_likelihood_)
    covariates = frame[["fin", "age", "prio"]]
    assert_allclose(fit.predict(covariates), peer.predict_expectation(frame), rtol=1e-5)


def test_cluster_errors_on_grunfeld():
    frame, formula = load("grunfeld"), "invest ~ value + capital"
    groups = {"groups": frame.year.astype(int), "use_correction": False}
    peer = smf.ols(formula, frame).fit(cov_type="cluster", cov_kwds=groups)
    many = pd.concat([frame.assign(year=frame.year + 100 * k) for k in range(3)])
    fit = mle.models.linear(formula, many, clusters="year")
    assert fit.n_clusters == 60
    assert_allclose(fit.stderr["coef"], peer.bse * np.sqrt(60 / 59 / 3 * 659 / 657), rtol=1e-6)
