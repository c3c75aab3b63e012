"""A likelihood ratio is not chi-squared where a freed parameter has no effect under the null."""

import pickle

import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import norm
from scipy import stats

import mle_jax as mle

pytestmark = pytest.mark.filterwarnings("ignore::mle_jax.FitWarning")

RNG = np.random.default_rng(2)
ROWS = {"x": RNG.uniform(0, 10, 300), "y": RNG.normal(2, 1.2, 300)}
PEAK = {"s": mle.positive(10.0), "b": mle.positive(250.0), "position": mle.bounded(5.0, 0.5, 9.5)}


def peak(**held):
    def intensity(p, x):
        return jnp.log(p["s"] * norm.pdf(x, p["position"], 0.1) + p["b"] / 10)

    init = PEAK | {name: mle.fixed(value) for name, value in held.items()}
    return mle.fit(intensity, ROWS["x"], init, expected_count=lambda p: p["s"] + p["b"])


def regression(mean, init):
    return mle.fit(lambda p, row: norm.logpdf(row["y"], mean(p, row["x"])), ROWS, init)


@pytest.fixture(scope="module")
def constant():
    return regression(lambda p, x: p["level"], {"level": 0.0})


def test_a_peak_that_is_searched_for(tmp_path):
    null, full = peak(s=0.0, position=5.0), peak()
    full.save(tmp_path / "full.json")
    for fit in (full, mle.load(tmp_path / "full.json")):
        for boundary in (None, True):
            with pytest.raises(mle.InputError, match="null, position has no effect"):
                mle.lr_test(null, fit, boundary=boundary)


def test_a_change_point_without_a_change(constant):
    init = {"before": 1.0, "after": 3.0, "when": mle.bounded(5.0, 1, 9)}
    full = regression(lambda p, x: jnp.where(x < p["when"], p["before"], p["after"]), init)
    with pytest.raises(mle.InputError, match="null, when has no effect"):
        mle.lr_test(constant, full)


def test_a_component_without_weight(constant):
    def mixture(p, row):
        return jnp.log(p["weights"] @ norm.pdf(row["y"], p["means"]))

    full = mle.fit(mixture, ROWS, {"weights": mle.simplex([0.5, 0.5]), "means": [1.0, 3.0]})
    for fits in ((constant, full), pickle.loads(pickle.dumps((constant, full)))):
        with pytest.raises(mle.InputError, match=r"null, .*(means|weights)\[.* no effect"):
            mle.lr_test(*fits)


def test_a_wave_has_an_idle_frequency_only_without_an_amplitude(constant):
    def wave(p, x):
        return p["mean"] + p["size"] * jnp.cos(p["frequency"] * x)

    full = regression(wave, {"mean": 0.0, "size": 0.1, "frequency": 3.0})
    given = regression(lambda p, x: p["mean"] + 0.1 * jnp.cos(3 * x), {"mean": 0.0})
    with pytest.raises(mle.InputError, match="null, frequency has no effect"):
        mle.lr_test(constant, full)
    for null, fit in ((given, full), pickle.loads(pickle.dumps((given, full)))):
        expected = stats.chi2.sf(2 * (fit.loglik - null.loglik), 2)
        assert mle.lr_test(null, fit).pvalue == pytest.approx(expected)
