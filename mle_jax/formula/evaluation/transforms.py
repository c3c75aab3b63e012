"""The functions that every formula can call. This module imports formulaic, so import it lazily."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from formulaic.transforms import TRANSFORMS, stateful_transform

from mle_jax.formula.evaluation.arithmetic import compute, is_long
from mle_jax.formula.evaluation.marked import Marked
from mle_jax.formula.evaluation.smooth import smooth


def _from_origin(transform: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a transform that centres its data, to shift long integers before they are rounded."""

    def shifted(data: Any, *args: Any, _state: dict[str, Any], **options: Any) -> Any:
        if "origin" not in _state:
            given = inspect.signature(transform).bind(data, *args, **options).arguments
            centres = given.get("center", True) is True and not given.get("raw")
            _state["origin"] = int(np.min(data)) if centres and is_long(data) else 0
        if _state["origin"]:
            data = compute("subtract", data, _state["origin"])
        return transform(data, *args, _state=_state, **options)

    return stateful_transform(shifted)


def _exp10(x: Any) -> Any:
    return compute("power", 10.0, x)  # formulaic's own gives x ** 10.


FUNCTIONS = {
    **TRANSFORMS,
    **{name: _from_origin(TRANSFORMS[name]) for name in ("center", "scale", "standardize", "poly")},
    "C": Marked,
    "s": stateful_transform(smooth),
    "exp10": _exp10,
}


def _b_spline_width(df: Any = None, knots: Any = None, degree: Any = 3, *_: Any, **__: Any) -> Any:
    return df or degree + (0 if knots is None else len(knots))


def _cubic_spline_width(df: Any = None, knots: Any = None, *_: Any, **__: Any) -> Any:
    return len(knots) if df is None else df - 1


def _polynomial_width(degree: Any = 1, *_: Any, **__: Any) -> Any:
    return degree


# Each takes a basis's arguments after the data, and gives the fewest columns that the basis adds.
WIDTHS: dict[str, Callable[..., Any]] = {
    "bs": _b_spline_width,
    **dict.fromkeys(["cr", "cs", "cc"], _cubic_spline_width),
    "poly": _polynomial_width,
}
