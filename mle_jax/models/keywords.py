"""The keywords that name a model's columns, and what to write for those of other libraries."""

from collections.abc import Collection, Mapping
from typing import Any

from mle_jax.models.families.base import CENSORING, Family
from mle_jax.results import InputError, listing

_FRAME = "Pass the rows as frame=, with the columns of the formula."
_LEVEL = "For confidence intervals, pass level=0.95."
_MISSING = 'Pass missing="drop" to get NaN in incomplete rows.'
_NAMES = "Choose variables by name, as in names=['age']."

# The keywords that each method takes.
_TAKEN = {
    "predict": ("frame", "level", "missing", "average", "times", "quantiles", "parameter"),
    "residuals": ("frame", "seed"),
    "simulate": ("frame", "replicates", "effects", "seed"),
    **dict.fromkeys(("means", "contrasts"), ("factor", "frame", "by", "level")),
    "marginal_effects": ("names", "frame", "at", "by", "level"),
}
_FRAME_KEYWORDS = "newdata", "new_data", "exog", "data", "df", "X", "x"
_LEVEL_KEYWORDS = "alpha", "conf_level", "conf_int", "ci"
# For each method, the advice on each group of other libraries' keywords.
_ADVICE = {
    "predict": {
        _FRAME_KEYWORDS: _FRAME,
        ("type", "which", "linear", "link", "scale"): (
            "It gives the mean of the response, or the probability of each level. For the linear "
            "predictor, apply the link to that, such as np.log or scipy.special.logit."
        ),
        (*_LEVEL_KEYWORDS, "interval", "se_fit", "se.fit", "se", "return_std"): (
            f"{_LEVEL} They are for the mean, and not for a new observation."
        ),
        ("at",): "Put those values in the frame, as in fit.predict(frame.assign(age=40)).",
        ("re_form", "re.form", "allow_new_levels"): (
            'Pass average="all" to average over all random effects, or "new" for new levels.'
        ),
        ("na_action", "na.action"): _MISSING,
    },
    "residuals": {
        _FRAME_KEYWORDS: _FRAME,
        ("type", "which", "kind", "method"): (
            "It gives randomized quantile residuals. For those on the scale of the response, "
            "subtract fit.predict(frame) from it."
        ),
    },
    "marginal_effects": {
        _FRAME_KEYWORDS: _FRAME,
        _LEVEL_KEYWORDS: _LEVEL,
        ("variables", "variable", "terms"): _NAMES,
        ("atexog", "atmeans"): "Give columns their values as in at={'age': 40}.",
        ("type", "which", "method", "slope"): (
            "It gives derivatives of the mean of the response, as dydx does. For elasticities or "
            "another scale, use fit.derive."
        ),
        ("dummy", "count"): "A factor gets the contrasts of its levels. Write C(x) for a number.",
        ("vcov", "cov_type"): "The errors are the fit's own. Pass cov_type= or clusters= to it.",
    },
}
_COLUMNS = "offset", "exposure", "trials", "left", "right", "event", "entry", "upper", "by"


def columns_among(options: dict[str, Any]) -> dict[str, Any]:
    """Take the keywords that name a model's own columns out of its options."""
    given = {key: options.pop(key, None) for key in _COLUMNS}
    return with_offsets_apart({key: each for key, each in given.items() if each is not None})


def with_offsets_apart(given: Mapping[str, Any]) -> dict[str, Any]:
    """Give each entry of a dict of offsets a keyword of its own, such as "offset:sigma"."""
    if not isinstance(offsets := given.get("offset"), dict):
        return dict(given)
    apart = {
        "offset" if leaf == "coef" else f"offset:{leaf}": each for leaf, each in offsets.items()
    }
    return apart | {key: each for key, each in given.items() if key != "offset"}


def allowed_columns(family: Family) -> list[str]:
    """The keywords that may name a column of this family."""
    offsets = ["offset", *(f"offset:{leaf}" for leaf in family.linking.modelled)]
    censoring = CENSORING if family.support else ()
    return [*offsets * (family.kind != "nominal"), *dict.fromkeys([*family.keywords, *censoring])]


def check_columns(family: Family, given: Collection[str]) -> None:
    """Refuse a column that a family has no use for, or the lack of one that it needs."""
    for key in (key for key in given if key not in allowed_columns(family)):
        if key.startswith("offset:"):
            leaves = listing(map(repr, family.linking.matrices.values()))
            raise InputError(
                f"The keys of offset are those of formulas: {leaves}; got {key[7:]!r}."
            )
        reason = ", since each level would need its own" * (key == "offset")
        raise InputError(f"{family.title} takes no {key}{reason}.")
    for key in (key for key in family.required if key not in given):
        raise InputError(f"{family.name} needs {key}=, the name of a column or an array.")
    if "event" in given and "upper" in given:
        raise InputError("Pass event or upper, not both. A censored time has an upper of np.inf.")


def unknown(method: str | None, given: Collection[str], roles: Collection[str]) -> InputError:
    """The error for keywords that a method does not take. `roles` are the model's columns."""
    if unused := [key for key in given if key.partition(":")[0] in _COLUMNS[:-1]]:
        return InputError(f"This model was fitted without {listing(unused)}, so leave that out.")
    advice = [text for keys, text in _ADVICE.get(method or "", {}).items() if {*keys} & {*given}]
    if not advice and method:
        advice = [f"It takes {listing([*_TAKEN[method], *roles], most=12)}."]
    keywords = listing(f"{key}=" for key in given)
    return InputError(" ".join([f"{method or 'This method'} does not take {keywords}.", *advice]))
