"""JAX's primitives in NumPy, for programs that run too seldom to be worth compiling."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import jax
import numpy as np

from mle_jax.lazy import special
from mle_jax.tracing import jaxprs
from mle_jax.tracing.jaxprs import Jaxpr
from mle_jax.tracing.nodes import JaxprEqn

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
    **{"erf": lambda x: special.erf(x), "erfc": lambda x: special.erfc(x)},
    **{"lgamma": lambda x: special.gammaln(x), "digamma": lambda x: special.digamma(x)},
    "logistic": lambda x: special.expit(x),
    **dict.fromkeys(["convert_element_type", "copy", "stop_gradient"], np.asarray),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    # The quotient of integers is rounded toward 0.
    "div": lambda x, y: x / y if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y,
    "select_n": lambda which, *cases: (
        np.where(which, cases[-1], cases[0]) if which.dtype == bool else np.choose(which, cases)
    ),
    "clamp": lambda low, x, high: np.minimum(np.maximum(x, low), high),
}
_REDUCTIONS: dict[str, Any] = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}
_REDUCTIONS |= {"or": np.bitwise_or, "and": np.bitwise_and}


def _broadcast(p: Params, x: np.ndarray) -> np.ndarray:
    lengths = dict(zip(p["broadcast_dimensions"], x.shape, strict=True))
    x = x.reshape([lengths.get(axis, 1) for axis in range(len(p["shape"]))])
    return x if x.shape == p["shape"] else np.broadcast_to(x, p["shape"])


def _iota(p: Params) -> np.ndarray:
    axis = p["dimension"]
    return _broadcast({**p, "broadcast_dimensions": [axis]}, np.arange(p["shape"][axis]))


def _rounded(p: Params, x: np.ndarray) -> np.ndarray:
    if p["rounding_method"] == jax.lax.RoundingMethod.TO_NEAREST_EVEN:
        return np.rint(x)
    return np.where(abs(x - np.trunc(x)) == 0.5, x + np.copysign(0.5, x), np.rint(x))


def _cumulative_sum(p: Params, x: np.ndarray) -> np.ndarray:
    flipped = (p["axis"],) * p["reverse"]
    return np.flip(np.flip(x, flipped).cumsum(p["axis"]), flipped)


def _padded(p: Params, x: np.ndarray, fill: np.ndarray) -> np.ndarray:
    shape, filled, kept = [], [], []
    for length, (low, high, between) in zip(x.shape, p["padding_config"], strict=True):
        start, stop = max(low, 0), max(low, 0) + length + max(length - 1, 0) * between
        shape.append(stop + max(high, 0))
        filled.append(slice(start, stop, between + 1))
        kept.append(slice(start - low, stop + high))
    padded = np.full(shape, fill)
    padded[tuple(filled)] = x
    return padded[tuple(kept)]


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
    "rev": lambda p, x: np.flip(x, p["dimensions"]),
    "iota": _iota,
    "round": _rounded,
    "cumsum": _cumulative_sum,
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
    if (plan := _plans.get(closed)) is None:
        plan = _plans[closed] = _Plan.of(closed)
    values = [*map(np.asarray, jax.tree.leaves(arguments)), *plan.known]
    with np.errstate(all="ignore"):
        for function, inputs, outputs, is_multiple in plan.steps:
            found = function(*[values[slot] for slot in inputs])
            for (slot, dtype), result in zip(
                outputs, found if is_multiple else [found], strict=True
            ):
                values[slot] = np.asarray(result, dtype)
    return values[plan.result]


class _Slot(int):
    """The position of a value in the list that a run fills."""


class _Step(NamedTuple):
    """One equation, with the slots of its inputs, and the slot and type of each output."""

    function: Callable[..., Any]
    inputs: list[_Slot]
    outputs: list[tuple[_Slot, np.dtype]]
    is_multiple: bool


class _Plan(NamedTuple):
    """A program with its calls opened and its dead equations dropped, so that a run is one loop.

    Attributes:
        known: The values after the arguments: each constant, and None for each output of a step.
    """

    steps: list[_Step]
    known: list[Any]
    result: _Slot

    @staticmethod
    def of(closed: Jaxpr) -> "_Plan":
        count, steps = len(closed.in_avals), []
        known: list[Any] = []

        def slot_of(value: Any) -> _Slot:
            if isinstance(value, _Slot):
                return value
            known.append(None if value is None else np.asarray(value))
            return _Slot(count + len(known) - 1)

        def record(eqn: JaxprEqn, inputs: list[Any]) -> list[Any]:
            if eqn.primitive.name in jaxprs.PLAIN_CALLS:
                return jaxprs.bind_through(eqn, inputs, record)
            function, made = (
                partial(PRIMITIVES[eqn.primitive.name], eqn.params),
                list[Any](eqn.outvars),
            )
            outputs = [(slot_of(None), var.aval.dtype) for var in made]
            is_multiple = eqn.primitive.multiple_results
            steps.append(_Step(function, list(map(slot_of, inputs)), outputs, is_multiple))
            return [slot for slot, _ in outputs]

        (result,) = map(slot_of, jaxprs.call(closed, list(map(_Slot, range(count))), record))
        live, kept = {result}, []
        for step in reversed(steps):
            if any(slot in live for slot, _ in step.outputs):
                kept.append(step)
                live.update(step.inputs)
        return _Plan(kept[::-1], known, result)


_plans: WeakKeyDictionary[Jaxpr, _Plan] = WeakKeyDictionary()
