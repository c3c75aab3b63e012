"""Predictions of a finished fit that take more than its mean: from a file, and survival curves."""

import pickle
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import mle_jax as mle
from benchmarks.wide import frames
from benchmarks.wide.case import Case, measured_in
from benchmarks.wide.frames import FORMULA
from benchmarks.workload import OURS, Call, Data, Size

UNIT, TIMES = 1e-2, np.linspace(0.5, 5, 10)


def ours_loaded(data: Data, size: Size) -> Call:
    folder = tempfile.TemporaryDirectory()
    mle.models.logistic(FORMULA, data).save(Path(folder.name, "fit.json"))
    return lambda: measured_in(UNIT, mle.load(Path(folder.name, "fit.json")).predict(data))


def statsmodels_loaded(data: Data, size: Size) -> Call:
    from statsmodels.formula.api import logit

    fit = logit(FORMULA, data).fit(disp=False)
    fit.remove_data()
    stored = pickle.dumps(fit)
    return lambda: measured_in(UNIT, pickle.loads(stored).predict(data))


def ours_curves(data: Data, size: Size) -> Call:
    fit = mle.models.weibull(FORMULA, data, event="event")
    return lambda: measured_in(UNIT, fit.predict(data, times=TIMES))


def lifelines_curves(data: Data, size: Size) -> Call:
    from lifelines import WeibullAFTFitter

    fit = WeibullAFTFitter().fit(data, "y", "event")
    return lambda: measured_in(UNIT, fit.predict_survival_function(data, TIMES).T)


CASES = {
    "predict.loaded": Case(
        "Loading a fit and predicting",
        Size(400_000),
        partial(frames.simulate, frames.binary),
        {OURS: ours_loaded, "statsmodels": statsmodels_loaded},
    ),
    "predict.survival": Case(
        "Survival curves at ten times",
        Size(100_000),
        partial(frames.simulate, frames.times),
        {OURS: ours_curves, "lifelines": lifelines_curves},
    ),
}
