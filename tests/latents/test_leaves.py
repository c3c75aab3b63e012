"""Latent leaves, against Gaussian closed forms and Laplace's method written out densely."""

import pickle
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.scipy import stats
from numpy.testing import assert_allclose
from scipy import optimize, special
from scipy.stats import multivariate_normal

import mle_jax as mle
from tests.common import unwarned
from tests.optional import figure

N, normal = 80, stats.norm.logpdf
RNG, STEPS = np.random.default_rng(1), np.arange(N)
LAGS = abs(np.subtract.outer(STEPS, STEPS))
STATES = RNG.multivariate_normal(np.zeros(N), 0.8**LAGS)
Y, COUNTS = 2 + STATES + RNG.normal(0, 0.6, N), RNG.poisson(np.exp(2 + STATES / 2))


def start(**others):
    fixed = {"mean": 1.0, "sd": mle.positive(1.0), "noise": mle.positive(1.0)}
    return fixed | {"h": mle.latent(np.zeros(N))} | others


def prior(p, _=None):
    h = p["h"]
    return normal(h[0], 0, p["sd"]) + normal(h[1:], 0.8 * h[:-1], 0.6 * p["sd"]).sum()


def observed(p, row):
    return normal(row["y"], p["mean"] + p["h"][row["t"]], p["noise"])


def step(p, t):
    before = jnp.where(t > 0, 0.8 * p["h"][t - 1], 0)
    return normal(p["h"][t], before, jnp.where(t > 0, 0.6, 1) * p["sd"])


def together(p, y):
    return prior(p) + normal(y, p["mean"] + p["h"], p["noise"]).sum()


def dense_prior(p, _):
    return stats.multivariate_normal.logpdf(p["h"], jnp.zeros(N), p["sd"] ** 2 * 0.8**LAGS)


ROWS = {"y": Y, "t": STEPS}
SPELLINGS = {
    "terms": lambda: mle.fit_joint(
        {"y": mle.term(observed, ROWS), "h": mle.term(step, STEPS[::-1])}, start()
    ),
    "in each row": lambda: mle.fit(lambda p, r: observed(p, r) + step(p, r["t"]), ROWS, start()),
    "penalty": lambda: mle.fit(observed, ROWS, start(), penalty=lambda p: -prior(p)),
    "whole": lambda: mle.fit(mle.whole(together, n=N), Y, start()),
    "dense": lambda: mle.fit_joint(
        {"h": mle.term(mle.whole(dense_prior), None), "y": mle.term(observed, ROWS)}, start()
    ),
    "transformed before the lookup": lambda: mle.fit(
        lambda p, r: normal(r["y"], (jnp.eye(1) @ p["h"][None] + p["mean"])[0, r["t"]], p["noise"]),
        ROWS,
        start(),
        penalty=lambda p: -prior(p),
    ),
    "groups": lambda: mle.fit(
        mle.grouped(lambda p, rows, mask: jnp.sum(observed(p, rows), where=mask), by="g"),
        ROWS | {"g": (STEPS**0.5).astype(int)},
        start(),
        penalty=lambda p: -prior(p),
    ),
}
fitted = cache(lambda spelling="terms": SPELLINGS[spelling]())


def exact_loglik(values):
    mean, sd, noise = values
    return multivariate_normal.logpdf(Y, np.full(N, mean), sd**2 * 0.8**LAGS + noise**2 * np.eye(N))


def maximum(loglik, start):
    """The maximum and the covariance, by SciPy and second differences."""
    best = optimize.minimize(lambda v: -loglik(v), start, method="Nelder-Mead", tol=1e-9).x
    moves = 1e-3 * np.eye(len(best))
    corners = [(1, 1, 1), (1, -1, -1), (-1, 1, -1), (-1, -1, 1)]
    hessian = [
        [sum(sign * loglik(best + s * a + t * b) for s, t, sign in corners) / 4e-6 for a in moves]
        for b in moves
    ]
    return best, -np.linalg.inv(hessian)


exact = cache(lambda: maximum(exact_loglik, [2.0, 1.0, 0.6]))


