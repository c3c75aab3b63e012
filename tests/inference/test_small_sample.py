"""The small-sample rule, against exact tests and against its definition in the space of rows."""

import pickle
import tracemalloc

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.stats
from jax.scipy import stats
from numpy.testing import assert_allclose

import mle_jax as mle
from benchmarks.workloads import garch
from mle_jax.models import linear, poisson
from tests.optional import given, st

LINE = {"a": 0.0, "b": 0.0, "s": mle.positive(1.0)}
ERRORS = [{"cov_type": "robust"}, {"clusters": "g"}]


def line(p, row):
    return stats.norm.logpdf(row["y"], p["a"] + p["b"] * row["x"], p["s"])


def uneven(seed=0, clusters=12, most=20):
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(clusters), rng.integers(3, most, clusters))
    frame = pd.DataFrame({"g": g, "x": rng.lognormal(size=len(g)), "w": 1.0 * (g < 3)})
    y = rng.normal(size=len(g)) + rng.normal(size=clusters)[g]
    return frame.assign(y=y, t=rng.integers(5, size=len(g)), f=rng.integers(1, 4, len(g)))


def hansen(x, y, units, contrast):
    """The adjusted error and df of Hansen (2024), from least squares without each unit."""
    whole = contrast @ np.linalg.pinv(x)
    changes = np.tile(-whole, (units.max() + 1, 1))
    for unit, change in enumerate(changes):
        change[units != unit] += contrast @ np.linalg.pinv(x[units != unit])
    products = changes @ changes.T
    variance = ((changes @ y) ** 2).sum() * (whole @ whole) / products.trace()
    return np.sqrt(variance), products.trace() ** 2 / (products**2).sum()


def adjusted(fit, name=None):
    table = fit.to_frame()[["adjusted_stderr", "df"]]
    return table.to_numpy() if name is None else table.loc[name].to_numpy()


@pytest.mark.parametrize("how", ERRORS)
@pytest.mark.parametrize("others", [0, 10])
def test_least_squares_gets_the_jackknife_of_refits(how, others):
    frame = uneven(most=8)
    extra = np.random.default_rng(1).normal(size=(others, len(frame)))
    frame = frame.assign(**{f"z{k}": column for k, column in enumerate(extra)})
    names = ["x", "w", *(f"z{k}" for k in range(others))]
    fit = linear(f"y ~ {' + '.join(names)}", frame, **how)
    x, y = np.column_stack([np.ones(len(frame)), frame[names]]), frame.y.to_numpy()
    units = frame.g.to_numpy() if "clusters" in how else np.arange(len(frame))
    assert_allclose(adjusted(fit)[:-1], [hansen(x, y, units, c) for c in np.eye(x.shape[1])], 1e-4)
    error, df = hansen(x, y, units, np.ones(x.shape[1]))
    _, low, high = fit.predict({name: [1.0] for name in names}, level=0.95).iloc[0]
    assert_allclose((high - low) / 2, error * scipy.stats.t.ppf(0.975, df), 0.1 if others else 1e-6)


@pytest.mark.parametrize("coding", ["Treatment()", "Sum", "Helmert", "Poly"])
def test_a_contrast_has_its_own_df_however_many_rare_levels_are_coded(coding, tmp_path):
    site = np.repeat(np.arange(17), [2] * 15 + [40] * 2)
    rng, g = np.random.default_rng(0), np.arange(len(site)).repeat(3)
    y = rng.normal(size=len(site))[g] + rng.normal(size=len(g))
    fit = linear(f"y ~ C(site, {coding})", {"y": y, "site": site[g], "g": g}, clusters="g")
    fit.save(tmp_path / "fit.json")
    x = np.eye(17)[site[g]]
    error, df = np.transpose([hansen(x, y, g, contrast) for contrast in np.eye(17)])
    for each in (fit, mle.load(tmp_path / "fit.json")):
        means = each.predict({"site": range(17)}, level=0.95)
        assert_allclose((means.high - means.low) / 2, error * scipy.stats.t.ppf(0.975, df), 0.01)


