"""An extended fit of a normal peak over an exponential background, in each of two channels.

The channels share the peak's yield, place and width. The second sees the peak with an efficiency
that an outside measurement constrains. The size counts the events of both.
"""

from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.scipy import stats

import mle_jax as mle
from benchmarks.model import Model
from benchmarks.peers import minuit_result, minuit_search
from benchmarks.workload import OURS, Answer, Call, Data, Size, Workload
from mle_jax.results import Floats

# Events lie between 0 and this. The peak is too far from either end to lose any.
END = 10.0
MEASURED, UNCERTAINTY = 0.52, 0.02  # Of the efficiency, which is truly 0.5.
ROOT_TWO_PI = (2 * np.pi) ** 0.5


def simulate(rng: np.random.Generator, size: Size) -> Data:
    # Signal and background in the first channel, and then in the second.
    source = rng.choice(4, size.rows, p=[0.1, 0.4, 0.05, 0.45])
    channel = source // 2
    rate = np.array([0.3, 0.15])[channel]
    background = -np.log1p(rng.random(size.rows) * np.expm1(-rate * END)) / rate
    y = np.where(source % 2, background, rng.normal(5, 0.5, size.rows))
    return {"y": y, "channel": channel}


def channels(data: Data) -> tuple[Floats, ...]:
    return tuple(data["y"][data["channel"] == channel] for channel in range(2))


def signal(params: Any, channel: int) -> Any:
    return params["signal"] * (params["efficiency"] if channel else 1)


def channel_term(y: Floats, channel: int) -> Any:
    def log_intensity(params: Any, y: Any) -> Any:
        rate, width = params["rate"][channel], params["width"]
        peak = jnp.exp(-0.5 * ((y - params["loc"]) / width) ** 2) / (ROOT_TWO_PI * width)
        slope = jnp.exp(-rate * y) * rate / -jnp.expm1(-rate * END)
        return jnp.log(signal(params, channel) * peak + params["background"][channel] * slope)

    def expected_count(params: Any) -> Any:
        return signal(params, channel) + params["background"][channel]

    return mle.term(log_intensity, y, expected_count=expected_count)


def constraint(params: Any, measured: Any) -> Any:
    return stats.norm.logpdf(measured, params["efficiency"], UNCERTAINTY)


def model(size: Size) -> Model:
    """Only for its start, which everyone shares."""
    start = {
        "signal": 0.07 * size.rows,
        "efficiency": MEASURED,
        "loc": 4.8,
        "width": 0.6,
        "background": np.full(2, 0.45 * size.rows),
        "rate": np.full(2, 0.2),
    }
    return Model(constraint, start, positive=("signal", "width", "background", "rate"))


def ours(data: Data, size: Size) -> Call:
    (first, second), init = channels(data), model(size).init

    def call() -> Answer:
        terms = {
            "first": channel_term(first, 0),
            "second": channel_term(second, 1),
            "efficiency": mle.term(constraint, np.array([MEASURED])),
        }
        fit = mle.fit_joint(terms, init)
        return Answer(fit.values, fit.errors, fit.passes)

    return call


def iminuit(data: Data, size: Size, parallel: bool) -> Call:
    """Threads cost time to compile and to wake, which few events may not repay."""
    import numba

    search, events, shared = minuit_search(), channels(data), model(size)

    @numba.njit(parallel=parallel, fastmath=True)
    def channel_cost(
        y: Floats, signal: float, loc: float, width: float, background: float, rate: float
    ) -> float:
        peak, slope = signal / (ROOT_TWO_PI * width), background * rate / -np.expm1(-rate * END)
        curvature, total = -0.5 / width**2, 0.0
        for i in numba.prange(len(y)):
            total += np.log(
                peak * np.exp(curvature * (y[i] - loc) ** 2) + slope * np.exp(-rate * y[i])
            )
        return signal + background - total

    def cost(point: Floats, events: Any) -> float:
        efficiency, loc = point[1:3]
        signal, _, _, width, background_1, background_2, rate_1, rate_2 = np.exp(point)
        return (
            channel_cost(events[0], signal, loc, width, background_1, rate_1)
            + channel_cost(events[1], signal * efficiency, loc, width, background_2, rate_2)
            + 0.5 * ((MEASURED - efficiency) / UNCERTAINTY) ** 2
        )

    return lambda: shared.answer(*minuit_result(search(cost, events, shared.free_start)))


WORKLOAD = Workload(
    "Two extended channels with a constraint, {rows:,} events",
    full=Size(1_000_000),
    quick=Size(20_000),
    simulate=simulate,
    contenders={
        OURS: ours,
        "iminuit": partial(iminuit, parallel=True),
        "iminuit-serial": partial(iminuit, parallel=False),
    },
)
