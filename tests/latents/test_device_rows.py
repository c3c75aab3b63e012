"""Levels and random effects on an accelerator, or on a CPU that stands in for one."""

import jax
import numpy as np
import pandas as pd
import pytest
from jax.scipy import stats
from scipy import special

import mle_jax as mle
from mle_jax.runtime import Kernel
from tests.common import live_bytes

ROWS, LEVELS, BLOCK = 10_000, 100, 4096
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"x": RNG.normal(size=ROWS), "g": RNG.permutation(ROWS) % LEVELS})
FRAME["h"] = RNG.integers(120, size=ROWS)
EFFECTS = RNG.normal(size=LEVELS)[FRAME["g"]]
FRAME["y"] = FRAME["x"] + EFFECTS + RNG.normal(size=ROWS)
FRAME["count"] = RNG.poisson(np.exp(EFFECTS / 2))


@pytest.fixture(autouse=True)
def several_blocks(accelerator, monkeypatch):
    monkeypatch.setattr("mle_jax.runtime.placement._ACCELERATOR_SIZES", {BLOCK: np.inf})


@pytest.fixture
def copies(transfers, monkeypatch):
    """A function that counts the copies of a block's worth of numbers, as (up, down)."""
    for_pass, implicit = Kernel.for_pass, []

    def spy(kernel, *given, **keywords):
        run = for_pass(kernel, *given, **keywords)

        def counted(*arguments):
            leaves = jax.tree.leaves(arguments)
            implicit.append(sum(a.nbytes for a in leaves if isinstance(a, np.ndarray)))
            return run(*arguments)

        return counted

    def count():
        sizes = transfers["device_put"] + implicit, transfers["device_get"]
        counts = tuple(sum(size >= 8 * BLOCK for size in each) for each in sizes)
        for each in (implicit, *transfers.values()):
            each.clear()
        return counts

    monkeypatch.setattr(Kernel, "for_pass", spy)
    return count


def by_level(params, row):
    return stats.norm.logpdf(row["y"], params["a"][row["g"]] + params["b"] * row["x"], params["sd"])


def least_squares(*factors):
    """The slope of x beside dummies, each row's influence on it, and the residuals."""
    dummies = [pd.get_dummies(FRAME[name], drop_first=True) for name in factors]
    x = np.column_stack([FRAME["x"], np.ones(ROWS), *dummies])
    coef = np.linalg.lstsq(x, FRAME["y"])[0]
    residuals = FRAME["y"].to_numpy() - x @ coef
    return coef[0], np.linalg.inv(x.T @ x)[0] @ x.T, residuals


START = {"a": np.zeros(LEVELS), "b": 0.0, "sd": mle.positive(1.0)}
FITS = {
    "indexed": lambda **on: mle.fit(by_level, FRAME, START, **on),
    "factor": lambda **on: mle.models.linear("y ~ x + C(g)", FRAME, **on),
    "absorbed": lambda **on: mle.models.linear("y ~ x", FRAME, absorb="g", **on),
    "laplace": lambda **on: mle.models.linear("y ~ x + (1 | g)", FRAME, **on),
    "quadrature": lambda **on: mle.models.poisson("count ~ x + (1 | g)", FRAME, nodes=20, **on),
}


@pytest.mark.parametrize("name", FITS)
def test_a_pass_copies_no_rows(name, accelerator, copies):
    handle = FITS[name](devices=accelerator)._handle
    likelihood, points = handle.likelihood, handle.solution.point + np.array([[1e-3], [2e-3]])
    bases = np.eye(points.shape[1])[None] / 100
    likelihood.value_grad_hessian(points[:1], bases)
    assert copies()[0] > 0
    before = likelihood.term.counter.rows
    likelihood.value(points[1:])
    likelihood.value_grad_hessian(points[1:], bases)
    assert likelihood.term.counter.rows > before
    assert copies() == (0, 0)


