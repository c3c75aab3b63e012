"""Checking that what a transform stored, such as its knots, agrees with its arguments.

formulaic's transforms learn any entry that is absent from the rows at hand, so a state that is not
checked can change predictions silently.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mle_jax.formula.evaluation import smooth

_CUBIC = {"df": None, "knots": None, "lower_bound": None, "upper_bound": None}
# The arguments after the data that decide each transform's state, with their defaults.
DEFAULTS: dict[str, dict[str, Any]] = {
    "center": {"center": True, "scale": False},
    "scale": {"center": True, "scale": True},
    "standardize": {"center": True, "rescale": True},
    "poly": {"degree": 1, "raw": False},
    "s": {},
    "bs": _CUBIC | {"degree": 3, "include_intercept": False},
    "cr": _CUBIC | {"constraints": None, "cyclic": False},
    "cs": _CUBIC | {"constraints": None, "cyclic": False},
    "cc": _CUBIC | {"constraints": None, "cyclic": True},
}
# These decide the columns. Any other argument may be computed from the rows, and so may change.
STRUCTURAL = ("degree", "raw", "include_intercept")
# So many steps of a B-spline's recursion count as one pass, which makes a cubic spline one pass.
_DEGREES_IN_A_PASS = 4


class Basis(NamedTuple):
    """The columns that a transform gives.

    Attributes:
        keys: What stands in brackets in their names, or None if it keeps its data's columns.
        passes: How often the transform goes over them.
    """

    keys: Sequence[Any] | None = None
    passes: int = 1


def checked(name: str, state: Any, arguments: Mapping[str, Any]) -> Basis:
    """Check a transform's state, or raise `ValueError`. `arguments` has those that are known."""
    _require(isinstance(state, dict) and len(state) > 0, "state")
    if all(isinstance(each, dict) for each in state.values()):
        # The data was itself several columns by name, and each has a state.
        bases = [checked(name, each, arguments) for each in state.values()]
        return Basis(None, sum(len(each.keys or [0]) * each.passes for each in bases))
    if name == "s":
        return _smooth(state)
    if name == "bs":
        return _b_spline(state, arguments)
    if name in ("cr", "cs", "cc"):
        return _cubic_spline(state, arguments)
    _require(type(state.get("origin")) is int, "origin")
    return _polynomial(state, arguments) if name == "poly" else _scaling(state, arguments)


def _smooth(state: dict[Any, Any]) -> Basis:
    _require(state.keys() - {"levels"} == {"knots", "values", "roughness"}, "entries")
    knots, values, roughness = (_numbers(state[k], k) for k in ("knots", "values", "roughness"))
    _require(all(isinstance(state[key], np.ndarray) for key in ("knots", "values")), "knots")
    _require(knots.ndim == 1 and 3 <= len(knots) <= smooth.MOST_KNOTS, "knots")
    _require((np.diff(knots) > 0).all(), "knots")
    _require(
        values.shape == (len(knots), *roughness.shape) == (len(knots), len(knots) - 1), "values"
    )
    _require(isinstance(state.get("levels", []), list), "levels")
    return Basis(smooth.keys(state))


def _scaling(state: dict[Any, Any], arguments: Mapping[str, Any]) -> Basis:
    _require(state.keys() == {"origin", "ddof", "center", "scale"}, "entries")
    for key, argument in (("center", "center"), ("scale", "scale"), ("scale", "rescale")):
        stored, given = state[key], arguments.get(argument)
        _require(stored is None or _numbers(stored, key).ndim <= 1, key)
        if isinstance(given, bool):
            _require(given == (stored is not None), key)
        elif given is not None:
            _require(np.array_equal(given, stored), key)
    _require(state["scale"] is None or np.all(state["scale"]), "scale")
    _require(state["center"] is not None or not state["origin"], "origin")
    return Basis()


