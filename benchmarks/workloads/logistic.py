"""Logistic regression, against solvers written for it."""

from functools import partial
from typing import Any

import jax
import numpy as np
from scipy.special import expit

from benchmarks.model import Model
from benchmarks.peers import gradient_tolerance
from benchmarks.regression import coefficients, design, floor
from benchmarks.workload import FLOOR, OURS, RECIPE, Answer, Call, Data, Size, Workload
from mle_jax.results import Floats

COLUMNS = 50


def log_density(params: Any, row: Any) -> Any:
    logit = row["x"] @ params["coef"]
    return row["y"] * logit - jax.nn.softplus(logit)


MODEL = Model(log_density, {"coef": np.zeros(COLUMNS)})


def simulate(rng: np.random.Generator, size: Size) -> Data:
    x = design(rng, size.rows, COLUMNS)
    chance = expit(x @ coefficients(rng, COLUMNS, intercept=-0.5, spread=1.5))
    return {"y": rng.binomial(1, chance).astype(float), "x": x}


def standard_errors(x: Floats, coef: Floats) -> Floats:
    """Summed over blocks that stay in the cache, so that there is no weighted copy of `x`."""
    information = np.zeros((COLUMNS, COLUMNS))
    for block in np.array_split(x, 1 + len(x) // 4096):
        chance = expit(block @ coef)
        weighted = block * np.sqrt(chance * (1 - chance))[:, None]
        information += weighted.T @ weighted
    return np.sqrt(np.diag(np.linalg.inv(information)))


def scikit_learn(data: Data, size: Size, solver: str) -> Call:
    from sklearn.linear_model import LogisticRegression

    def call() -> Answer:
        model = LogisticRegression(
            C=np.inf, fit_intercept=False, solver=solver, tol=gradient_tolerance(size.rows)
        )
        coef = model.fit(data["x"], data["y"]).coef_[0]
        return Answer(coef, standard_errors(data["x"], coef))

    return call


def glum(data: Data, size: Size) -> Call:
    from glum import GeneralizedLinearRegressor

    def call() -> Answer:
        model = GeneralizedLinearRegressor(
            family="binomial",
            alpha=0,
            fit_intercept=False,
            gradient_tol=gradient_tolerance(size.rows),
            start_params=MODEL.free_start,
        )
        coef = model.fit(data["x"], data["y"]).coef_
        return Answer(coef, standard_errors(data["x"], coef))

    return call


def statsmodels(data: Data, size: Size) -> Call:
    from statsmodels.discrete.discrete_model import Logit

    def call() -> Answer:
        model = Logit(data["y"], data["x"], hasconst=True, check_rank=False)
        # This bounds the last Newton step, and the error that it leaves is about its square.
        result = model.fit(MODEL.free_start, tol=gradient_tolerance(size.rows) ** 0.5, disp=False)
        return Answer(result.params, result.bse)

    return call


WORKLOAD = Workload(
    f"Logistic, {{rows:,}} × {COLUMNS}",
    full=Size(1_000_000),
    quick=Size(20_000),
    simulate=simulate,
    contenders={
        OURS: MODEL.ours,
        "scikit-learn": partial(scikit_learn, solver="lbfgs"),
        "scikit-learn-newton": partial(scikit_learn, solver="newton-cholesky"),
        "glum": glum,
        "statsmodels": statsmodels,
        RECIPE: MODEL.recipe,
        FLOOR: floor,
    },
)
