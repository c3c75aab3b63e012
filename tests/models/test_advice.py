"""Messages say what to write, and what they advise is accepted."""

import itertools

import numpy as np
import pytest

import mle_jax as mle
from mle_jax import models
from mle_jax.solvers import Monitor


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


@pytest.mark.parametrize("term", ["(1 | group)", "(0 + x | group)"])
def test_choice_sets_take_no_random_term(frame, term):
    with pytest.raises(mle.InputError, match="no random terms"):
        models.conditional_logit(f"won ~ x + {term}", frame, by=np.arange(60) // 3)


@pytest.mark.parametrize(
    ("model", "formula", "options"),
    [
        (models.logistic, "won ~ x", {}),
        (models.logistic, "won ~ x", {"penalty": "firth"}),
        (models.poisson, "count ~ x", {"absorb": "group"}),
        (models.linear, "z ~ x + (x | who)", {}),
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
