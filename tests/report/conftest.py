from pathlib import Path

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure

from mle_jax.results import Estimate, Maximum, Problem, trees

matplotlib.use("agg")


def build(params, errors=None, **fields):
    values = trees.ravel(params).astype(float)
    defaults = {
        "template": params,
        "names": trees.flat_names(params, "params"),
        "values": values,
        "cov": None if errors is None else np.diag(np.square(np.asarray(errors, dtype=float))),
        "floor": np.full(len(values), -np.inf),
        "ceiling": np.full(len(values), np.inf),
        "loglik": -100.0,
        "n": 50,
        "n_free": len(values),
        "converged": True,
        "problems": (),
        "history": np.array([-5000.0, -300.0, -104.0, -100.1, -100.0]),
    }
    return Estimate(**defaults | fields)


@pytest.fixture(scope="session")
def make():
    """Builds an `Estimate` from a tree of values, their errors, and any other fields."""
    return build


@pytest.fixture
def healthy():
    return build(
        {"coef": np.array([12.3456, -0.04321]), "scale": 2.5, "df": 4.0},
        [1.5, 0.0312, 0.25, 0],
        names=("coef[Intercept]", "coef[age]", "scale", "df"),
        floor=np.array([-np.inf, -np.inf, 0, 4]),
        ceiling=np.array([np.inf, np.inf, np.inf, 4]),
        loglik=-2345.678,
        n=1200,
        n_free=3,
        cov_type="cluster",
        n_clusters=48,
        n_dropped=7,
        history=np.array([-9000.0, -2500.0, -2346.0, -2345.678]),
    )


@pytest.fixture
def failed():
    separated = (
        "The log-likelihood keeps rising as dose grows, so there is no maximum. The outcome "
        "may be perfectly separated: drop the term or add a penalty."
    )
    return build(
        {"dose": 38.25, "coef": np.array([0.5]), "share": 0.0},
        [np.nan, 0.125, np.nan],
        floor=np.array([-np.inf, -np.inf, 0]),
        ceiling=np.array([np.inf, np.inf, 1]),
        converged=False,
        problems=(
            Problem("no_maximum", ("dose",), separated),
            Problem("boundary", ("share",), "share is at its lower bound, 0."),
        ),
        maxima=(
            Maximum(-100.0, np.array([38.25, 0.5, 0]), 7),
            Maximum(-112.5, np.array([-1.5, 0.25, 0.75]), 3),
        ),
        notes=("The search ran in float32.",),
        history=np.array([-np.inf, np.nan, -130.0, -100.0]),
        passes=12.25,
    )


@pytest.fixture(scope="session")
def network():
    return build({"w": np.linspace(-1, 1, 100_000)})


@pytest.fixture
def stored():
    """Reads a file of tests/report/stored."""
    return lambda name: (Path(__file__).parent / "stored" / name).read_text().removesuffix("\n")


@pytest.fixture
def ax():
    return Figure().subplots()
