"""Densities that JAX lacks or gets wrong for fitting, with censoring, truncation and mixtures.

Every function broadcasts and accepts integers. Data outside the support has log-density -inf
and zero derivatives. An invalid parameter, or NaN data, gives NaN.

Inside a fit or a JAX transformation they compute in JAX, at its precision. Called directly they
compute in float64 and return NumPy values, whatever JAX's mode.
"""

from typing import TYPE_CHECKING

from mle_jax.lazy import export_lazily

if TYPE_CHECKING:
    from mle_jax.dist import genpareto, gev, lognormal, negative_binomial, poisson, weibull
    from mle_jax.dist.censoring import interval_censored, left_censored, right_censored
    from mle_jax.dist.mixtures import mixture
    from mle_jax.dist.truncation import truncated

__all__ = [
    "genpareto",
    "gev",
    "interval_censored",
    "left_censored",
    "lognormal",
    "mixture",
    "negative_binomial",
    "poisson",
    "right_censored",
    "truncated",
    "weibull",
]

export_lazily(__name__)
