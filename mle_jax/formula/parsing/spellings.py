"""What to write here in place of the functions that formulas have in R."""

import re
from collections.abc import Iterable

from mle_jax.results import InputError

_CATEGORIES = "Write C(g) to make categories of g, or C(g, levels=[...]) to order them."
_NATURAL_SPLINE = (
    "Write cr(x, df=4) for a natural cubic spline. Its df counts the intercept, so that is R's "
    "ns(x, df=3)."
)
_ADVICE = {
    "offset": 'Pass offset="column" or an array to the model, or a dict of those by parameter. '
    "For offset(log(years)) in a model of "
    'counts, pass exposure="years".',
    "Surv": "Make the time the response and pass the status as event=, as in "
    'mle.models.weibull("time ~ x", frame, event="status").',
    "cbind": "Make the successes the response and pass successes plus failures as trials=, as in "
    'mle.models.logistic("successes ~ x", frame, trials="total"). Fit several responses one by '
    "one, and add several predictors with +.",
    **dict.fromkeys(
        ["factor", "as.factor", "as_factor", "ordered", "as.ordered", "as.character", "i"],
        _CATEGORIES,
    ),
    "relevel": 'Write C(g, Treatment("b")) to make "b" the reference level of g.',
    "interaction": "Write C(a):C(b) for the combinations of a and b.",
    "as.numeric": "Write x.astype(float) to make numbers of x.",
    "as.integer": "Write x.astype(int) to make whole numbers of x.",
    "ifelse": "Write np.where(condition, a, b).",
    "ns": _NATURAL_SPLINE,
    "rcs": _NATURAL_SPLINE,
    "cluster": 'Pass clusters="column" to the model.',
}
_CALL = re.compile(r"(?<![\w.])([\w.]+)\s*\(")


def refuse_calls(code: str, names: Iterable[str]) -> None:
    """Raise with advice if one of `names`, which `code` calls and nothing defines, is R's."""
    for name in names:
        if name in _ADVICE:
            raise InputError(f"{code} cannot stand in a formula. {_ADVICE[name]}") from None


def refuse_in_text(text: str) -> None:
    """Look for R's functions in a formula that cannot be parsed, as with as.factor(g)."""
    # Any other name is valid Python, and so did not cause the error.
    for name in _CALL.findall(text):
        if name.startswith("as.") or f"::{name}" in text:
            refuse_calls(f"{name}(...)", [name])
