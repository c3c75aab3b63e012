"""Weibull regression of survival times, about a third of them right-censored."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from benchmarks.model import Model
from benchmarks.regression import coefficients, design, floor
from benchmarks.workload import FLOOR, OURS, RECIPE, Answer, Call, Data, Size, Workload

COLUMNS = 20


def log_density(params: Any, row: Any) -> Any:
    log_time = jnp.log(row["y"])
    z = params["shape"] * (log_time - row["x"] @ params["coef"])
    return row["event"] * (jnp.log(params["shape"]) + z - log_time) - jnp.exp(z)


MODEL = Model(log_density, {"coef": np.zeros(COLUMNS), "shape": 1.0}, positive=("shape",))


def simulate(rng: np.random.Generator, size: Size) -> Data:
    x = design(rng, size.rows, COLUMNS)
    scale = np.exp(x @ coefficients(rng, COLUMNS, intercept=0.5, spread=0.5))
    time, limit = scale * rng.weibull(1.5, size.rows), rng.exponential(4, size.rows)
    return {"y": np.minimum(time, limit), "event": (time <= limit).astype(float), "x": x}


def lifelines(data: Data, size: Size) -> Call:
    import pandas as pd
    from lifelines import WeibullAFTFitter

    class Fitter(WeibullAFTFitter):
        """Starts where we do. It neither fits a null model first nor predicts every row after."""

        _FAST_MEDIAN_PREDICT = False

        def _create_initial_point(self, *_: Any) -> dict[str, Any]:
            return {"lambda_": np.zeros(COLUMNS), "rho_": np.zeros(1)}

    names = [f"x{column:02}" for column in range(1, COLUMNS)]
    frame = pd.DataFrame(data["x"][:, 1:], columns=names).assign(y=data["y"], event=data["event"])
    order = [("lambda_", name) for name in ["Intercept", *names]] + [("rho_", "Intercept")]

    def call() -> Answer:
        options = {"ftol": 1e-4 / size.rows}  # On the mean log-likelihood.
        fitter = Fitter().fit(frame, "y", "event", timeline=[1.0], fit_options=options)
        return MODEL.answer(
            fitter.params_[order].to_numpy(), fitter.standard_errors_[order].to_numpy()
        )

    return call


WORKLOAD = Workload(
    f"Censored Weibull regression, {{rows:,}} × {COLUMNS}",
    full=Size(1_000_000),
    quick=Size(20_000),
    simulate=simulate,
    contenders={OURS: MODEL.ours, "lifelines": lifelines, RECIPE: MODEL.recipe, FLOOR: floor},
)
