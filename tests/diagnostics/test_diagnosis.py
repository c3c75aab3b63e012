import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats as jstats
from scipy import stats
from scipy.special import polygamma

import mle_jax as mle
from tests.common import (
    NORMAL_START,
    assert_is_normal_fit,
    kinds,
    logistic,
    normal,
    regression,
    sample,
    unwarned,
    zeros,
)
from tests.optional import broken, healthy, multimodal, rough, scoring, sm

Y = sample()


FAMILIES = healthy.FAMILIES + multimodal.FAMILIES + broken.FAMILIES + rough.FAMILIES


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES, ids=lambda f: f.__name__)
def test_random_problems_get_scipys_answer_or_the_right_problem(family):
    for seed in (100, 101):
        assert scoring.judge(scoring.draw(family, seed)) == ("right", "")


def test_problems_warn_and_spare_the_other_parameters():
    with pytest.warns(mle.FitWarning, match="unidentified.*drift") as caught:
        fit = mle.fit(normal, Y, NORMAL_START | {"drift": 0.5})
    assert caught[0].filename == __file__
    assert kinds(fit) == {"unidentified": ("drift",)}
    np.testing.assert_allclose(fit.errors, [Y.std() / 10, Y.std() / 200**0.5, np.nan], rtol=1e-6)


def test_several_problems_at_once_on_large_data():
    data = regression(logistic, 200_000, 6)
    x, exposed = data["x"], np.arange(200_000) < 30
    x[:, 4], x[:, 5], data["y"][exposed] = 2 * x[:, 3], exposed, 1
    with unwarned():
        fit = mle.fit(logistic, data, zeros(6))
    assert kinds(fit) == {"no_maximum": ("coef[5]",), "unidentified": ("coef[3]", "coef[4]")}
    assert not fit.converged
    expected = sm.Logit(data["y"][30:], x[30:, :4]).fit(disp=0)
    np.testing.assert_allclose(fit.values[:3], expected.params[:3], rtol=1e-6)
    np.testing.assert_allclose(fit.errors[:3], expected.bse[:3], rtol=1e-4)


def test_a_laplace_location_between_two_rows_is_a_kink():
    with unwarned():
        fit = mle.fit(lambda p, y: jstats.laplace.logpdf(y, p["mean"], p["sd"]), Y, NORMAL_START)
    assert kinds(fit) == {"non_smooth": ("mean",)}
    assert np.sort(Y)[49] <= fit.params["mean"] <= np.sort(Y)[50]


def with_rule(slope):
    @jax.custom_vjp
    def square(x):
        return x**2

    square.defvjp(lambda x: (x**2, x), lambda x, g: (slope(x) * g,))
    return square


def looped_square(x):
    return jax.lax.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, s[1] * x), (0, 1.0))[1]


def square_on_the_host(x):
    # The callback runs in a thread of JAX's, which may not have 64-bit types switched on.
    return x**2 + 0 * jax.pure_callback(
        lambda x: np.zeros(x.shape, np.float32),
        jax.ShapeDtypeStruct((), np.float32),
        x,
        vmap_method="expand_dims",
    )


SQUARES = {
    "a right custom_vjp": with_rule(lambda x: 2 * x),
    "a gradient too large": with_rule(lambda x: 3 * x),
    "a gradient too small": with_rule(lambda x: x),
    "a biased gradient": with_rule(lambda x: 2 * x + 0.05),
    "no second derivative": with_rule(lambda x: 2 * jax.lax.stop_gradient(x)),
    "a NaN in the unused branch": lambda x: jnp.where(x > 0, jnp.sqrt(x) ** 4, x**2),
    "a while loop": looped_square,
    "a callback": square_on_the_host,
}


@pytest.mark.parametrize("fault", SQUARES)
def test_faulty_derivatives_give_the_right_fit(fault):
    def log_density(p, y):
        z = (y - p["mean"]) / p["sd"]
        return -SQUARES[fault](z) / 2 - jnp.log(p["sd"] * (2 * np.pi) ** 0.5)

    assert_is_normal_fit(mle.fit(log_density, Y, NORMAL_START), Y, rtol=1e-6)


