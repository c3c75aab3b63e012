"""`grouped` and `sequential`, against closed forms and statsmodels."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from jax.scipy import stats as jstats
from numpy.testing import assert_allclose
from scipy import stats

import mle_jax as mle
from mle_jax.data.units import padded_lengths
from tests.optional import given, settings, sm, st

START = {"mean": 0.0}
AR_START = {"level": 0.0, "slope": 0.0, "sd": mle.positive(1.0)}


def panel(groups=40, seed=0):
    rng = np.random.default_rng(seed)
    label = rng.permutation(np.repeat(np.arange(groups), rng.integers(1, 9, groups)))
    y = 2 + rng.normal(size=groups)[label] + rng.normal(size=len(label))
    return pd.DataFrame({"id": [f"g{k:03}" for k in label], "y": y, "w": 1.0 + label % 3})


def mean_of_group(p, rows, mask):
    """With a random intercept, a group's mean is normal with variance 1 + 1 / size."""
    size = mask.sum()
    return jstats.norm.logpdf(jnp.mean(rows["y"], where=mask), p["mean"], jnp.sqrt(1 + 1 / size))


PANEL = mle.grouped(mean_of_group, by="id")


def closed_form(frame, weights=1.0):
    groups = frame.groupby("id")["y"]
    precision = weights / (1 + 1 / groups.size())
    mean = np.average(groups.mean(), weights=precision)
    return mean, precision.sum() ** -0.5, precision * (groups.mean() - mean)


def step(p, last, row):
    return row["y"], jstats.norm.logpdf(row["y"], p["level"] + p["slope"] * last, p["sd"])


def series(by="id"):
    return mle.sequential(step, lambda p: 0.0, by=by)


def lagged(frame, **keywords):
    lag = frame.groupby("id")["y"].shift(fill_value=0.0)
    return sm.OLS(frame["y"], sm.add_constant(lag)).fit(**keywords)


def test_groups_of_any_size_in_any_order():
    frame = panel()
    fit, (mean, error, scores) = mle.fit(PANEL, frame, START), closed_form(frame)
    assert_allclose([*fit.values, *fit.errors], [mean, error])
    groups = frame.groupby("id")["y"]
    logs = stats.norm.logpdf(groups.mean(), mean, np.sqrt(1 + 1 / groups.size()))
    assert_allclose(fit.log_density(frame), logs)
    assert_allclose([fit.n, fit.loglik, fit.cross_entropy(frame)], [40, logs.sum(), -logs.mean()])
    robust = mle.fit(PANEL, frame, START, cov_type="robust")
    assert_allclose(robust.errors, np.linalg.norm(scores) * error**2)
    assert_allclose(fit.bootstrap(2000).values.std(), robust.errors, rtol=0.08)
    stepped = mle.fit(PANEL, frame, START, optimizer=optax.adam(0.1), batch_size=8, max_steps=50)
    assert_allclose(stepped.values, mean)


def test_one_huge_group_among_many():
    frame = pd.concat([panel(3000), pd.DataFrame({"id": "huge", "y": np.linspace(0, 9, 200_000)})])
    fit, (mean, error, scores) = mle.fit(PANEL, frame, START), closed_form(frame)
    assert_allclose([*fit.values, *fit.errors, fit.n], [mean, error, 3001])
    spread = fit.bootstrap(100).values.std()
    assert_allclose(spread, np.linalg.norm(scores) * error**2, rtol=0.25)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(1, 10**5), st.integers(1, 3000)), min_size=1, max_size=12))
def test_padding_stays_in_proportion_to_the_rows(runs):
    sizes = np.repeat(*np.transpose(runs))
    lengths = padded_lengths(sizes)
    assert lengths[np.searchsorted(lengths, sizes)].sum() < 3 * sizes.sum() + 2**15
    assert len(lengths) <= 8


def test_weights_and_missing_values_take_whole_groups():
    frame = panel()
    fit = mle.fit(PANEL, frame, START, freq_weights="w")
    weights = frame.groupby("id")["w"].first()
    assert_allclose(
        [*fit.values, *fit.errors, fit.n], [*closed_form(frame, weights)[:2], weights.sum()]
    )
    with pytest.raises(mle.InputError, match="differs within a group"):
        mle.fit(PANEL, frame, START, sampling_weights=1.0 + np.arange(len(frame)))
    gaps = frame.assign(y=frame["y"].mask(frame.index == 3))
    fit, rest = mle.fit(PANEL, gaps, START, missing="drop"), frame[frame["id"] != frame["id"][3]]
    assert_allclose([*fit.values, fit.n_dropped], [closed_form(rest)[0], len(frame) - len(rest)])


@pytest.mark.parametrize(
    "function",
    [
        lambda p, rows, mask: jstats.norm.logpdf(rows["y"], p["mean"]).sum(),
        lambda p, rows, mask: -jnp.sum((rows["y"] - p["mean"]) ** 2, where=mask) / len(mask),
        lambda p, rows, mask: -jnp.sum((rows["y"] - p["mean"] * rows["y"].mean()) ** 2, where=mask),
    ],
)
def test_a_function_that_depends_on_the_padding_is_refused(function):
    with pytest.raises(mle.InputError, match="mask"):
        mle.fit(mle.grouped(function, by="id"), panel(), START)


