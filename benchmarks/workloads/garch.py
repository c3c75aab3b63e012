"""GARCH(1, 1) with a constant mean and normal errors: one series, whose steps come in order."""

from typing import Any

import jax.numpy as jnp
import numpy as np

import mle_jax as mle
from benchmarks.workload import OURS, Answer, Call, Data, Size, Workload
from mle_jax.results import Floats

TRUTH = {"mean": 0.05, "omega": 0.1, "alpha": 0.1, "beta": 0.8}
START = {"mean": 0.0, "omega": 0.05, "alpha": 0.05, "beta": 0.9}
INIT = {name: value if name == "mean" else mle.positive(value) for name, value in START.items()}
# Both the variance and the squared error before the first step, as arch's `backcast` is.
BACKCAST = 1.0


def next_variance(params: Any, variance: Any, squared_error: Any) -> Any:
    return params["omega"] + params["alpha"] * squared_error + params["beta"] * variance


def step(params: Any, variance: Any, row: Any) -> tuple[Any, Any]:
    error = row["y"] - params["mean"]
    log_density = -0.5 * (jnp.log(2 * np.pi * variance) + error**2 / variance)
    return next_variance(params, variance, error**2), log_density


SERIES = mle.sequential(step, lambda params: next_variance(params, BACKCAST, BACKCAST))


def returns(shocks: Floats) -> Floats:
    """The series that shocks of variance 1 drive, with time along axis 0."""
    errors, variance = np.empty_like(shocks), next_variance(TRUTH, BACKCAST, BACKCAST)
    for time, shock in enumerate(shocks):
        errors[time] = variance**0.5 * shock
        variance = next_variance(TRUTH, variance, errors[time] ** 2)
    return TRUTH["mean"] + errors


def simulate(rng: np.random.Generator, size: Size) -> Data:
    return {"y": returns(rng.standard_normal(size.rows))}


def ours(data: Data, size: Size) -> Call:
    def call() -> Answer:
        fit = mle.fit(SERIES, data, INIT)
        return Answer(fit.values, fit.errors, fit.passes)

    return call


def arch(data: Data, size: Size) -> Call:
    """Its "classic" covariance is the inverse of the observed information, as ours is."""
    from arch import arch_model

    def call() -> Answer:
        result = arch_model(data["y"], mean="Constant", vol="GARCH", rescale=False).fit(
            disp="off",
            starting_values=np.array(list(START.values())),
            cov_type="classic",
            tol=1e-4,  # On the total log-likelihood.
            backcast=BACKCAST,
        )
        return Answer(result.params.to_numpy(), result.std_err.to_numpy())

    return call


WORKLOAD = Workload(
    "GARCH(1, 1), {rows:,} steps",
    full=Size(100_000),
    quick=Size(5_000),
    simulate=simulate,
    contenders={OURS: ours, "arch": arch},
    can_be_sorted=False,
)