@pytest.mark.parametrize("clusters", [2, 6, 29, 30, 50, 200])
def test_balanced_clusters_get_the_t_test_of_their_means(clusters):
    y = np.random.default_rng(clusters).normal(size=(clusters, 4))
    fit = linear("y ~ 1", {"y": y.ravel()}, clusters=np.arange(y.size) // 4)
    exact = scipy.stats.ttest_1samp(y.mean(axis=1), 0)
    assert not fit.problems
    assert_allclose(fit.confint("Intercept"), exact.confidence_interval())
    assert_allclose(fit.confint("Intercept", method="profile"), exact.confidence_interval(), 1e-3)
    assert_allclose(fit.to_frame().iloc[0][["z", "pvalue"]], exact[:2])


def test_a_joint_test_of_means_is_hotellings():
    y = np.random.default_rng(0).normal(0.3, 1, size=(12, 4)) @ np.triu(np.ones((4, 4)))
    fit = mle.fit(lambda m, row: -((row - m) ** 2).sum() / 2, y, np.zeros(4), cov_type="robust")
    squared = 12 * y.mean(axis=0) @ np.linalg.solve(np.cov(y.T), y.mean(axis=0))
    assert_allclose(fit.wald_test("params").pvalue, scipy.stats.f.sf(squared * 8 / 44, 4, 8), 1e-6)


def test_a_balanced_survey_has_units_less_strata():
    y = np.random.default_rng(0).normal(size=(5, 3, 4))
    rows = np.arange(y.size)
    fit = linear("y ~ 1", {"y": y.ravel()}, strata=rows // 12, clusters=rows // 4)
    error = np.sqrt(y.mean(axis=2).var(axis=1, ddof=1).mean() / 15)
    assert_allclose(adjusted(fit)[0], [error, 10])


def test_a_random_term_beside_clusters_gets_the_t_test_of_the_slopes():
    rng, (who, day) = np.random.default_rng(2), np.divmod(np.arange(54), 6)
    y = rng.normal(0, 3, 9)[who] + rng.normal(1, 1, 9)[who] * day + rng.normal(size=54)
    fit = linear("y ~ day + (1 | who)", {"y": y, "day": day, "who": who}, clusters="who")
    exact = scipy.stats.ttest_1samp(np.polyfit(range(6), y.reshape(9, 6).T, 1)[0], 0)
    assert_allclose(fit.confint("day"), exact.confidence_interval(), 1e-3)


@pytest.mark.parametrize("how", [*ERRORS, {"lags": 3}, {"clusters": ["g", "t"]}])
def test_a_density_of_ones_own_gets_the_formulas_intervals(how):
    own, formula = mle.fit(line, uneven(), LINE, **how), linear("y ~ x", uneven(), **how)
    assert_allclose(adjusted(own)[:2], adjusted(formula)[:2], 1e-3)


def test_groups_are_units_as_clusters_are():
    summed = mle.grouped(lambda p, rows, mask: line(p, rows).sum(where=mask), by="g")
    grouped = mle.fit(summed, uneven(), LINE, cov_type="robust")
    assert_allclose(adjusted(grouped), adjusted(mle.fit(line, uneven(), LINE, clusters="g")), 1e-5)


@given(st.integers(0, 1000), st.sampled_from(ERRORS), st.floats(-6, 6))
def test_frequencies_order_and_units_change_no_interval(seed, how, digits):
    frame = uneven(seed)
    repeated = frame.loc[frame.index.repeat(frame.f)].sample(frac=1, random_state=0)
    counted = linear("y ~ x", frame, freq_weights="f", **how)
    scaled = linear("y ~ x", repeated.assign(x=repeated.x * 10**digits + 10**digits), **how)
    assert_allclose(np.multiply(scaled.confint("x"), 10**digits), counted.confint("x"), 1e-5)


@pytest.mark.filterwarnings("ignore:few_clusters")
@pytest.mark.parametrize("how", [*ERRORS, {"clusters": "t"}, {"strata": "w", "clusters": "g"}])
def test_dummies_get_the_intervals_of_absorbed_factors(how):
    frame = uneven().assign(y=lambda f: np.exp(f.y))
    for model in (linear, poisson):
        absorbed = model("y ~ x", frame, absorb=["g", "t"], **how)
        dummies = model("y ~ x + C(g) + C(t)", frame, **how)
        assert_allclose(absorbed.confint("x"), dummies.confint("x"), 2e-3)


def test_many_absorbed_pairs_get_the_interval_of_their_differences():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 3000, 2))
    x[4:] = 0
    frame = {"x": x.ravel(), "y": y.ravel(), "pair": np.arange(6000) // 2}
    error, df = hansen(np.diff(x[:4]), np.diff(y[:4])[:, 0], np.arange(4), np.ones(1))
    clustered = linear("y ~ x", frame, absorb="pair", clusters="pair")
    assert_allclose(adjusted(clustered, "coef[x]"), [error, df], 1e-3)
    robust = linear("y ~ x", frame, absorb="pair", cov_type="robust")
    assert_allclose(adjusted(robust, "coef[x]"), [error, df], 0.3)


@pytest.mark.parametrize("how", [*ERRORS, {"clusters": "t"}])
def test_levels_of_one_row_change_nothing(how):
    frame, alone = uneven(), uneven(1).assign(g=lambda f: 100 + f.index)
    with_, without = (
        linear("y ~ x", rows, absorb=["g", "t"], **how)
        for rows in (pd.concat([frame, alone]), frame)
    )
    assert with_.n_clusters == without.n_clusters
    assert_allclose(with_.to_frame().iloc[0], without.to_frame().iloc[0], 1e-6, 1e-7)


@pytest.mark.parametrize("firms", [20, 1500])
def test_one_treated_firm_is_named_under_absorb(firms):
    firm, year = np.divmod(np.arange(firms * 4), 4)
    z, y = np.random.default_rng(0).normal(size=(2, firms * 4))
    frame = {"firm": firm, "year": year, "x": 1.0 * (firm == 0) * (year > 1), "z": z, "y": y}
    with pytest.warns(mle.FitWarning, match="single cluster decides coef.x., so"):
        fit = linear("y ~ x + z", frame, absorb=["firm", "year"], clusters="firm")
    assert np.isnan(fit.confint("x")).all()
    assert np.isfinite(fit.confint("z")).all()


@pytest.mark.parametrize("source", ["formula", "density", "stream"])
def test_three_treated_rows_are_found_in_large_data(source):
    frame = pd.DataFrame({"y": np.random.default_rng(0).normal(size=40_000), "x": 0.0})
    frame.loc[[5, 20_000, 39_000], "x"] = 1.0
    data = mle.stream(lambda: [frame[:9000], frame[9000:]]) if source == "stream" else frame
    if source == "formula":
        fit = linear("y ~ x", frame, cov_type="robust")
    else:
        fit = mle.fit(line, data, LINE, cov_type="robust")
    assert_allclose(adjusted(fit)[1], [frame.y[frame.x > 0].sem(), 2], 0.01)


def test_large_clusters_are_judged_from_a_sample():
    y = np.random.default_rng(0).normal(size=(8, 10_000))
    fit = linear("y ~ 1", {"y": y.ravel()}, clusters=np.arange(y.size) // 10_000)
    assert_allclose(adjusted(fit)[0], [scipy.stats.sem(y.mean(axis=1)), 7], 2e-3)


def test_without_leverage_the_rule_fades_out():
    x, y = np.random.default_rng(0).normal(size=(2, 50_000))
    fit = linear("y ~ x", {"x": x, "y": y}, cov_type="robust")
    assert_allclose(np.ptp(fit.confint("x")), 2 * 1.96 * fit.errors[1], 1e-3)
    assert "adjusted" not in repr(fit)


@pytest.mark.parametrize("how", [*ERRORS, {"cov_type": "robust", "freq_weights": "f"}])
def test_each_of_many_fits_has_its_own_intervals(how):
    frames = [uneven(seed, clusters=6 + 3 * seed) for seed in range(4)]
    table = pd.concat(frames, keys=range(4), names=["set"]).reset_index("set")
    fits = mle.fit_many(line, table, LINE, by="set", **how)
    alone = np.array([mle.fit(line, frame, LINE, **how).wald() for frame in frames])
    assert_allclose(np.swapaxes(fits.wald(), 0, 1), alone, 1e-5)
    assert_allclose([fit.wald() for fit in pickle.loads(pickle.dumps(fits)).values()], alone, 1e-5)


def test_small_sample_false_gives_the_conventional_intervals():
    frame, normal = uneven(), scipy.stats.norm.ppf(0.975)
    fit = mle.fit(line, frame, LINE, clusters="g", small_sample=False)
    assert_allclose(np.ptp(fit.confint("b")), 2 * normal * fit.stderr["b"])
    assert fit.wald_test(["a", "b"]).reference == "chi-squared, 2 df"
    fit = linear("y ~ x", frame, clusters="g", small_sample=False)
    assert_allclose(np.ptp(fit.confint("x")), 2 * scipy.stats.t.ppf(0.975, 11) * fit.errors[1])
    with pytest.raises(mle.InputError, match="small_sample must be True or False"):
        linear("y ~ x", frame, small_sample="no")


def test_tables_explain_their_p_values():
    fit = linear("y ~ x + w", uneven(), clusters="g")
    for table in (fit.to_frame().iloc[:-1], fit.marginal_effects()):
        t = abs(table.estimate / table.adjusted_stderr)
        assert_allclose(table.pvalue, 2 * scipy.stats.t.sf(t, table.df))
    error, df = adjusted(fit, "coef[w]")
    assert f"{error:#.3g}" in repr(fit)
    assert f"[{error:#.3g}, {df:.1f} df]" in mle.table([fit]).to_text()
    with pytest.warns(mle.FitWarning, match="bootstrap's interval is too short"):
        linear("y ~ x", uneven(), clusters="g").confint("x", method="bootstrap", replicates=50)


def test_a_saved_fit_stays_small_and_keeps_every_interval(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(1200, 41))).add_prefix("x")
    fit = linear("x0 ~ .", frame, clusters=np.arange(1200) // 30)
    fit.save(tmp_path / "adjusted.json")
    linear("x0 ~ .", frame).save(tmp_path / "plain.json")
    sizes = [(tmp_path / f"{name}.json").stat().st_size for name in ("adjusted", "plain")]
    assert sizes[0] < 4 * sizes[1]
    for ask in (
        lambda f: f.confint(),
        lambda f: f.predict(frame[:3], level=0.9),
        lambda f: f.wald_test(["x1", "x2"]).pvalue,
        lambda f: f.derive(lambda p: jnp.exp(p["x1"] + p["x2"])).confint(),
    ):
        assert_allclose(ask(mle.load(tmp_path / "adjusted.json")), ask(fit), 1e-9)


@pytest.mark.filterwarnings("ignore:few_")
def test_cut_points_beside_the_clusters_own_levels_add_no_leverage():
    rng, g = np.random.default_rng(0), np.arange(1200) // 40
    frame = {"g": g, "x": (x := rng.normal(size=1200))}
    frame["y"] = np.digitize(x / 2 + rng.logistic(size=1200), [-1, 0, 1])
    absorbed = mle.models.ordinal("y ~ x", frame, absorb="g", clusters="g")
    dummies = mle.models.ordinal("y ~ x + C(g)", frame, clusters="g")
    error, df = adjusted(absorbed, "coef[x]")
    assert 25 < df < 29
    assert_allclose(error, absorbed.errors[0], 0.03)
    assert_allclose(adjusted(dummies, "coef[x]"), [error, df], 1e-3)


def test_a_second_way_within_the_first_changes_nothing():
    frame = uneven().assign(half=lambda f: 2 * f.g + f.t % 2)
    one, two = (linear("y ~ x + w", frame, clusters=ways) for ways in ("g", ["half", "g"]))
    assert_allclose(adjusted(two)[:, 0], adjusted(one)[:, 0])


def test_a_robust_interval_of_a_random_effect_has_the_width_of_its_error():
    rng, g = np.random.default_rng(0), np.arange(4500) // 3
    frame = {"g": g, "y": rng.normal(size=1500)[g] + rng.normal(size=4500)}
    row = linear("y ~ 1 + (1 | g)", frame, cov_type="robust").to_frame().iloc[1]
    assert_allclose(row.high - row.low, 2 * 1.96 * row.stderr, 0.02)


@pytest.mark.filterwarnings("ignore:few_clusters")
@pytest.mark.parametrize("has_reference", [False, True])
def test_positive_rates_of_the_clusters_are_levels_like_any_others(has_reference):
    frame = uneven().assign(y=lambda f: np.round(np.exp(f.y) + 1))

    def density(p, row):
        rates = p["rate"] * jnp.exp(jnp.append(0.0, p["rest"])) if has_reference else p["rate"]
        return stats.poisson.logpmf(row["y"], rates[row["g"]] * jnp.exp(p["x"] * row["x"]))

    init = {"x": 0.0, "rate": mle.positive(1.0 if has_reference else np.ones(12))}
    fit = mle.fit(density, frame, init | {"rest": np.zeros(11 * has_reference)}, clusters="g")
    absorbed = poisson("y ~ x", frame, absorb="g", clusters="g")
    assert_allclose(adjusted(fit, "x"), adjusted(absorbed, "coef[x]"), 1e-3)


def test_curvature_that_is_only_residual_decides_nothing():
    # Along the ridge of omega and beta, single steps have Hessians of either sign near 1.
    shocks = np.random.default_rng(0).standard_t(8, (4, 2000)) * np.sqrt(6 / 8)
    returns = garch.returns(shocks.T).T
    fits = mle.fit_many(garch.SERIES, {"y": returns}, garch.INIT, cov_type="robust")
    low, high = fits.wald()
    widths = (high - low) / (2 * 1.96 * fits.errors)
    assert ((widths > 0.95) & (widths < 1.6)).all(), widths


@pytest.mark.parametrize("seed", range(3))
def test_every_rare_level_of_large_data_gets_the_t_test_of_its_rows(seed):
    rng, k = np.random.default_rng(seed), np.repeat(np.arange(13), [40_000] + [3] * 12)
    y = rng.normal(size=len(k))
    order = rng.permutation(len(k))
    fit = linear("y ~ 0 + C(k)", {"y": y[order], "k": k[order]}, cov_type="robust")
    errors = y[k > 0].reshape(12, 3).std(axis=1, ddof=1) / np.sqrt(3)
    # The sample of rows may miss the information in any direction by 12 %.
    assert_allclose(adjusted(fit)[1:13], np.column_stack([errors, [2] * 12]), rtol=0.12)


@pytest.mark.parametrize("lags", [0, 4])
def test_isolated_events_under_hac_have_the_df_of_their_rows(lags):
    event = np.isin(np.arange(1000), [100, 450, 800])
    y = np.random.default_rng(0).normal(size=1000)
    fit = linear("y ~ event", {"y": y, "event": 1.0 * event}, lags=lags)
    assert_allclose(adjusted(fit, "coef[event]")[1], 2, rtol=0.02)


def test_the_table_of_many_levels_holds_no_matrix_of_them():
    rng, level = np.random.default_rng(0), np.arange(12_000) // 3
    frame = pd.DataFrame(rng.normal(size=(len(level), 10)), columns=list("yabcdefijk"))
    frame = frame.assign(h=level, g=level % 20)
    with pytest.warns(mle.FitWarning, match="few_clusters"):
        fit = linear(f"y ~ {' + '.join('abcdefijk')} + C(h)", frame, clusters="g")
    tracemalloc.start()
    table = fit.to_frame()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(table) ** 2 and np.isfinite(table.df["coef[a]"])