@pytest.mark.parametrize("data", [[np.ones(3), np.ones(2)], np.array([[1, 2], [3, np.nan]])])
def test_ragged_data_points_to_grouped(data):
    with pytest.raises(mle.InputError, match=r"mle\.grouped"):
        mle.fit(lambda p, y: jstats.norm.logpdf(jnp.asarray(y), p["mean"]).sum(), data, START)


def test_groups_are_not_streamed():
    with pytest.raises(mle.InputError, match="in memory"):
        mle.fit(PANEL, mle.stream(lambda: [panel()]), START)


def test_many_fits_of_groups_and_of_series():
    frames = [panel(15 + 5 * k, k).assign(site=k) for k in range(4)]
    frame = pd.concat(frames)
    fits = mle.fit_many(PANEL, frame, START, by="site")
    assert_allclose(np.c_[fits.estimates, fits.errors], [closed_form(f)[:2] for f in frames])
    assert fits.n.tolist() == [fit.n for fit in fits.values()] == [15, 20, 25, 30]
    fits = mle.fit_many(series(), frame, AR_START, by="site", cov_type="robust")
    peers = [lagged(f, cov_type="HC0") for f in frames]
    assert_allclose(fits.errors[:, :2], [peer.bse for peer in peers], rtol=1e-5)
    assert_allclose([fits.loglik, fits.n], np.transpose([(peer.llf, peer.nobs) for peer in peers]))


@pytest.mark.parametrize("by", ["id", None])
def test_each_step_of_a_series_is_an_example(by):
    frame = panel() if by else panel().assign(id=0)
    fit = mle.fit(series(by), frame, AR_START, cov_type="robust")
    peer = lagged(frame, cov_type="HC0")
    assert_allclose([fit.values[:2], fit.errors[:2]], [peer.params, peer.bse], rtol=1e-6)
    assert_allclose([fit.n, fit.bic], [len(frame), peer.bic + np.log(len(frame))])
    assert_allclose(
        fit.log_density(frame), stats.norm.logpdf(peer.resid, 0, fit.params["sd"]), 1e-6
    )


def test_series_are_clustered_and_tested_like_rows():
    frame = panel()
    fit = mle.fit(series(), frame, AR_START, clusters="id")
    settings = {"groups": frame["id"].factorize()[0], "use_correction": False}
    peer = lagged(frame, cov_type="cluster", cov_kwds=settings)
    assert_allclose(fit.errors[:2], peer.bse * np.sqrt(40 / 39), rtol=1e-6)
    null = mle.fit(lambda p, row: step(p, 0.0, row)[1], frame, AR_START | {"slope": mle.fixed(0.0)})
    found = mle.lr_test(null, mle.fit(series(), frame, AR_START))
    assert_allclose(found.statistic, -len(frame) * np.log1p(-peer.rsquared))


def test_one_series_is_simulated_and_never_resampled():
    frame = pd.DataFrame({"y": np.random.default_rng(3).normal(size=300)})
    fit = mle.fit(series(None), frame, AR_START)
    with pytest.raises(mle.InputError, match=r"independent series.*sample="):
        fit.confint(method="bootstrap")

    def sample(key, p, rows, mask):
        def advance(last, shock):
            return (p["level"] + p["slope"] * last + p["sd"] * shock,) * 2

        return {"y": jax.lax.scan(advance, 0.0, jax.random.normal(key, mask.shape))[1]}

    assert_allclose(fit.bootstrap(600, sample=sample).values.std(axis=0), fit.errors, rtol=0.12)


def test_a_series_may_miss_values_only_at_its_ends():
    y = np.random.default_rng(4).normal(size=50)
    ends = mle.fit(series(None), {"y": np.r_[np.nan, y, np.nan]}, AR_START, missing="drop")
    assert_allclose(ends.values[:2], lagged(pd.DataFrame({"y": y, "id": 0})).params, rtol=1e-6)
    with pytest.raises(mle.InputError, match="inside a series, in rows 50"):
        mle.fit(series(None), {"y": np.r_[y, np.nan, y]}, AR_START, missing="drop")


# statsmodels raises this on the newest NumPy.
@pytest.mark.filterwarnings("ignore:Passing several requirements:DeprecationWarning")
def test_a_kalman_filter_with_a_matrix_state():
    rng = np.random.default_rng(5)
    y = np.cumsum(np.cumsum(0.1 * rng.normal(size=200)) + rng.normal(size=200))
    y += rng.normal(size=200)
    move = np.array([[1.0, 1.0], [0.0, 1.0]])

    def kalman(p, state, y):
        mean, cov = state
        variance = cov[0, 0] + p["noise"]
        gain = cov[0] / variance
        after = move @ (cov - variance * jnp.outer(gain, gain)) @ move.T + jnp.diag(p["shocks"])
        log_density = jstats.norm.logpdf(y, mean[0], jnp.sqrt(variance))
        return (move @ (mean + gain * (y - mean[0])), after), log_density

    init = {"noise": mle.positive(1.0), "shocks": mle.positive(np.ones(2))}
    fit = mle.fit(mle.sequential(kalman, lambda p: (np.zeros(2), np.eye(2))), y, init)
    peer = sm.tsa.UnobservedComponents(y, "lltrend", loglikelihood_burn=0)
    peer.ssm.initialize_known(np.zeros(2), np.eye(2))
    assert_allclose(fit.loglik, peer.loglikeobs(fit.values).sum())
    assert_allclose(peer.score(fit.values) * fit.errors, 0, atol=1e-4)


