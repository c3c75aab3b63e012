"""Random terms in formulas, against statsmodels, closed forms and integrals on a grid."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import mle_jax as mle
from mle_jax import models
from mle_jax.formula.parsing.random_syntax import split
from mle_jax.inference import Quantities
from mle_jax.inference.intervals.scaling import Scaling
from tests.common import compilations, kinds, unwarned
from tests.optional import given, sm, st

GRID = np.linspace(-8, 8, 321)


def panel(groups=30, seed=0):
    rng = np.random.default_rng(seed)
    g = rng.permutation(np.repeat(np.arange(groups), rng.integers(2, 8, groups)))
    x, own = rng.normal(size=len(g)), rng.normal(size=(2, groups))[:, g]
    eta = 0.3 + 0.5 * x + own[0]
    return pd.DataFrame(
        {
            "g": g,
            "top": g // 5,
            "x": x,
            "y": rng.normal(eta + (0.4 * own[0] + 0.7 * own[1]) * x + np.cos(g // 5) * 2),
            "flag": eta + rng.logistic(size=len(g)) > 0,
            "successes": rng.binomial(6, special.expit(eta)),
            "count": rng.poisson(np.exp(eta) * rng.gamma(2, 0.5, len(g))),
            "time": np.exp(eta) * rng.weibull(2, len(g)),
            "grade": np.digitize(eta + rng.logistic(size=len(g)), [-0.5, 1]),
        }
    )


FRAME = panel()
SLOPES = "y ~ x + (1 + x | g)"


def integral(logs):
    """Of each row's log-density at each effect of the grid."""
    by_group = logs @ np.eye(30)[FRAME.g] + stats.norm.logpdf(GRID)[:, None]
    return special.logsumexp(by_group, axis=0, b=GRID[1] - GRID[0]).sum()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("reml", [False, True])
def test_correlated_slopes_agree_with_statsmodels(reml):
    fit = models.linear(SLOPES, FRAME, reml=reml)
    peer = sm.MixedLM.from_formula("y ~ x", FRAME, groups="g", re_formula="~x").fit(
        reml=reml, gtol=1e-9
    )
    sd = np.sqrt(np.diag(peer.cov_re))
    assert fit.names[2:5] == ("sd[Intercept | g]", "sd[x | g]", "cor[Intercept, x | g]")
    expected = [*peer.fe_params, *sd, peer.cov_re.iloc[0, 1] / sd.prod(), peer.scale**0.5]
    assert_allclose(fit.values, expected, rtol=1e-4)
    assert_allclose(fit.loglik, peer.llf, atol=1e-6)
    assert_allclose(fit.errors[:2], peer.bse_fe, rtol=0.01)
    effects = fit.effects("g")
    assert_allclose(effects["mode"], pd.DataFrame(peer.random_effects).T, atol=1e-3)
    assert_allclose(effects["sd"].loc[4] ** 2, np.diag(peer.random_effects_cov[4]), rtol=1e-3)
    assert_allclose(fit.predict(FRAME), peer.fittedvalues, atol=1e-3)


def test_nested_factors_agree_with_a_dense_covariance():
    # Labels that restart in each outer level.
    fit = models.linear("y ~ x + (1 | top/inner)", FRAME.assign(inner=FRAME.g % 5))
    same = [np.equal.outer(*[FRAME[name].to_numpy()] * 2) for name in ("top", "g")]

    def loss(t):
        cov = t[2] ** 2 * same[0] + t[3] ** 2 * same[1] + t[4] ** 2 * np.eye(len(FRAME))
        return -stats.multivariate_normal.logpdf(FRAME.y, t[0] + t[1] * FRAME.x, cov)

    assert_allclose(fit.loglik, -loss(fit.values))
    assert_allclose(optimize.approx_fprime(fit.values, loss, 1e-7) * fit.errors, 0, atol=1e-4)
    assert fit.effects("top:inner").index.names == ["top", "inner"]


def _ordinal(y, eta, p):
    cuts = np.r_[-np.inf, p["cuts"], np.inf]
    return np.log(special.expit(cuts[y + 1] - eta) - special.expit(cuts[y] - eta))


