"""Bins that each have a control region: a CLs limit with its bands, and the statistics of toys."""

from typing import Any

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


def count(p: Data, row: Data) -> jnp.ndarray:
    mean = p["mu"] * row["signal"] + p["scale"][row["bin"]] * row["background"]
    return stats.poisson.logpmf(row["y"], mean)


def control(p: Data, row: Data) -> jnp.ndarray:
    return stats.poisson.logpmf(row["y"], p["scale"][row["bin"]] * _CONTROL_COUNT)


def pyhf_model(data: Data) -> Any:
    import pyhf

    columns = data["signal"], data["background"], data["background"] / _CONTROL_COUNT**0.5
    return pyhf.simplemodels.uncorrelated_background(*(each.tolist() for each in columns))


def ours(data: Data, size: Size) -> Call:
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
        model = pyhf_model(data)
        counts = [*data["y"], *model.config.auxdata]
        return answer(*pyhf.infer.intervals.upper_limits.upper_limit(counts, model, scan=None))

    return call


def simulate_toys(rng: np.random.Generator, size: Size) -> Data:
    """Toys with a signal of size 1, as CLs needs them."""
    data, shape = simulate(rng, size), (size.fits, size.rows)
    counts = rng.poisson(data["signal"] + data["background"], shape)
    return data | {"y": 1.0 * counts, "controls": 1.0 * rng.poisson(_CONTROL_COUNT, shape)}


def statistics(values: Any) -> Answer:
    """Each toy's statistic must agree to 0.005."""
    return Answer(np.asarray(values), np.full(len(values), 0.1))


def our_toys(data: Data, size: Size) -> Call:
    bins = {"bin": np.arange(size.rows)}
    shared = {"bins": bins | {key: data[key] for key in ("signal", "background")}, "controls": bins}

    def fitted(mu: Any, toys: Any = slice(None)) -> mle.Fits:
        terms = {
            "bins": mle.term(count, {"y": data["y"][toys]}),
            "controls": mle.term(control, {"y": data["controls"][toys]}),
        }
        init = {"mu": mu, "scale": mle.positive(np.ones(size.rows))}
        return mle.fit_many(terms, init, shared=shared)

    def call() -> Answer:
        free, held = fitted(1.0), fitted(mle.fixed(1.0))
        best = free.loglik.copy()
        if (is_negative := free.params["mu"] < 0).any():
            best[is_negative] = fitted(mle.fixed(0.0), is_negative).loglik
        return statistics(2 * (best - held.loglik) * (free.params["mu"] < 1))

    return call


def toys_by_pyhf(data: Data, size: Size) -> Call:
    from pyhf.infer.test_statistics import qmu_tilde

    def call() -> Answer:
        model = pyhf_model(data)
        config = model.config
        given = model, config.suggested_init(), config.suggested_bounds(), config.suggested_fixed()
        toys = np.hstack([data["y"], data["controls"]])
        return statistics([float(qmu_tilde(1.0, toy, *given)) for toy in toys])

    return call


TOYS = Workload(
    "The statistics of {fits:,} toys, {rows:,} bins with a nuisance parameter each",
    Size(20, 1000),
    Size(8, 50),
    simulate_toys,
    {OURS: our_toys, "pyhf": toys_by_pyhf},
    can_be_sorted=False,
)
WORKLOAD = Workload(
    "A fit and its CLs limits, {rows:,} bins with a nuisance parameter each",
    Size(20),
    Size(8),
    simulate,
    {OURS: ours, "pyhf": by_pyhf},
    can_be_sorted=False,
)
