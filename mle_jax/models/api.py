"""The regression models as users call them."""

from typing import Any, Literal

import numpy as np

from mle_jax.models.families.registry import FAMILIES
from mle_jax.models.fitted import ModelFit
from mle_jax.models.regress import regress
from mle_jax.models.residual_df import with_residual_df
from mle_jax.results import InputError


def linear(formula: str, frame: Any, **options: Any) -> ModelFit:
    """Normal regression, whose `coef` is that of least squares.

    Errors, intervals and tests are those of least squares too, from n - p and Student's t.
    `sigma` is the maximum-likelihood estimate, which divides the sum of squares by n.
    """
    return with_residual_df(regress(FAMILIES["linear"], formula, frame, options))


def gamma(formula: str, frame: Any, **options: Any) -> ModelFit:
    """Gamma regression with mean exp(x @ coef). `shape` is 1 / dispersion."""
    return regress(FAMILIES["gamma"], formula, frame, options)


def tobit(
    formula: str, frame: Any, *, left: Any = 0.0, right: Any = None, **options: Any
) -> ModelFit:
    """Normal regression of a response that is recorded as a limit whenever it lies beyond it.

    `coef` and `sigma` describe the uncensored response. `predict` gives the mean of the recorded.

    Args:
        formula: As for every model.
        frame: Likewise.
        left: The lower limit: a number, a column name, an array, or None if there is none.
        right: The upper limit.
        **options: The keywords of every model.
    """
    left, right = -np.inf if left is None else left, np.inf if right is None else right
    return regress(FAMILIES["tobit"], formula, frame, options, left=left, right=right)


def weibull(
    formula: str,
    frame: Any,
    *,
    event: Any = None,
    entry: Any = None,
    upper: Any = None,
    **options: Any,
) -> ModelFit:
    """Weibull regression of times, with scale exp(x @ coef) and one `shape`.

    This is the accelerated failure time form: a positive coefficient means a longer time, and the
    hazard ratio is exp(-shape * coef).

    Args:
        formula: As for every model.
        frame: Likewise.
        event: A column name or an array: 1 or True where the event was seen, and 0 or False where
            the time is censored. By default every event was seen.
        entry: The time from which each row was observed, if it had to survive until then.
        upper: In place of `event`, the end of an interval that begins at the response. Equal ends
            are an exact time, a response of 0 is left-censored, and infinity is right-censored.
        **options: The keywords of every model.
    """
    return _survival("weibull", formula, frame, options, event=event, entry=entry, upper=upper)


def lognormal(
    formula: str,
    frame: Any,
    *,
    event: Any = None,
    entry: Any = None,
    upper: Any = None,
    **options: Any,
) -> ModelFit:
    """Like `weibull`, where the log of the time is normal with mean x @ coef and sd `sigma`."""
    return _survival("lognormal", formula, frame, options, event=event, entry=entry, upper=upper)


def _survival(name: str, formula: str, frame: Any, options: Any, **columns: Any) -> ModelFit:
    if columns["event"] is not None and columns["upper"] is not None:
        raise InputError("Pass event or upper, not both. A censored time has an upper of np.inf.")
    # Dividing by the chance to have entered takes the concavity away.
    family = FAMILIES[name]._replace(is_unimodal=columns["entry"] is None)
    return regress(family, formula, frame, options, **columns)


def poisson(formula: str, frame: Any, *, exposure: Any = None, **options: Any) -> ModelFit:
    """Poisson regression with mean exposure * exp(x @ coef).

    If the counts vary more than that, the default errors are too small: pass `cov_type="robust"`,
    or use `negative_binomial`. With robust, cluster, HAC or survey errors the response may be any
    amount from 0 up, which is Poisson pseudo-likelihood.

    Args:
        formula: As for every model.
        frame: Likewise.
        exposure: A column name or an array: the time or size at risk, not its logarithm.
        **options: The keywords of every model.
    """
    return regress(FAMILIES["poisson"], formula, frame, options, exposure=exposure)


def negative_binomial(
    formula: str, frame: Any, *, exposure: Any = None, **options: Any
) -> ModelFit:
    """Like `poisson`, with variance mean + dispersion * mean²."""
    return regress(FAMILIES["negative_binomial"], formula, frame, options, exposure=exposure)


def zero_inflated(
    formula: str,
    frame: Any,
    *,
    family: Literal["poisson", "negative_binomial"] = "poisson",
    exposure: Any = None,
    **options: Any,
) -> ModelFit:
    """A count model, with extra zeros whose log-odds are z @ zero.

    Args:
        formula: "y ~ x | z". Without the second part, the chance of an extra zero is constant.
        frame: As for every model.
        family: The model of the counts.
        exposure: As for `poisson`. It and `offset` act on the counts alone.
        **options: The keywords of every model.
    """
    if family not in ("poisson", "negative_binomial"):
        raise InputError(f"family must be 'poisson' or 'negative_binomial'; got {family!r}.")
    return regress(FAMILIES[f"zero_inflated_{family}"], formula, frame, options, exposure=exposure)


def logistic(formula: str, frame: Any, *, trials: Any = None, **options: Any) -> ModelFit:
    """Logistic regression: x @ coef is the log-odds of the modelled level.

    The response is 0 and 1, boolean, or two categories, of which the second is modelled. For text
    that is the later in the alphabet. The summary names it. With robust, cluster, HAC or survey
    errors it may also be a share from 0 to 1, whose mean is then modelled.

    With `trials`, a column name, an array or a number, the response counts the successes among so
    many. `predict` still gives the probability.
    """
    family = FAMILIES["logistic" if trials is None else "binomial_logistic"]
    return regress(family, formula, frame, options, trials=trials)


def probit(formula: str, frame: Any, *, trials: Any = None, **options: Any) -> ModelFit:
    """Like `logistic`, with probability Φ(x @ coef)."""
    family = FAMILIES["probit" if trials is None else "binomial_probit"]
    return regress(family, formula, frame, options, trials=trials)


def multinomial(formula: str, frame: Any, **options: Any) -> ModelFit:
    """Multinomial logistic regression.

    `coef` has a column for each level but the first, and gives its log-odds against the first.
    Write the response as `C(y, levels=[...])` to choose that one. There is no `offset`.
    """
    if options.get("offset") is not None:
        raise InputError("multinomial takes no offset, since each level would need its own.")
    return regress(FAMILIES["multinomial"], formula, frame, options)


def ordinal(formula: str, frame: Any, **options: Any) -> ModelFit:
    """Proportional odds: the log-odds of level k or lower are cuts[k] - x @ coef.

    The response is numbers, an ordered categorical, or `C(y, levels=[...])` from low to high.
    `cuts` takes the place of the intercept.
    """
    return regress(FAMILIES["ordinal"], formula, frame, options)


def conditional_logit(formula: str, frame: Any, *, by: Any, **options: Any) -> ModelFit:
    """Choices among the rows of each set, or cases among matched controls.

    `by` is the column, or an array, that labels the sets. The response is as in `logistic`. The
    likelihood is conditional on each set's number of cases, so there is no intercept, and `n`
    counts sets. `predict` gives each row's chance of being its set's one choice.
    """
    if by is None:
        raise InputError("conditional_logit needs by=, the column that labels the sets.")
    return regress(FAMILIES["conditional_logit"], formula, frame, options, by=by)
