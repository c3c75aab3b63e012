"""Other maxima, against the highest point of a grid."""

import pickle

import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats as jstats
from scipy import stats

import mle_jax as mle
from tests.common import NORMAL_START, kinds, normal, sample, unwarned

GRID = np.linspace(-15, 15, 30_001)


def cauchy(loc, y):
    return jstats.cauchy.logpdf(y, loc)


def clumps(seed, rows=(4, 7)):
    return np.random.default_rng(seed).normal(np.repeat([-8.0, 6.0], rows), 0.6)


def test_a_default_fit_moves_to_the_higher_maximum_and_lists_both():
    y = clumps(0)
    heights = stats.cauchy.logpdf(y[:, None], GRID).sum(axis=0)
    fit = mle.fit(cauchy, y, -8.0)
    assert abs(fit.params - GRID[heights.argmax()]) < 1e-3
    expected = [heights.max(), heights[GRID < -3].max()]
    np.testing.assert_allclose([each.loglik for each in fit.maxima], expected, atol=1e-5)
    assert "2 distinct maxima" in str(fit)
    assert mle.fit(normal, y, NORMAL_START).maxima == ()


@pytest.mark.parametrize("form", ["in memory", "streamed", "weighted"])
def test_large_data_is_scanned_on_a_subsample(form):
    y = clumps(1, (120_000, 130_000))
    data = mle.stream(lambda: np.array_split(y, 3)) if form == "streamed" else y
    weights = np.where(y < 0, 2, 1) if form == "weighted" else None
    fit = mle.fit(cauchy, data, 6.0 if form == "weighted" else -8.0, freq_weights=weights)
    assert abs(fit.params - (-8 if form == "weighted" else 6)) < 0.3
    assert fit.passes < 16


def test_each_of_many_fits_reaches_its_own_highest():
    stack = np.array([clumps(seed, (5, 6) if seed % 3 else (6, 5)) for seed in range(150)])
    heights = stats.cauchy.logpdf(stack[..., None], GRID[::10]).sum(axis=1)
    fits = mle.fit_many(cauchy, stack, -8.0)
    np.testing.assert_allclose(fits.loglik, heights.max(axis=1), atol=1e-3)
    for each in (fits, pickle.loads(pickle.dumps(fits))):
        assert each[149].maxima[0].loglik == pytest.approx(fits.loglik[149])
        assert len(each[149].maxima) == 2


def test_a_direction_on_the_seam_is_no_boundary():
    angles = np.random.default_rng(0).vonmises(5.5, 2, 80)
    fit = mle.fit(
        lambda p, a: jstats.vonmises.logpdf(a - p, 2.0), angles, mle.bounded(0.8, 0, 2 * np.pi)
    )
    assert np.isclose(fit.params, np.angle(np.exp(1j * angles).sum()) + 2 * np.pi)


def test_a_formula_is_scanned_only_if_it_can_have_several_maxima(monkeypatch):
    rng = np.random.default_rng(4)
    y, big = np.r_[rng.geometric(0.2, 25) - 1, rng.poisson(3000, 6)], np.arange(31) >= 25
    means, grid = np.where(big, y[25:].mean(), y[:25].mean())[:, None], np.logspace(-8, 1, 4000)
    heights = stats.nbinom.logpmf(y[:, None], 1 / grid, 1 / (1 + grid * means)).sum(axis=0)
    for start in (1e-4, 1.0):
        with unwarned():
            init = {"dispersion": mle.positive(start)}
            fit = mle.models.negative_binomial("y ~ big", {"y": y, "big": big}, init=init)
        assert fit.loglik == pytest.approx(heights.max(), abs=1e-3)
    monkeypatch.delattr("mle_jax.diagnostics.maxima.scan")
    assert mle.models.poisson("y ~ big", {"y": y, "big": big}).converged


def test_kinks_near_the_maximum_leave_no_false_error():
    def log_density(loc, y):
        return jnp.logaddexp(jstats.norm.logpdf(y, loc), jstats.laplace.logpdf(y, loc))

    rng = np.random.default_rng(0)
    stack = np.where(
        rng.random((60, 300)) < 0.5, *(f(size=(60, 300)) for f in (rng.normal, rng.laplace))
    )
    y = np.linspace(-30, 30, 60_000)
    density = (stats.norm.pdf(y) + stats.laplace.pdf(y)) / 2
    score = (y * stats.norm.pdf(y) + np.sign(y) * stats.laplace.pdf(y)) / 2 / density
    error = (300 * np.trapezoid(score**2 * density, y)) ** -0.5
    with unwarned():
        fits = mle.fit_many(log_density, stack, 0.3)
    assert {p.kind for found in fits.problems for p in found} == {"non_smooth"}
    assert not (abs(fits.errors / error - 1) > 0.25).any()


def test_a_loss_that_only_changes_its_curvature_keeps_its_error():
    y = sample(400)
    fit = mle.fit(
        lambda m, y: -jnp.where(abs(y - m) < 2, (y - m) ** 2 / 2, 2 * abs(y - m) - 2), y, 0.0
    )
    # Huber's loss is not the density of these rows, whose spread is wider.
    assert kinds(fit) == {"misspecified": ("params",)}
    assert np.isclose(fit.stderr, (abs(y - fit.params) < 2).sum() ** -0.5)


@pytest.mark.parametrize("start", [0.0, mle.bounded(0.0, -90, 90)])
def test_the_scan_reaches_as_far_in_a_large_sample(start):
    y = np.random.default_rng(0).normal(np.repeat([0.0, 50.0], [450, 550]))
    assert abs(mle.fit(cauchy, y, start).params - 50) < 0.3


def test_a_frequency_is_found_among_hundreds_of_peaks():
    rng = np.random.default_rng(1)
    t = rng.uniform(0, 300, 150)
    y = np.sin(2.6 * t + 1) + rng.normal(0, 0.5, 150)
    init = {"size": 1.0, "rate": mle.bounded(0.7, 0.1, 4), "phase": 0.0}
    fit = mle.fit(
        lambda p, r: jstats.norm.logpdf(r[1], p["size"] * jnp.sin(p["rate"] * r[0] + p["phase"])),
        (t, y),
        init,
    )
    assert abs(fit.params["rate"] - 2.6) < 0.003


def test_a_rare_last_entry_of_a_simplex_is_no_reason_to_restart(monkeypatch):
    monkeypatch.delattr("mle_jax.diagnostics.maxima.scattered_starts")
    counts = np.array([300.0, 200.0, 0.04])
    fit = mle.fit(lambda p, n: n @ jnp.log(p), counts[None], mle.simplex(np.full(3, 1 / 3)))
    np.testing.assert_allclose(fit.params, counts / counts.sum(), rtol=1e-6)
