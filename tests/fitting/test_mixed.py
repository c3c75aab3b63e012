"""`mle.mixed`, against closed forms and integrals on a grid."""

import pickle

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.scipy import stats
from numpy.testing import assert_allclose
from scipy import optimize, special
from scipy import stats as sp

import mle_jax as mle
from tests.common import kinds, unwarned
from tests.optional import figure, mixed, scoring

GROUPS, ROWS = 12, 5
RNG = np.random.default_rng(0)
Y = RNG.normal(3, 1.5, (GROUPS, 1)) + RNG.normal(size=(GROUPS, ROWS))
FRAME = pd.DataFrame({"g": np.repeat(list("abcdefghijkl"), ROWS), "y": Y.ravel()})
INIT = {"mean": 0.0, "sd": mle.positive(1.0), "sigma": mle.positive(1.0)}
WITHIN, BETWEEN = Y.var(axis=1, ddof=1).mean(), ROWS * Y.mean(axis=1).var()


def one_way(p, effects, row):
    return stats.norm.logpdf(row["y"], p["mean"] + p["sd"] * effects["g"], p["sigma"])


MODEL = mle.mixed(one_way, {"g": ()})


@pytest.fixture(scope="module")
def fit():
    return mle.fit(MODEL, FRAME, INIT)


def test_a_balanced_design_has_its_closed_form(fit):
    variance = (BETWEEN - WITHIN) / ROWS
    assert_allclose(fit.values, [Y.mean(), variance**0.5, WITHIN**0.5], rtol=1e-7)
    assert_allclose(fit.stderr["mean"], (BETWEEN / Y.size) ** 0.5, rtol=1e-4)
    joint = sp.multivariate_normal(np.full(ROWS, Y.mean()), variance + WITHIN * np.eye(ROWS))
    assert_allclose(fit.loglik, joint.logpdf(Y).sum())
    assert (fit.n, fit.integration) == (Y.size, "exact")
    effects, reliability = fit.effects("g"), 1 - WITHIN / BETWEEN
    assert list(effects.index) == list("abcdefghijkl")
    assert_allclose(
        effects["mode"], reliability * (Y.mean(axis=1) - Y.mean()) / variance**0.5, 1e-6
    )
    assert_allclose(effects["sd"], (1 - reliability) ** 0.5, rtol=1e-6)


def test_every_interval_of_the_mean_is_near_the_exact_t_interval(fit):
    exact = sp.ttest_1samp(Y.mean(axis=1), 2.0)
    found = [fit.confint("mean", method=method) for method in ("wald", "profile")]
    for ends in (*found, fit.derive(lambda p: p["mean"]).confint()):
        assert_allclose(np.diff(ends), np.diff(exact.confidence_interval()), rtol=0.01)
    assert_allclose(fit.wald_test({"mean": 2.0}).pvalue, exact.pvalue, rtol=0.1)


def test_robust_errors_and_the_bootstrap_take_whole_groups(fit):
    means = Y.mean(axis=1)
    robust = mle.fit(MODEL, FRAME, INIT, cov_type="robust")
    assert_allclose(robust.stderr["mean"], sp.sem(means), rtol=1e-4)
    refits, rng = fit.bootstrap(10, seed=3), np.random.default_rng(3)
    assert refits.kind == "groups"
    expected = [means[rng.integers(GROUPS, size=GROUPS)].mean() for _ in range(10)]
    assert_allclose(refits.values[:, 0], expected, rtol=1e-6)


def test_weights_count_rows_of_a_group_and_the_order_of_rows_is_free():
    counts = np.arange(len(FRAME)) % 3
    repeated = FRAME.loc[FRAME.index.repeat(counts)].sample(frac=1, random_state=0)
    weighted, plain = (
        mle.fit(MODEL, FRAME, INIT, freq_weights=counts),
        mle.fit(MODEL, repeated, INIT),
    )
    assert_allclose([weighted.loglik, weighted.n], [plain.loglik, plain.n])
    assert_allclose(weighted.confint(), plain.confint(), rtol=1e-4)


def test_a_variance_of_0_is_on_the_edge_of_the_test(fit):
    null = mle.fit(MODEL, FRAME, INIT | {"sd": mle.fixed(0.0)})
    assert_allclose(null.loglik, sp.norm.logpdf(Y, Y.mean(), Y.std()).sum())
    assert_allclose(
        mle.lr_test(null, fit).pvalue, sp.chi2.sf(2 * (fit.loglik - null.loglik), 1) / 2
    )