def test_the_bound_of_a_series_takes_it_as_one_example():
    def sample(key, p):
        return {"y": jnp.cumsum(p["level"] + jax.random.normal(key, (25,)))}

    params = {"level": 0.3, "slope": mle.fixed(1.0), "sd": mle.fixed(1.0)}
    found = mle.efficiency.fisher_information(series(None), sample, params)
    assert_allclose(found.matrix[0, 0], 25, rtol=0.05)


def test_padding_that_matters_in_one_group_of_many_is_found():
    frame = panel(500)
    frame["treated"] = 1.0 * (frame["id"] == frame.groupby("id").size().eq(3)[::-1].idxmax())

    def function(p, rows, mask):
        dose = jnp.mean(rows["treated"] * mask)
        return jnp.sum(jstats.norm.logpdf(rows["y"], p["mean"] * dose), where=mask)

    with pytest.raises(mle.InputError, match="mask"):
        mle.fit(mle.grouped(function, by="id"), frame, START)


def test_many_fits_never_cut_a_unit():
    frame = panel().assign(half=lambda frame: frame.index % 2)
    with pytest.raises(mle.InputError, match="would cut"):
        mle.fit_many(series(), frame, AR_START, by="half")
    fits = mle.fit_many(mle.grouped(mean_of_group, ["half", "id"]), frame, START, by="half")
    assert_allclose(fits[1].values, closed_form(frame[1::2])[0])


def test_mistakes_in_a_step_or_a_sampler_are_named():
    grows = mle.sequential(
        lambda p, state, y: (state + jnp.ones(2), -((y - p) ** 2)), lambda p: 0.0
    )
    with pytest.raises(mle.InputError, match=r"^step returns a state of shape \(2,\)"):
        mle.fit(grows, np.arange(9.0), 0.0)
    with pytest.raises(mle.InputError, match=r"^The sampler must draw a whole"):
        mle.efficiency.fisher_information(PANEL, lambda k, p: {"y": jax.random.normal(k)}, START)


@pytest.mark.parametrize("is_series", [False, True])
def test_new_rows_are_not_scored_by_a_function_that_has_changed(is_series):
    def of_step(p, state, row):
        return state, jstats.t.logpdf(row["y"], df, p["mean"])

    def of_group(p, rows, mask):
        return jnp.sum(jstats.t.logpdf(rows["y"], df, p["mean"]), where=mask)

    model = (
        mle.sequential(of_step, lambda p: 0.0, "id") if is_series else mle.grouped(of_group, "id")
    )
    df, new = 6.0, {"y": np.linspace(0, 4, 30), "id": np.zeros(30, int)}
    fit = mle.fit(model, panel(), START, cov_type="robust")
    df = 40.0
    for score in (fit.cross_entropy, fit.log_density):
        with pytest.raises(mle.InputError, match="log-density has changed"):
            score(new)
    df = 6.0
    expected = stats.t.logpdf(new["y"], 6, fit.params["mean"]).sum()
    assert_allclose(fit.log_density(new).sum(), expected)


@pytest.mark.parametrize("t", [np.arange(12), np.linspace(0, 1, 12), np.ones((12, 3))])
def test_an_unchanged_function_scores_columns_of_other_types_and_widths(t):
    def of_group(p, rows, mask):
        shift = (rows["t"] % 7).reshape(len(mask), -1).mean(axis=1) + rows.get("extra", 0.0)
        return jnp.sum(jstats.norm.logpdf(rows["y"], p["mean"] + shift), where=mask)

    new = {"y": np.linspace(0, 4, 12), "t": t, "id": np.arange(12) // 4}
    old = new | {"t": 2**60 + np.arange(12), "extra": np.ones(12)}
    fit = mle.fit(mle.grouped(of_group, "id"), old, START)
    means = fit.params["mean"] + (t % 7).reshape(12, -1).mean(axis=1)
    assert_allclose(fit.log_density(new).sum(), stats.norm.logpdf(new["y"], means).sum())


def test_each_of_many_fits_scores_new_groups():
    frame = panel()
    fits = mle.fit_many(PANEL, frame.assign(part=frame.w > 1), START, by="part")
    groups = frame.groupby("id")["y"]
    for fit in fits.values():
        logs = stats.norm.logpdf(groups.mean(), fit.params["mean"], np.sqrt(1 + 1 / groups.size()))
        assert_allclose(fit.cross_entropy(frame), -logs.mean())
