"""Priors that count other than once, leaves that have none, and scales that run to 0."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.ode import odeint
from jax.scipy import stats
from numpy.testing import assert_allclose

import mle_jax as mle
from tests.common import unwarned

RNG, normal = np.random.default_rng(5), stats.norm.logpdf
GROUPS = np.arange(12).repeat(6)
X, Z = RNG.normal(size=(2, 72))
DATA = {"g": GROUPS, "x": X, "z": Z, "y": 1 + X + RNG.normal(size=12)[GROUPS] + RNG.normal(size=72)}
SCALES = {"sd": mle.positive(1.0), "noise": mle.positive(1.0)}
EFFECTS = SCALES | {"mean": 0.0, "u": mle.latent(np.zeros(12))}


def reading(p, row):
    return normal(row["y"], p["mean"] + p["u"][row["g"]], p["noise"])


def roughness(p):
    return -normal(p["u"], 0, p["sd"]).sum()


@pytest.mark.parametrize(
    "prior",
    [lambda u, sd: normal(u, 0, sd), lambda u, sd: -((u / sd) ** 2) / 2 - jnp.log(sd)],
)
def test_a_prior_in_each_row_of_a_group_is_refused(prior):
    with pytest.raises(mle.InputError, match=r"prior of u\[0\] stands in 6 rows"):
        mle.fit(lambda p, r: reading(p, r) + prior(p["u"][r["g"]], p["sd"]), DATA, EFFECTS)


def test_a_prior_that_the_rows_of_a_group_share_out_counts_once():
    def shared(p, row):
        return reading(p, row) + normal(p["u"][row["g"]], 0, p["sd"]) / row["size"]

    fit = mle.fit(shared, DATA | {"size": np.full(72, 6)}, EFFECTS)
    assert_allclose(fit.loglik, mle.models.linear("y ~ (1 | g)", DATA, reml=False).loglik)


def test_frequencies_do_not_repeat_the_prior_of_a_rows_own_effect():
    def count(p, row):
        u = p["u"][row["i"]]
        return stats.poisson.logpmf(row["y"], jnp.exp(u)) + normal(u, 0, p["sd"])

    init = {"sd": mle.positive(1.0), "u": mle.latent(np.zeros(4))}
    with pytest.raises(mle.InputError, match="freq_weights would repeat"):
        mle.fit(count, {"y": np.arange(4), "i": np.arange(4)}, init, freq_weights=[9, 5, 2, 1])


def walk(p, row):
    level, t = p["level"], row["t"]
    step = jnp.where(t > 0, normal(level[t], level[jnp.maximum(t - 1, 0)], p["sd"]), 0)
    return normal(row["y"], level[t], p["noise"]) + step


def of_walk(y, **options):
    init = SCALES | {"level": mle.latent(np.zeros(len(y)))}
    return mle.fit(walk, {"y": y, "t": np.arange(len(y))}, init, **options)


def test_dropping_a_row_does_not_cut_a_chain():
    with pytest.raises(mle.InputError, match="would cut"):
        of_walk(np.where(np.arange(72) == 30, np.nan, X.cumsum() + Z), missing="drop")


@pytest.mark.parametrize("unit", [1.0, 1e-3, 300.0])
@pytest.mark.slow
def test_a_level_that_never_moves_is_a_mean_by_reml(unit):
    y = unit * (5 + np.tile([1.0, -1.0], 30) + X[:60] / 3)
    with unwarned():
        fit = of_walk(y)
    assert [(each.kind, each.parameters) for each in fit.problems] == [("boundary", ("sd",))]
    assert_allclose(fit.params["noise"], y.std(ddof=1), 1e-4)
    assert_allclose(fit.stderr["noise"], y.std(ddof=1) / np.sqrt(118), 1e-3)
    level = fit.derive(lambda p: p["level"][3])
    assert_allclose([level.value, level.stderr], [y.mean(), y.std(ddof=1) / np.sqrt(60)], 1e-3)


@pytest.mark.filterwarnings("ignore:Models 0 and 1 each use a column")
def test_coefficients_without_a_prior_are_reml_however_they_are_written():
    def fitted(column, start):
        def line(p, row):
            return reading(p | {"mean": p["b"][0] + p["b"][1] * row[column]}, row)

        return mle.fit(line, DATA, SCALES | {"u": EFFECTS["u"], "b": start}, penalty=roughness)

    restricted = fitted("x", mle.latent(np.zeros(2)))
    assert {each.name: each.is_flat for each in restricted.latent} == {"u": False, "b": True}
    for other in (fitted("x", np.zeros(2)), fitted("z", mle.latent(np.zeros(2)))):
        with pytest.raises(mle.InputError, match="REML"):
            mle.compare(restricted, other)


@pytest.mark.slow
def test_a_solver_without_a_limit_on_its_steps_does_not_hang_the_search_for_modes():
    times = np.tile(np.arange(1, 7) / 2, 12)
    data = {"g": GROUPS, "t": times}
    data["y"] = 5 * np.exp(-np.exp(0.4 * X[GROUPS] - 0.5) * times) + 0.2 * Z

    def fitted(decay):
        def level(p, row):
            rate = jnp.exp(p["mean"] + p["u"][row["g"]])
            return normal(row["y"], decay(p["dose"], rate, row["t"]), p["noise"])

        return mle.fit(level, data, EFFECTS | {"dose": mle.positive(3.0)}, penalty=roughness)

    solved = fitted(lambda y, k, t: odeint(lambda y, _, k: -k * y, y, jnp.array([0, t]), k)[1])
    assert_allclose(solved.values, fitted(lambda y, k, t: y * jnp.exp(-k * t)).values, 2e-3)
