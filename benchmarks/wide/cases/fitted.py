"""What is asked of a finished logistic fit: intervals, tests, predictions, effects and residuals.

The fits come first and are not timed, nor is what they compile, on either side.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import jax
import numpy as np
import pandas as pd
from scipy import special

import mle_jax as mle
from benchmarks.wide import frames
from benchmarks.wide.case import Case, measured_in
from benchmarks.wide.frames import FORMULA, SLOPES, matrix
from benchmarks.workload import OURS, Call, Data, Size
from mle_jax.models.postestimation.residuals import uniform_draws

TESTED = SLOPES[-2:]
NULL = " - ".join([FORMULA, *TESTED])
UNIT = 1e-3  # Both fits are tight, so that what follows from them agrees to a small part of this.

# From a function that fits a formula, and the frame, to a call that returns the numbers asked for.
Question: TypeAlias = Callable[[Callable[[str], Any], Data], Callable[[], Any]]


def our_confint(fit: Callable, frame: Data) -> Callable:
    return fit(FORMULA).confint


def their_confint(fit: Callable, frame: Data) -> Callable:
    return fit(FORMULA).conf_int


def our_derive(fit: Callable, frame: Data) -> Callable:
    full, x = fit(FORMULA), matrix(frame)

    def call() -> list:
        share = full.derive(lambda params: jax.nn.sigmoid(x @ params["coef"]).mean())
        share.confint()  # It bends with the function, so only what it is made from is compared.
        return [share.value, share.stderr]

    return call


def their_derive(fit: Callable, frame: Data) -> Callable:
    """Real differences are quicker than the complex steps that statsmodels would take."""
    from statsmodels.stats._delta_method import NonlinearDeltaCov
    from statsmodels.tools.numdiff import approx_fprime

    full, x = fit(FORMULA), matrix(frame)

    def mean(coef: Any) -> Any:
        return special.expit(x @ coef).mean(keepdims=True)

    def call() -> list:
        coef, cov = full.params.to_numpy(), full.cov_params().to_numpy()
        slopes = approx_fprime(coef, mean).reshape(1, -1)
        ((low, high),) = NonlinearDeltaCov(mean, coef, cov, lambda _: slopes).conf_int()
        return [(low + high) / 2, (high - low) / (2 * special.ndtri(0.975))]

    return call


def our_wald_test(fit: Callable, frame: Data) -> Callable:
    full, names = fit(FORMULA), [f"coef[{name}]" for name in TESTED]
    return lambda: _outcome(full.wald_test(names))


def their_wald_test(fit: Callable, frame: Data) -> Callable:
    full, restrictions = fit(FORMULA), np.eye(1 + len(SLOPES))[-len(TESTED) :]
    return lambda: _outcome(full.wald_test(restrictions, scalar=True))


def our_lr_test(fit: Callable, frame: Data) -> Callable:
    null, full = fit(NULL), fit(FORMULA)
    return lambda: _outcome(mle.lr_test(null, full))


def their_lr_test(fit: Callable, frame: Data) -> Callable:
    """By hand, as its users must. Here and in `their_compare`, nothing checks the fits' rows."""
    from scipy.stats import chi2

    null, full = fit(NULL), fit(FORMULA)

    def call() -> list:
        statistic = 2 * (full.llf - null.llf)
        return [np.sqrt(statistic), chi2.sf(statistic, full.df_model - null.df_model)]

    return call


def our_compare(fit: Callable, frame: Data) -> Callable:
    fits = [fit(NULL), fit(FORMULA)]
    return lambda: mle.compare(fits)[["aic", "bic", "weight"]]


def their_compare(fit: Callable, frame: Data) -> Callable:
    fits = [fit(NULL), fit(FORMULA)]

    def call() -> pd.DataFrame:
        table = pd.DataFrame([{"aic": each.aic, "bic": each.bic} for each in fits])
        return table.assign(weight=special.softmax(-table["aic"] / 2)).sort_values("aic")

    return call


def predict(fit: Callable, frame: Data, **options: Any) -> Callable:
    return partial(fit(FORMULA).predict, frame, **options)


def their_intervals(fit: Callable, frame: Data) -> Callable:
    full = fit(FORMULA)

    def call() -> Any:
        found = full.get_prediction(frame)
        return np.c_[found.predicted, found.conf_int()]

    return call


def our_effects(fit: Callable, frame: Data) -> Callable:
    full = fit(FORMULA)
    return lambda: full.marginal_effects()[["estimate", "stderr"]]


def their_effects(fit: Callable, frame: Data) -> Callable:
    full = fit(FORMULA)
    return lambda: full.get_margeff().summary_frame().iloc[:, :2]


def our_ratios(fit: Callable, frame: Data) -> Callable:
    full = fit(FORMULA)
    return lambda: full.ratios()[["ratio", "low", "high"]]


def their_ratios(fit: Callable, frame: Data) -> Callable:
    full = fit(FORMULA)
    return lambda: np.exp(pd.concat([full.params, full.conf_int()], axis=1).iloc[1:])


def our_scores(fit: Callable, frame: Data) -> Callable:
    return fit(FORMULA).scores


def their_scores(fit: Callable, frame: Data) -> Callable:
    full = fit(FORMULA)

    def call() -> Any:
        scores = full.model.score_obs(full.params.to_numpy())
        return np.hstack([scores, scores @ full.cov_params().to_numpy()])

    return call


def our_residuals(fit: Callable, frame: Data) -> Callable:
    return fit(FORMULA).residuals


def their_residuals(fit: Callable, frame: Data) -> Callable:
    """By hand, on the same uniform draws."""
    full = fit(FORMULA)

    def call() -> Any:
        chance, shares = full.predict(), uniform_draws(0, len(frame))
        return special.ndtri(np.where(frame["y"], 1 - chance * (1 - shares), (1 - chance) * shares))

    return call


def _outcome(test: Any) -> list:
    return [np.sqrt(test.statistic), test.pvalue]


def ours(question: Question, data: Data, size: Size) -> Call:
    ask = question(lambda formula: mle.models.logistic(formula, data), data)
    return lambda: measured_in(UNIT, ask())


def statsmodels(question: Question, data: Data, size: Size) -> Call:
    from statsmodels.formula.api import logit

    ask = question(lambda formula: logit(formula, data).fit(disp=False), data)
    return lambda: measured_in(UNIT, ask())


QUESTIONS = {
    "interval.wald": ("Wald intervals", 200_000, our_confint, their_confint),
    "interval.derive": ("Wald interval of the mean prediction", 600_000, our_derive, their_derive),
    "test.wald": ("Wald test", 200_000, our_wald_test, their_wald_test),
    "test.lr": ("Likelihood ratio test", 200_000, our_lr_test, their_lr_test),
    "test.compare": ("Comparison by AIC", 200_000, our_compare, their_compare),
    "paper.effects": ("Marginal effects", 400_000, our_effects, their_effects),
    "paper.ratios": ("Odds ratios", 200_000, our_ratios, their_ratios),
    "paper.scores": ("Scores and influence", 600_000, our_scores, their_scores),
    "paper.residuals": ("Quantile residuals", 600_000, our_residuals, their_residuals),
    "predict.mean": ("Predictions", 1_000_000, predict, predict),
    "predict.intervals": (
        "Predictions with intervals",
        600_000,
        partial(predict, level=0.95),
        their_intervals,
    ),
}
CASES = {
    name: Case(
        title,
        Size(rows),
        partial(frames.simulate, frames.binary),
        {OURS: partial(ours, our), "statsmodels": partial(statsmodels, their)},
    )
    for name, (title, rows, our, their) in QUESTIONS.items()
}
