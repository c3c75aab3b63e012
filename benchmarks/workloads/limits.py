"""A CLs limit with its expected bands, for bins that each have a control region."""

import jax.numpy as jnp
import numpy as np
from jax.scipy import stats

import mle_jax as mle
from benchmarks.workload import OURS, Answer, Call, Data, Size, Workload

_CONTROL_COUNT = 100.0


def simulate(rng: np.random.Generator, size: Size) -> Data:
    place = np.linspace(0, 1, size.rows)
    background = 50 * np.exp(-1.3 * place)
    signal = 8 * np.exp(-(((place - 0.5) / 0.1) ** 2) / 2)
    return {"y": rng.poisson(background) * 1.0, "signal": signal, "background": background}


def answer(observed: float, expected: list[float]) -> Answer:
    """Limits have no errors. With a tenth of each in their place, they must agree to 0.5 %."""
    limits = np.append(observed, expected)
    return Answer(limits, limits / 10)


def ours(data: Data, size: Size) -> Call:
    def count(p: Data, row: Data) -> jnp.ndarray:
        mean = p["mu"] * row["signal"] + p["scale"][row["bin"]] * row["background"]
        return stats.poisson.logpmf(row["y"], mean)

    def control(p: Data, row: Data) -> jnp.ndarray:
        return stats.poisson.logpmf(row["y"], p["scale"][row["bin"]] * _CONTROL_COUNT)

    def call() -> Answer:
        bins = {"bin": np.arange(size.rows)}
        terms = {
            "bins": mle.term(count, data | bins),
            "controls": mle.term(control, bins | {"y": np.full(size.rows, _CONTROL_COUNT)}),
        }
        init = {"mu": mle.positive(1.0), "scale": mle.positive(np.ones(size.rows))}
        fit = mle.fit_joint(terms, init)
        limit = fit.upper_limit("mu", support=mle.efficiency.integers(0), outcome="y")
        return answer(limit.observed, list(limit.expected))

    return call


def by_pyhf(data: Data, size: Size) -> Call:
    import pyhf

    def call() -> Answer:
        columns = data["signal"], data["background"], data["background"] / _CONTROL_COUNT**0.5
        model = pyhf.simplemodels.uncorrelated_background(*(each.tolist() for each in columns))
        counts = [*data["y"], *model.config.auxdata]
        return answer(*pyhf.infer.intervals.upper_limits.upper_limit(counts, model, scan=None))

    return call


WORKLOAD = Workload(
    "A fit and its CLs limits, {rows:,} bins with a nuisance parameter each",
    Size(20),
    Size(8),
    simulate,
    {OURS: ours, "pyhf": by_pyhf},
    can_be_sorted=False,
)