@pytest.mark.parametrize(
    ("model", "response", "options", "logpmf"),
    [
        ("logistic", "flag", {}, lambda y, eta, p: special.log_expit((2 * y - 1) * eta)),
        (
            "probit",
            "successes",
            {"trials": 6},
            lambda y, eta, p: stats.binom.logpmf(y, 6, special.ndtr(eta)),
        ),
        (
            "negative_binomial",
            "count",
            {},
            lambda y, eta, p: stats.nbinom.logpmf(
                y, 1 / p["dispersion"], 1 / (1 + p["dispersion"] * np.exp(eta))
            ),
        ),
        (
            "weibull",
            "time",
            {},
            lambda y, eta, p: stats.weibull_min.logpdf(y, p["shape"], 0, np.exp(eta)),
        ),
        ("ordinal", "grade", {}, _ordinal),
    ],
)
def test_the_default_is_the_maximum_of_the_integral(model, response, options, logpmf):
    fit = getattr(models, model)(f"{response} ~ x + (1 | g)", FRAME, **options)

    def loglik(values):
        p = {name: values[fit.locate(name)] for name in fit.params}
        eta = (
            np.polyval(p["coef"][::-1], FRAME.x)
            if model != "ordinal"
            else p["coef"] * FRAME.x.values
        )
        with np.errstate(all="ignore"):
            return integral(
                logpmf(FRAME[response].values, eta + p["sd"] * GRID[:, None], p).clip(-1e4)
            )

    assert_allclose(fit.loglik, loglik(fit.values), atol=1e-3)
    assert_allclose(optimize.approx_fprime(fit.values, loglik, 1e-7) * fit.errors, 0, atol=3e-3)


def test_two_levels_of_a_multinomial_are_logistic():
    first, second = (m("flag ~ x + (1 | g)", FRAME) for m in (models.logistic, models.multinomial))
    assert_allclose(first.values, second.values, rtol=1e-5)
    averaged = (fit.predict(FRAME, average="all") for fit in (first, second))
    assert_allclose(next(averaged), next(averaged).iloc[:, 1], atol=1e-3)


def test_trials_agree_with_statsmodels():
    fit = models.logistic("successes ~ x", FRAME.assign(n=6), trials="n")
    counts = np.c_[FRAME.successes, 6 - FRAME.successes]
    peer = sm.GLM(counts, sm.add_constant(FRAME.x), sm.families.Binomial()).fit()
    assert_allclose(
        [*fit.values, *fit.errors, fit.loglik], [*peer.params, *peer.bse, peer.llf], 1e-6
    )
    assert_allclose(fit.predict(FRAME[["x"]]), peer.fittedvalues, rtol=1e-6)


def test_new_levels_are_averaged_and_named():
    fit = models.poisson("count ~ x + (1 | g)", FRAME)
    new = pd.DataFrame({"x": [1.0, 1.0], "g": [3, 99]})
    with pytest.warns(mle.FitWarning, match=r"new levels of g \(row 1\)"):
        found = fit.predict(new)
    shifts = [fit.effects("g").loc[3, "mode"].item(), fit.params["sd"].item() ** 2 / 2]
    assert_allclose(found, np.exp(fit.params["coef"].sum() + np.array(shifts)), rtol=1e-9)
    assert found.equals(fit.predict(new, average="new"))
    mean = fit.derive(lambda p: p["coef"].sum() + p["sd"][0] ** 2 / 2)
    band = fit.predict(new[["x"]], 0.95, average="all").iloc[0]
    assert_allclose(np.log(band["high"] / band["low"]), np.diff(mean.confint()), rtol=0.05)


