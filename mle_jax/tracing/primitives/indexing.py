"""Reading and writing windows of an array at indices that are known only at run time."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from jax.lax import GatherDimensionNumbers
from jax.lax import GatherScatterMode as Mode

from mle_jax.results import Array
from mle_jax.tracing.nodes import JaxprEqn
from mle_jax.tracing.primitives.equations import Function, PrimitiveTable, inverse, operand, result

_Lengths = Sequence[int]

_MODES = (Mode.CLIP, Mode.FILL_OR_DROP, Mode.PROMISE_IN_BOUNDS)


class _Windows:
    """The elements of an operand that a gather reads or a scatter writes.

    The axes that every window spans and that no index addresses come first. The others are merged
    into one last axis, so that one array of positions along it serves for all of them.

    Attributes:
        operand_order: The permutation that puts the operand's spanned axes first.
        merged_shape: The operand's shape after that permutation and the merging.
        windows_order: The permutation that gives the gathered or scattered values their spanned
            axes first, and then the axes of the positions.
    """

    def __init__(self, eqn: JaxprEqn, numbers: GatherDimensionNumbers, sizes: _Lengths) -> None:
        shape, indices = operand(eqn).shape, operand(eqn, 1)
        dropped = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
        in_window = [axis for axis in range(len(shape)) if axis not in dropped]
        addressed = numbers.start_index_map
        spanned = [a for a in in_window if sizes[a] == shape[a] and a not in addressed]
        merged = [axis for axis in range(len(shape)) if axis not in spanned]
        partly = [axis for axis in in_window if axis in merged]
        self.operand_order = spanned + merged
        self.merged_shape = (*(shape[a] for a in spanned), math.prod(shape[a] for a in merged))

        batch, offset_dims = indices.shape[:-1], numbers.offset_dims
        self.windows_order = [offset_dims[in_window.index(axis)] for axis in spanned + partly]
        self.windows_order += [a for a in range(len(batch + offset_dims)) if a not in offset_dims]

        strides = {a: math.prod(shape[b] for b in merged if b > a) for a in merged}
        largest = np.iinfo(indices.dtype).max
        self._columns = [
            (column, min(shape[axis] - sizes[axis], largest), strides[axis])
            for column, axis in enumerate(addressed)
        ]
        # The offsets count through each window, and through the axes that both inputs share.
        lengths = (*(sizes[axis] for axis in partly), *batch)
        shared = zip(
            numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True
        )
        counted = {**dict(enumerate(partly)), **{len(partly) + k: axis for axis, k in shared}}
        self._offsets = np.zeros(lengths, np.intp)
        for k, axis in counted.items():
            steps = np.arange(lengths[k]) * strides[axis]
            self._offsets += steps.reshape([lengths[k]] + [1] * (len(lengths) - k - 1))

    def positions(self, indices: Array, outside: int | None) -> Array:
        """The position of each element of each window along the merged axis.

        Args:
            indices: The starts of the windows, as the gather or scatter takes them.
            outside: The position for all of a window that is partly out of range. If this is None,
                such a window is moved into range.
        """
        positions, is_outside = self._offsets, np.False_
        for column, limit, stride in self._columns:
            wanted = indices[..., column]
            start = np.minimum(np.maximum(wanted, 0), limit)
            if outside is not None:
                is_outside = is_outside | (start != wanted)
            start = start.astype(np.intp, copy=False)
            positions = positions + (start if stride == 1 else start * stride)
        if outside is not None and np.count_nonzero(is_outside):
            return np.where(is_outside, outside, positions)
        return positions


def _gather(eqn: JaxprEqn) -> Function | None:
    mode, dtype = eqn.params["mode"], result(eqn).dtype
    if mode not in _MODES:
        return None
    windows = _Windows(eqn, eqn.params["dimension_numbers"], eqn.params["slice_sizes"])
    order, shape, back = windows.operand_order, windows.merged_shape, inverse(windows.windows_order)
    fills = mode == Mode.FILL_OR_DROP
    fill_value = np.array(eqn.params["fill_value"]).astype(dtype) if fills else None

    def gather(x: Array, indices: Array) -> Array:
        positions = windows.positions(indices, -1 if fills else None)
        values = x.transpose(order).reshape(shape).take(positions, -1)
        if fills:
            values = np.where(positions < 0, fill_value, values)
        return values.transpose(back)

    return gather


def _scatter(update_at: Function, eqn: JaxprEqn) -> Function | None:
    x, numbers, mode = operand(eqn), eqn.params["dimension_numbers"], eqn.params["mode"]
    if mode not in _MODES or not x.size:
        return None
    dropped = (*numbers.inserted_window_dims, *numbers.operand_batching_dims)
    lengths = (operand(eqn, 2).shape[axis] for axis in numbers.update_window_dims)
    sizes = [1 if axis in dropped else next(lengths) for axis in range(x.ndim)]
    # The fields of a scatter's dimension numbers are a gather's under other names.
    windows = _Windows(eqn, GatherDimensionNumbers(*numbers), sizes)
    order, shape, back = windows.operand_order, windows.merged_shape, inverse(windows.operand_order)
    permuted_shape, length = [x.shape[axis] for axis in order], shape[-1]
    # Each row has one spare element at its end, which takes the updates that are out of range.
    padded_shape, spare = (*shape[:-1], length + 1), None if mode == Mode.CLIP else length
    row_starts = np.arange(0, math.prod(padded_shape), length + 1)[:, None]

    def scatter(x: Array, indices: Array, updates: Array) -> Array:
        padded = np.zeros(padded_shape, x.dtype)
        padded[..., :length] = x.transpose(order).reshape(shape)
        positions = row_starts + windows.positions(indices, spare).ravel()
        # `ufunc.at` is several times as fast if all its arguments have one axis.
        values = updates.transpose(windows.windows_order).ravel()
        update_at(padded.ravel(), positions.ravel(), values)
        return padded[..., :length].reshape(permuted_shape).transpose(back)

    return scatter


def _overwrite(eqn: JaxprEqn) -> Function | None:
    # `x.at[i].apply(f)` is the same primitive with a program of its own.
    update = eqn.params["update_jaxpr"]
    is_plain = update is None or list(update.outvars) == list(update.invars[1:])
    return _scatter(np.ndarray.put, eqn) if is_plain else None


def _window(starts: Sequence[Array], sizes: _Lengths, shape: _Lengths) -> tuple[slice, ...]:
    """The slices of a window, which is moved into range if need be."""
    slices = []
    for start, size, length in zip(starts, sizes, shape, strict=True):
        start = min(max(int(start), 0), length - size)
        slices.append(slice(start, start + size))
    return tuple(slices)


def _dynamic_slice(eqn: JaxprEqn) -> Function:
    sizes = result(eqn).shape
    return lambda x, *starts: x[_window(starts, sizes, x.shape)]


def _dynamic_update_slice(x: Array, update: Array, *starts: Array) -> Array:
    updated = np.array(x)
    updated[_window(starts, update.shape, x.shape)] = update
    return updated


TABLE: PrimitiveTable = {
    "gather": _gather,
    "scatter": _overwrite,
    "scatter-add": partial(_scatter, np.add.at),
    "scatter-sub": partial(_scatter, np.subtract.at),
    "scatter-mul": partial(_scatter, np.multiply.at),
    "scatter-min": partial(_scatter, np.minimum.at),
    "scatter-max": partial(_scatter, np.maximum.at),
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": lambda eqn: _dynamic_update_slice,
}
