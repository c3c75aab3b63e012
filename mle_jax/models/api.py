"""The regression models as users call them."""

from typing import Any, Literal, Unpack

import numpy as np

from mle_jax.models.families.base import Family
from mle_jax.models.families.registry import FAMILIES
from mle_jax.models.fitted import ModelFit
from mle_jax.models.options import Column, Options, with_options
from mle_jax.models.regress import regress
from mle_jax.results import InputError, listing


@with_options
def regression(
    family: Family | str,
    formula: str,
    frame: Any,
    *,
    trials: Column = None,
    exposure: Column = None,
    **options: Unpack[Options],
) -> ModelFit:
    """Regression by any family: your own, or one of the built-in ones by its name.

    Args:
        family: The result of `family`, or a name: "beta", "beta_binomial", "student", "tweedie",
            "hurdle", "loglogistic", "generalized_gamma", "gev", or that of most models here.
        formula: The response and the terms of the first parameter, as in "y ~ x + (1 | g)".
        frame: A pandas, polars or pyarrow table, or a dict of columns.
        trials: For "beta_binomial", the number of trials: a column name, an array or a number.
        exposure: For "tweedie" and "hurdle", the time or size that multiplies the first parameter.
        **options: The keywords of every model, such as `absorb`, which `Options` describes.

    Returns:
        The fit of `coef` and of the family's other parameters. Each of those is one number, or if
        `formulas` gives it one, the coefficients of its formula.

    Examples:
        >>> frame = {"x": [0, 0, 1, 1], "y": [0.2, 0.8, 0.4, 0.6]}
        >>> fit = mle.models.regression("beta", "y ~ 1", frame, formulas={"precision": "~ x"})
        >>> fit.predict({"x": [0, 1]}).round(3).tolist()  # both pairs are symmetric about a half
        [0.5, 0.5]
    """
    if not isinstance(family, Family):
        if not isinstance(family, str) or family not in FAMILIES:
            raise InputError(
                f"family must be the result of mle.models.family, or one of "
                f"{listing(map(repr, FAMILIES), most=30)}; got {family!r:.60}."
            )
        family = FAMILIES.get(f"binomial_{family}" * (trials is not None), FAMILIES[family])
    return regress(family, formula, frame, {**options, "trials": trials, "exposure": exposure})


@with_options
def linear(formula: str, frame: Any, *, reml: bool = False, **options: Unpack[Options]) -> ModelFit:
    """Normal regression, whose `coef` is that of least squares.

    Errors, intervals and tests are those of least squares too, from n - p and Student's t.
    `sigma` is the maximum-likelihood estimate, which divides the sum of squares by n.

    Args:
        formula: The response and its terms, as in "y ~ x + C(site) + (1 | g)".
        frame: A pandas, polars or pyarrow table, or a dict of columns.
        reml: With random terms, whether to maximize the restricted likelihood.
        **options: The keywords of every model, such as `absorb`, which `Options` describes.

    Returns:
        The fit of `coef` and `sigma`.

    Examples:
        >>> fit = mle.models.linear("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 4, 6]})
        >>> print(fit.params["coef"].round(3), round(fit.params["sigma"], 3))
        [2. 3.] 1.0
    """
    return regress(FAMILIES["linear"], formula, frame, {**options, "reml": reml})


@with_options
def gamma(formula: str, frame: Any, **options: Unpack[Options]) -> ModelFit:
    """Gamma regression with mean exp(x @ coef).

    Args:
        formula: A response above 0 and its terms, as in "cost ~ age".
        frame: A pandas, polars or pyarrow table, or a dict of columns.
        **options: The keywords of every model, such as `absorb`, which `Options` describes.

    Returns:
        The fit of `coef` and `shape`, which is 1 / dispersion.

    Examples:
        >>> fit = mle.models.gamma("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 4, 8]})
        >>> print(np.exp(fit.params["coef"]).round(3))  # the first mean, and the ratio of the two
        [2. 3.]
    """
    return regress(FAMILIES["gamma"], formula, frame, options)