def _polynomial(state: dict[Any, Any], arguments: Mapping[str, Any]) -> Basis:
    is_raw = "alpha" not in state
    _require(bool(arguments.get("raw", is_raw)) == is_raw, "coefficients")
    if is_raw:
        _require(state == {"origin": 0}, "entries")
        return Basis(range(arguments["degree"]) if "degree" in arguments else None)
    _require(state.keys() == {"origin", "alpha", "norms2"}, "entries")
    degree = len(state["alpha"])
    _require(arguments.get("degree", degree) == degree, "degree")
    for key, count in (("alpha", degree), ("norms2", degree + 1)):
        _require(isinstance(state[key], dict) and state[key].keys() == set(range(count)), key)
        numbers = _numbers([*state[key].values()], key, may_overflow=key == "norms2")
        _require(numbers.ndim == 1 and (key == "alpha" or (numbers > 0).all()), key)
    return Basis(range(1, degree + 1))


def _b_spline(state: dict[Any, Any], arguments: Mapping[str, Any]) -> Basis:
    _require(state.keys() == {"lower_bound", "upper_bound", "knots"}, "entries")
    knots = _knots(state, arguments)
    if not arguments.keys() >= {"degree", "include_intercept"}:
        return Basis()
    degree, first = arguments["degree"], 0 if arguments["include_intercept"] else 1
    _require(0 <= degree <= len(knots) // 2 - 1, "degree")
    # Each bound is repeated once for each degree.
    inner, keys = knots[degree + 1 : -degree - 1], range(first, len(knots) - degree - 1)
    _require((knots[: degree + 1] == knots[0]).all(), "knots")
    _require((knots[-degree - 1 :] == knots[-1]).all(), "knots")
    if arguments.get("df"):
        _require(len(keys) == arguments["df"] and (np.diff(inner) >= 0).all(), "knots")
    elif "df" in arguments and "knots" in arguments:
        given = arguments["knots"]
        _require(sorted(inner) == sorted([] if given is None else given), "knots")
        _require(given is None or isinstance(given, set) or [*inner] == [*given], "knots")
    return Basis(keys, -(-(degree + 1) * len(knots) // (_DEGREES_IN_A_PASS * max(len(keys), 1))))


def _cubic_spline(state: dict[Any, Any], arguments: Mapping[str, Any]) -> Basis:
    _require(
        state.keys() == {"lower_bound", "upper_bound", "knots", "constraints", "cyclic"}, "entries"
    )
    knots, cyclic, constraints = _knots(state, arguments), state["cyclic"], state["constraints"]
    _require((np.diff(knots) > 0).all(), "knots")
    _require(cyclic in (True, False) and arguments.get("cyclic", cyclic) == cyclic, "cyclic")
    if "constraints" in arguments:
        _require((arguments["constraints"] is None) == (constraints is None), "constraints")
    count = len(knots) - int(cyclic)
    if constraints is not None:
        shape = _numbers(constraints, "constraints").shape
        _require(isinstance(constraints, np.ndarray) and shape[1:] == (count,), "constraints")
        count -= len(constraints)
    _require(count > 0 and arguments.get("df") in (None, count), "knots")
    if (given := arguments.get("knots")) is not None:
        _require(np.array_equal(np.unique(given), knots[1:-1]), "knots")
    return Basis(range(1, count + 1), -(-len(knots) // count))


def _knots(state: dict[Any, Any], arguments: Mapping[str, Any]) -> np.ndarray:
    knots = _numbers(state["knots"], "knots")
    _require(knots.ndim == 1 and len(knots) >= 2, "knots")
    for key, end in (("lower_bound", knots[0]), ("upper_bound", knots[-1])):
        _require(_numbers(state[key], key).ndim == 0 and float(state[key]) == end, key)
        _require(arguments.get(key) is None or float(arguments[key]) == end, key)
    return knots


def _numbers(stored: Any, key: str, may_overflow: bool = False) -> np.ndarray:
    """Check that a stored entry holds numbers, which must be finite unless `may_overflow`."""
    numbers = np.asarray(stored)
    _require(numbers.dtype.kind in "iuf" and numbers.size > 0, key)
    _require(may_overflow or np.isfinite(numbers).all(), key)
    return numbers.astype(float)


def _require(holds: Any, what: str) -> None:
    if not holds:
        raise ValueError(f"the stored {what} of a transform cannot be right")
