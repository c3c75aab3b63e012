"""A series with an expected count."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import mle_jax as mle

END = 300.0
INIT = {"base": mle.positive(1.0), "share": mle.bounded(0.3, 0, 1), "decay": mle.positive(1.0)}


def events(seed):
    """Each event has a Poisson number of offspring, which follow after exponential waits."""
    rng = np.random.default_rng(seed)
    times = generation = rng.uniform(0, END, rng.poisson(0.5 * END))
    while len(generation := generation.repeat(rng.poisson(0.5, len(generation)))):
        generation = generation + rng.exponential(0.5, len(generation))
        times = np.append(times, generation)
    return np.sort(times[times < END])


def step(params, state, row):
    last, excitement, count = state
    excitement *= jnp.exp(-params["decay"] * (row["t"] - last))
    intensity = params["base"] + params["share"] * params["decay"] * excitement
    return (row["t"], excitement + 1, count + 1), jnp.log(intensity)


def expected(params, state):
    last, excitement, count = state
    unspent = excitement * jnp.exp(-params["decay"] * (END - last))
    return params["base"] * END + params["share"] * (count - unspent)


def hawkes(by=None):
    return mle.sequential(step, lambda params: (0.0, 0.0, 0.0), by)


def loglik(values, times):
    base, share, decay = values
    gaps = times[:, None] - times
    kernel = np.where(gaps > 0, decay * np.exp(-decay * abs(gaps)), 0).sum(axis=1)
    return (
        np.log(base + share * kernel).sum()
        - base * END
        + share * np.expm1(-decay * (END - times)).sum()
    )


def test_a_hawkes_process_reaches_the_maximum_of_its_likelihood():
    times = events(0)
    fit = mle.fit(hawkes(), {"t": times}, INIT, expected_count=expected)
    best = optimize.minimize(lambda x: -loglik(np.exp(x), times), np.log([0.5, 0.5, 2]))
    assert_allclose(fit.values, np.exp(best.x), rtol=1e-4)
    assert not fit.problems and fit.n == len(times) and fit.loglik == pytest.approx(-best.fun)
    # Scaling the intensity is a change of the parameters, so the count is matched.
    assert fit.expected_count == pytest.approx(len(times))
    assert fit.log_density({"t": times}).sum() == pytest.approx(fit.loglik + len(times))
    other = events(1)
    assert fit.cross_entropy({"t": other}) == pytest.approx(-loglik(fit.values, other) / len(other))

    steady = mle.fit(
        lambda params, row: jnp.log(params["base"]) + 0 * row["t"],
        {"t": times},
        {"base": mle.positive(1.0)},
        expected_count=lambda params: params["base"] * END,
    )
    assert mle.compare({"steady": steady, "hawkes": fit}).index[0] == "hawkes"


def test_each_of_several_series_has_its_own_count():
    frame = pd.concat(pd.DataFrame({"t": events(seed), "id": seed}) for seed in range(3))
    fit = mle.fit(hawkes("id"), frame, INIT, expected_count=expected)
    assert fit.loglik == pytest.approx(sum(loglik(fit.values, events(seed)) for seed in range(3)))
    fits = mle.fit_many(hawkes(), frame, INIT, by="id", expected_count=expected)
    assert_allclose(fits.loglik, [loglik(fits.estimates[k], events(k)) for k in range(3)])
    assert fits[1].expected_count == pytest.approx(len(events(1)))
    with pytest.raises(mle.InputError, match=r"expected_count\(params, state\)"):
        mle.fit(hawkes("id"), frame, INIT, expected_count=lambda params: params["base"] * END)


def test_a_count_of_the_parameters_alone_serves_one_series():
    steady = mle.sequential(lambda rate, _, t: (t, jnp.log(rate)), lambda rate: 0.0)
    times = events(2)
    fit = mle.fit(steady, times, mle.positive(1.0), expected_count=lambda rate: rate * END)
    assert_allclose(
        [fit.params, fit.stderr], np.array([len(times), len(times) ** 0.5]) / END, rtol=1e-6
    )
    with pytest.raises(mle.InputError, match="observed errors only"):
        mle.fit(steady, times, 1.0, expected_count=lambda rate: rate * END, cov_type="robust")