def posterior(values):
    mean, sd, noise = values
    cov = np.linalg.inv(np.linalg.inv(sd**2 * 0.8**LAGS) + np.eye(N) / noise**2)
    return cov @ (Y - mean) / noise**2, cov


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_of_a_gaussian_series_has_its_closed_form(spelling):
    fit, (values, cov) = fitted(spelling), exact()
    assert (fit.names, fit.problems, fit.integration) == (("mean", "sd", "noise"), (), "exact")
    assert fit.penalty is None
    assert fit.n == (9 if spelling == "groups" else N)
    assert_allclose(fit.values, values, rtol=1e-5)
    assert_allclose(fit.cov, cov, rtol=2e-3, atol=1e-6)
    assert_allclose(fit.loglik, exact_loglik(values), rtol=1e-10)
    modes, given = posterior(values)
    assert_allclose(fit.effects("h"), np.c_[modes, np.sqrt(given.diagonal())], atol=1e-5)


def test_a_function_of_latent_values_has_the_error_of_modes_and_parameters():
    def levels(values):
        return values[0] + posterior(values)[0]

    values, cov = exact()
    slopes = optimize.approx_fprime(values, levels)
    want = posterior(values)[1] + slopes @ cov @ slopes.T
    derived = fitted().derive(lambda p: p["mean"] + p["h"])
    assert_allclose(derived.value, levels(values), atol=1e-5)
    assert_allclose(derived.cov, want, atol=2e-5)
    low = pickle.loads(pickle.dumps(derived)).confint().low
    assert_allclose(low, levels(values) - 1.959964 * np.sqrt(want.diagonal()), atol=1e-4)
    with pytest.raises(mle.InputError, match='only method="wald"'):
        derived.confint(method="profile")


def test_many_functions_have_the_errors_that_few_have(monkeypatch):
    def changes(p):
        return jnp.exp(jnp.diff(p["h"]) / p["sd"])

    want = fitted().derive(changes).stderr
    monkeypatch.setattr("mle_jax.latents.integrated.leaves.functions._MOST_ENTRIES", 100)
    assert_allclose(fitted().derive(changes).stderr, want, rtol=1e-9)
    with pytest.raises(mle.InputError, match="links directly"):
        fitted().derive(lambda p: p["h"] - p["h"].mean())


def test_a_profile_ends_where_the_exact_likelihood_has_fallen_by_the_cutoff():
    for end in fitted().confint("sd", method="profile"):
        rest = optimize.minimize(lambda v, sd=end: -exact_loglik([v[0], sd, v[1]]), [2, 0.6])
        assert_allclose(fitted().loglik + rest.fun, 1.920729, atol=1e-3)


def test_a_variance_of_zero_is_tested_on_its_edge():
    term = mle.term(lambda p, row: normal(row["y"], p["mean"], p["noise"]), ROWS)
    null = mle.fit_joint({"y": term}, {"mean": 1.0, "noise": mle.positive(1.0)})
    test = mle.lr_test(null, fitted())
    assert_allclose(test.statistic, 2 * (exact_loglik(exact()[0]) - null.loglik))
    assert "mixture" in test.reference


def test_states_that_do_not_vary_are_on_the_boundary():
    y = (-1.0) ** STEPS
    with unwarned():
        fit = mle.fit(mle.whole(together), y, start())
    assert [(p.kind, p.parameters) for p in fit.problems] == [("boundary", ("sd",))]
    assert_allclose(fit.params["noise"], 1, rtol=1e-6)


def test_counts_have_the_maximum_of_a_dense_laplace_approximation():
    def laplace(values):
        precision, h = np.linalg.inv(values[1] ** 2 * 0.8**LAGS), np.zeros(N)
        for _ in range(12):
            hessian = precision + np.diag(rates := np.exp(values[0] + h))
            h += np.linalg.solve(hessian, COUNTS - rates - precision @ h)
        logs = COUNTS * np.log(rates) - rates - special.gammaln(COUNTS + 1)
        ratio = np.linalg.slogdet(precision)[1] - np.linalg.slogdet(hessian)[1]
        return logs.sum() + (ratio - h @ precision @ h) / 2

    def counted(p, row):
        return stats.poisson.logpmf(row[0], jnp.exp(p["mean"] + p["h"][row[1]]))

    fit = mle.fit(counted, (COUNTS, STEPS), start(noise=mle.fixed(1)), penalty=lambda p: -prior(p))
    values, cov = maximum(laplace, [2.0, 0.5])
    assert (fit.problems, fit.integration) == ((), "laplace")
    assert_allclose(fit.values[:2], values, rtol=1e-5)
    assert_allclose(fit.cov[:2, :2], cov, rtol=2e-3)
    assert_allclose(fit.loglik, laplace(values), rtol=1e-10)


