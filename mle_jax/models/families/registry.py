"""Every family, by the name under which a saved fit finds it again."""

from mle_jax.models.families import choices, continuous, counts, survival

_UNNAMED = {
    "linear": continuous.LINEAR,
    "gamma": continuous.GAMMA,
    "tobit": continuous.TOBIT,
    "weibull": survival.WEIBULL,
    "lognormal": survival.LOGNORMAL,
    "poisson": counts.POISSON,
    "negative_binomial": counts.NEGATIVE_BINOMIAL,
    "zero_inflated_poisson": counts.with_extra_zeros(counts.POISSON),
    "zero_inflated_negative_binomial": counts.with_extra_zeros(counts.NEGATIVE_BINOMIAL),
    "logistic": choices.LOGISTIC,
    "probit": choices.PROBIT,
    "binomial_logistic": choices.with_trials(choices.LOGISTIC),
    "binomial_probit": choices.with_trials(choices.PROBIT),
    "multinomial": choices.MULTINOMIAL,
    "ordinal": choices.ORDINAL,
    "conditional_logit": choices.CONDITIONAL,
}
FAMILIES = {name: family._replace(name=name) for name, family in _UNNAMED.items()}
