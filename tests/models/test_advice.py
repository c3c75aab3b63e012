"""Messages say what to write, and what they advise is accepted."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import mle_jax as mle
from mle_jax import models
from mle_jax.diagnostics import problems_of
from mle_jax.fitting.remedies import remedies_for
from mle_jax.solvers import Monitor, Status
from tests.common import logistic, unwarned, zeros


@pytest.mark.parametrize(
    ("method", "keywords", "words"),
    [
        ("predict", {"newdata": {"x": [1]}}, "frame="),
        ("predict", {"exog": [1, 2]}, "frame="),
        ("predict", {"type": "link"}, "apply the link"),
        ("predict", {"which": "linear"}, "apply the link"),
        ("predict", {"se_fit": True, "interval": "confidence"}, r"level=0\.95"),
        ("predict", {"at": {"x": 1}}, "in the frame"),
        ("predict", {"levl": 0.9}, "It takes frame, level"),
        ("predict", {"offset": 1.0}, "fitted without offset"),
        ("predict", {}, "needs a frame"),
        ("residuals", {"type": "pearson"}, "residuals does not take type=.*quantile"),
        ("residuals", {"frame": "pearson"}, "quantile"),
        ("residuals", {"level": 0.9}, "It takes frame and seed"),
        ("marginal_effects", {"variables": "x"}, "names="),
        ("marginal_effects", {"atexog": {1: 0}}, "at="),
    ],
)
def test_the_keywords_of_other_libraries(frame, method, keywords, words):
    with pytest.raises(mle.InputError, match=words):
        getattr(models.linear("y ~ x", frame), method)(**keywords)


@pytest.mark.parametrize(
    ("term", "words"),
    [("(1 | group)", "An intercept cancels"), ("(0 + x | group)", "group differs within a set")],
)
def test_choice_sets_take_random_slopes_of_whole_sets(frame, term, words):
    with pytest.raises(mle.InputError, match=words):
        models.conditional_logit(f"won ~ x + {term}", frame, by=np.arange(60) // 3)


@pytest.mark.parametrize(
    ("model", "formula", "options"),
    [
        (models.logistic, "won ~ x", {}),
        (models.logistic, "won ~ x", {"penalty": "firth"}),
        (models.poisson, "count ~ x", {"absorb": "group"}),
        (models.linear, "z ~ x + (x | who)", {"reml": True}),
    ],
)
def test_an_interrupted_fit_carries_on(frame, monkeypatch, model, formula, options):
    who, effects = np.arange(60) % 10, np.random.default_rng(1).normal(size=(2, 10))
    frame = frame.assign(who=who, z=frame.y + 3 * effects[0, who] + 2 * effects[1, who] * frame.x)
    whole, step, calls = model(formula, frame, **options), Monitor.step, itertools.count()

    def interrupted(*arguments):
        step(*arguments)
        if next(calls):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Monitor, "step", interrupted)
        with pytest.raises(mle.Interrupted) as stop:
            model(formula, frame, **options)
    for init in (stop.value.init, whole.as_start(stop.value.init)):
        found = model(formula, frame, init=init, **options)
        np.testing.assert_allclose(found.values, whole.values, rtol=1e-4)


def test_a_real_constraint_on_a_variance_is_refused(frame):
    with pytest.raises(mle.InputError, match="no constraint"):
        models.linear("y ~ (1 | group)", frame, init={"sd": mle.bounded([1.0], 0, 2)})


@pytest.mark.parametrize(
    ("formula", "options", "advised"),
    [
        ("won ~ sure", {}, {"firth", "mle.fixed"}),
        ("won ~ sure", {"sampling_weights": "dose"}, {"mle.fixed"}),
        ("won ~ sure + x + I(2 * x)", {}, {"mle.fixed"}),
        ("won ~ sure + x", {"absorb": "group"}, set()),
    ],
)
def test_advice_against_a_runaway(frame, formula, options, advised):
    frame["sure"] = frame.won * (frame.x > 1)
    with unwarned():
        fit = models.logistic(formula, frame, **options)
    (message,) = (each.message for each in fit.problems if each.kind == "no_maximum")
    assert {word for word in ("firth", "mle.fixed") if word in message} == advised


def test_a_density_of_your_own_has_no_firth_penalty(frame):
    data = {"x": np.c_[np.ones(60), frame.x, frame.won * (frame.x > 1)], "y": 1.0 * frame.won}
    with pytest.warns(mle.FitWarning, match=r"or use mle\.fixed\.$"):
        mle.fit(logistic, data, zeros())


def advice(fit, status, is_one_of_many=False):
    """What this fit would say if it had ended with another status."""
    handle = fit._handle_for("A test")
    solution = handle.solution._replace(status=np.full_like(handle.solution.status, status))
    remedies = remedies_for(replace(handle, solution=solution), fit.cov_type, is_one_of_many)
    return problems_of(handle.likelihood, solution, remedies)[0].message


@pytest.mark.parametrize(
    ("options", "has_bootstrap"),
    [
        ({}, True),
        ({"clusters": np.arange(60) // 2}, True),
        ({"clusters": "group"}, False),
        ({"lags": 2}, False),
        ({"strata": "group"}, True),
        ({"absorb": "group"}, True),
    ],
)
def test_advice_follows_the_route(frame, options, has_bootstrap):
    with unwarned():
        fit = models.linear("y ~ x", frame, **options)
    assert ("bootstrap" in advice(fit, Status.KINK)) == has_bootstrap
    assert ("max_steps" in advice(fit, Status.OUT_OF_STEPS)) == ("absorb" not in options)
    assert ("profile" in advice(fit, Status.EDGE)) == (not fit.is_robust)
    assert "starts=" in advice(fit, Status.LOST)
    assert "starts=" not in advice(fit, Status.LOST, is_one_of_many=True)
