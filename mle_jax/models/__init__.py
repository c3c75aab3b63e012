"""Regression models from a formula and a data frame.

Each takes `(formula, frame)` and returns a `ModelFit`. Beside every keyword of `mle.fit` except
`distributed`, each takes:

- `offset`: added to the linear predictor. Like weights and clusters, it is a column name or an
  array, and `missing` covers it.
- `init`: starts or constraints to use in place of the model's own, by parameter, such as
  `{"shape": mle.fixed(1.0)}`.

A formula is Python code, and sees the caller's variables. Never take one from an untrusted source.
"""

from mle_jax.models.choices import conditional_logit, logistic, multinomial, ordinal, probit
from mle_jax.models.continuous import gamma, linear, tobit, weibull
from mle_jax.models.counts import negative_binomial, poisson, zero_inflated
from mle_jax.models.custom import Design, design
from mle_jax.models.fitted import ModelFit

__all__ = [
    "Design",
    "ModelFit",
    "conditional_logit",
    "design",
    "gamma",
    "linear",
    "logistic",
    "multinomial",
    "negative_binomial",
    "ordinal",
    "poisson",
    "probit",
    "tobit",
    "weibull",
    "zero_inflated",
]