def test_a_variance_of_0_leaves_the_errors_of_least_squares():
    frame = FRAME.assign(y=FRAME.y - 0.9 * FRAME.groupby("g").y.transform("mean"))
    with pytest.warns(mle.FitWarning, match="variance of 0"):
        fit = models.linear("y ~ 1 + (1 | g)", frame)
    # The groups' means were shrunk, so they vary far less than any variance of 0 or more allows.
    assert kinds(fit) == {"boundary": ("sd[Intercept | g]",), "misspecified": ("coef[Intercept]",)}
    assert_allclose(fit.errors[::2], frame.y.std(ddof=0) / np.sqrt([fit.n, 2 * fit.n]), rtol=1e-4)
    low, high = fit.confint("sd[Intercept | g]", method="profile")
    assert low == 0 < high < fit.params["sigma"]


def test_laplaces_error_is_reported_where_it_matters():
    rng = np.random.default_rng(0)
    a, b = np.arange(800) // 2, rng.integers(8, size=800)
    y = rng.normal(0, 2.5, 400)[a] + rng.normal(size=8)[b] + rng.logistic(size=800) > 0
    with pytest.warns(mle.FitWarning, match="Laplace's method biases"):
        fit = models.logistic("y ~ (1 | a) + (1 | b)", {"a": a, "b": b, "y": y})
    assert "sd[Intercept | a]" in kinds(fit)["approximation"]
    assert not models.logistic("y ~ (1 | a) + (1 | b)", {"a": a, "b": b, "y": y}, nodes=1).problems


def test_each_new_variance_is_an_edge_of_the_test():
    plain, one, two = (models.linear(f, FRAME) for f in ("y ~ x", "y ~ x + (1 | g)", SLOPES))
    for null, full, dfs in [(one, two, [1, 2]), (plain, one, [1e-300, 1])]:
        expected = stats.chi2.sf(2 * (full.loglik - null.loglik), dfs).mean()
        assert_allclose(mle.lr_test(null, full).pvalue, expected)
    with pytest.raises(mle.InputError, match=r"lacks sd\[Intercept \| top\]"):
        mle.lr_test(models.linear("y ~ x + (1 | top)", FRAME), two)
    restricted = (models.linear(f, FRAME, reml=True) for f in ("y ~ 1 + (1 + x | g)", SLOPES))
    with pytest.raises(mle.InputError, match="REML"):
        mle.compare(*restricted)


@given(st.floats(-6, 6), st.floats(-2000, 2000), st.integers(0, 99))
def test_units_origins_and_labels_do_not_matter(decades, origin, seed):
    frame = FRAME.assign(
        x=(FRAME.x + origin) * 10**decades, g=[f"{g * seed % 7} {g}" for g in FRAME.g]
    )
    fits = [
        models.linear(SLOPES, each) for each in (FRAME, frame.sample(frac=1, random_state=seed))
    ]
    assert_allclose(*(fit.loglik for fit in fits), atol=1e-6)
    assert_allclose(fits[0].errors[1], fits[1].errors[1] * 10**decades, rtol=1e-3)


def test_rows_without_a_group_are_dropped_and_a_new_formula_compiles_nothing():
    frame = FRAME.assign(g=FRAME.g.astype("Int64").where(FRAME.index > 4))
    fit = models.linear(SLOPES, frame, missing="drop", devices="cpu")
    assert fit.n_dropped == 5
    assert_allclose(fit.loglik, models.linear(SLOPES, FRAME[5:]).loglik)
    with compilations() as compiled, unwarned():
        models.linear("y ~ x * flag + (1 + time | top)", FRAME, devices="cpu")
    assert not compiled


