"""Steps, kinks and the edge of the support."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats as jstats
from scipy import stats

import mle_jax as mle
from mle_jax.inference import batches
from tests.common import NORMAL_START, SHAPE_SCALE, gamma, kinds, normal, sample, unwarned

pytestmark = pytest.mark.filterwarnings("ignore::mle_jax.FitWarning")

DAYS = np.arange(90)
COUNTS = np.random.default_rng(3).poisson(np.where(DAYS < 31, 4.0, 2.0))
HEIGHTS = np.array(
    [
        sum(stats.poisson.logpmf(part, part.mean()).sum() for part in np.split(COUNTS, [cut]))
        for cut in DAYS[1:]
    ]
)
STEPS = {
    "a comparison": (lambda at, day: day >= at, 1e4),
    "a bounded one": (lambda at, day: day >= at, mle.bounded(70.0, 0, 90)),
    "a floor": (lambda at, day: jnp.floor((day - at) / 1e3) + 1 > 0.5, 5.0),
    "a search": (lambda at, day: jnp.searchsorted(at[None], day, side="right"), 60.0),
}


@pytest.mark.parametrize("form", STEPS)
def test_a_change_point_is_at_the_best_split_and_its_interval_covers_whole_steps(form):
    is_late, start = STEPS[form]
    fit = mle.fit(
        lambda p, r: jstats.poisson.logpmf(r[1], p["rates"][1 * is_late(p["at"], r[0])]),
        (DAYS, COUNTS),
        {"at": start, "rates": mle.positive(np.ones(2))},
    )
    cut = HEIGHTS.argmax() + 1
    assert kinds(fit) == {"non_smooth": ("at",)}
    assert np.isclose(fit.loglik, HEIGHTS.max())
    assert abs(fit.params["at"] - (cut - 0.5)) < 0.1
    assert np.isclose(fit.stderr["rates"][0], np.sqrt(COUNTS[:cut].mean() / cut))
    # Hansen (2000), table 1: 7.35 for twice the fall, at 95 %.
    inside = np.flatnonzero(HEIGHTS.max() - HEIGHTS < 7.35 / 2)
    low, high = fit.confint("at", method="profile")
    assert inside[0] - 0.1 < low <= inside[0] and inside[-1] + 1 <= high < inside[-1] + 1.1
    with pytest.raises(mle.InputError, match="change point"):
        fit.confint("at", method="bootstrap")


KINKS = {
    "abs": lambda r: abs(r) / 2 + r / 5,
    "maximum": lambda r: jnp.maximum(0.7 * r, -0.3 * r),
    "where": lambda r: jnp.where(r > 0, 0.7 * r, -0.3 * r),
    "a flag": lambda r: r * (0.7 - (r < 0)),
    "relu": lambda r: jax.nn.relu(r) - 0.3 * r,
    "sign": lambda r: r * (jnp.sign(r) / 2 + 0.2),
}


@pytest.mark.parametrize("form", KINKS)
def test_a_kink_is_reached_in_tens_of_passes_however_it_is_written(form):
    y = sample(2001)
    fit = mle.fit(lambda q, y: -KINKS[form](y - q), y, 0.0)
    assert kinds(fit) == {"non_smooth": ("params",)}
    assert np.isclose(fit.params, np.sort(y)[1400], rtol=1e-7)
    assert fit.passes < 100


def test_a_lasso_names_the_coefficients_at_zero():
    y = sample((50, 4)) / 10 * np.array([1, 0.01, -1, -0.01])
    fit = mle.fit(
        lambda p, y: jstats.norm.logpdf(y, p).sum(),
        y,
        np.ones(4),
        penalty=lambda p: 5 * abs(p).sum(),
    )
    means = y.mean(axis=0)
    np.testing.assert_allclose(fit.params, np.sign(means) * (abs(means) - 0.1).clip(0), atol=1e-7)
    assert {"params[1]", "params[3]"} <= set(kinds(fit)["non_smooth"])


@pytest.mark.parametrize(
    ("density", "y", "limit"),
    [
        (lambda p, y: jstats.bernoulli.logpmf(y, p), np.ones(20), 1),
        (lambda p, y: jstats.binom.logpmf(y, 3, p), np.zeros(20), 0),
        (lambda p, y: jstats.poisson.logpmf(y, p), np.zeros(20), 0),
        (
            mle.sequential(lambda p, s, y: (s, jstats.poisson.logpmf(y, p)), lambda p: 0.0),
            np.zeros(20),
            0,
        ),
    ],
)
def test_probabilities_and_rates_stay_in_their_range(density, y, limit):
    fit = mle.fit(density, y, 0.5)
    assert kinds(fit) == {"boundary": ("params",)}
    assert abs(fit.params - limit) < 1e-7


def test_an_infinite_density_names_its_rows():
    y = np.where(np.arange(50) == 7, 0, abs(sample(50)))
    fit = mle.fit(lambda p, y: jstats.gamma.logpdf(y, p), y, mle.positive(1.0))
    assert not fit.converged
    assert "infinite in row 7 " in fit.problems[0].message


@pytest.mark.parametrize(
    ("density", "init", "sizes", "kind"),
    [
        (normal, NORMAL_START, [1, 9], "no_maximum"),
        (
            lambda p, y: jstats.laplace.logpdf(y, p["mean"], p["sd"]),
            NORMAL_START,
            [9, 8],
            "non_smooth",
        ),
        (
            lambda p, y: jstats.expon.logpdf(y, p["mean"], p["sd"]),
            NORMAL_START | {"mean": -9.0},
            [5, 9],
            "boundary",
        ),
        (lambda p, y: jax.nn.log_sigmoid(jnp.sign(y - 3) * p), 0.0, [1, 40], "no_maximum"),
    ],
)
def test_groups_with_one_problem_are_diagnosed_together(density, init, sizes, kind, monkeypatch):
    group, calls, alone = np.arange(80).repeat(sizes * 40), [], batches._alone
    y = sample(len(group))
    monkeypatch.setattr(batches, "_alone", lambda *a: calls.append(a) or alone(*a))
    with unwarned():
        fits = mle.fit_many(density, y, init, by=group)
    assert len(calls) <= 6
    assert all([p.kind for p in found] == [kind] for found in fits.problems[::2])
    for key in (40, 41):
        single = mle.fit(density, y[group == key], init)
        assert kinds(fits[key]) == kinds(single)
        np.testing.assert_allclose(fits.errors[key], single.errors, rtol=1e-4)


@pytest.mark.slow
def test_a_weak_change_in_many_rows_has_its_whole_interval():
    t, cuts = np.arange(3000), np.arange(1, 3000)
    y = np.random.default_rng(5).normal(0.2 * (t >= 1000))
    sums = np.cumsum(y)[:-1]
    heights = (sums**2 / cuts + (y.sum() - sums) ** 2 / (3000 - cuts)) / 2
    fit = mle.fit(
        lambda p, r: jstats.norm.logpdf(r[1], jnp.where(r[0] < p["at"], *p["means"])),
        (t, y),
        {"at": 2000.5, "means": np.zeros(2)},
    )
    inside = cuts[heights.max() - heights < 7.35 / 2]
    assert np.ceil(fit.params["at"]) == cuts[heights.argmax()]
    np.testing.assert_allclose(fit.confint("at", method="profile"), inside[[0, -1]], atol=4)


def test_gamma_groups_of_one_row_collapse_without_a_ridge_path(monkeypatch):
    monkeypatch.setattr(
        sys.modules["mle_jax.diagnostics.examine"], "ridge_path", lambda *_: pytest.fail("a path")
    )
    y = np.random.default_rng(0).gamma(3, 2, (30, 1))
    with unwarned():
        fits = mle.fit_many(gamma, y, SHAPE_SCALE)
    assert {kind for k in range(30) for kind in kinds(fits[k])} == {"no_maximum"}