def test_a_beta_maximum_at_a_tie():
    y = np.random.default_rng(0).beta(3, 3, 100)
    y = np.r_[y, 1 - y]
    init = {"a": mle.positive(1.0), "b": mle.positive(1.0)}
    fit = mle.fit(lambda p, y: jstats.beta.logpdf(y, p["a"], p["b"]), y, init)
    a = stats.beta.fit(y, floc=0, fscale=1)[0]
    information = 200 * (polygamma(1, a) * np.eye(2) - polygamma(1, 2 * a))
    np.testing.assert_allclose(fit.values, a, rtol=1e-6)
    np.testing.assert_allclose(fit.cov, np.linalg.inv(information), rtol=1e-4)


def test_impossible_rows_are_named():
    y = np.where(np.isin(np.arange(100), [17, 64]), -1, abs(Y))
    with pytest.raises(mle.InputError, match="2 of 100, such as rows 17 and 64"):
        mle.fit(lambda p, y: jstats.expon.logpdf(y, scale=p), y, mle.positive(1.0))


LOOKUPS = {
    "a scalar": lambda table, i: table[i],
    "a vector": lambda table, i: table[jnp.stack([i, 0])][0],
    "a scan": lambda table, i: jax.lax.scan(lambda c, j: (c + table[j], None), 0.0, i[None])[0],
}


@pytest.mark.parametrize("form", LOOKUPS)
def test_an_index_past_the_end_names_its_row(form):
    codes = np.where(np.arange(100) == 42, 3, np.arange(100) % 3)
    with pytest.raises(mle.InputError, match="row 42"):
        mle.fit(lambda p, r: -((r[1] - LOOKUPS[form](p, r[0])) ** 2), (codes, Y), np.zeros(3))


def test_an_index_that_where_masks_is_no_error():
    codes = np.arange(100) % 4
    fit = mle.fit(
        lambda p, r: -((r[1] - jnp.where(r[0] < 3, p[r[0]], 0)) ** 2), (codes, Y), np.zeros(3)
    )
    np.testing.assert_allclose(fit.params, [Y[code::4].mean() for code in range(3)])


@pytest.mark.parametrize("start", [-50.0, -0.3, 0.3, 7.0, 50.0])
def test_a_free_scale_keeps_the_sign_of_its_start(start):
    fit = mle.fit(normal, Y, {"mean": -1.0, "sd": start})
    np.testing.assert_allclose(fit.values, [Y.mean(), np.sign(start) * Y.std()])


def test_more_starts_from_one_outside_the_support():
    fit = mle.fit(lambda p, y: jstats.expon.logpdf(y, scale=p), abs(Y), -1.0, starts=3)
    assert np.isclose(fit.params, abs(Y).mean())


def test_more_starts_find_the_higher_maximum_and_list_both():
    y = np.r_[np.full(3, -5.0), np.full(5, 5.0)] + np.linspace(-0.1, 0.1, 8)
    grid = np.linspace(-6, 6, 120_001)
    heights = stats.cauchy.logpdf(y[:, None], grid).sum(axis=0)
    fit = mle.fit(lambda p, y: jstats.cauchy.logpdf(y, p), y, -5.0, starts=30)
    assert np.isclose(fit.params, grid[heights.argmax()], atol=1e-4)
    expected = [heights.max(), heights[grid < 0].max()]
    np.testing.assert_allclose([maximum.loglik for maximum in fit.maxima], expected, atol=1e-6)
    assert sum(maximum.count for maximum in fit.maxima) == 30


def test_a_wrong_rule_that_leaves_the_estimate_right_does_not_spoil_its_error():
    square = with_rule(lambda x: x)
    assert np.isclose(mle.fit(lambda p, y: -square(y - p) / 2, Y, 0.0).stderr, 0.1, rtol=1e-4)


def test_what_moves_with_a_kink_loses_its_error():
    def log_density(p, y):
        z, q = y - p["mode"], p["skew"]
        return jnp.log(q * (1 - q)) - jnp.maximum(q * z, (q - 1) * z)

    y = np.random.default_rng(0).laplace(0, 2, 1001)
    with unwarned():
        fit = mle.fit(log_density, y, {"mode": 1.0, "skew": mle.bounded(0.4, 0, 1)})
    assert kinds(fit) == {"non_smooth": ("mode", "skew")}


