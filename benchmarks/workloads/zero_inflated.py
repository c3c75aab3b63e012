"""Zero-inflated negative binomial regression: two linear predictors and a dispersion."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats
from scipy.special import expit

from benchmarks.model import Model
from benchmarks.peers import gradient_tolerance
from benchmarks.regression import coefficients, design, floor
from benchmarks.workload import FLOOR, OURS, RECIPE, Answer, Call, Data, Size, Workload

COLUMNS = 10


def log_density(params: Any, row: Any) -> Any:
    logit, mean = row["z"] @ params["zero"], jnp.exp(row["x"] @ params["count"])
    size = 1 / params["dispersion"]
    count = stats.nbinom.logpmf(row["y"], size, size / (size + mean))
    return jnp.where(row["y"] == 0, jnp.logaddexp(logit, count), count) - jax.nn.softplus(logit)


MODEL = Model(
    log_density,
    {"zero": np.zeros(COLUMNS), "count": np.zeros(COLUMNS), "dispersion": 1.0},
    positive=("dispersion",),
)


def simulate(rng: np.random.Generator, size: Size) -> Data:
    z, x = design(rng, size.rows, COLUMNS), design(rng, size.rows, COLUMNS)
    chance = expit(z @ coefficients(rng, COLUMNS, intercept=-1, spread=1))
    mean = np.exp(x @ coefficients(rng, COLUMNS, intercept=1, spread=0.5))
    y = rng.negative_binomial(2, 2 / (2 + mean)) * rng.binomial(1, 1 - chance)
    return {"y": y.astype(float), "z": z, "x": x}


def statsmodels(data: Data, size: Size, own_hessian: bool) -> Call:
    """Its own Hessian takes second differences of the value. Differencing its score is quicker."""
    from statsmodels.discrete.count_model import ZeroInflatedNegativeBinomialP
    from statsmodels.tools.numdiff import approx_fprime

    def call() -> Answer:
        model = ZeroInflatedNegativeBinomialP(data["y"], data["x"], data["z"], hasconst=True)
        result = model.fit(
            np.hstack(list(MODEL.start.values())),
            gtol=gradient_tolerance(size.rows),
            maxiter=1000,
            disp=False,
            skip_hessian=not own_hessian,
        )
        if own_hessian:
            return Answer(result.params, result.bse)
        cov = np.linalg.inv(-approx_fprime(result.params, model.score))
        return Answer(result.params, np.sqrt(np.diag(cov)))

    return call


WORKLOAD = Workload(
    f"Zero-inflated negative binomial, {{rows:,}} × {COLUMNS} in each part",
    full=Size(200_000),
    quick=Size(5_000),
    simulate=simulate,
    contenders={
        OURS: MODEL.ours,
        "statsmodels": partial(statsmodels, own_hessian=True),
        "statsmodels-score": partial(statsmodels, own_hessian=False),
        RECIPE: MODEL.recipe,
        FLOOR: floor,
    },
)