@pytest.mark.parametrize("name", ["absorbed", "laplace"])
def test_a_live_fit_keeps_no_rows_on_the_device(name, accelerator):
    FITS[name](devices=accelerator).confint("x", method="profile")
    before, fit = live_bytes(), FITS[name](devices=accelerator)
    assert live_bytes() - before < BLOCK
    interval = fit.confint("x", method="profile")
    assert live_bytes() - before < BLOCK
    np.testing.assert_allclose(interval, fit.confint("x"), rtol=1e-3)


@pytest.mark.parametrize("name", ["indexed", "factor", "absorbed"])
def test_levels_match_least_squares(name, accelerator):
    fit, (slope, influence, residuals) = FITS[name](devices=accelerator), least_squares("g")
    k = fit.names.index("b" if name == "indexed" else "coef[x]")
    # A linear formula divides the residuals' squares by their degrees of freedom.
    variance = residuals.var(ddof=0 if name == "indexed" else LEVELS + 1)
    expected = slope, np.sqrt(variance * influence @ influence)
    np.testing.assert_allclose((fit.values[k], fit.errors[k]), expected, rtol=1e-7)
    np.testing.assert_allclose(fit.loglik, -ROWS / 2 * np.log(2 * np.pi * np.e * residuals.var()))


def test_crossed_levels_with_a_sandwich_match_least_squares(accelerator):
    options = {"cov_type": "robust", "small_sample": False, "devices": accelerator}
    fit = mle.models.linear("y ~ x + C(g) + C(h)", FRAME, **options)
    slope, influence, residuals = least_squares("g", "h")
    k = fit.names.index("coef[x]")
    expected = slope, np.linalg.norm(influence * residuals) * np.sqrt(ROWS / (ROWS - LEVELS - 120))
    np.testing.assert_allclose((fit.values[k], fit.errors[k]), expected, rtol=1e-7)


def test_a_level_is_moved_to_its_higher_peak(accelerator):
    # Two rows in three lie near 30, and the start is at the lower peak, near 0.
    level = np.arange(1200) % 100
    y = 30.0 * (np.arange(1200) >= 400) + np.random.default_rng(1).normal(0, 0.1, 1200)
    fit = mle.fit(
        lambda p, row: stats.cauchy.logpdf(row[1], p[row[0]]),
        (level, y),
        np.zeros(100),
        devices=accelerator,
    )
    np.testing.assert_allclose(fit.values, 30, atol=0.2)


def test_a_balanced_random_intercept_matches_its_closed_form(accelerator):
    fit = mle.models.linear("y ~ 1 + (1 | g)", FRAME, devices=accelerator)
    groups = FRAME.groupby("g")["y"]
    within = groups.var().mean()
    between = groups.mean().var(ddof=0) - within * LEVELS / ROWS
    expected = [FRAME["y"].mean(), np.sqrt(between), np.sqrt(within)]
    np.testing.assert_allclose(fit.values, expected, rtol=1e-6)


def test_quadrature_matches_a_sum_over_a_fine_grid(accelerator):
    fit = FITS["quadrature"](devices=accelerator)
    (intercept, slope, sd), grid = fit.values, np.linspace(-8, 8, 3201)
    logs, counts = intercept + slope * FRAME["x"], FRAME["count"]
    totals, means = (np.bincount(FRAME["g"], each)[:, None] for each in (counts, np.exp(logs)))
    by_group = totals * sd * grid - means * np.exp(sd * grid) - grid**2 / 2
    integrals = special.logsumexp(by_group, axis=1, b=(grid[1] - grid[0]) / np.sqrt(2 * np.pi))
    expected = integrals.sum() + (counts * logs - special.gammaln(counts + 1)).sum()
    np.testing.assert_allclose(fit.loglik, expected, rtol=1e-10)


def test_rows_that_the_device_cannot_hold_stay_on_the_host(accelerator, monkeypatch):
    monkeypatch.setattr("mle_jax.runtime.Placement.holds", lambda self, size: False)
    monkeypatch.delattr("mle_jax.latents.device_rows.DeviceBlocks.parts")
    fit = FITS["absorbed"](devices=accelerator)
    np.testing.assert_allclose(fit.params["coef"][-1], least_squares("g")[0], rtol=1e-9)
    assert FITS["laplace"](devices=accelerator).converged
