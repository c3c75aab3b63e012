"""A log-density with its start, and the two contenders that need nothing more."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import mle_jax as mle
from benchmarks.peers import gradient_tolerance
from benchmarks.workload import Answer, Call, Data, Size
from mle_jax.results import Bools, Floats

_MOST_STEPS = 1000


@dataclass(frozen=True)
class Model:
    """Peers search over the flat parameters, with the logs of those that are `positive`."""

    log_density: Callable[[Any, Any], Any]
    start: dict[str, Any]
    positive: tuple[str, ...] = ()

    @property
    def init(self) -> dict[str, Any]:
        return {k: mle.positive(v) if k in self.positive else v for k, v in self.start.items()}

    @property
    def logged(self) -> Bools:
        return np.hstack([np.full(np.size(v), k in self.positive) for k, v in self.start.items()])

    @property
    def free_start(self) -> Floats:
        return np.hstack([np.log(v) if k in self.positive else v for k, v in self.start.items()])

    def answer(self, point: Floats, errors: Floats, passes: float | None = None) -> Answer:
        """From the scale of the search to the natural one."""
        values = np.exp(point, out=np.array(point), where=self.logged)
        return Answer(values, errors * np.where(self.logged, values, 1), passes)

    def ours(self, data: Data, size: Size) -> Call:
        def call() -> Answer:
            fit = mle.fit(self.log_density, data, self.init)
            return Answer(fit.values, fit.errors, fit.passes)

        return call

    def recipe(self, data: Data, size: Size) -> Call:
        """Optax's L-BFGS in one jitted loop, in float64, and then `jax.hessian`."""
        jax.config.update("jax_enable_x64", True)
        search, hessian = jax.jit(self._search), jax.jit(jax.hessian(self._loss))

        def call() -> Answer:
            resident = jax.device_put(data)
            point, passes = search(self.free_start, resident)
            cov = np.linalg.inv(np.asarray(hessian(point, resident))) / size.rows
            return self.answer(np.asarray(point), np.sqrt(np.diag(cov)), int(passes) + 1)

        return call

    def _loss(self, point: jax.Array, data: Data) -> jax.Array:
        ends = np.cumsum([np.size(leaf) for leaf in self.start.values()])
        params = {
            name: (jnp.exp(part) if name in self.positive else part).reshape(np.shape(leaf))
            for (name, leaf), part in zip(
                self.start.items(), jnp.split(point, ends[:-1]), strict=True
            )
        }
        return -jax.vmap(self.log_density, (None, 0))(params, data).mean()

    def _search(self, start: jax.Array, data: Data) -> tuple[jax.Array, jax.Array]:
        optimizer, tolerance = optax.lbfgs(), gradient_tolerance(len(data["y"]))

        def loss(point: jax.Array) -> jax.Array:
            return self._loss(point, data)

        def step(carry: tuple) -> tuple:
            point, state, passes = carry
            value, grad = optax.value_and_grad_from_state(loss)(point, state=state)
            update, state = optimizer.update(
                grad, state, point, value=value, grad=grad, value_fn=loss
            )
            return point + update, state, passes + optax.tree.get(state, "num_linesearch_steps")

        def is_unfinished(carry: tuple) -> jax.Array:
            steps, grad = (optax.tree.get(carry[1], name) for name in ("count", "grad"))
            return (steps == 0) | ((steps < _MOST_STEPS) & (jnp.abs(grad).max() > tolerance))

        point, _, passes = jax.lax.while_loop(
            is_unfinished, step, (start, optimizer.init(start), jnp.array(1))
        )
        return point, passes