def test_a_penalty_and_another_term_join_in():
    def prior(p, x):
        return stats.norm.logpdf(x, p["mean"], 0.5)

    init = {"mean": 0.0, "sd": mle.fixed(1.0), "sigma": mle.fixed(1.0)}
    terms = {"groups": mle.term(MODEL, FRAME), "outside": mle.term(prior, np.zeros(1))}
    weight = GROUPS / (1 + 1 / ROWS)
    for fit in (
        mle.fit_joint(terms, init),
        mle.fit(MODEL, FRAME, init, penalty=lambda p: 2 * p["mean"] ** 2),
    ):
        assert_allclose(fit.params["mean"], Y.mean() * weight / (weight + 4), rtol=1e-7)
        assert_allclose(fit.stderr["mean"], (weight + 4) ** -0.5, rtol=1e-5)


def test_effects_and_intervals_survive_storing(fit, tmp_path):
    fit.save(tmp_path / "fit.json")
    for stored in (mle.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        assert stored.effects("g").equals(fit.effects("g"))
        assert repr(stored) == repr(fit)


def test_a_caterpillar_ranks_the_levels(fit):
    ax = fit.plot_caterpillar("g", ax=figure.Figure().subplots())
    ranked = np.array(list("abcdefghijkl"))[np.argsort(Y.mean(axis=1))]
    assert [label.get_text() for label in ax.get_yticklabels()] == list(ranked)


def test_a_nonlinear_effect_is_integrated_to_a_thousandth_of_an_error():
    rng, grid, time = np.random.default_rng(1), np.linspace(-8, 8, 801), np.array([0.5, 2.0])
    y = np.exp(-np.exp(rng.normal(-0.5, 0.8, (40, 1))) * time) + rng.normal(0, 0.15, (40, 2))

    def decay(p, effects, row):
        rate = jnp.exp(p["log_rate"] + p["sd"] * effects["unit"])
        return stats.norm.logpdf(row["y"], jnp.exp(-rate * row["time"]), 0.15)

    def loss(t):
        curves = np.exp(-np.exp(t[0] + t[1] * grid)[:, None, None] * time)
        joint = sp.norm.logpdf(y, curves, 0.15).sum(axis=2).T + sp.norm.logpdf(grid)
        return -special.logsumexp(joint, axis=1, b=0.02).sum()

    data = {"unit": np.arange(40).repeat(2), "time": np.tile(time, 40), "y": y.ravel()}
    fit = mle.fit(mle.mixed(decay, {"unit": ()}), data, {"log_rate": 0.0, "sd": mle.positive(1.0)})
    best = optimize.minimize(loss, [-0.5, 0.8], method="Nelder-Mead", tol=1e-8)
    assert_allclose((fit.values - best.x) / fit.errors, 0, atol=2e-3)
    assert_allclose(fit.loglik, -best.fun, atol=1e-3)
    assert "Gauss-Hermite" in repr(fit)


@pytest.mark.slow
@pytest.mark.parametrize("family", range(8))
def test_random_problems_get_scipys_answer_or_their_edge(family):
    assert scoring.judge(scoring.draw(mixed.FAMILIES[family], 1)) == ("right", "")


def test_a_level_at_a_saddle_is_named():
    def squared(p, effects, row):
        return stats.norm.logpdf(row["y"], p * effects["g"] ** 2)

    frame = FRAME.assign(y=np.where(FRAME.g == "c", 5.0, -1.0))
    with pytest.raises(mle.InputError, match="effects of g 'c' came to a point that is not a max"):
        mle.fit(mle.mixed(squared, {"g": ()}), frame, 1.0)


@pytest.mark.parametrize(
    "log_density",
    [
        lambda p, e, row: stats.norm.logpdf(row["y"], p + e["g"] + (e["g"] > 1)),
        lambda p, e, row: stats.laplace.logpdf(row["y"], p + e["g"]),
    ],
)
def test_a_jump_or_a_kink_is_not_taken_for_a_quadratic(log_density):
    with pytest.raises(mle.InputError, match="must be smooth in the effects"):
        mle.fit(mle.mixed(log_density, {"g": ()}), FRAME, 2.0)


def test_a_level_with_two_modes_is_named():
    def heavy_tailed(p, effects, row):
        return -jnp.log1p(((row["y"] - p - 3 * effects["g"]) / 0.3) ** 2)

    y = np.random.default_rng(0).normal(0, 0.1, 40) + np.r_[-3, -3, 3.2, 3.2, np.zeros(36)]
    with unwarned():
        fit = mle.fit(mle.mixed(heavy_tailed, {"g": ()}, 1), {"g": np.arange(40) // 4, "y": y}, 0.0)
    assert kinds(fit) == {"approximation": ()}
    assert "effects of g 0 have several modes" in fit.problems[0].message


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mle.mixed(one_way, ["g"]), "must map each grouping column"),
        (lambda: mle.mixed(one_way, {"g": 0}), "must have a shape"),
        (lambda: mle.mixed(one_way, {"g": 17}), "may have 16 random effects"),
        (lambda: mle.mixed(one_way, {"g": ()}, nodes=0), "nodes must be"),
        (lambda: mle.fit(mle.mixed(one_way, {"h": ()}), FRAME, INIT), "'h' names no column"),
        (lambda: mle.fit(mle.mixed(one_way, {"g": (), "y": ()}), FRAME, INIT), "effects of y"),
        (lambda: mle.fit(MODEL, FRAME.assign(g=None), INIT), "g is missing"),
        (lambda: mle.fit(MODEL, FRAME, INIT, sampling_weights=np.ones(60)), "sampling_weights"),
        (lambda: mle.fit(MODEL, FRAME, INIT, clusters=np.arange(60)), "lie in one cluster"),
        (lambda: mle.fit(MODEL, FRAME, INIT, max_steps=3), "Leave out max_steps"),
        (lambda: mle.fit(MODEL, mle.stream(lambda: iter([FRAME])), INIT), "in memory"),
        (lambda: mle.solve(MODEL, {"g": np.arange(3), "y": np.ones(3)}, INIT), "and not here"),
        (lambda: mle.fit(MODEL, FRAME, INIT).log_density(FRAME), "no density of their own"),
        (lambda: mle.fit(MODEL, FRAME, INIT).bootstrap(sample=lambda k, p: 0), "effects, row"),
    ],
)
def test_what_cannot_work_is_refused(call, message):
    with pytest.raises(mle.InputError, match=message):
        call()