@pytest.mark.parametrize(
    ("formula", "fixed", "random"),
    [
        ("y ~ (1|g)", "y ~ 1", [("1", ("g",), True)]),
        ("y ~ 0 + x + (0 + x || a:b)", "y ~ 0 + x ", [("0 + x", ("a", "b"), False)]),
        (
            "y ~ (x | a/`b c`) - 1 | z",
            "y ~ 1 - 1 | z",
            [("x", ("a",), True), ("x", ("a", "b c"), True)],
        ),
        ("y ~ I(a | b) + (u + v):w", "y ~ I(a | b) + (u + v):w", []),
    ],
)
def test_random_terms_are_taken_out_of_the_formula(formula, fixed, random):
    assert split(formula) == (fixed, tuple((*term, 0) for term in random))


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x * (1 | g)", {}, "is added to the other terms"),
        ("y ~ (1 | g + top)", {}, "a term of its own"),
        ("y ~ (1 | nowhere)", {}, "nowhere"),
        ("y ~ (1 | g) + (x | g)", {}, "Intercept repeats"),
        ("y ~ (1 | g) + (1 | top:g)", {}, "divide the rows alike"),
        ("y ~ (1 | one)", {}, "one level"),
        ("y ~ (1 | x)", {}, "one row in each level"),
        ("y ~ x + (1 | g) + (1 | top)", {"nodes": 5}, "one grouping factor"),
        ("y ~ x + (1 | g) + (1 | grade)", {"cov_type": "robust"}, "link all rows"),
        ("y ~ x + I(2 * x) + (1 | g)", {"reml": True}, "combination of others"),
        ("y ~ x + (1 | g)", {"init": {"sd": mle.fixed([1.0])}}, "no constraint on sd"),
        ("y ~ x", {"reml": True}, "apply to a formula with random terms"),
    ],
)
def test_what_cannot_work_is_refused(formula, options, message):
    with pytest.raises(mle.InputError, match=message):
        models.linear(formula, FRAME.assign(one=1), **options)


def test_crossed_factors_past_the_limit_are_refused():
    rows = np.arange(30_000)
    frame = {"a": rows % 10_007, "b": rows % 10_009, "y": np.cos(rows)}
    with pytest.raises(mle.InputError, match="may have 10,000 effects"):
        models.linear("y ~ (1 | a) + (1 | b)", frame)


