"""Finding where the last bit of a number decides a row's bin or branch, as in `floor(t / 0.1)`.

XLA divides by multiplying with a reciprocal, folds constants together, and fuses products with
sums. Data that were recorded to a few digits lie exactly on such edges, so NumPy and XLA would put
those rows on different sides, and fit different models.
"""

import math
from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from mle_jax.tracing import jaxprs
from mle_jax.tracing.nodes import JaxprEqn, Literal, Var
from mle_jax.tracing.rewrites.short_forms import is_betaln

# A comparison with a smaller number is one with 0 that allows for rounding.
_ZERO = 1e-14
_COMPARISONS = {"lt", "le", "gt", "ge", "eq", "ne"}
_STEPS = {"floor", "ceil", "round", "rem"}
_SUMS = {"add", "sub", "add_any", "reduce_sum", "cumsum"}
_PRODUCTS = {"mul", "div", "integer_pow", "square", "sqrt"}
# These give a result of the right sign for an exact argument.
_MONOTONE = {"exp", "expm1", "log", "log1p", "pow", "logistic", "tanh"}
_EXACT = {
    *("neg", "abs", "max", "min", "clamp", "select_n", "convert_element_type", "copy", "sign"),
    *("broadcast_in_dim", "reshape", "squeeze", "transpose", "slice", "dynamic_slice", "gather"),
    *("concatenate", "stack", "split", "rev", "pad", "sort", "reduce_max", "reduce_min", *_STEPS),
    "stop_gradient",
}


class _Agreement(IntEnum):
    """How well the two back ends agree on a value. One that the parameters move has no ties."""

    EXACT = 0
    IN_SIGN = 1
    NEARLY = 2
    MOVED = 3


def rounding_decides(eqns: Sequence[JaxprEqn], point: Var, row: Sequence[Var]) -> bool:
    """Whether a rounded function of the data alone goes into a comparison, a floor or an index."""
    return _decides(eqns, {point: _Agreement.MOVED}, set(row))


def _decides(eqns: Sequence[JaxprEqn], known: dict[Var, _Agreement], of_row: set[Var]) -> bool:
    """Go through some equations, and add their results to `known` and to those `of_row`."""

    def of(atom: jaxprs.Atom) -> _Agreement:
        return _Agreement.EXACT if isinstance(atom, Literal) else known.get(atom, _Agreement.EXACT)

    for eqn in eqns:
        agreements = list(map(of, eqn.invars))
        worst = max(agreements, default=_Agreement.EXACT)
        if not of_row.isdisjoint(jaxprs.variables(eqn.invars)):
            of_row.update(eqn.outvars)
            if _Agreement.EXACT < worst < _Agreement.MOVED and _is_at_risk(eqn, agreements):
                return True
        bodies = list(map(jaxprs.bare, jaxprs.called_by(eqn)))
        if is_betaln(eqn) or (jaxprs.has_rule(eqn) and jaxprs.has_library_rule(eqn)):
            # The branches inside JAX's and this package's special functions meet smoothly. A body
            # without equations only changes derivatives, and passes its argument on exactly.
            bodies = [body for body in bodies if not body.eqns]
        for body in bodies:
            for inner, outer in zip(body.invars[::-1], eqn.invars[::-1], strict=False):
                known[inner] = of(outer)
                if isinstance(outer, Var) and outer in of_row:
                    of_row.add(inner)
            if _decides(body.eqns, known, of_row):
                return True
        for place, var in enumerate(eqn.outvars):
            results = [of(b.outvars[place]) for b in bodies if len(b.outvars) == len(eqn.outvars)]
            known[var] = max(results) if results else _after(eqn, var, worst)
    return False


def _is_at_risk(eqn: JaxprEqn, agreements: list[_Agreement]) -> bool:
    """Whether an equation's result would jump if its input, which is not exact, were a bit off."""
    name, numbers = eqn.primitive.name, _numbers(eqn)
    if name == "convert_element_type":
        return not _is_float(eqn.outvars[0])
    if name not in _COMPARISONS and name != "sign":
        return name in _STEPS
    if name == "sign" or any(abs(number) < _ZERO for number in numbers):
        return max(agreements) > _Agreement.IN_SIGN
    # A test for NaN or infinity has no edge, and two long computations meet only by chance.
    is_test = eqn.invars[0] is eqn.invars[1] or any(map(math.isinf, numbers))
    return not is_test and min(agreements) < _Agreement.NEARLY


def _after(eqn: JaxprEqn, result: Var, worst: _Agreement) -> _Agreement:
    """The agreement on a result, from the worst on any input."""
    name, numbers = eqn.primitive.name, _numbers(eqn)
    if worst == _Agreement.MOVED:
        return worst
    if not _is_float(result):
        return _Agreement.EXACT
    is_power_of_two = any(abs(math.frexp(number)[0]) == 0.5 for number in numbers)
    is_unrounded = is_power_of_two if name in ("mul", "div") else name in _SUMS and 0 in numbers
    if name in _EXACT or is_unrounded:
        return worst
    if name in _PRODUCTS:
        return max(worst, _Agreement.IN_SIGN)
    if worst > _Agreement.EXACT or name not in _SUMS | _MONOTONE:
        return _Agreement.NEARLY
    is_whole_sum = name in ("add", "sub") and all(number.is_integer() for number in numbers)
    return _Agreement.EXACT if is_whole_sum else _Agreement.IN_SIGN


def _numbers(eqn: JaxprEqn) -> list[float]:
    """The real scalars that are written into an equation."""
    literals = (atom for atom in eqn.invars if isinstance(atom, Literal) and _is_float(atom))
    return [float(atom.val) for atom in literals if not np.ndim(atom.val)]


def _is_float(atom: jaxprs.Atom) -> bool:
    return getattr(getattr(atom.aval, "dtype", None), "kind", "") == "f"
