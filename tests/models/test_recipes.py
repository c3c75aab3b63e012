"""A saved or pickled formula predicts as before."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy import log1p  # noqa: F401
from pandas.testing import assert_frame_equal, assert_series_equal

import mle_jax as mle
from mle_jax import models
from tests.models.families import FRAME, MODELS, fitted

KNOTS = np.array([3.0, 6.0])
RICH = FRAME.assign(
    day=pd.Timestamp("2020-01-01", tz="UTC") + pd.to_timedelta(FRAME.g % 4 * 31, "D"),
    band=pd.cut(FRAME.dose, [0, 3, 6, 9]),
    **{"odd name": FRAME.x**2},
)


def halved(x):
    return x / 2


def reloaded(fit, tmp_path, **keywords):
    fit.save(tmp_path / "fit.json")
    return mle.load(tmp_path / "fit.json", **keywords)


@pytest.mark.parametrize("name", MODELS)
def test_every_family_predicts_again(name, tmp_path):
    fit, level = fitted(name), None if name == "conditional_logit" else 0.9
    for other in (reloaded(fit, tmp_path), pickle.loads(pickle.dumps(fit))):
        assert_frame_equal(*(pd.DataFrame(f.predict(FRAME, level)) for f in (other, fit)))
        assert_series_equal(other.residuals(FRAME), fit.residuals())
        assert repr(other) == repr(fit)


@pytest.mark.parametrize(
    ("formula", "keywords"),
    [
        ("y ~ bs(dose, knots=KNOTS) + cr(x, df=4, constraints='center') + poly(entry, 2)", {}),
        ("y ~ C(site, Treatment('b')):center(x) + C(grade, contr.sum) + 2:scale(dose)", {}),
        ("y ~ C(day) + band + `odd name` + log1p(dose) + I((site == 'a') & (x > -1))", {}),
        (
            "y ~ I(day.dt.month) + x.clip(0, 1) + site.isin(['a']) + np.sqrt(Q('odd name'))",
            {},
        ),
        ("y ~ x + (1 + x | g) + (1 | site:band)", {}),
        ("y ~ x", {"absorb": ["g", "day"], "offset": "dose"}),
    ],
)
@pytest.mark.filterwarnings("ignore::mle_jax.FitWarning")
def test_transforms_levels_and_effects_are_kept(formula, keywords, tmp_path):
    fit, new = models.linear(formula, RICH, **keywords), RICH[::-7]
    twice = reloaded(pickle.loads(pickle.dumps(reloaded(fit, tmp_path))), tmp_path)
    assert_series_equal(twice.predict(new), fit.predict(new))
    assert_frame_equal(twice.marginal_effects(frame=new), fit.marginal_effects(frame=new))


@pytest.mark.slow
def test_another_process_predicts(tmp_path):
    fit = models.logistic("flag ~ bs(dose, df=4) + site", FRAME)
    fit.save(tmp_path / "fit.json")
    code = "import mle_jax as m; print(m.load(PATH).predict({'dose': [2], 'site': 'b'}).item())"
    command = [sys.executable, "-c", code.replace("PATH", repr(str(tmp_path / "fit.json")))]
    found = float(subprocess.run(command, capture_output=True, check=True).stdout)
    assert found == fit.predict({"dose": [2], "site": "b"}).item()


def test_a_function_of_the_users_must_be_passed(tmp_path):
    log = halved  # noqa: F841
    fit = models.linear("y ~ log(dose) + pd.cut(x, [-9, 0, 9])", FRAME)
    with pytest.raises(mle.InputError, match=r"log\(dose\), because it needs log.*functions="):
        reloaded(fit, tmp_path).predict(FRAME)
    loaded = reloaded(fit, tmp_path, functions={"log": halved, "pd.cut": pd.cut})
    assert_series_equal(loaded.predict(FRAME), fit.predict(FRAME))
    assert_series_equal(pickle.loads(pickle.dumps(fit)).predict(FRAME), fit.predict(FRAME))


def test_a_name_in_backticks_may_come_twice(tmp_path):
    fit, new = models.linear("y ~ center(`odd name` * `odd name`)", RICH), RICH[:3]
    expected = fit.values[0] + fit.values[1] * (new.x**4 - np.mean(RICH.x**4))
    for other in (reloaded(fit, tmp_path), pickle.loads(pickle.dumps(fit))):
        np.testing.assert_allclose(other.predict(new), expected)


def test_dates_are_the_same_levels_in_polars():
    pl = pytest.importorskip("polars")
    zoned = RICH.day.dt.tz_convert("Europe/Paris")
    frame = FRAME[["y"]].assign(
        day=RICH.day.dt.date, time=zoned + pd.to_timedelta(FRAME.g % 3, "h")
    )
    fit = models.linear("y ~ C(day) + C(time.dt.hour)", frame)
    assert_series_equal(fit.predict(pl.from_pandas(frame)), fit.predict(frame))