@with_options
def tobit(
    formula: str,
    frame: Any,
    *,
    left: Column = 0.0,
    right: Column = None,
    **options: Unpack[Options],
) -> ModelFit:
    """Normal regression of a response that is recorded as a limit whenever it lies beyond it.

    Args:
        formula: The response and its terms, as in "hours ~ age".
        frame: A pandas, polars or pyarrow table, or a dict of columns.
        left: The lower limit: a number, a column name, an array, or None if there is none.
        right: The upper limit, in the same forms.
        **options: The keywords of every model, such as `absorb`, which `Options` describes.

    Returns:
        The fit of `coef` and `sigma`, which describe the uncensored response. Its `predict` gives
        the mean of the recorded one.

    Examples:
        >>> fit = mle.models.tobit("y ~ 1", {"y": [0, 0, 1, 3, 4, 4]}, left=0, right=4)
        >>> print(fit.params["coef"].round(3))  # the data is symmetric about 2
        [2.]
    """
    left, right = -np.inf if left is None else left, np.inf if right is None else right
    return regress(FAMILIES["tobit"], formula, frame, {**options, "left": left, "right": right})


@with_options
def weibull(
    formula: str,
    frame: Any,
    **options: Unpack[Options],
) -> ModelFit:
    """Weibull regression of times, with scale exp(x @ coef) and one `shape`.

    This is the accelerated failure time form: a positive coefficient means a longer time, and the
    hazard ratio is exp(-shape * coef).

    Args:
        formula: The time and its terms, as in "days ~ arm".
        frame: A pandas, polars or pyarrow table, or a dict of columns.
        **options: The keywords of every model, such as `absorb`, which `Options` describes.

    Returns:
        The fit of `coef` and `shape`.

    Examples:
        >>> frame = {"days": [1, 2, 3, 6], "died": [1, 1, 1, 0]}
        >>> fit = mle.models.weibull("days ~ 1", frame, event="died", init={"shape": mle.fixed(1)})
        >>> print(np.exp(fit.params["coef"]).round(3))  # 12 days at risk over 3 events
        [4.]
    """
    return regress(FAMILIES["weibull"], formula, frame, options)


@with_options
def lognormal(
    formula: str,
    frame: Any,
    **options: Unpack[Options],
) -> ModelFit:
    """Regression of times whose logarithm is normal, with mean x @ coef and sd `sigma`.

    Args:
        formula: The time and its terms, as in "days ~ arm".
        frame: A pandas, polars or pyarrow table, or a dict of columns.
        **options: The keywords of every model, such as `absorb`, which `Options` describes.

    Returns:
        The fit of `coef` and `sigma`.

    Examples:
        >>> fit = mle.models.lognormal("days ~ 1", {"days": [1, 4, 16]})
        >>> print(np.exp(fit.params["coef"]).round(3))  # the geometric mean
        [4.]
    """
    return regress(FAMILIES["lognormal"], formula, frame, options)


@with_options
def poisson(
    formula: str, frame: Any, *, exposure: Column = None, **options: Unpack[Options]
) -> ModelFit:
    """Poisson regression with mean exposure * exp(x @ coef).

    If the counts vary more than that, the default errors are too small: pass `cov_type="robust"`,
    or use `negative_binomial`. With robust, cluster, HAC or survey errors the response may be any
    amount from 0 up, which is Poisson pseudo-likelihood.

    Args:
        formula: The count and its terms, as in "visits ~ age".
        frame: A pandas, polars or pyarrow table, or a dict of columns.
        exposure: A column name or an array: the time or size at risk, not its logarithm.
        **options: The keywords of every model, such as `absorb`, which `Options` describes.

    Returns:
        The fit of `coef`.

    Examples:
        >>> frame = {"visits": [3, 5, 4], "years": [1, 3, 2]}
        >>> fit = mle.models.poisson("visits ~ 1", frame, exposure="years")
        >>> print(np.exp(fit.params["coef"]).round(3))  # 12 visits in 6 years
        [2.]
    """
    return regress(FAMILIES["poisson"], formula, frame, {**options, "exposure": exposure})