def test_the_reported_bias_of_laplaces_method_is_the_distance_to_quadrature():
    rng, g = np.random.default_rng(0), np.arange(900) // 3
    y = 1.0 * (rng.logistic(rng.normal(0, 2, 300)[g]) > 0)

    def rows(p, row):
        return stats.bernoulli.logpmf(row[0], jax.nn.sigmoid(p["sd"] * p["u"][row[1]]))

    nodes, weights = np.polynomial.hermite_e.hermegauss(80)
    ones = np.bincount(g, y)[:, None]

    def integrated(values):
        chances = special.expit(values[0] * nodes)
        return np.log(chances**ones * (1 - chances) ** (3 - ones) @ weights).sum()

    init = {"sd": mle.positive(1.0), "u": mle.latent(np.zeros(300))}
    with pytest.warns(mle.FitWarning, match="Laplace's method biases sd") as caught:
        fit = mle.fit(rows, (y, g), init, penalty=lambda p: -normal(p["u"]).sum())
    reported = float(str(caught[0].message).split("about ")[1].split()[0])
    assert_allclose(reported, (maximum(integrated, [2.0])[0] - fit.values) / fit.errors, rtol=0.3)


X = np.c_[np.ones(N), RNG.normal(size=(N, 19))]


def by_reml(columns, **options):
    init = {"coef": mle.latent(np.zeros(columns)), "sd": mle.positive(1.0)}
    data = {"y": Y, "x": X[:, :columns]}
    return mle.fit(lambda p, r: normal(r["y"], r["x"] @ p["coef"], p["sd"]), data, init, **options)


@pytest.mark.parametrize("columns", [3, 20])
def test_latent_coefficients_give_reml(columns):
    weights = 1 + STEPS % 3
    x, y = X[:, :columns].repeat(weights, axis=0), Y.repeat(weights)
    coef, (squares,), *_ = np.linalg.lstsq(x, y)
    names = [f"x{k}" for k in range(columns)]
    fit = by_reml(columns, freq_weights=weights, labels={"coef": names})
    assert_allclose(fit.params["sd"] ** 2, variance := squares / (len(y) - columns))
    assert_allclose(fit.params["coef"], coef, atol=1e-9)
    assert_allclose(fit.stderr["coef"] ** 2, variance * np.linalg.inv(x.T @ x).diagonal())
    assert list(fit.effects("coef").index) == names


def test_reml_of_different_designs_is_not_compared():
    with pytest.raises(mle.InputError, match="REML"):
        mle.compare(by_reml(3), by_reml(20))


def test_a_grid_that_is_read_whole_is_factored_as_a_band():
    side, rng = 12, np.random.default_rng(0)
    line = np.diff(np.eye(side), axis=0).T @ np.diff(np.eye(side), axis=0)
    precision = np.kron(line, np.eye(side)) + np.kron(np.eye(side), line) + np.eye(side**2)
    y = rng.normal(0, 2, (side, side))

    def field(p, y):
        squares = sum(jnp.sum(jnp.diff(p["h"], axis=k) ** 2) for k in (0, 1)) + jnp.sum(p["h"] ** 2)
        return normal(y, p["h"], p["noise"]).sum() - squares / 2

    fit = mle.fit(mle.whole(field), y, {"noise": mle.positive(1.0), "h": mle.latent(0 * y)})
    cov = np.linalg.inv(precision + np.eye(side**2) / fit.params["noise"] ** 2)
    assert_allclose(fit.stderr["h"].ravel() ** 2, cov.diagonal())
    assert fit.effects("h")["mode"].shape == (side, side)
    assert fit._handle.likelihood.terms[0].marginal.joint.layout.bandwidth == side


def test_a_saved_fit_keeps_its_latent_leaves(tmp_path):
    fitted().save(tmp_path / "fit.json")
    for copy in (mle.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fitted()))):
        assert copy.effects("h").equals(fitted().effects("h"))
        assert_allclose(copy.as_start(start())["h"].value, fitted().params["h"])
        assert_allclose(copy.derive(lambda p: 2 * p["sd"]).stderr, 2 * fitted().stderr["sd"])
        with pytest.raises(mle.InputError, match="loaded fit"):
            copy.derive(lambda p: p["h"][0])