@pytest.mark.slow
def test_a_variance_that_starts_near_zero_is_not_taken_for_a_flat_one():
    for seed in (84003, 84018):
        assert scoring.judge(scoring.draw(mixed.no_variance_between_groups, seed)) == ("right", "")


def test_indices_and_casts_are_checked_as_in_any_fit():
    rng = np.random.default_rng(0)
    data = {"g": np.arange(60) // 6, "k": np.arange(60) % 3, "y": rng.normal(size=60)}
    init = {"sd": mle.positive(np.ones(2))}

    def fitted(shift):
        def log_density(p, effects, row):
            return stats.norm.logpdf(row["y"], shift(p["sd"], effects["g"], row["k"]))

        return mle.fit(mle.mixed(log_density, {"g": ()}), data, init)

    with pytest.raises(mle.InputError, match="past the end of an array in rows 2, 5"):
        fitted(lambda sd, effect, k: sd[k] * effect)
    with pytest.raises(mle.InputError, match="less than float64"):
        fitted(lambda sd, effect, k: sd[0] * effect.astype(np.float32))
    with pytest.raises(mle.InputError, match="less than float64"):
        fitted(lambda sd, effect, k: sd[0].astype(np.float32) * effect)


def test_held_out_rows_have_their_normal_density_given_the_fitted_rows(fit):
    new = pd.DataFrame({"g": list("zacczy"), "y": [2.0, 3.0, 1.0, 4.0, 2.5, 6.0]})
    mean, sd, sigma = fit.values

    def joint(frame):
        g = frame["g"].to_numpy(str)
        cov = sd**2 * (g[:, None] == g) + sigma**2 * np.eye(len(g))
        return sp.multivariate_normal(np.full(len(g), mean), cov).logpdf(frame["y"])

    assert_allclose(fit.cross_entropy(new), (joint(FRAME) - joint(pd.concat([FRAME, new]))) / 6)
    twice = fit.cross_entropy(pd.concat([new, new]))
    assert_allclose(fit.cross_entropy(new, freq_weights=np.full(6, 2)), twice)