@with_options
def negative_binomial(
    formula: str, frame: Any, *, exposure: Column = None, **options: Unpack[Options]
) -> ModelFit:
    """Regression of counts with mean exposure * exp(x @ coef), and more variance than Poisson's.

    Args:
        formula: The count and its terms, as in "visits ~ age".
        frame: A pandas, polars or pyarrow table, or a dict of columns.
        exposure: A column name or an array: the time or size at risk, not its logarithm.
        **options: The keywords of every model, such as `absorb`, which `Options` describes.

    Returns:
        The fit of `coef` and `dispersion`. The variance is mean + dispersion * mean².

    Examples:
        >>> fit = mle.models.negative_binomial("visits ~ 1", {"visits": [0, 0, 1, 2, 5, 10]})
        >>> print(np.exp(fit.params["coef"]).round(3))  # the mean
        [3.]
    """
    return regress(FAMILIES["negative_binomial"], formula, frame, {**options, "exposure": exposure})


@with_options
def zero_inflated(
    formula: str,
    frame: Any,
    *,
    family: Literal["poisson", "negative_binomial"] = "poisson",
    exposure: Column = None,
    **options: Unpack[Options],
) -> ModelFit:
    """Regression of counts, with extra zeros whose log-odds are z @ zero.

    Args:
        formula: "y ~ x | z". Without the second part, the chance of an extra zero is constant.
        frame: A pandas, polars or pyarrow table, or a dict of columns.
        family: The model of the counts: "poisson" or "negative_binomial".
        exposure: The time or size at risk. It and `offset` act on the counts alone.
        **options: The keywords of every model, such as `absorb`, which `Options` describes.

    Returns:
        The fit of `coef`, `zero` and any `dispersion`.

    Examples:
        >>> fit = mle.models.zero_inflated("fish ~ 1", {"fish": [0, 0, 0, 0, 19, 20, 20, 21]})
        >>> print(np.exp([*fit.params["coef"], *fit.params["zero"]]).round(3))  # mean and odds
        [20.  1.]
    """
    if family not in ("poisson", "negative_binomial"):
        raise InputError(f"family must be 'poisson' or 'negative_binomial'; got {family!r}.")
    return regress(
        FAMILIES[f"zero_inflated_{family}"], formula, frame, {**options, "exposure": exposure}
    )


@with_options
def logistic(
    formula: str, frame: Any, *, trials: Column = None, **options: Unpack[Options]
) -> ModelFit:
    """Logistic regression: x @ coef is the log-odds of the modelled level.

    The response is 0 and 1, boolean, or two categories, of which the second is modelled. For text
    that is the later in the alphabet. The summary names it. With robust, cluster, HAC or survey
    errors it may also be a share from 0 to 1, whose mean is then modelled.

    Args:
        formula: The response and its terms, as in "ill ~ age + site".
        frame: A pandas, polars or pyarrow table, or a dict of columns.
        trials: A column name, an array or a number. The response then counts the successes among
            so many. `predict` still gives the probability.
        **options: The keywords of every model, such as `absorb`, which `Options` describes.

    Returns:
        The fit of `coef`.

    Examples:
        >>> fit = mle.models.logistic("cured ~ dose", {"dose": [0, 1], "cured": [4, 6]}, trials=8)
        >>> print(np.exp(fit.params["coef"]).round(3))  # the odds 4 to 4, and the odds ratio
        [1. 3.]
    """
    family = FAMILIES["logistic" if trials is None else "binomial_logistic"]
    return regress(family, formula, frame, {**options, "trials": trials})


