"""Fits on the default device, or on CPUs that stand in for an accelerator, against closed forms."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.scipy import stats as jstats
from scipy import stats

import mle_jax as mle
from mle_jax.data.readers.device import DeviceColumn
from mle_jax.inference import Simulator
from mle_jax.runtime import Placement
from tests.common import (
    NORMAL_START,
    assert_is_normal_fit,
    compilations,
    draw_normal,
    kinds,
    likelihood_of,
    linear,
    linear_start,
    live_bytes,
    normal,
    regression,
    sample,
    unwarned,
)

pytestmark = pytest.mark.usefixtures("accelerator")

Y = sample(600_000)


@pytest.fixture
def memory(monkeypatch):
    def limit(size, in_use=0):
        stats = {"bytes_limit": size, "bytes_in_use": in_use}
        monkeypatch.setattr("mle_jax.runtime.placement._memory", lambda device: stats)

    return limit


@pytest.fixture
def on_device(monkeypatch):
    """Puts data on the device in its own types, where even a small array is then used in place."""
    monkeypatch.setattr("mle_jax.data.readers.device._FEWEST_BYTES", 0)

    def put(data):
        with jax.enable_x64(True):
            return jax.device_put(jax.tree.map(np.array, data))

    return put


def least_squares(data):
    """The coefficients, their inverse Gram matrix, and each row's score but for a factor."""
    coef = np.linalg.lstsq(data["x"], data["y"])[0]
    scores = data["x"] * (data["y"] - data["x"] @ coef)[:, None]
    return coef, np.linalg.inv(data["x"].T @ data["x"]), scores


def test_data_stays_and_the_host_waits_once_a_pass_for_a_few_numbers(accelerator, transfers):
    likelihood, points = likelihood_of(normal, Y, NORMAL_START, accelerator), np.ones((3, 2))
    passes = (likelihood.value, lambda points: likelihood.value_and_grad(points)[0])
    for evaluate in passes:
        evaluate(points)
    assert Y.nbytes < sum(transfers["device_put"]) < 1.5 * Y.nbytes
    for evaluate in passes:
        for sizes in transfers.values():
            sizes.clear()
        with compilations() as compiled:
            np.testing.assert_allclose(evaluate(points), -stats.norm.logpdf(Y, 1, np.e).sum())
        assert (compiled, transfers["device_put"]) == ([], [points.nbytes])
        assert len(transfers["device_get"]) == 1
        assert transfers["device_get"][0] < 1000


def test_blocks_are_spread_over_the_devices():
    blocks = likelihood_of(normal, Y, NORMAL_START, None).term.blocks
    homes = list(blocks.each(lambda _, share: {each.block.columns[0].device for each in share}))
    assert homes == [{device} for device in jax.devices()[: blocks.count]]


@pytest.mark.parametrize("dtype", [np.float32, np.int16, np.uint8, bool, ">f4"])
def test_narrow_columns_are_sent_as_they_are(dtype, transfers):
    y = (Y[: 2**19].clip(0, 50) * (Y[: 2**19] > 2)).astype(dtype)
    assert_is_normal_fit(mle.fit(normal, y, NORMAL_START), y.astype(float))
    assert sum(transfers["device_put"]) <= (1 + (y.itemsize if y.dtype.isnative else 8)) * len(y)


@pytest.mark.parametrize(("in_use", "stays"), [(0, True), (2**26 - 2**22, False)])
def test_data_that_the_free_memory_cannot_hold_is_sent_on_each_pass(
    in_use, stays, accelerator, memory, transfers
):
    memory(2**26, in_use)
    fit = mle.fit(normal, Y, NORMAL_START, devices=accelerator)
    assert_is_normal_fit(fit, Y)
    assert (sum(transfers["device_put"]) < 2 * Y.nbytes) == stays


def test_an_optimizer_steps_on_data_that_the_device_cannot_hold(accelerator, memory, transfers):
    memory(2**26, 2**26 - 2**22)
    fit = mle.fit(normal, Y, NORMAL_START, optimizer=optax.sgd(0.1), max_steps=2)
    assert_is_normal_fit(fit, Y)
    assert max(transfers["device_put"]) < Y.nbytes / 4


