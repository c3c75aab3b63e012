"""Regression models from a formula and a data frame.

Each takes `(formula, frame)` and returns a `ModelFit`. Beside every keyword of `mle.fit` except
`distributed`, each takes:

- `offset`: added to the linear predictor. Like weights and clusters, it is a column name or an
  array, and `missing` covers it.
- `penalty="firth"`: for `logistic`, `multinomial` and `poisson`, Firth's reduction of bias.
- `init`: starts or constraints to use in place of the model's own, by parameter, such as
  `{"shape": mle.fixed(1.0)}`.

A formula is Python code, and sees the caller's variables. Never take one from an untrusted source.
"""

from typing import TYPE_CHECKING

from mle_jax.lazy import export_lazily

if TYPE_CHECKING:
    from mle_jax.formula import Design, design
    from mle_jax.models.api import (
        conditional_logit,
        gamma,
        linear,
        logistic,
        lognormal,
        multinomial,
        negative_binomial,
        ordinal,
        poisson,
        probit,
        tobit,
        weibull,
        zero_inflated,
    )
    from mle_jax.models.fitted import ModelFit
    from mle_jax.models.stored.loading import load

__all__ = [
    "Design",
    "ModelFit",
    "conditional_logit",
    "design",
    "gamma",
    "linear",
    "load",
    "logistic",
    "lognormal",
    "multinomial",
    "negative_binomial",
    "ordinal",
    "poisson",
    "probit",
    "tobit",
    "weibull",
    "zero_inflated",
]

export_lazily(__name__)