UNBOUNDED = {
    "a density infinite at its end point": (
        lambda p, y: mle.dist.genpareto.logpdf(y, 0.0, p["scale"], p["culprit"]),
        stats.genpareto.rvs(-1.3, size=100, random_state=0),
        {"scale": mle.positive(1.0), "culprit": 0.1},
    ),
    "a perfect correlation": (
        lambda p, y: jstats.norm.logpdf(y, p["culprit"] * y, jnp.sqrt(1 - p["culprit"] ** 2)),
        Y,
        {"culprit": mle.bounded(0.0, -1, 1)},
    ),
    "a rate with no constraint": (lambda p, y: y - p["culprit"], np.zeros(3), {"culprit": 1.0}),
    "a scale on the log scale": (
        lambda p, y: jstats.norm.logpdf(y, p["mean"], jnp.exp(p["culprit"])),
        np.full(50, 0.3),
        {"mean": 0.0, "culprit": 0.0},
    ),
    "a lognormal that tends to the normal": (
        lambda p, y: mle.dist.lognormal.logpdf(y - p["culprit"], p["mu"], p["sigma"]),
        -np.random.default_rng(0).gamma(5, size=100),
        {"culprit": -20.0, "mu": 1.0, "sigma": mle.positive(1.0)},
    ),
    "a ratio of two that grow": (
        lambda p, x: -((x + x**2 / 50 - p["top"] * x / (p["culprit"] + x)) ** 2),
        np.linspace(0.1, 5, 40),
        {"top": 1.0, "culprit": 1.0},
    ),
    "a saturation curve through convex data": (
        lambda p, x: -((x + x**2 / 50 - p["top"] * x / (p["culprit"] + x)) ** 2),
        np.linspace(0.1, 5, 40),
        {"top": mle.positive(1.0), "culprit": 1.0},
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", UNBOUNDED)
def test_a_likelihood_without_a_maximum_is_not_converged(case):
    with unwarned():
        fit = mle.fit(*UNBOUNDED[case])
    assert not fit.converged
    assert "culprit" in kinds(fit)["no_maximum"]


@pytest.mark.parametrize("limits", [(-1e6, 1e6), (-1e20, 1e20), (-1e12, np.inf), (-1e300, 1e300)])
def test_distant_limits_cost_no_digits(limits):
    y = Y * 1e-9
    fit = mle.fit(normal, y, NORMAL_START | {"mean": mle.bounded(0.0, *limits)})
    assert_is_normal_fit(fit, y)
    for method in ("wald", "profile"):
        np.testing.assert_allclose(
            fit.confint("mean", method=method),
            y.mean() + y.std() * np.array([-0.196, 0.196]),
            rtol=2e-3,
        )


def test_the_vertex_of_a_simplex_is_a_boundary():
    with unwarned():
        fit = mle.fit(lambda p, k: jnp.log(p[k]), np.zeros(50, int), mle.simplex(np.ones(4) / 4))
    assert kinds(fit) == {"boundary": fit.names}


@pytest.mark.parametrize("excess", np.geomspace(3e-5, 1e-2, 12))
def test_a_maximum_all_but_on_an_edge_is_healthy_or_on_it(excess):
    y = Y / Y.std() * np.sqrt(1 + excess)
    with unwarned():
        fit = mle.fit(
            healthy.variance_component_density, y, {"mean": 0.0, "excess": mle.positive(1.0)}
        )
    assert kinds(fit) in ({}, {"boundary": ("excess",)})
    assert abs(fit.params["excess"] - excess) < 5e-4


@pytest.mark.parametrize(
    ("family", "seed"),
    [
        pytest.param(rough.frontier, 8, id="a nearly level edge of the support"),
        pytest.param(rough.frontier, 30, id="a narrow corner of the support"),
        pytest.param(rough.uniform, 200, id="a wall that bends across the way back"),
        pytest.param(broken.no_overdispersion, 416, id="rounding makes a staircase"),
        pytest.param(healthy.small_variance_component, 31216, id="a low peak beside a plateau"),
        pytest.param(healthy.multivariate_normal, 403, id="a wild step looks like a collapse"),
    ],
)
def test_awkward_draws_get_the_outside_answer(family, seed):
    assert scoring.judge(scoring.draw(family, seed)) == ("right", "")


def test_a_start_on_the_wall_still_fits_the_other_parameters():
    def shifted(params, y):
        return jstats.expon.logpdf(y, params["loc"], params["scale"])

    with unwarned():
        fit = mle.fit(shifted, Y, {"loc": Y.min(), "scale": mle.positive(1.0)})
    assert kinds(fit) == {"boundary": ("loc",)}
    np.testing.assert_allclose(fit.values, [Y.min(), Y.mean() - Y.min()], rtol=1e-7)


def test_a_wall_and_a_kink_are_both_named():
    def both(params, row):
        return jstats.uniform.logpdf(row[0], 0, params["top"]) - abs(row[1] - params["median"])

    u, y = np.random.default_rng(0).random(99), Y[:99]
    with unwarned():
        fit = mle.fit(both, (u, y), {"top": mle.positive(3.0), "median": 1.0})
    assert kinds(fit) == {"boundary": ("top",), "non_smooth": ("median",)}
    np.testing.assert_allclose(fit.values, [u.max(), np.median(y)], rtol=1e-6)


def test_curved_walls_meet_at_the_smallest_enclosing_circle():
    def disc(params, x):
        is_inside = ((x - params["centre"]) ** 2).sum() <= params["radius"] ** 2
        return jnp.where(is_inside, -2 * jnp.log(params["radius"]), -jnp.inf)

    angles = np.array([0.3, 2.2, 4.4])
    rim = 3 * np.column_stack([np.cos(angles), np.sin(angles)])
    points = np.vstack([rim, np.random.default_rng(0).uniform(-2, 2, (100, 2))]) + np.array([5, -2])
    with unwarned():
        fit = mle.fit(disc, points, {"centre": np.zeros(2), "radius": mle.positive(20.0)})
    assert kinds(fit) == {"boundary": ("centre[0]", "centre[1]", "radius")}
    np.testing.assert_allclose(fit.values, [5, -2, 3], atol=1e-6)


@pytest.mark.parametrize("spread", [1e3, 1e5])
@pytest.mark.parametrize(
    ("density", "cost_below", "kind"),
    [(jstats.expon, None, "boundary"), (jstats.laplace, 1, "non_smooth")],
)
def test_walls_and_kinks_are_reached_with_a_timestamp(density, cost_below, kind, spread):
    rng = np.random.default_rng(2)
    z = rng.normal(size=101)
    y, plain = 1 + 2 * z + rng.laplace(size=101), np.column_stack([np.ones(101), z])
    line = rough.least_absolute(plain, y, 1, cost_below)
    with unwarned():
        fit = mle.fit(
            lambda p, row: density.logpdf(row[1], row[0] @ p["coef"], p["scale"]),
            (plain @ [[1, 1.7e9], [0, spread]], y),
            {"coef": np.zeros(2), "scale": mle.positive(1.0)},
        )
    assert kinds(fit) == {kind: ("coef[0]", "coef[1]")}
    expected = [line[1] / spread, abs(y - plain @ line).mean()]
    np.testing.assert_allclose(fit.values[1:], expected, rtol=1e-5)


def test_a_wrong_derivative_at_the_start_and_at_the_maximum_does_no_harm():
    distributions = pytest.importorskip("numpyro.distributions")
    fit = mle.fit(
        lambda b, y: distributions.Bernoulli(logits=b).log_prob(y), np.arange(300) % 2, 0.0
    )
    np.testing.assert_allclose([fit.params, fit.stderr], [0, np.sqrt(4 / 300)], atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("levels", [100, 320], ids=["by Newton", "after L-BFGS"])
def test_separated_levels_are_found_together(levels):
    level = np.arange(levels).repeat(5)
    y = np.random.default_rng(0).random(len(level)) < 0.25
    with unwarned():
        fit = mle.fit(
            lambda p, r: jax.nn.log_sigmoid((2 * r[1] - 1) * p[r[0]]), (level, y), np.zeros(levels)
        )
    shares = np.bincount(level, y) / 5
    varies = shares % 1 > 0
    assert kinds(fit) == {"no_maximum": tuple(np.array(fit.names)[~varies])}
    np.testing.assert_allclose(fit.errors[varies] ** -2, 5 * (shares * (1 - shares))[varies], 1e-5)
    assert fit.passes < 300


def test_an_unused_covariance_is_unidentified():
    init = {"mean": 0.0, "cov": mle.positive_definite(np.eye(2))}
    with unwarned():
        fit = mle.fit(lambda p, y: -((y - p["mean"]) ** 2) / 2, np.array([0.0, 1, 2, 1]), init)
    assert np.isclose(fit.params["mean"], 1) and np.isclose(fit.stderr["mean"], 0.5)
    assert [problem.kind for problem in fit.problems] == ["unidentified"]
