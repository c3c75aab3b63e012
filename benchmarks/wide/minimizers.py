"""SciPy and iminuit as contenders, on a likelihood written in NumPy."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from benchmarks.model import Model
from benchmarks.peers import minuit_result, minuit_search, scipy_fit
from benchmarks.workload import Answer, Call, Contender, Data, Size
from mle_jax.results import Floats

# The total negative log-likelihood of the free parameters, up to a constant.
Total: TypeAlias = Callable[[Floats], float]
# It does once, and while being timed, whatever depends on the data alone.
Likelihood: TypeAlias = Callable[[Data], Total]


def minimizers(model: Model, likelihood: Likelihood) -> dict[str, Contender]:
    """Both start where `model` does. Which is faster depends on the size."""
    return {
        "scipy": partial(_contender, lambda: scipy_fit, model, likelihood),
        "iminuit": partial(_contender, _minuit_fit, model, likelihood),
    }


def _minuit_fit() -> Callable[..., tuple]:
    search = minuit_search()
    return lambda *arguments: minuit_result(search(*arguments))


def _contender(
    load: Callable, model: Model, likelihood: Likelihood, data: Data, size: Size
) -> Call:
    fit = load()

    def call() -> Answer:
        total = likelihood(data)
        with np.errstate(all="ignore"):
            return model.answer(*fit(lambda point, _: total(point), data["y"], model.free_start))

    return call
