"""One timed fit: `python -m benchmarks.first_calls.fit CONTENDER DENSITY ROWS SEED`.

The clock starts once JAX and pandas are imported and the data are made. Each contender then imports
what it needs. The last line of the output has the seconds, the estimates and their errors.
"""

import json
import sys
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from benchmarks.first_calls.densities import COEFFICIENTS, DENSITIES, Density


def by_mle_jax(density: Density, data: Any) -> tuple[np.ndarray, np.ndarray]:
    import mle_jax as mle

    init = {"coef": 0 * COEFFICIENTS} | dict.fromkeys(density.positive, mle.positive(1.0))
    print(fit := mle.fit(density.log_density, data, init))
    return fit.values, fit.errors


def by_scipy(density: Density, data: Any) -> tuple[np.ndarray, np.ndarray]:
    """BFGS on a jitted gradient, and then a jitted Hessian."""
    from scipy.optimize import minimize

    jax.config.update("jax_enable_x64", True)
    size, data = len(COEFFICIENTS), jax.device_put(data)

    def loss(free: Any, data: Any) -> Any:
        positive = {name: jnp.exp(free[size + k]) for k, name in enumerate(density.positive)}
        each_row = jax.vmap(density.log_density, (None, 0))
        return -each_row(positive | {"coef": free[:size]}, data).mean()

    gradient, start = jax.jit(jax.value_and_grad(loss)), np.zeros(size + len(density.positive))
    free = minimize(lambda x: jax.device_get(gradient(x, data)), start, jac=True, method="BFGS").x
    information = len(data[1]) * np.asarray(jax.jit(jax.hessian(loss))(free, data))
    values = np.append(free[:size], np.exp(free[size:]))
    errors = np.sqrt(np.linalg.inv(information).diagonal()) * np.append([1] * size, values[size:])
    print(pd.DataFrame({"estimate": values, "stderr": errors}))
    return values, errors


def main(contender: str, name: str, rows: str, seed: str) -> None:
    density = DENSITIES[name]
    data = density.data(int(rows), int(seed))
    began = time.perf_counter()
    values, errors = {"mle_jax": by_mle_jax, "SciPy": by_scipy}[contender](density, data)
    print(json.dumps([time.perf_counter() - began, values.tolist(), errors.tolist()]))


if __name__ == "__main__":
    main(*sys.argv[1:])
