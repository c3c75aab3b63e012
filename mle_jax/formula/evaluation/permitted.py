"""The functions, attributes and methods that a loaded formula may use, and their parameters.

A parameter that is not listed, such as `out`, `inplace` or the encoding of `str`, cannot be passed.
"""

_ONE_ARRAY = """
    abs absolute sign sqrt cbrt square exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos
    arctan sinh cosh tanh arcsinh arccosh arctanh radians degrees deg2rad floor ceil trunc rint
    logical_not float64
"""
_TWO_ARRAYS = "power mod logaddexp arctan2 hypot minimum maximum fmin fmax logical_and logical_or"
_CUBIC_SPLINE = "data df knots lower_bound upper_bound constraints * cyclic extrapolation"

# Each value has the names of the parameters in order. Those after a star are keywords only.
NUMPY_FUNCTIONS = {
    **dict.fromkeys(_ONE_ARRAY.split(), "x * dtype"),
    **dict.fromkeys(_TWO_ARRAYS.split(), "x1 x2 * dtype"),
    **dict.fromkeys(["real", "imag"], "val"),
    "angle": "z deg",
    "round": "a decimals",
    "clip": "a a_min a_max * min max",
    "where": "condition x y",
    "isin": "element test_elements assume_unique invert",
    "digitize": "x bins right",
    "interp": "x xp fp left right period",
    "array": "object dtype * copy",
    "asarray": "a dtype",
}
IN_NUMPY = frozenset([*NUMPY_FUNCTIONS, "pi", "e", "inf"])
BUILTINS = {
    "abs": "x",
    "round": "number ndigits",
    "int": "x",
    "float": "x",
    "bool": "x",
    "str": "x",
}
TRANSFORMS = {
    **dict.fromkeys(["log", "log2", "log10", "exp", "exp2", "exp10"], "x"),
    **dict.fromkeys(["cr", "cs", "cc"], _CUBIC_SPLINE),
    "bs": "data df knots degree include_intercept lower_bound upper_bound extrapolation",
    "poly": "data degree raw",
    "s": "data * k by",
    "center": "data",
    "scale": "data center scale ddof",
    "standardize": "data center rescale ddof",
    "I": "data",
    "Q": "data",
    "C": "data contrasts levels spans_intercept",
    "Treatment": "reference",
    **dict.fromkeys(["contr.treatment", "contr.SAS"], "base"),
    **dict.fromkeys(["Sum", "contr.sum"], ""),
    **dict.fromkeys(["Helmert", "contr.helmert"], "reverse scale"),
    **dict.fromkeys(["Diff", "contr.diff"], "backward"),
    **dict.fromkeys(["Poly", "contr.poly"], "scores"),
    "contr.custom": "contrasts names",
}

# These are looked up only on data. A column has those of dates under `dt`, and of text under `str`.
_DATE_PARTS = "year quarter month day dayofweek weekday dayofyear hour minute days"
ACCESSORS = frozenset(["dt", "str"])
ATTRIBUTES = frozenset(["values", *_DATE_PARTS.split()])
METHODS = {
    **dict.fromkeys(["abs", "total_seconds", "weekday", "lower", "upper"], ""),
    **dict.fromkeys(["startswith", "endswith"], "pat na"),
    "strip": "to_strip",
    "astype": "dtype * copy errors",
    "to_numpy": "dtype copy na_value",
    "between": "left right inclusive",
    "clip": "lower upper * min max",
    "isin": "values",
    "round": "decimals * freq",
}


class NotListed(Exception):
    """A loaded formula has a piece that is not on these lists. The message is that piece."""


def explained(piece: str) -> str:
    """Say why a loaded formula cannot be evaluated, and what to do."""
    return (
        f"it needs {piece:.200}. A loaded formula runs only a fixed list of operators and "
        "transforms. Pass your own functions, as in mle.load(path, functions={'f': f}). "
        "For any other code, make the term a column of the frame, and fit again."
    )
