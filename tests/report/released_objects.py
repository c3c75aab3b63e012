"""One object of each kind that a release can pickle, and what a user sees of it.

To store those of a release, run this from an empty folder, with that release's `mle_jax` and then
this repository on `PYTHONPATH`. It writes `objects<format>.pickle` and `objects<format>.json`.

    python -m tests.report.released_objects <format>
"""

import json
import pickle
import sys
import warnings
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from formulaic.transforms import C as marked  # noqa: F401
from jax.scipy import stats

import mle_jax as mle

ROWS = np.arange(120)
X = np.sin(ROWS * 1.7) + ROWS % 6 / 3
FRAME = pd.DataFrame({"x": X, "g": np.array([*"abcdef"])[ROWS % 6], "y": ROWS * 7 % 5 + ROWS % 6})
FRAME["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(ROWS % 6, "D")
NEW = FRAME[:4]
KNOTS = [0.5, 1.0]


class Pair(NamedTuple):
    mean: object
    sd: object


def normal(params, x):
    return stats.norm.logpdf(x, params["mean"], params["sd"])


def of_pair(params, x):
    return normal(params._asdict(), x)


def of_group(params, rows, mask):
    return jnp.where(mask, normal(params, rows["x"]), 0).sum()


def with_effect(params, effects, row):
    return normal(params, row["x"] - 0.5 * effects["g"])


def first_state(params):
    return params["mean"]


def step(params, state, x):
    return (state + x) / 2, stats.norm.logpdf(x, state, params["sd"])


def draw(key, params):
    return params["mean"] + params["sd"] * jax.random.normal(key)


def halved(x):
    return x / 2


def start():
    return {"mean": 0.0, "sd": mle.positive(1.0)}


def constrained():
    return start() | {
        "shares": mle.simplex([0.2, 0.8]),
        "cuts": mle.ordered([0.0, 1.0]),
        "cov": mle.positive_definite(np.eye(2)),
        "df": mle.fixed(4.0),
        "rho": mle.bounded(0.5, -1, 1),
    }


def plain():
    return mle.fit(normal, X, start())


def interrupted():
    from mle_jax.parameters import Parameters

    parameters = Parameters(constrained())
    return mle.Interrupted(parameters, parameters.start)


def many(**keywords):
    keys = np.r_[["alone"], FRAME.g[1:]]
    return mle.fit_many(normal, X, start(), by=keys, **keywords)


MAKERS = {
    "fit": plain,
    "fit of a class": lambda: mle.fit(of_pair, X, Pair(**start()), cov_type="robust"),
    "fit with problems": lambda: mle.fit(normal, X, start() | {"unused": 0.0}),
    "joint fit": lambda: mle.fit_joint({"a": mle.term(normal, X)}, start(), starts=2),
    "validated fit": lambda: mle.fit(
        normal, X, start(), optimizer=optax.adam(0.1), validation=X[::2], max_steps=30
    ),
    "formula": lambda: mle.models.poisson("y ~ np.exp(x) + C(g, Sum) + cr(x, df=3)", FRAME),
    "formula with a function": lambda: mle.models.linear("y ~ halved(x)", FRAME),
    "absorbed": lambda: mle.models.poisson("y ~ x", FRAME, absorb="g", clusters="g"),
    "random": lambda: mle.models.linear("y ~ x + (1 | day)", FRAME),
    "fits": many,
    "fits with clusters": lambda: many(clusters=ROWS // 12),
    "derived": lambda: plain().derive(lambda params: params["mean"] / params["sd"]),
    "design": lambda: mle.design(
        "y ~ bs(x, knots=KNOTS) + C(g, Sum) + poly(x, 2):g + np.exp(center(x)) + halved(x)", FRAME
    ),
    "design with another name for C": lambda: mle.design("y ~ x + marked(g)", FRAME),
    "interrupted": interrupted,
    "pure fit": lambda: mle.solve(normal, X, start()),
    "bootstrap": lambda: plain().bootstrap(20),
    "test": lambda: plain().wald_test("mean"),
    "interval": lambda: plain().confint("sd"),
    "table": lambda: mle.table([plain()]),
    "bound": lambda: mle.efficiency.cramer_rao(normal, draw, start(), 10),
    "information": lambda: mle.efficiency.fisher_information(normal, draw, start()),
    "divergence": lambda: mle.efficiency.Divergence(0.5, 0.125),
    "study": lambda: mle.efficiency.study(normal, draw, start(), [10], replicates=20),
    "constraints": constrained,
    "term": lambda: mle.term(normal, X, freq_weights=ROWS % 3),
    "grouped": lambda: mle.grouped(of_group, by="g"),
    "mixed": lambda: mle.mixed(with_effect, {"g": ()}),
    "sequential": lambda: mle.sequential(step, first_state),
    "error": lambda: mle.InputError("A message."),
}


def seen(value):
    """What a user sees of an object, as text and arrays by name."""
    match type(value).__name__:
        case "Fit" | "ModelFit":
            shown = {"text": str(value), "params": repr(value.params), "errors": value.errors}
            shown |= {"intervals": value.confint(), "history": value.history}
            if getattr(value, "family", None):
                shown["prediction"] = value.predict(NEW)
            for name in (*getattr(value, "absorbed", ()), *getattr(value, "random", ())):
                shown["effects"] = repr(value.effects(getattr(name, "name", name)))
            return shown
        case "Fits":
            each = {f"{key}: {k}": v for key in "ab" for k, v in seen(value[key]).items()}
            return {"text": str(value), "wald": value.wald(), "alone": str(value["alone"])} | each
        case "Derived":
            return {"text": str(value), "interval": value.confint(0.9)}
        case "Design":
            return {
                "text": str(value),
                "x": value.x[:4],
                "y": value.y[:4],
                "new": value.matrix(NEW),
            }
        case "Interrupted":
            return {"params": repr(value.params)} | seen(value.init)
        case "dict":
            return {"start": repr(plain_start(value))}
        case "TermSpec":
            return {"values": mle.fit_joint({"a": value}, start()).values}
        case "Grouped" | "Mixed":
            return {"values": mle.fit(value, FRAME[["x", "g"]], start()).values}
        case "Sequential":
            return {"values": mle.fit(value, X, start()).values}
    return {"text": str(value)}


def plain_start(init):
    """Each start with the limits of its constraint."""
    leaves = {name: leaf for name, leaf in init.items() if hasattr(leaf, "constraint")}
    return {k: (v.value, *v.constraint.limits(v.value.shape)) for k, v in leaves.items()}


def store(version):
    pickles, records = {}, {}
    for name, make in MAKERS.items():
        try:
            stored = pickle.dumps(make())
            shown = seen(pickle.loads(stored))
        except Exception as error:
            print(f"This release has no pickle of: {name} ({error!r:.80})")
            continue
        pickles[name] = stored
        records[name] = {
            k: v if isinstance(v, str) else np.asarray(v, float).tolist() for k, v in shown.items()
        }
    Path(f"objects{version}.pickle").write_bytes(pickle.dumps(pickles))
    lines = [f"{json.dumps(name)}: {json.dumps(record)}" for name, record in records.items()]
    Path(f"objects{version}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    # Pickles must name this module's classes and functions by their own module.
    from tests.report import released_objects

    warnings.simplefilter("ignore")
    released_objects.store(sys.argv[1])
