"""Factors of many levels, compared by the slopes beside them. Small frames have fewer levels."""

from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np

import mle_jax as mle
from benchmarks.wide.case import Case
from benchmarks.wide.frames import FORMULA, SLOPES, counts, normal, simulate
from benchmarks.wide.regressors import glum, pyfixest
from benchmarks.workload import OURS, Answer, Call, Contender, Data, Size

ONE = partial(simulate, counts, id=(600, 100))
TWO = partial(simulate, counts, region=(25, 200), trade=(70, 100))
PANEL = {"firm": (50_000, 20), "year": (200, 250)}


def slopes(model: str, formula: str, data: Data, size: Size, **options: Any) -> Call:
    def call() -> Answer:
        fit = getattr(mle.models, model)(formula, data, **options)
        places = [fit.names.index(f"coef[{name}]") for name in SLOPES]
        return Answer(fit.values[places], fit.errors[places], fit.passes)

    return call


def log_density(params: Any, row: Any) -> Any:
    log_mean = params["a"][row["id"]] + row["x"] @ params["coef"]
    return row["y"] * log_mean - jnp.exp(log_mean)


def indexed(data: Data, size: Size) -> Call:
    rows = {"y": data["y"], "id": data["id"], "x": data[SLOPES].to_numpy()}
    init = {"a": np.zeros(data["id"].max() + 1), "coef": np.zeros(len(SLOPES))}

    def call() -> Answer:
        fit = mle.fit(log_density, rows, init)
        return Answer(fit.params["coef"], fit.stderr["coef"], fit.passes)

    return call


def dummies(*factors: str) -> dict[str, Contender]:
    formula = " + ".join([FORMULA, *(f"C({name})" for name in factors)])
    return {OURS: partial(slopes, "poisson", formula), "glum": partial(glum, formula)}


def absorbed(model: str, response: Any, peer: Contender) -> Case:
    ours = partial(slopes, model, FORMULA, absorb=list(PANEL), clusters="firm")
    return Case(
        f"{model.capitalize()} formula, up to 50,000 and 200 levels absorbed, clustered",
        Size(1_000_000),
        partial(simulate, response, **PANEL),
        {OURS: ours, "pyfixest": peer},
        small=Size(5_000),
    )


CASES = {
    "factors.one": Case("Poisson formula, up to 600 levels", Size(100_000), ONE, dummies("id")),
    "factors.two": Case(
        "Poisson formula, up to 25 and 70 levels", Size(500_000), TWO, dummies("region", "trade")
    ),
    "factors.indexed": Case(
        "Own density that indexes up to 600 levels",
        Size(100_000),
        ONE,
        dummies("id") | {OURS: indexed},
    ),
    "factors.absorb_poisson": absorbed(
        "poisson", counts, partial(pyfixest, "fepois", iwls_tol=1e-5, separation_check=["fe"])
    ),
    "factors.absorb_linear": absorbed("linear", normal, partial(pyfixest, "feols")),
}
