"""Primitives that rearrange, repeat or create elements. None of them casts an input."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise
from operator import itemgetter, methodcaller

import numpy as np

from mle_jax.results import Array
from mle_jax.tracing.nodes import JaxprEqn
from mle_jax.tracing.primitives.equations import (
    Function,
    PrimitiveTable,
    memory_order,
    operand,
    result,
)


def along(axis: int, index: int | slice | None) -> tuple[int | slice | None, ...]:
    """The index that applies to one axis only."""
    return (slice(None),) * axis + (index,)


def _broadcast(axes: Sequence[int], shape: Sequence[int], x: Array) -> Array:
    """A view of this shape, in which the input's axes become `axes`.

    It need not be fast: a plan folds each `iota`, and does its own broadcasting.
    """
    added = [axis for axis in range(len(shape)) if axis not in axes]
    return np.broadcast_to(np.expand_dims(x, added), shape)


def _broadcast_in_dim(eqn: JaxprEqn) -> Function:
    return partial(_broadcast, eqn.params["broadcast_dimensions"], result(eqn).shape)


def _iota(eqn: JaxprEqn) -> Function:
    shape, dtype, axis = result(eqn).shape, result(eqn).dtype, eqn.params["dimension"]
    return lambda: _broadcast([axis], shape, np.arange(shape[axis]).astype(dtype))


def _empty(eqn: JaxprEqn) -> Function:
    shape, dtype = result(eqn).shape, result(eqn).dtype
    return lambda: np.zeros(shape, dtype)


def _platform_index(eqn: JaxprEqn) -> Function:
    """The number of the branch for a CPU, or else of the default, which comes last."""
    branches = eqn.params["platforms"]
    number = next((k for k, names in enumerate(branches) if "cpu" in (names or ())), None)
    return lambda: np.int32(len(branches) - 1 if number is None else number)


def _reshape(eqn: JaxprEqn) -> Function:
    shape, permutation = result(eqn).shape, eqn.params.get("dimensions")
    if permutation is None:
        return methodcaller("reshape", shape)
    return lambda x: x.transpose(permutation).reshape(shape)


def _slice(eqn: JaxprEqn) -> Function:
    starts, limits = eqn.params["start_indices"], eqn.params["limit_indices"]
    return itemgetter(tuple(map(slice, starts, limits, eqn.params["strides"] or [1] * len(starts))))


def _rev(eqn: JaxprEqn) -> Function:
    axes = eqn.params["dimensions"]
    steps = [-1 if axis in axes else 1 for axis in range(result(eqn).ndim)]
    return itemgetter(tuple(slice(None, None, step) for step in steps))


def _concatenate(eqn: JaxprEqn) -> Function:
    shape, axis = result(eqn).shape, eqn.params["dimension"]
    order = memory_order(shape)
    return lambda *parts: np.concatenate(parts, axis, np.empty(shape, parts[0].dtype, order))


def _stack(eqn: JaxprEqn) -> Function:
    shape, axis = result(eqn).shape, eqn.params["axis"]
    order, new_axis = memory_order(shape), along(axis, None)
    return lambda *parts: np.concatenate(
        [part[new_axis] for part in parts], axis, np.empty(shape, parts[0].dtype, order)
    )


def _split(eqn: JaxprEqn) -> Function:
    bounds = pairwise(accumulate(eqn.params["sizes"], initial=0))
    indices = [along(eqn.params["axis"], slice(*pair)) for pair in bounds]
    return lambda x: [x[index] for index in indices]


def _unstack(eqn: JaxprEqn) -> Function:
    indices = [along(eqn.params["axis"], number) for number in range(len(eqn.outvars))]
    return lambda x: [x[index] for index in indices]


def _pad(eqn: JaxprEqn) -> Function:
    shape, filled, kept = [], [], []
    # Negative padding crops, which is done last.
    for length, padding in zip(operand(eqn).shape, eqn.params["padding_config"], strict=True):
        low, high, between = padding
        start = max(low, 0)
        stop = start + length + max(length - 1, 0) * between
        shape.append(stop + max(high, 0))
        filled.append(slice(start, stop, between + 1))
        kept.append(slice(start - low, stop + high))
    order, inside, cropped = memory_order(shape), tuple(filled), tuple(kept)

    def pad(x: Array, value: Array) -> Array:
        padded = np.empty(shape, x.dtype, order)
        padded.fill(value)
        padded[inside] = x
        return padded[cropped]

    return pad


TABLE: PrimitiveTable = {
    "broadcast_in_dim": _broadcast_in_dim,
    "iota": _iota,
    **dict.fromkeys(["empty", "empty2"], _empty),
    "platform_index": _platform_index,
    "reshape": _reshape,
    "squeeze": lambda eqn: methodcaller("reshape", result(eqn).shape),
    "transpose": lambda eqn: methodcaller("transpose", eqn.params["permutation"]),
    "slice": _slice,
    "rev": _rev,
    "concatenate": _concatenate,
    "stack": _stack,
    "split": _split,
    "unstack": _unstack,
    "tile": lambda eqn: partial(np.tile, reps=eqn.params["reps"]),
    "pad": _pad,
    **dict.fromkeys(["optimization_barrier", "device_put"], lambda eqn: lambda *inputs: inputs),
}
