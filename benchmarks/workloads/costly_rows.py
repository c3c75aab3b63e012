"""Models of one costly row, beside SciPy's BFGS on a jitted gradient with a jitted Hessian."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats
from scipy import optimize

import mle_jax as mle
from benchmarks.workload import OURS, Answer, Call, Data, Size, Workload

STATES = 3
# The logs of the height, the length and the noise.
PROCESS_START = np.zeros(3)
# The means, the logs of the spreads, and the log-odds of each move against staying.
CHAIN_START = np.concatenate([[-1.0, 0.5, 2.0], np.zeros(STATES), np.full(6, -1.0)])


def process(point: Any, data: Data) -> Any:
    height, length, noise = jnp.exp(point)
    gaps = (data["x"][:, None] - data["x"]) / length
    cov = height**2 * jnp.exp(-(gaps**2) / 2) + noise**2 * jnp.eye(len(gaps))
    return stats.multivariate_normal.logpdf(data["y"], jnp.zeros(len(gaps)), cov)


def simulate_process(rng: np.random.Generator, size: Size) -> Data:
    x = rng.uniform(0, 30, size.rows)
    cov = 4 * np.exp(-(((x[:, None] - x) / 1.5) ** 2) / 2) + 0.09 * np.eye(size.rows)
    return {"x": x, "y": np.linalg.cholesky(cov) @ rng.normal(size=size.rows)}


def chain_step(point: Any, chances: Any, row: Data) -> tuple[Any, Any]:
    means, spreads = point[:STATES], jnp.exp(point[STATES : 2 * STATES])
    odds = jnp.zeros((STATES, STATES)).at[np.nonzero(1 - np.eye(STATES))].set(point[2 * STATES :])
    joint = chances @ jax.nn.softmax(odds) * stats.norm.pdf(row["y"], means, spreads)
    return joint / joint.sum(), jnp.log(joint.sum())


def first_chances(point: Any) -> Any:
    return jnp.full(STATES, 1 / STATES)


def chain(point: Any, data: Data) -> Any:
    return jax.lax.scan(partial(chain_step, point), first_chances(point), data)[1].sum()


def simulate_chain(rng: np.random.Generator, size: Size) -> Data:
    moves = (rng.random(size.rows) < 0.15) * rng.integers(1, STATES, size.rows)
    return {"y": rng.normal(np.array([-2.0, 0.0, 3.0])[moves.cumsum() % STATES], 0.8)}


def ours(model: Any, start: Any, data: Data, size: Size) -> Call:
    def call() -> Answer:
        fit = mle.fit(model, data, start)
        return Answer(fit.values, fit.errors, fit.passes)

    return call


def scipy(loglik: Callable[[Any, Data], Any], start: Any, data: Data, size: Size) -> Call:
    def loss(point: Any, data: Data) -> Any:
        return -loglik(point, data)

    gradient, hessian = jax.jit(jax.value_and_grad(loss)), jax.jit(jax.hessian(loss))

    def call() -> Answer:
        with jax.enable_x64(True):
            best = optimize.minimize(gradient, start, (data,), "BFGS", True, options={"gtol": 1e-2})
            return Answer(best.x, np.sqrt(np.diag(np.linalg.inv(hessian(best.x, data)))))

    return call


def _workload(
    title: str, rows: int, simulate: Any, model: Any, loglik: Any, start: Any
) -> Workload:
    contenders = {OURS: partial(ours, model, start), "scipy": partial(scipy, loglik, start)}
    return Workload(title, Size(rows), Size(rows // 5), simulate, contenders, can_be_sorted=False)


WORKLOADS = {
    "gaussian_process": _workload(
        "Gaussian process, {rows:,} points",
        500,
        simulate_process,
        mle.whole(process),
        process,
        PROCESS_START,
    ),
    "hidden_markov": _workload(
        f"Hidden Markov model of {STATES} states, {{rows:,}} steps",
        20_000,
        simulate_chain,
        mle.sequential(chain_step, first_chances),
        chain,
        CHAIN_START,
    ),
}