def test_live_fits_keep_no_data_on_the_device():
    def work():
        fit = mle.fit(normal, Y, NORMAL_START, optimizer=optax.adam(0.1), max_steps=5)
        return fit, fit.confint(method="profile")

    work()
    before = live_bytes()
    kept = [work(), work()]
    assert live_bytes() - before < Y.nbytes / 100
    assert_is_normal_fit(kept[0][0], Y)


@pytest.mark.parametrize("kind", ["robust", "weighted", "cluster"])
def test_scores_are_summed_on_the_device(kind, monkeypatch):
    monkeypatch.delattr("mle_jax.likelihood.BlockTerm.scores")
    data, rng = regression(linear, 40_000, 4), np.random.default_rng(1)
    weights, labels = rng.uniform(0.2, 2, 40_000), rng.integers(300, size=40_000)
    keywords = {"weighted": {"sampling_weights": weights}, "cluster": {"clusters": labels}}
    options = keywords.get(kind, {"cov_type": "robust"})
    fit = mle.fit(linear, data, linear_start(4), small_sample=False, **options)
    roots = np.sqrt(weights) if kind == "weighted" else np.ones(40_000)
    coef, bread, scores = least_squares({"x": data["x"] * roots[:, None], "y": data["y"] * roots})
    if kind == "cluster":
        scores = np.transpose([np.bincount(labels, s) for s in scores.T]) * np.sqrt(300 / 299)
    expected = coef, np.sqrt(np.diag(bread @ scores.T @ scores @ bread))
    chex.assert_trees_all_close((fit.params["coef"], fit.stderr["coef"]), expected, rtol=1e-5)


def test_the_scores_of_many_parameters_come_in_pieces_that_fit(accelerator, memory):
    memory(2**26)
    level, y = np.arange(30_000) % 100, sample(30_000)
    likelihood = likelihood_of(
        lambda p, row: jstats.norm.logpdf(row[1], p[row[0]]), (level, y), np.zeros(100), accelerator
    )
    at, budget = (np.zeros(100), np.eye(100)), likelihood.placement.block_bytes
    assert 8 * 100 * likelihood.term.blocks.size > 10 * budget
    sizes = likelihood.term.scores("reverse", *at, lambda blocks: [s.nbytes for _, s in blocks])
    assert max(map(max, sizes)) <= budget
    np.testing.assert_allclose(likelihood.outer_products(*at)[1], np.diag(np.bincount(level, y**2)))


def test_an_array_on_the_device_is_fitted_there(on_device, transfers, monkeypatch):
    downloads, download = [], DeviceColumn.__array__
    monkeypatch.setattr(
        DeviceColumn,
        "__array__",
        lambda c, *a, **k: downloads.append(len(c)) or download(c, *a, **k),
    )
    data = regression(linear, 300_001, 3) | {"level": np.arange(300_001) % 2}
    data["x"] = data["x"].astype(np.float32)

    def fitted(**options):
        return mle.fit(
            lambda p, row: linear(p, row) - jnp.array([0.0, 1.0])[row["level"]],
            on_device(data),
            linear_start(),
            cov_type="robust",
            **options,
        )

    fit = fitted(small_sample=False)
    coef, bread, scores = least_squares(data | {"x": data["x"].astype(float)})
    expected = coef, np.sqrt(np.diag(bread @ scores.T @ scores @ bread))
    chex.assert_trees_all_close((fit.params["coef"], fit.stderr["coef"]), expected, rtol=1e-5)
    assert max(downloads) <= 1000
    assert sum(transfers["device_put"]) < data["y"].nbytes / 2
    # The small-sample rule takes only a sample of the rows to the host.
    fitted()
    assert max(downloads) <= 2**13


def test_arrays_on_the_device_work_with_every_feature(on_device, tmp_path):
    y, counts = sample(300), np.arange(300) % 3
    fit = mle.fit(normal, on_device(y), NORMAL_START)
    assert_is_normal_fit(fit, y)
    np.testing.assert_allclose(fit.confint("mean", method="profile"), fit.confint("mean"), 1e-3)
    np.testing.assert_allclose(fit.bootstrap(200).values.std(axis=0), fit.errors, rtol=0.25)
    fit.save(tmp_path / "fit.json")
    assert mle.load(tmp_path / "fit.json").n == 300
    for keywords in ({"devices": "cpu"}, {"optimizer": optax.adam(0.1), "batch_size": 30}):
        assert_is_normal_fit(mle.fit(normal, on_device(y), NORMAL_START, **keywords), y)
    stream = mle.stream(lambda: map(on_device, np.split(y, 3)))
    assert_is_normal_fit(mle.fit(normal, stream, NORMAL_START), y)
    weighted = mle.fit(normal, on_device(y), NORMAL_START, freq_weights=on_device(counts))
    assert_is_normal_fit(weighted, y.repeat(counts))
    pairs = mle.grouped(lambda p, rows, mask: jnp.sum(normal(p, rows["y"]), where=mask), by="g")
    grouped = mle.fit(pairs, on_device({"y": y, "g": np.arange(300) % 100}), NORMAL_START)
    np.testing.assert_allclose(grouped.values, [y.mean(), y.std()], rtol=1e-7)


