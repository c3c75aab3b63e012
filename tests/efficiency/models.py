"""Models as `(log_density, sample)`, shared so that each is compiled once."""

import jax.numpy as jnp
from jax import random
from jax.scipy import stats

# Two Monte Carlo errors within 2 %, so that CLOSE is four of them.
QUICK = {"tolerance": 0.02}
CLOSE = 0.04

NORMAL = (
    lambda p, x: stats.norm.logpdf(x, p["loc"], p["scale"]),
    lambda key, p: p["loc"] + p["scale"] * random.normal(key),
)
NORMAL_BY_VARIANCE = (
    lambda p, x: stats.norm.logpdf(x, p["mean"], jnp.sqrt(p["var"])),
    lambda key, p: p["mean"] + jnp.sqrt(p["var"]) * random.normal(key),
)
REDUNDANT = (
    lambda p, x: stats.norm.logpdf(x, p["a"] + p["b"], p["scale"]),
    lambda key, p: p["a"] + p["b"] + p["scale"] * random.normal(key),
)
BERNOULLI = (lambda p, y: stats.bernoulli.logpmf(y, p), lambda key, p: random.bernoulli(key, p))
POISSON = (lambda rate, y: stats.poisson.logpmf(y, rate), random.poisson)
EXPONENTIAL = (
    lambda rate, x: jnp.log(rate) - rate * x,
    lambda key, rate: random.exponential(key) / rate,
)
GAMMA = (
    lambda p, x: stats.gamma.logpdf(x, p["shape"], scale=p["scale"]),
    lambda key, p: p["scale"] * random.gamma(key, p["shape"]),
)
UNIFORM = (
    lambda top, x: jnp.where(x <= top, -jnp.log(top), -jnp.inf),
    lambda key, top: top * random.uniform(key),
)
CATEGORICAL = (lambda p, y: jnp.log(p[y]), lambda key, p: random.choice(key, len(p), p=p))
REGRESSION = (
    lambda coef, row: -((row["y"] - row["x"] @ coef) ** 2) / 2,
    lambda key, coef, row: {"y": row["x"] @ coef + random.normal(key)},
)
