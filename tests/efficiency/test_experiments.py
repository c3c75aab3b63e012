"""Bounds, designs and studies of terms, expected counts, penalties and what is integrated out."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.scipy import stats
from numpy.testing import assert_allclose
from scipy import integrate, special

import mle_jax as mle
from mle_jax.efficiency import cramer_rao, fisher_information, integers, optimal_design, study

LINE = (-np.inf, np.inf)
SIGNAL, BACKGROUND, TAU = 12.0, 30.0, 3.0
COUNTS = {"s": mle.positive(SIGNAL), "b": mle.positive(BACKGROUND)}


def on(params, count):
    return stats.poisson.logpmf(count, params["s"] + params["b"])


def off(params, count):
    return stats.poisson.logpmf(count, TAU * params["b"])


COUNT_SAMPLERS = {
    "on": lambda key, params: jax.random.poisson(key, params["s"] + params["b"]),
    "off": lambda key, params: jax.random.poisson(key, TAU * params["b"]),
}
# The estimates are n_on - n_off / tau and n_off / tau.
COUNT_COV = np.diag([SIGNAL + BACKGROUND, 0]) + BACKGROUND / TAU * np.array([[1, -1], [-1, 1]])


def counting_fit():
    terms = {"on": mle.term(on, np.array([42])), "off": mle.term(off, np.array([90]))}
    return mle.fit_joint(terms, {"s": mle.positive(1.0), "b": mle.positive(1.0)})


def test_a_counting_experiment_with_a_control_region_has_its_closed_form():
    terms = {"on": mle.term(on, None), "off": mle.term(off, None)}
    exact = cramer_rao(terms, None, COUNTS, support=integers(0))
    assert (exact.n, exact.unit) == (1, "experiment")
    assert_allclose(exact.cov, COUNT_COV, rtol=1e-6)
    drawn = cramer_rao(terms, COUNT_SAMPLERS, COUNTS, n=4, tolerance=0.02)
    assert_allclose(4 * drawn.cov, COUNT_COV, rtol=0.03)
    assert 0 < drawn.variance_se["s"] < 0.01 * drawn.variance["s"]
    information = fisher_information(terms, None, COUNTS, support=integers(0))
    assert_allclose(information.matrix, np.linalg.inv(COUNT_COV), rtol=1e-6)


def test_without_the_control_region_the_signal_is_not_determined():
    bound = cramer_rao({"on": mle.term(on, None)}, None, COUNTS, support=integers(0))
    assert bound.variance["s"] == np.inf and "singular" in bound.reason


def test_a_joint_fit_plans_at_its_estimates_or_at_other_values():
    fit = counting_fit()
    assert_allclose(fit.cramer_rao(support=integers(0)).cov, COUNT_COV, rtol=1e-5)
    other = fit.cramer_rao(support=integers(0), params={"s": 2.0})
    assert_allclose(other.variance["s"], 2 + BACKGROUND + BACKGROUND / TAU, rtol=1e-5)
    longer = fit.cramer_rao({"off": np.zeros(5)}, support=integers(0))
    assert_allclose(longer.variance["b"], BACKGROUND / TAU / 5, rtol=1e-5)


def test_a_study_of_terms_repeats_the_experiment():
    def subtraction(data):
        return {"s": data["on"].mean() - data["off"].mean() / TAU}

    table = (
        counting_fit()
        .study(
            [4, 16],
            1000,
            sample=COUNT_SAMPLERS,
            support=integers(0),
            estimators={"by hand": subtraction},
        )
        .to_frame()
    )
    ours, theirs = (
        table.query(f"parameter == 's' and estimator == '{k}'") for k in ("mle", "by hand")
    )
    assert_allclose(ours["bound"], COUNT_COV[0, 0] / np.array([4, 16]), rtol=1e-5)
    assert_allclose(ours["mse"], theirs["mse"], rtol=0.01)
    assert (abs(ours["mse"] - ours["bound"]) < 4 * ours["mse_se"]).all()


def events(params, x):
    return jnp.log(params["n"]) + stats.expon.logpdf(x, 0, params["life"])


def draw_event(key, params):
    return params["life"] * jax.random.exponential(key)


@pytest.mark.parametrize(
    "how", [{"sample": draw_event, "tolerance": 0.02}, {"support": (0, np.inf)}]
)
def test_an_expected_count_adds_the_information_in_the_number_of_events(how):
    params = {"n": mle.positive(200.0), "life": mle.positive(3.0)}
    bound = cramer_rao(
        events, params=params, expected_count=lambda p: p["n"], **{"sample": None} | how
    )
    assert_allclose(
        bound.cov, np.diag([200, 9 / 200]), rtol=0.03 if bound.draws else 1e-6, atol=0.02
    )
    assert bound.variance["n"] == pytest.approx(200, rel=1e-6)


@pytest.mark.slow
def test_a_study_of_events_scales_their_expected_count():
    x = np.random.default_rng(0).exponential(3, 100)
    init = {"n": mle.positive(50.0), "life": mle.positive(1.0)}
    fit = mle.fit(events, x, init, expected_count=lambda p: p["n"])
    table = fit.study([1, 3], 600, sample=draw_event, support=(0, np.inf)).to_frame()
    assert_allclose(table.query("parameter == 'n'")["bound"], [100, 100 / 3], rtol=1e-5)
    assert (abs(table["mse"] - table["bound"]) < 4 * table["mse_se"]).all()


def unit_normal(mean, y):
    return stats.norm.logpdf(y, mean)


@pytest.mark.parametrize("truth", [2.0, mle.positive(2.0)])
def test_a_penalty_counts_as_a_measurement_whatever_the_constraint(truth):
    bound = cramer_rao(unit_normal, None, truth, 10, support=LINE, penalty=lambda m: 3 * m**2 / 2)
    assert bound.variance == pytest.approx(1 / 13, rel=1e-6) and "and a penalty" in repr(bound)
    with pytest.raises(mle.InputError, match="does not fall as 1 / n"):
        bound.examples_needed(0.1)


def test_a_study_fits_with_the_penalty():
    def draw(key, mean):
        return mean + jax.random.normal(key)

    result = study(unit_normal, draw, 2.0, [10, 30], 1000, support=LINE, penalty=lambda m: 5 * m**2)
    table = result.to_frame()
    assert_allclose(table["bound"], [1 / 20, 1 / 40], rtol=1e-6)
    assert_allclose(table["bias"], [-1, -0.5], atol=0.02)


def one_way(params, effects, row):
    return stats.norm.logpdf(
        row["y"], params["mean"] + params["sd"] * effects["g"], params["sigma"]
    )


def draw_one_way(key, params, effects, row):
    noise = params["sigma"] * jax.random.normal(key)
    return {"y": params["mean"] + params["sd"] * effects["g"] + noise}


def one_way_variances(groups, size, sd, sigma):
    """The bounds on the mean, sd and sigma of a balanced design (Searle and others, 1992)."""
    between, within = sigma**2 + size * sd**2, 2 * sigma**4 / (groups * (size - 1))
    of_variance = (2 * between**2 / groups + within) / size**2
    return [between / (groups * size), of_variance / (2 * sd) ** 2, within / (2 * sigma) ** 2]


ONE_WAY = {"mean": 1.0, "sd": mle.positive(0.7), "sigma": mle.positive(1.5)}


def test_a_balanced_one_way_model_has_its_closed_form():
    design = pd.DataFrame({"g": np.repeat(list("abcdefghijkl"), 5)})
    bound = cramer_rao(mle.mixed(one_way, {"g": ()}), draw_one_way, ONE_WAY, covariates=design)
    assert (bound.n, bound.unit) == (12, "group")
    assert_allclose(np.diag(bound.cov), one_way_variances(12, 5, 0.7, 1.5), rtol=1e-3)
    assert bound.examples_needed({"mean": 0.1})["mean"] == np.ceil(
        (1.5**2 / 5 + 0.7**2) / 0.01 - 0.05
    )


def test_a_sampler_with_other_effects_than_the_density_is_reported():
    def wider(key, params, effects, row):
        return draw_one_way(key, params, {"g": 1.2 * effects["g"]}, row)

    design = {"g": np.arange(12).repeat(5)}
    bound = cramer_rao(mle.mixed(one_way, {"g": ()}), wider, ONE_WAY, covariates=design)
    assert not bound.applies and np.isnan(bound.cov).all()


def clustered(groups=12, size=5, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"g": np.arange(groups).repeat(size), "x": rng.normal(size=groups * size)})
    frame["arm"] = frame["g"] % 2
    effects = rng.normal(size=groups)[frame["g"]]
    frame["flag"] = rng.random(len(frame)) < special.expit(effects)
    return frame.assign(y=effects + frame["arm"] + rng.normal(size=len(frame)))


@pytest.mark.parametrize("reml", [False, True])
def test_a_formula_plans_how_many_clusters_a_trial_needs(reml):
    fit = mle.models.linear("y ~ arm + (1 | g)", clustered(), reml=reml)
    sd, sigma = fit.params["sd"][0], fit.params["sigma"]
    design = {"g": np.repeat(["treated", "control"], 20), "arm": np.repeat([1, 0], 20)}
    bound = fit.cramer_rao(design, n=30, params={"arm": 0.5})
    mean, *others = one_way_variances(30, 20, sd, sigma)
    assert_allclose(np.diag(bound.cov), [2 * mean, 4 * mean, *others], rtol=5e-3)
    needed = 4 * (sd**2 + sigma**2 / 20) * (1.959964 + 0.841621) ** 2 / 0.5**2
    assert abs(bound.examples_for_power(0.8)["coef"][1] - needed) < 1.5


def test_random_slopes_give_the_coefficients_the_covariance_of_generalized_least_squares():
    frame = clustered(40, 6).sample(frac=0.8, random_state=0)
    frame["y"] += np.random.default_rng(1).normal(size=40)[frame["g"]] * frame["x"]
    fit = mle.models.linear("y ~ x + (1 + x | g)", frame.assign(x=frame["x"] + 3))
    sds, cor = fit.params["sd"], fit.params["cor"][0]
    between, information = np.outer(sds, sds) * np.array([[1, cor], [cor, 1]]), 0
    for _, rows in frame.groupby("g"):
        x = np.column_stack([np.ones(len(rows)), rows["x"] + 3])
        total = x @ between @ x.T + fit.params["sigma"] ** 2 * np.eye(len(rows))
        information += x.T @ np.linalg.solve(total, x)
    assert_allclose(fit.cramer_rao().cov[:2, :2], np.linalg.inv(information), rtol=2e-3)


def test_a_logistic_random_intercept_has_the_information_of_its_exact_likelihood():
    fit = mle.models.logistic("flag ~ 1 + (1 | g)", clustered(60, 4))
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)

    def chances(point):
        p, k = special.expit(point[0] + point[1] * nodes), np.arange(5)[:, None]
        return special.comb(4, k) * p**k * (1 - p) ** (4 - k) @ weights / weights.sum()

    slopes = np.array([chances(fit.values + h) - chances(fit.values - h) for h in 1e-5 * np.eye(2)])
    information = 60 * (slopes / 2e-5 / chances(fit.values)) @ slopes.T / 2e-5
    bound = fit.cramer_rao(tolerance=0.03)
    assert_allclose(np.diag(bound.cov), np.diag(np.linalg.inv(information)), rtol=0.05)


def test_crossed_effects_are_one_experiment():
    rng = np.random.default_rng(3)
    frame = pd.DataFrame({"a": np.arange(10).repeat(8), "b": np.tile(np.arange(8), 10)})
    frame["y"] = (
        rng.normal(size=10)[frame["a"]] + rng.normal(size=8)[frame["b"]] + rng.normal(size=80)
    )
    fit = mle.models.linear("y ~ 1 + (1 | a) + (1 | b)", frame)
    bound, variances = fit.cramer_rao(), np.append(fit.params["sd"], fit.params["sigma"]) ** 2
    assert (bound.n, bound.unit) == (1, "experiment")
    assert bound.cov[0, 0] == pytest.approx(variances @ [1 / 10, 1 / 8, 1 / 80], rel=2e-3)
    with pytest.raises(mle.InputError, match="crossed effects"):
        fit.optimal_design(frame)


def test_a_study_with_random_effects_counts_groups():
    def grand_mean(data):
        assert len(np.unique(data["g"])) == 30
        return {"mean": data["y"].mean()}

    model, design = mle.mixed(one_way, {"g": ()}), {"g": np.arange(4).repeat(8)}
    result = study(model, draw_one_way, ONE_WAY, 30, 40, {"plain": grand_mean}, covariates=design)
    table = result.to_frame().query("parameter == 'mean'")
    assert_allclose(table["bound"], one_way_variances(30, 8, 0.7, 1.5)[0], rtol=1e-3)
    assert_allclose(*table["mse"], rtol=1e-4)
    assert abs(table["mse"].iloc[0] - table["bound"].iloc[0]) < 4 * table["mse_se"].iloc[0]


def test_the_best_clusters_are_found_among_candidates():
    fit = mle.models.linear("y ~ arm + (1 | g)", clustered())
    candidates = pd.DataFrame({"g": np.repeat(list("zyxw"), [2, 9, 9, 2])})
    candidates["arm"] = candidates["g"].isin(["z", "y"]).astype(int)
    best = fit.optimal_design(candidates, function=lambda p: p["coef"][1])
    assert_allclose(best.weights, [0, 0.5, 0.5, 0], atol=0.01)
    assert best.to_frame()["g"].tolist() == ["y", "x"]


@pytest.mark.slow
def test_latent_leaves_give_the_bound_of_the_same_random_effects():
    groups = np.arange(12).repeat(5)

    def observed(params, row):
        return stats.norm.logpdf(row["y"], params["mean"] + params["u"][row["g"]], params["sigma"])

    def prior(params, _):
        return stats.norm.logpdf(params["u"], 0, params["sd"]).sum()

    def draw(key, params, data):
        first, second = jax.random.split(key)
        means = params["mean"] + params["sd"] * jax.random.normal(first, (12,))[data["rows"]["g"]]
        return {"rows": {"y": means + params["sigma"] * jax.random.normal(second, (60,))}}

    terms = {"rows": mle.term(observed, {"g": groups}), "prior": mle.term(mle.whole(prior), None)}
    init = ONE_WAY | {"u": mle.latent(np.zeros(12))}
    bound = cramer_rao(terms, draw, init)
    assert_allclose(np.diag(bound.cov), one_way_variances(12, 5, 0.7, 1.5), rtol=2e-3)

    fit = mle.fit_joint(terms | {"rows": mle.term(observed, clustered())}, init)
    wanted = one_way_variances(12, 5, fit.params["sd"], fit.params["sigma"])
    table = fit.study(replicates=20, sample=draw).to_frame()
    assert_allclose(table["bound"], wanted, rtol=2e-3)
    assert np.isfinite(fit.bootstrap(5, draw).values[:, 0]).all()
    with pytest.raises(mle.InputError, match="one design"):
        fit.study(2, 20, sample=draw)


def choices(cases, sets=60):
    rng = np.random.default_rng(2)
    frame = pd.DataFrame({"set": np.arange(sets).repeat(4), "x": rng.normal(size=4 * sets)})
    frame = frame.drop(index=[3, 7]).sample(frac=1, random_state=0)
    utility = frame["x"] + rng.gumbel(size=len(frame))
    return frame.assign(y=utility.groupby(frame["set"]).rank(ascending=False) <= cases)


@pytest.mark.parametrize("cases", [1, 2])
@pytest.mark.slow
def test_the_bound_of_choice_sets_is_their_observed_covariance(cases):
    # The Hessian of a conditional logit does not depend on which rows are the cases.
    fit = mle.models.conditional_logit("y ~ x", choices(cases), by="set")
    bound = fit.cramer_rao(tolerance=0.02)
    assert (bound.n, bound.unit) == (60, "group")
    assert_allclose(bound.cov, fit.cov, rtol=0.03)


@pytest.mark.slow
def test_choice_sets_have_designs_and_studies():
    fit = mle.models.conditional_logit("y ~ x", choices(1), by="set")
    gaps = np.array([0.5, 2.4, 8]) / fit.values[0]
    pairs = {"set": np.repeat([0, 1, 2], 2), "x": np.column_stack([0 * gaps, gaps]).ravel()}
    # A pair is most informative where the gap in utility is 2.4.
    best = fit.optimal_design(pairs)
    assert_allclose(best.weights, [0, 1, 0], atol=1e-3)
    assert best.to_frame().columns.tolist() == ["set", "weight"]
    (row,) = fit.study(400, 300, tolerance=0.05).to_frame().itertuples()
    assert abs(row.mse - row.bound) < 4 * row.mse_se


def test_censoring_costs_an_exponential_rate_the_share_of_its_events():
    rng = np.random.default_rng(0)
    times = rng.exponential(2, 80)
    frame = pd.DataFrame({"t": times.clip(max=3), "died": times < 3})
    fit = mle.models.weibull("t ~ 1", frame, event="died", init={"shape": mle.fixed(1.0)})
    design, mean = pd.DataFrame({"end": [1.0, 4.0, np.inf]}), np.exp(fit.values[0])
    bound = fit.cramer_rao(design, n=300, censor="end", tolerance=0.02)
    events = 100 * -np.expm1(-design["end"] / mean).sum()
    assert bound.cov[0, 0] == pytest.approx(1 / events, rel=0.03)
    (row,) = fit.study(300, 400, design, censor="end", tolerance=0.05).to_frame().itertuples()
    assert abs(row.mse - 1 / events) < 4 * row.mse_se
    assert_allclose(fit.optimal_design(design, censor="end").weights, [0, 0, 1], atol=1e-3)
    with pytest.raises(mle.InputError, match="censor is -1 in row 1"):
        fit.cramer_rao(design, censor=[1, -1, 2])


def test_a_pilot_without_censoring_plans_a_censored_study_with_late_entry():
    frame = {"t": np.random.default_rng(1).lognormal(size=50), "start": np.zeros(50)}
    fit = mle.models.lognormal("t ~ 1", frame, entry="start", init={"sigma": mle.fixed(1.0)})
    low, high = np.log([0.5, 2.0]) - fit.values[0]
    density = lambda z: np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)  # noqa: E731
    hazard = lambda z: density(z) / special.ndtr(-z)  # noqa: E731
    exact = integrate.quad(lambda z: (z - hazard(low)) ** 2 * density(z), low, high)[0]
    information = (exact + (hazard(high) - hazard(low)) ** 2 * special.ndtr(-high)) / special.ndtr(
        -low
    )
    bound = fit.cramer_rao({"start": [0.5]}, censor=2.0, tolerance=0.02)
    assert bound.cov[0, 0] == pytest.approx(1 / information, rel=0.03)


def test_a_design_allows_for_what_another_term_already_knows():
    def line(params, row):
        return stats.norm.logpdf(row["y"], params["a"] + params["b"] * row["x"])

    terms = {"new": mle.term(line, None), "old": mle.term(line, {"x": np.zeros(20)})}
    asked = terms, {"a": 0.0, "b": 1.0}, {"new": {"x": [0.0, 0.5, 1.0]}}
    # With 20 runs at 0 in hand, 30 of 40 new ones at 1 make the two ends equal.
    best = optimal_design(*asked, support=LINE, outcome="y", n=40)
    assert best.runs(40).tolist() == [10, 0, 30]
    with pytest.raises(mle.InputError, match="number of runs as n="):
        optimal_design(*asked, support=LINE, outcome="y")


def test_groups_of_several_sizes_take_the_sampler_of_the_bootstrap():
    def panel(mean, rows, mask):
        return jnp.sum(stats.norm.logpdf(rows["y"], mean), where=mask)

    def draw(key, mean, rows, mask):
        return {"y": mean + jax.random.normal(key, mask.shape)}

    def pooled(data):
        assert np.bincount(data["id"]).tolist() == [1, 2, 7] * 2
        return data["y"].mean()

    model, design = mle.grouped(panel, "id"), {"id": np.repeat([5, 6, 7], [1, 2, 7])}
    table = study(
        model, draw, 0.0, 6, 50, {"pooled": pooled}, covariates=design, tolerance=0.02
    ).to_frame()
    assert_allclose(table["bound"], 1 / 20, rtol=0.03)
    assert_allclose(*table["mse"], rtol=1e-6)


def test_a_long_series_and_a_whole_function_have_the_bound_of_an_autoregression():
    def step(slope, last, y):
        return y, stats.norm.logpdf(y, slope * last)

    def draw(key, slope, rows, mask=None):
        def advance(last, noise):
            return (slope * last + noise,) * 2

        return jax.lax.scan(advance, 0.0, jax.random.normal(key, rows.shape))[1]

    def total(slope, y):
        return stats.norm.logpdf(y[1:], slope * y[:-1]).sum() + stats.norm.logpdf(y[0])

    information = np.sum((1 - 0.36 ** np.arange(2000)) / (1 - 0.36))
    for model in (mle.sequential(step, lambda slope: 0.0), mle.whole(total)):
        fit = mle.fit(model, np.random.default_rng(0).normal(size=2000), 0.0)
        bound = fit.cramer_rao(sample=draw, params={"params": 0.6})
        assert bound.n == 1 and bound.variance == pytest.approx(1 / information, rel=0.03)
        assert not fit.cramer_rao(sample=lambda k, s, y, mask=None: draw(k, s + 0.1, y)).applies


def test_the_design_of_a_whole_function_may_lack_its_outcome():
    def total(slope, data):
        return stats.norm.logpdf(data["y"], slope * data["x"]).sum()

    def draw(key, slope, data):
        return {"y": slope * data["x"] + jax.random.normal(key, data["x"].shape)}

    for design in ({"x": np.arange(4.0)}, pd.DataFrame({"x": range(4)})):
        bound = cramer_rao(mle.whole(total), draw, 1.0, covariates=design)
        assert bound.variance == pytest.approx(1 / 14)


def test_a_formula_study_takes_a_start_of_plain_numbers():
    fit = mle.models.linear("y ~ x", clustered())
    given, default = (
        fit.study(replicates=20, init=init).to_frame()
        for init in ({"coef": np.zeros(2), "sigma": 2.0}, None)
    )
    assert_allclose(given["mse"], default["mse"], rtol=1e-5)


def test_a_plan_refuses_a_function_that_has_changed_since_the_fit():
    scale = [1.0]

    def regression(slope, row):
        return stats.norm.logpdf(row["y"], slope * row["x"], scale[0])

    fit = mle.fit(regression, {"y": np.array([1.0, 3]), "x": np.array([1.0, 2])}, 0.0)
    asked = {"support": LINE, "outcome": "y"}
    assert fit.cramer_rao({"x": [3.0]}, **asked).variance == pytest.approx(1 / 9)
    scale[0] = 2.0
    assert fit.cramer_rao(**asked).variance == pytest.approx(1 / 5)
    with pytest.raises(mle.InputError, match="has changed since"):
        fit.cramer_rao({"x": [3.0]}, **asked)


def test_a_study_of_firths_fit_has_its_penalty():
    frame = {"y": [0, 0, 0, 1, 0, 0]}
    fit = mle.models.logistic("y ~ 1", frame, penalty="firth")
    (row,) = fit.study(replicates=30).to_frame().itertuples()
    assert row.failed == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.cramer_rao(), "how the data arise"),
        (lambda fit: fit.cramer_rao(sample=COUNT_SAMPLERS["on"]), "a sampler for each"),
        (
            lambda fit: fit.cramer_rao(support=integers(0), params={"s": -1}),
            "inside its constraint",
        ),
        (lambda fit: fit.cramer_rao({"of": [1]}, support=integers(0)), "frame names 'of'"),
        (lambda fit: pickle.loads(pickle.dumps(fit)).cramer_rao(support=integers(0)), "loaded fit"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(mle.InputError, match=message):
        call(counting_fit())