def test_arrays_on_the_device_are_checked(on_device):
    y = np.where(np.arange(3000) == 2345, np.nan, sample(3000))
    with pytest.raises(mle.InputError, match=r"missing .* \(row 2345\)"):
        mle.fit(normal, on_device(y), NORMAL_START)
    assert_is_normal_fit(mle.fit(normal, on_device(y), NORMAL_START, missing="drop"), y[y == y])
    with pytest.raises(mle.InputError, match="float32, which has rounded"):
        mle.fit(normal, on_device(np.float32(1.7e9 + 100 * sample(3000))), NORMAL_START)
    times = 17 * 10**17 + np.arange(3000) % 7
    fit = mle.fit(lambda p, t: normal(p, t - 17 * 10**17), on_device(times), NORMAL_START)
    assert_is_normal_fit(fit, np.arange(3000) % 7)


@pytest.mark.parametrize("is_there", [False, True], ids=["from the host", "on the device"])
def test_many_fits_are_solved_in_one_call(is_there, accelerator, on_device, transfers):
    stack = sample((8200, 16))
    stack[17] = 1.0
    with unwarned():
        data = on_device(stack) if is_there else stack
        fits = mle.fit_many(normal, data, NORMAL_START, devices=accelerator)
    assert list(kinds(fits[17])) == ["no_maximum"]
    assert np.flatnonzero(~fits.converged).tolist() == [17]
    found, stack = (
        np.delete(a, 17, axis=0) for a in ([*np.c_[fits.estimates, fits.errors]], stack)
    )
    sd = stack.std(axis=1)
    expected = np.c_[stack.mean(axis=1), sd, sd / 4, sd / 32**0.5]
    np.testing.assert_allclose(found, expected, rtol=2e-4)
    # Points, values, bases, modes and statuses, for at most twice the fits.
    assert transfers["device_get"].count(2**14 * (8 * (2 + 1 + 4 + 1) + 2)) == 1
    assert sum(transfers["device_put"]) < (0.3 if is_there else 2.5) * stack.nbytes


@pytest.mark.parametrize("columns", [2, 5])
def test_ragged_weighted_penalized_fits_on_the_device(columns, monkeypatch):
    monkeypatch.setattr("mle_jax.likelihood.terms.traced_batch._FEWEST_FITS", 1)
    rng = np.random.default_rng(columns)
    group = rng.permutation(np.repeat(np.arange(70), [*rng.integers(8, 30, 69), 700]))
    data = regression(linear, len(group), columns + 1) | {"w": rng.integers(1, 4, len(group))}
    fits = mle.fit_many(
        lambda p, row: jstats.norm.logpdf(row["y"], row["x"] @ p),
        data,
        np.zeros(columns + 1),
        by=group,
        freq_weights="w",
        penalty=lambda p: p @ p / 2,
    )
    for key in fits:
        x, y, w = (data[name][group == key] for name in "xyw")
        cov = np.linalg.inv((x.T * w) @ x + np.eye(columns + 1))
        expected = cov @ (x.T * w) @ y, np.sqrt(np.diag(cov))
        chex.assert_trees_all_close((fits.estimates[key], fits.errors[key]), expected, rtol=1e-6)


def test_every_device_draws_the_same_examples(accelerator):
    params, devices = {"mean": 3.0, "sd": 2.0}, tuple(jax.devices("cpu"))
    first, second = (
        Simulator(draw_normal, params, None, placement).draw(
            np.random.default_rng(0), np.zeros(150_000, int)
        )
        for placement in (Placement(devices, False), Placement.of(accelerator))
    )
    chex.assert_trees_all_close(first, second, atol=1e-10)
    assert stats.kstest(second, stats.norm(3, 2).cdf).pvalue > 1e-3
