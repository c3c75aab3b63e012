"""Special functions. SciPy is loaded when an equation first needs it."""

import math
import sys
from collections.abc import Callable
from functools import partial

import numpy as np

from mle_jax.lazy import scipy_special
from mle_jax.results import Array
from mle_jax.tracing.nodes import JaxprEqn
from mle_jax.tracing.primitives.elementwise import power
from mle_jax.tracing.primitives.equations import Function, PrimitiveTable, result

# These are the Bernoulli numbers B2 to B14. After this many steps of the recurrence, they give the
# polygamma functions of these orders to within rounding.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
_STEPS = 8
_SERIES_ORDERS = (1, 2, 3, 4)
# SciPy's zeta takes five times as long for an element as the series, but starts sooner.
_FEWEST_FOR_SERIES = 100
# Up to this many entries, Python's `math` is done sooner than SciPy is imported.
_MOST_WITHOUT_SCIPY = 2**15


def _lgamma(x: Array) -> Array:
    # SciPy gives -inf at -inf, where XLA gives inf. Every float below -1e30 is a pole too.
    return scipy_special.gammaln(np.maximum(x, -1e30))


def _lgamma_of_number(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):
        return math.inf


_IN_PYTHON: dict[str, Callable[[float], float]] = {
    "erf": math.erf,
    "erfc": math.erfc,
    "lgamma": _lgamma_of_number,
}


def is_in_python(eqn: JaxprEqn) -> bool:
    """Whether Python's `math` serves the equation, as for few entries until SciPy is loaded.

    It is five times slower than SciPy's, but importing that takes as long as a small fit does.
    """
    if eqn.primitive.name not in _IN_PYTHON or "scipy.special" in sys.modules:
        return False
    return bool(result(eqn).size <= _MOST_WITHOUT_SCIPY)


def _in_python(eqn: JaxprEqn) -> Function:
    of_number, dtype = _IN_PYTHON[eqn.primitive.name], result(eqn).dtype
    return lambda x: np.fromiter(map(of_number, x.ravel().tolist()), dtype).reshape(x.shape)


def _zeta(s: Array, q: Array) -> Array:
    """Hurwitz's zeta function, reflected for negative q, where SciPy would sum -q terms."""
    zeta = scipy_special.zeta
    if not (q <= 0).any():
        return zeta(s, q)
    fraction, sign = q - np.floor(q), np.power(-1, s)
    reflected = zeta(s, fraction) + sign * zeta(s, 1 - fraction) - sign * zeta(s, 1 + abs(q))
    at_poles = np.where(s % 2 == 0, np.inf, np.nan).astype(q.dtype)
    return np.where(q > 0, zeta(s, abs(q)), np.where(q == np.floor(q), at_poles, reflected))


def _polygamma(order: Array, x: Array) -> Array:
    if x.size >= _FEWEST_FOR_SERIES and x.min() > 0:
        for m in _SERIES_ORDERS:
            if (is_m := order == m).all():
                # The product broadcasts the result against the orders.
                return _polygamma_series(m, x) * is_m
    values = -np.power(-1, order) * scipy_special.gamma(order + 1) * _zeta(order + 1, x)
    return values if order.all() else np.where(order == 0, scipy_special.digamma(x), values)


def _polygamma_series(m: int, x: Array) -> Array:
    """Polygamma for positive x, by Abramowitz and Stegun's 6.4.6 and 6.4.11."""
    steps = np.add.outer(np.arange(_STEPS, dtype=x.dtype), x)
    r = 1 / (x + _STEPS)
    series, r_squared = 0.0, r * r
    for k in range(len(_BERNOULLI), 0, -1):
        series = (series + _BERNOULLI[k - 1] * math.perm(2 * k + m - 1, m - 1)) * r_squared
    tail = (series + math.factorial(m) / 2 * r + math.factorial(m - 1)) * power(r, m)
    total = math.factorial(m) * power(1 / steps, m + 1).sum(0) + tail
    return total if m % 2 else -total


def _from_scipy(name: str, eqn: JaxprEqn) -> Function:
    return _in_python(eqn) if is_in_python(eqn) else getattr(scipy_special, name)


_SCIPY_NAMES = {
    **{"erf": "erf", "erfc": "erfc", "erf_inv": "erfinv", "digamma": "digamma"},
    **{"bessel_i0e": "i0e", "bessel_i1e": "i1e", "igamma": "gammainc", "igammac": "gammaincc"},
    "regularized_incomplete_beta": "betainc",
}

TABLE: PrimitiveTable = {
    **{name: partial(_from_scipy, in_scipy) for name, in_scipy in _SCIPY_NAMES.items()},
    "lgamma": lambda eqn: _in_python(eqn) if is_in_python(eqn) else _lgamma,
    "polygamma": lambda eqn: _polygamma,
    "zeta": lambda eqn: _zeta,
}
