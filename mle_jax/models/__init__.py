"""Regression models from a formula and a data frame.

Each takes `(formula, frame)`, the keywords that `Options` describes and any of its own, and returns
a `ModelFit`.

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
        regression,
        tobit,
        weibull,
        zero_inflated,
    )
    from mle_jax.models.families.base import Family
    from mle_jax.models.families.own import family
    from mle_jax.models.fitted import ModelFit
    from mle_jax.models.options import Options
    from mle_jax.models.stored.loading import load

__all__ = [
    "Design",
    "Family",
    "ModelFit",
    "Options",
    "conditional_logit",
    "design",
    "family",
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
    "regression",
    "tobit",
    "weibull",
    "zero_inflated",
]

export_lazily(__name__)
