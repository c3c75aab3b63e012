"""Delayed entry, intervals, curves and quantiles, against SciPy's distributions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import mle_jax as mle
from mle_jax import models
from tests.models.families import FRAME, fitted

ROWS = FRAME[:300].assign(entry=lambda f: f.entry * (f.index % 2))
ROWS = ROWS.assign(
    low=ROWS.low.mask(ROWS.index < 50, ROWS.time), high=ROWS.high.mask(ROWS.index < 50, ROWS.time)
)
PEERS = {"weibull": stats.weibull_min, "lognormal": stats.lognorm}


@pytest.mark.parametrize("name", PEERS)
@pytest.mark.parametrize("is_interval", [False, True])
def test_a_truncated_and_censored_fit_is_scipys_maximum(name, is_interval):
    low = np.maximum(ROWS.low, ROWS.entry) if is_interval else ROWS.time
    high = ROWS.high if is_interval else ROWS.time.where(ROWS.event, np.inf)

    def loss(t):
        peer = PEERS[name](t[2], scale=np.exp(t[0] + t[1] * ROWS.x))
        chances = np.where(low == high, peer.pdf(low.clip(1e-9)), peer.sf(low) - peer.sf(high))
        return -np.log(chances / peer.sf(ROWS.entry)).sum()

    keywords = {"upper": "high"} if is_interval else {"event": "event"}
    formula = "low ~ x" if is_interval else "time ~ x"
    fit = getattr(models, name)(formula, ROWS, entry="entry", **keywords)
    best = optimize.minimize(loss, [0.5, 0.5, 1], method="Nelder-Mead", tol=1e-8)
    assert_allclose([*fit.values, fit.loglik], [*best.x, -best.fun], atol=1e-5)


@pytest.mark.parametrize("name", PEERS)
def test_curves_quantiles_and_means_are_the_distributions(name):
    fit, frame = fitted(name), {"x": [0.0], "site": "a", "dose": 1.0}
    peer = PEERS[name](fit.values[-1], scale=np.exp(fit.values[0]))
    assert_allclose(fit.predict(frame), peer.mean())
    curve = fit.predict(frame, 0.95, times=[0, 0.5, 3])
    assert_allclose(curve["estimate"].iloc[0], peer.sf([0, 0.5, 3]))
    assert (curve["low"].values <= curve["estimate"].values).all() and curve["low"][0].item() == 1
    found = fit.predict(frame, 0.95, quantiles=[0.1, 0.5])
    assert_allclose(found["estimate"].iloc[0], peer.ppf([0.1, 0.5]))
    module = getattr(mle.dist, name)
    arguments = {
        "weibull": lambda p: (p["shape"], np.e ** p["Intercept"]),
        "lognormal": lambda p: (p["Intercept"], p["sigma"]),
    }
    early = fit.derive(lambda p: module.ppf(0.1, *arguments[name](p)))
    reach = np.array([-1.959964, 1.959964]) * early.stderr / early.value
    assert_allclose(
        [found[end][0.1].item() for end in ("low", "high")], early.value * np.exp(reach)
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: models.weibull("low ~ x", ROWS, upper="high", event="event"), "not both"),
        (lambda: models.weibull("time ~ x", ROWS, upper="low"), "must not be above upper"),
        (lambda: models.lognormal("time ~ x", ROWS, entry=2), "must not be before entry"),
        (lambda: models.lognormal("time ~ x", ROWS, entry=-1), "entry is -1"),
        (
            lambda: models.weibull(
                "low ~ x", ROWS, upper=ROWS.high.replace(np.inf, np.nan), missing="drop"
            ),
            "upper of np.inf",
        ),
        (lambda: models.lognormal("low ~ x", ROWS), "no event at time 0"),
        (lambda: fitted("weibull").predict(ROWS, quantiles=[50]), "between 0 and 1"),
        (lambda: fitted("gamma").predict(ROWS, times=[-1]), "finite and not negative"),
    ],
)
def test_what_is_no_time_is_refused(call, message):
    with pytest.raises(mle.InputError, match=message):
        call()
