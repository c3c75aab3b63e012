"""Every built-in family, by the name under which `regression` and a saved fit find it."""

from mle_jax.models.families import choices, continuous, counts, named, sets, survival
from mle_jax.models.families.links import LOGIT, PROBIT

_ALL = (
    *(continuous.LINEAR, continuous.GAMMA, continuous.TOBIT),
    *(survival.WEIBULL, survival.LOGNORMAL, survival.LOGLOGISTIC),
    *(counts.POISSON, counts.NEGATIVE_BINOMIAL, *counts.WITH_EXTRA_ZEROS.values(), counts.HURDLE),
    *(of_link(link) for of_link in (choices.binary, choices.binomial) for link in (LOGIT, PROBIT)),
    *(choices.MULTINOMIAL, choices.ordinal(LOGIT), sets.CONDITIONAL),
    *(named.BETA, named.BETA_BINOMIAL, named.STUDENT, named.TWEEDIE),
    *(named.GENERALIZED_GAMMA, named.GEV),
)
FAMILIES = {family.name: family for family in _ALL}