def test_the_plot_has_the_modes_and_their_band():
    ax = fitted().plot_latent("h", x=-STEPS, ax=figure.Figure().subplots())
    modes, cov = posterior(exact()[0])
    assert_allclose(ax.lines[0].get_ydata(), modes[::-1], atol=1e-5)
    top = ax.collections[0].get_paths()[0].vertices[:, 1].max()
    assert_allclose(top, max(modes + 1.959964 * np.sqrt(cov.diagonal())), atol=1e-4)


def test_several_modes_are_reported():
    def squared(p, y):
        return normal(y, p["h"] ** 2, 0.1).sum() + normal(p["h"], 0.2, p["sd"]).sum()

    init = {"sd": mle.positive(1.0), "h": mle.latent(np.ones(N))}
    with pytest.warns(mle.FitWarning, match=r"several modes of h\["):
        mle.fit(mle.whole(squared), 0.5 + STATES**2, init)


def test_a_kink_beside_the_modes_is_reported():
    def kinked(p, y):
        return together(p, y) - 1e-3 * jnp.sum(abs(p["h"] - 0.123))

    with pytest.warns(mle.FitWarning, match="kink"):
        mle.fit(mle.whole(kinked), Y, start())


def walk(p, y):
    return (
        normal(jnp.diff(p["h"]), 0, p["sd"]).sum() + normal(y, p["mean"] + p["h"], p["noise"]).sum()
    )


def flags(p, row):
    return stats.bernoulli.logpmf(row[0], jax.nn.sigmoid(p["h"][row[1]] + p["mean"] * row[0].size))


REFUSED = {
    r"latent h\[80\] and h\[81\], so": lambda: mle.fit(
        observed, ROWS, start(h=mle.latent(np.zeros(82)))
    ),
    r"latent mean, h\[0\]": lambda: mle.fit(mle.whole(walk), Y, start(mean=mle.latent(0.0))),
    r"latent h\[1\], so": lambda: mle.fit(
        flags, (np.array([0, 1, 1, 1]), np.array([0, 0, 1, 1])), start(h=mle.latent(np.zeros(2)))
    ),
    "count that many times": lambda: mle.fit(lambda p, r: observed(p, r) + prior(p), ROWS, start()),
    "past the end of an array in row 79": lambda: mle.fit(
        observed, ROWS | {"t": STEPS + 1}, start(), penalty=lambda p: -prior(p)
    ),
    "ties 5,000 latent entries": lambda: mle.fit(
        mle.whole(lambda p, _: normal(jnp.cumsum(p["h"]), 0, p["sd"]).sum()),
        None,
        start(h=mle.latent(np.zeros(5000))),
    ),
    "takes no constraint": lambda: mle.latent(mle.positive(1.0)),
    "independent examples": lambda: mle.fit(observed, ROWS, start(), cov_type="robust"),
    "The bootstrap needs independent": lambda: fitted().bootstrap(),
    "cross_entropy needs": lambda: fitted().cross_entropy(ROWS, term="y"),
    "reads a latent leaf": lambda: fitted().wald_test(lambda p: p["h"][0]),
    "Leave out optimizer": lambda: mle.fit(observed, ROWS, start(), optimizer=optax.adam(0.1)),
    "not as a stream": lambda: mle.fit(observed, mle.stream(lambda: [ROWS]), start()),
    "h is latent": lambda: mle.solve(observed, ROWS, start()),
    "A formula takes random terms": lambda: mle.models.linear(
        "y ~ t", ROWS, init={"coef": mle.latent([0, 0])}
    ),
    "mle.mixed does not go": lambda: mle.fit(
        mle.mixed(lambda p, e, r: 0, {"t": ()}), ROWS, start()
    ),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_work_is_refused_with_its_reason(message):
    with pytest.raises(mle.InputError, match=message):
        REFUSED[message]()


def test_too_wide_a_band_is_refused(monkeypatch):
    monkeypatch.setattr("mle_jax.latents.integrated.leaves.joint._MOST_STEPS", 100)
    with pytest.raises(mle.InputError, match="80 latent entries are linked too widely"):
        SPELLINGS["whole"]()
