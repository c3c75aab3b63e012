"""The progress bar of a public call."""

import sys
import threading
import time

import numpy as np
import pytest

import mle_jax as mle
from mle_jax.runtime import Progress, with_progress
from tests.common import NORMAL_START, normal


@pytest.fixture
def shown(capsys, monkeypatch):
    """A function that reads the terminal, where every wait counts as long."""
    monkeypatch.setattr("mle_jax.runtime.progress._PATIENCE_SECONDS", 0.0)
    monkeypatch.setitem(sys.modules, "ipykernel", None)
    return lambda: capsys.readouterr().err


def test_a_call_that_counts_nothing_shows_its_time(shown):
    fit = mle.fit(normal, np.arange(9.0), NORMAL_START, progress=False)
    assert not shown()
    fit.derive(lambda params: time.sleep(0.05) or params)
    assert "working [00:0" in shown()


def test_the_outermost_count_is_the_one_shown(shown):
    with Progress(True), Progress(None, "replicates", 8) as outer, Progress(None, "steps") as inner:
        outer.advance(2)
        inner.advance()
    assert "2/8" in (text := shown()) and "steps" not in text


def test_the_keyword_silences_all_that_a_call_does(shown):
    @with_progress
    def call(progress):
        with Progress(None, "steps"):
            time.sleep(0.05)

    call(progress=False)
    assert not shown()


def test_a_formulas_bootstrap_obeys_the_keyword(shown):
    fit = mle.models.poisson("y ~ 1", {"y": np.arange(40) % 5}, progress=False)
    fit.bootstrap(5, progress=False)
    assert not shown()
    fit.bootstrap(5, progress=True)
    assert "5/5" in shown()


def test_an_error_leaves_no_thread_and_no_claim_on_the_bar(shown):
    with pytest.raises(mle.InputError):
        mle.fit(normal, np.array([1.0, np.nan]), NORMAL_START, progress=True)
    assert "mle_jax progress" not in [thread.name for thread in threading.enumerate()]
    with Progress(True, "draws"):
        pass
    assert "draws" in shown()