@pytest.mark.parametrize("excess", [-1e-3, -1e-5, 1e-3, 1e-2])
def test_a_variance_that_is_almost_0_is_no_other_problem(excess):
    y = np.random.default_rng(0).normal(size=(10, 4))
    means = y.mean(axis=1, keepdims=True)
    within = y.var(axis=1, ddof=1).mean()
    y += means * (np.sqrt(within * (1 + excess) / (4 * means.var())) - 1)
    with unwarned():
        fit = models.linear("y ~ (1 | g)", {"y": y.ravel(), "g": np.arange(40) // 4})
    assert list(kinds(fit)) == ["boundary"] * (excess < 0)
    assert_allclose(fit.params["sd"], (within * max(excess, 0) / 4) ** 0.5, atol=2e-3)
    assert_allclose(fit.errors[0], (within * (1 + max(excess, 0)) / 40) ** 0.5, rtol=1e-3)


def test_the_interval_of_a_balanced_variance_is_from_a_chi_squared():
    rng = np.random.default_rng(0)
    y = rng.normal(size=(8, 1)) + rng.normal(0, 0.1, (8, 5))
    fit = models.linear("y ~ (1 | g)", {"y": y.ravel(), "g": np.arange(40) // 5})
    expected = np.sqrt(8 * y.mean(axis=1).var() / stats.chi2.ppf([0.975, 0.025], 7))
    assert_allclose(np.ravel(fit.confint("sd")), expected, rtol=0.01)


@pytest.mark.parametrize("seed", [741, 937, 3092, 4944, 4003, 5091])
def test_the_higher_of_two_maxima_in_a_variance_is_found(seed):
    rng = np.random.default_rng(seed)
    groups = rng.integers(3, 7)
    g = np.repeat(np.arange(groups), rng.choice([1, 2, 3, 15], groups))
    x = rng.normal(size=len(g)) + 2 * rng.normal(size=groups)[g]
    z = x if seed % 2 else np.ones(len(g))
    y = x + rng.choice([0, 0.5, 1.5]) * rng.normal(size=groups)[g] * z + rng.normal(size=len(g))

    def profile(ratio):
        shape = np.eye(len(g)) + ratio**2 * np.outer(z, z) * (g == g[:, None])
        return sm.GLS(y, sm.add_constant(x), shape).fit().llf

    logliks = np.array([profile(ratio) for ratio in [0, *np.geomspace(0.01, 30, 120)]])
    assert (np.diff(np.sign(np.diff(logliks, prepend=-np.inf))) < 0).sum() > 1
    with unwarned():
        fit = models.linear("y ~ x + (0 + z | g)", {"g": g, "x": x, "y": y, "z": z})
    assert_allclose(fit.loglik, logliks.max(), atol=5e-3)


@pytest.mark.parametrize("seed", [4, 6])
def test_a_singular_fit_does_not_depend_on_the_origin_of_a_slope(seed):
    rng, g = np.random.default_rng(seed), np.arange(20).repeat(6)
    x = rng.normal(size=120)
    y = x + rng.normal(size=20)[g] + rng.normal(size=120)
    with unwarned():
        centred, moved = (models.linear(SLOPES, {"g": g, "x": x + by, "y": y}) for by in (0, 2000))
    assert kinds(moved) == kinds(centred) == {"boundary": ("cor[Intercept, x | g]",)}
    assert_allclose(moved.loglik, centred.loglik, atol=1e-7)
    assert_allclose(moved.errors[[1, 3]], centred.errors[[1, 3]], rtol=1e-3)


def test_reml_refuses_a_factor_that_is_both_fixed_and_random():
    with pytest.raises(mle.InputError, match="each level of top its own Intercept"):
        models.linear("y ~ x + C(top) + (1 | top)", FRAME, reml=True)


@pytest.mark.parametrize("label", [int, lambda k: (k, "a")])
def test_levels_keep_their_labels(label):
    fit = models.linear("y ~ x + (1 | g)", FRAME.assign(g=FRAME.g.map(label)))
    assert repr(fit.effects("g").index.tolist()) == repr(list(map(label, range(30))))


def test_a_contour_scales_each_quantity_by_its_own_degrees_of_freedom():
    fit = models.linear("y ~ x + (1 | g)", FRAME)
    scaling = Scaling.of(fit, fit._handle_for(""), Quantities.entries(fit, np.array([1, 2])))
    departures = np.array([[1, 1], [1, -1]]) * fit.errors[1:3]
    along, across = scaling.statistics(np.ones(2), departures)
    assert_allclose(along, across)


@pytest.mark.parametrize("reml", [False, True])
def test_held_out_rows_have_their_normal_density_given_the_fitted_rows(reml):
    rng, rows = np.random.default_rng(5), np.arange(400)
    frame = pd.DataFrame(
        {"g": rows // 20, "h": rows % 7, "k": rows % 18, "x": rng.normal(3, 1, 400)}
    )
    lines = rng.normal(size=(20, 2))[frame["g"]]
    noise = rng.normal(size=7)[frame["h"]] + rng.normal(size=400)
    frame["y"] = lines[:, 0] + lines[:, 1] * frame["x"] + noise
    is_new = (frame["g"] > 17) | (rows % 11 == 0)
    old = frame[~is_new]
    fit = mle.models.linear("y ~ x + C(k) + (1 | h) + (x | g)", old, reml=reml)
    (sd, level, slope), (cor,), sigma = (fit.params[key] for key in ("sd", "cor", "sigma"))

    def joint(part):
        g, h, x = (part[name].to_numpy() for name in "ghx")
        by_line = level**2 + cor * level * slope * (x[:, None] + x) + slope**2 * np.outer(x, x)
        cov = by_line * (g[:, None] == g) + sd**2 * (h[:, None] == h) + sigma**2 * np.eye(len(x))
        mean = np.c_[np.ones(len(x)), x, np.eye(18)[part["k"]][:, 1:]] @ fit.params["coef"]
        return stats.multivariate_normal(mean, cov).logpdf(part["y"])

    expected = (joint(old) - joint(frame)) / is_new.sum()
    np.testing.assert_allclose(fit.cross_entropy(frame[is_new]), expected)
    gaps = frame.assign(x=frame["x"].where(is_new))
    np.testing.assert_allclose(fit.cross_entropy(gaps, missing="drop"), expected)
    with pytest.raises(mle.InputError, match="type that it had in the fit"):
        fit.cross_entropy(frame[is_new].astype({"g": str}))
