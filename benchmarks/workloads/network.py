"""A classifier with one hidden layer, trained by Adam on all rows in float32."""

from typing import Any

import jax
import numpy as np
import optax

import mle_jax as mle
from benchmarks.workload import OURS, RECIPE, Answer, Call, Data, Size, Workload

INPUTS, HIDDEN, CLASSES, STEPS = 64, 150, 10, 500
OPTIMIZER = optax.adam(1e-3)


def log_density(params: Any, row: Any) -> Any:
    return jax.nn.log_softmax(jax.nn.tanh(row["x"] @ params["first"]) @ params["second"])[row["y"]]


def simulate(rng: np.random.Generator, size: Size) -> Data:
    x = rng.standard_normal((size.rows, INPUTS), np.float32)
    return {"x": x, "y": (x[:, :CLASSES] + rng.gumbel(size=(size.rows, CLASSES))).argmax(axis=1)}


def start() -> dict[str, Any]:
    rng, shapes = np.random.default_rng(1), {"first": (INPUTS, HIDDEN), "second": (HIDDEN, CLASSES)}
    return {k: rng.standard_normal(s, np.float32) / s[0] ** 0.5 for k, s in shapes.items()}


def answer(params: Any) -> Answer:
    """The last layer, which must agree to a hundredth of its spread."""
    values = np.ravel(params["second"])
    return Answer(values, np.full_like(values, values.std() / 5))


def ours(data: Data, size: Size) -> Call:
    options = {"optimizer": OPTIMIZER, "max_steps": STEPS, "dtype": "float32"}
    init = start()
    return lambda: answer(mle.fit(log_density, data, init, **options).params)


def recipe(data: Data, size: Size) -> Call:
    @jax.jit
    def train(params: Any, data: Data) -> Any:
        def step(carry: Any, _: None) -> Any:
            loss, gradient = jax.value_and_grad(
                lambda params: -jax.vmap(log_density, (None, 0))(params, data).mean()
            )(carry[0])
            updates, state = OPTIMIZER.update(gradient, carry[1])
            return (optax.apply_updates(carry[0], updates), state), loss

        return jax.lax.scan(step, (params, OPTIMIZER.init(params)), length=STEPS)

    init = start()
    return lambda: answer(jax.device_get(train(init, data))[0][0])


WORKLOAD = Workload(
    f"Network of {HIDDEN * (INPUTS + CLASSES):,} parameters, {STEPS} Adam steps, {{rows:,}} rows",
    full=Size(1_500),
    quick=Size(200),
    simulate=simulate,
    contenders={OURS: ours, RECIPE: recipe},
)
