"""Densities as a user writes them, each with its data. Nothing here imports mle_jax or SciPy."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special, stats

Rng = np.random.Generator
COEFFICIENTS = np.array([0.4, 0.5, -0.3])


class Density(NamedTuple):
    """Its parameters are `coef`, which starts at 0, and the positive ones, which start at 1.

    Attributes:
        draw: The outcomes, from their linear predictor.
    """

    log_density: Callable[[Any, Any], Any]
    positive: tuple[str, ...]
    draw: Callable[[Rng, np.ndarray], np.ndarray]

    def data(self, rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng(seed)
        x = np.column_stack([np.ones(rows), rng.normal(size=(rows, len(COEFFICIENTS) - 1))])
        return x, self.draw(rng, x @ COEFFICIENTS).astype(float)


def gumbel(p: Any, row: Any) -> Any:
    z = (row[1] - row[0] @ p["coef"]) / p["scale"]
    return -z - jnp.exp(-z) - jnp.log(p["scale"])


def inverse_gaussian(p: Any, row: Any) -> Any:
    mean, y = jnp.exp(row[0] @ p["coef"]), row[1]
    return (jnp.log(p["shape"] / y**3) - p["shape"] * (y - mean) ** 2 / (mean**2 * y)) / 2


def tobit(p: Any, row: Any) -> Any:
    mean, y = row[0] @ p["coef"], row[1]
    censored = stats.norm.logcdf(0, mean, p["sigma"])
    return jnp.where(y > 0, stats.norm.logpdf(y, mean, p["sigma"]), censored)


def inflated_poisson(p: Any, row: Any) -> Any:
    count = stats.poisson.logpmf(row[1], jnp.exp(row[0] @ p["coef"]))
    return jnp.log(p["odds"] * (row[1] == 0) + jnp.exp(count)) - jnp.log1p(p["odds"])


def beta_binomial(p: Any, row: Any) -> Any:
    share, y = jax.nn.sigmoid(row[0] @ p["coef"]), row[1]
    a, b, lgamma = share * p["size"], (1 - share) * p["size"], special.gammaln
    posterior = lgamma(a + y) + lgamma(b + 12 - y) - lgamma(p["size"] + 12)
    return posterior - lgamma(a) - lgamma(b) + lgamma(p["size"])


def _beta_binomial_counts(rng: Rng, predictor: np.ndarray) -> np.ndarray:
    share = 1 / (1 + np.exp(-predictor))
    return rng.binomial(12, rng.beta(5 * share, 5 * (1 - share)))


DENSITIES = {
    "Gumbel": Density(gumbel, ("scale",), lambda rng, eta: rng.gumbel(eta, 1.5)),
    "Inverse Gaussian": Density(
        inverse_gaussian, ("shape",), lambda rng, eta: rng.wald(np.exp(eta), 3.0)
    ),
    "Tobit": Density(tobit, ("sigma",), lambda rng, eta: rng.normal(eta, 1.5).clip(0)),
    "Zero-inflated Poisson": Density(
        inflated_poisson,
        ("odds",),
        lambda rng, eta: rng.poisson(np.exp(eta)) * (rng.random(len(eta)) > 0.3),
    ),
    "Beta-binomial": Density(beta_binomial, ("size",), _beta_binomial_counts),
}
