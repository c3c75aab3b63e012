"""JAX's primitives in NumPy, for programs that run too seldom to be worth compiling."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import JaxprEqn
from scipy import special

from mle_jax.tracing import jaxprs
from mle_jax.tracing.jaxprs import Jaxpr

Params = Mapping[str, Any]

_DTYPES = ("float64", "int64", "int32", "bool")
_SAME_NAME = "add abs sign square sqrt exp expm1 log log1p sin cos tan sinh cosh tanh floor ceil"
_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _SAME_NAME.split()},
    **{"add_any": np.add, "sub": np.subtract, "mul": np.multiply, "neg": np.negative},
    **{"pow": np.power, "max": np.maximum, "min": np.minimum, "atan": np.arctan},
    **{"eq": np.equal, "ne": np.not_equal, "is_finite": np.isfinite},
    **{"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "not": np.invert},
    **{"erf": special.erf, "erfc": special.erfc, "logistic": special.expit},
    **{"lgamma": special.gammaln, "digamma": special.digamma},
    **dict.fromkeys(["convert_element_type", "copy", "stop_gradient"], np.asarray),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    # The quotient of integers is rounded toward 0.
    "div": lambda x, y: x / y if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y,
    "select_n": lambda which, *cases: np.choose(which, cases),
}
_REDUCTIONS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}


def _broadcast(p: Params, x: np.ndarray) -> np.ndarray:
    shape = np.ones(len(p["shape"]), int)
    shape[list(p["broadcast_dimensions"])] = x.shape
    return np.broadcast_to(x.reshape(shape), p["shape"])


def _padded(p: Params, x: np.ndarray, fill: np.ndarray) -> np.ndarray:
    for axis, (low, high, between) in enumerate(p["padding_config"]):
        x = np.insert(x, np.arange(1, x.shape[axis]).repeat(between), fill, axis)
        widths = [(max(low, 0), max(high, 0)) if k == axis else (0, 0) for k in range(x.ndim)]
        x = np.pad(x, widths, constant_values=fill)
        x = x.take(np.arange(-min(low, 0), x.shape[axis] + min(high, 0)), axis)
    return x


def _product(p: Params, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    (summed, batch), firsts = p["dimension_numbers"], list(range(left.ndim))
    shared = dict(zip([*summed[1], *batch[1]], [*summed[0], *batch[0]], strict=True))
    seconds = [shared.get(axis, left.ndim + axis) for axis in range(right.ndim)]
    kept = [*batch[0], *(axis for axis in firsts + seconds if axis not in shared.values())]
    return np.einsum(left, firsts, right, seconds, kept, optimize=True)


# Each takes the parameters of an equation, and then its inputs.
PRIMITIVES: dict[str, Callable[..., Any]] = {
    **{name: lambda p, *x, f=f: f(*x) for name, f in _ELEMENTWISE.items()},
    **{f"reduce_{k}": lambda p, x, f=f: f.reduce(x, p["axes"]) for k, f in _REDUCTIONS.items()},
    "integer_pow": lambda p, x: x ** p["y"],
    "slice": lambda p, x: x[
        tuple(map(slice, p["start_indices"], p["limit_indices"], p["strides"] or [1] * x.ndim))
    ],
    "reshape": lambda p, x: x.transpose(p["dimensions"] or range(x.ndim)).reshape(p["new_sizes"]),
    "squeeze": lambda p, x: x.squeeze(tuple(p["dimensions"])),
    "transpose": lambda p, x: x.transpose(p["permutation"]),
    "concatenate": lambda p, *parts: np.concatenate(parts, p["dimension"]),
    "stack": lambda p, *parts: np.stack(parts, p["axis"]),
    "split": lambda p, x: np.split(x, np.cumsum(p["sizes"])[:-1], p["axis"]),
    "unstack": lambda p, x: np.unstack(x, axis=p["axis"]),
    "broadcast_in_dim": _broadcast,
    "pad": _padded,
    "dot_general": _product,
}


def can_run_in_numpy(eqns: Sequence[JaxprEqn]) -> bool:
    """Whether the table has every primitive, and every value is a real number or a boolean."""
    return all(
        (eqn.primitive.name in PRIMITIVES or eqn.primitive.name in jaxprs.PLAIN_CALLS)
        and all(str(getattr(var.aval, "dtype", "")) in _DTYPES for var in eqn.outvars)
        for eqn in jaxprs.equations(eqns)
    )


def run_in_numpy(closed: Jaxpr, *arguments: Any) -> np.ndarray:
    """The one result of a program, from trees of the arrays that it takes."""
    with np.errstate(all="ignore"):
        (result,) = jaxprs.call(closed, jax.tree.leaves(arguments), _applied)
    return np.asarray(result)


def _applied(eqn: JaxprEqn, inputs: list[Any]) -> list[Any]:
    if eqn.primitive.name in jaxprs.PLAIN_CALLS:
        return jaxprs.bind_through(eqn, inputs, _applied)
    found = PRIMITIVES[eqn.primitive.name](eqn.params, *map(np.asarray, inputs))
    outputs: list[Any] = eqn.outvars
    pairs = zip(found if eqn.primitive.multiple_results else [found], outputs, strict=True)
    return [np.asarray(result, var.aval.dtype) for result, var in pairs]