@with_options
def probit(
    formula: str, frame: Any, *, trials: Column = None, **options: Unpack[Options]
) -> ModelFit:
    """Probit regression: Φ(x @ coef) is the probability of the modelled level.

    Args:
        formula: A response as in `logistic` and its terms, as in "ill ~ age + site".
        frame: A pandas, polars or pyarrow table, or a dict of columns.
        trials: A column name, an array or a number. The response then counts the successes among
            so many. `predict` still gives the probability.
        **options: The keywords of every model, such as `absorb`, which `Options` describes.

    Returns:
        The fit of `coef`.

    Examples:
        >>> fit = mle.models.probit("cured ~ 1", {"cured": [39]}, trials=40)
        >>> print(fit.params["coef"].round(2))  # the normal quantile of 0.975
        [1.96]
    """
    family = FAMILIES["probit" if trials is None else "binomial_probit"]
    return regress(family, formula, frame, {**options, "trials": trials})


@with_options
def multinomial(formula: str, frame: Any, **options: Unpack[Options]) -> ModelFit:
    """Multinomial logistic regression of a response with several levels. It takes no `offset`.

    Args:
        formula: The response and its terms, as in "mode ~ income". Write the response as
            `C(mode, levels=[...])` to choose its first level.
        frame: A pandas, polars or pyarrow table, or a dict of columns.
        **options: The keywords of every model, such as `absorb`, which `Options` describes.

    Returns:
        The fit of `coef`, which has a column for each level but the first, and gives its log-odds
        against the first.

    Examples:
        >>> fit = mle.models.multinomial("mode ~ 1", {"mode": ["bus"] + ["car"] * 3 + ["tram"] * 2})
        >>> print(np.exp(fit.params["coef"]).round(3))  # the odds of car and tram against bus
        [[3. 2.]]
    """
    return regress(FAMILIES["multinomial"], formula, frame, options)


@with_options
def ordinal(formula: str, frame: Any, **options: Unpack[Options]) -> ModelFit:
    """Proportional odds: the log-odds of level k or lower are cuts[k] - x @ coef.

    Args:
        formula: The response and its terms, as in "grade ~ hours". The response is numbers, an
            ordered categorical, or `C(grade, levels=[...])` from low to high.
        frame: A pandas, polars or pyarrow table, or a dict of columns.
        **options: The keywords of every model, such as `absorb`, which `Options` describes.

    Returns:
        The fit of `coef` and `cuts`, which takes the place of the intercept.

    Examples:
        >>> fit = mle.models.ordinal("grade ~ 1", {"grade": [1, 2, 2, 2, 3]})
        >>> print(np.exp(fit.params["cuts"]).round(3))  # the odds 1 to 4, and 4 to 1
        [0.25 4.  ]
    """
    return regress(FAMILIES["ordinal"], formula, frame, options)


@with_options
def conditional_logit(
    formula: str, frame: Any, *, by: Column, **options: Unpack[Options]
) -> ModelFit:
    """Regression of choices among the rows of each set, or of cases among matched controls.

    The likelihood is conditional on each set's number of cases, so there is no intercept.

    Args:
        formula: A response as in `logistic` and its terms, as in "bought ~ price".
        frame: A pandas, polars or pyarrow table, or a dict of columns.
        by: The column, or an array, that labels the sets.
        **options: The keywords of every model, such as `absorb`, which `Options` describes.

    Returns:
        The fit of `coef`. Its `n` counts sets, and `predict` gives each row's chance of being its
        set's one choice.

    Examples:
        >>> pairs = {"pair": np.arange(8) // 2, "smoker": [1, 0] * 3 + [0, 1], "ill": [1, 0] * 4}
        >>> fit = mle.models.conditional_logit("ill ~ smoker", pairs, by="pair")
        >>> print(np.exp(fit.params["coef"]).round(3))  # the ratio of the discordant pairs
        [3.]
    """
    if by is None:
        raise InputError("conditional_logit needs by=, the column that labels the sets.")
    return regress(FAMILIES["conditional_logit"], formula, frame, {**options, "by": by})
