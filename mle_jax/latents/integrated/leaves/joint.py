"""The loss of the terms that read latent leaves, as a function of one vector of their entries."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple, final

import numpy as np

from mle_jax.latents.integrated.leaves.reading_rows import MOST_NUMBERS, ReadingRows
from mle_jax.lazy import sparse
from mle_jax.likelihood import Term
from mle_jax.linalg import BandLayout, with_elimination
from mle_jax.results import Array, Floats, InputError, Ints, listing

# A matrix may take this many multiplications to factor, which is some seconds.
_MOST_STEPS = 4e10
_MOST_NAMED = 8


class JointExpansion(NamedTuple):
    """Each term's loss, the gradient of their sum, and the entries of all the rows' Hessians."""

    losses: Floats
    gradient: Floats
    hessians: Floats


@final
class Joint:
    """Terms that read latent leaves.

    Attributes:
        start: The start of the entries of all leaves.
        layout: How a matrix in those entries is stored.
        units: For each entry, a length over which the terms curve little. Differences need it.
    """

    def __init__(self, terms: Sequence[Term]) -> None:
        self.parameters = terms[0].density.parameters
        self.start = np.concatenate([each.ravel() for each in self.parameters.latent.values()])
        if (size := len(self.start)) > MOST_NUMBERS // 16:
            raise InputError(f"A fit may have {MOST_NUMBERS // 16:,} latent entries, not {size:,}.")
        self.rows = list(map(ReadingRows, terms))
        self.units = np.append(abs(self.start).clip(1), 1.0)
        places = _joined([each.places for each in self.rows])
        is_read = np.bincount(places + 1, minlength=size + 1)[1:] > 0
        if not is_read.all():
            raise InputError(without_information(self.name(np.flatnonzero(~is_read))))
        pairs = [each.places[:, each.pairs].swapaxes(0, 1) for each in self.rows]
        first, second = (_joined([each[k] for each in pairs]) for k in (0, 1))
        is_real, self._shapes = (first >= 0) & (second >= 0), [each.shape[1:] for each in pairs]
        _check_size(band := BandLayout.of(size, first[is_real], second[is_real]))
        self.layout = layout = with_elimination(band, first[is_real], second[is_real])
        # A pair of two reads stands for both triangles of a row's Hessian.
        is_twice = _joined(
            [
                np.broadcast_to(np.not_equal(*r.pairs)[:, None], s)
                for r, s in zip(self.rows, self._shapes, strict=True)
            ]
        )
        counts, slots = (
            is_real * (1.0 + (is_twice & (first == second))),
            layout.slots(first, second),
        )
        self._to_gradient = _adding(1.0 * (places >= 0), places.clip(0), size)
        self._to_hessian = _adding(counts, slots, layout.length)
        self._to_weights = _adding(is_real * (1 + is_twice) / 2, slots, layout.length).T

    def read(self, vector: Floats) -> list[Floats]:
        """For each term, the entries of a vector that each row reads."""
        padded = np.append(vector, 0.0)
        return [padded.take(each.places) for each in self.rows]

    def expansion(self, point: Floats, vector: Floats) -> JointExpansion:
        pairs = zip(self.rows, self.read(vector), strict=True)
        losses, gradients, hessians = zip(
            *(rows.expansion(point, entries, self.units) for rows, entries in pairs), strict=True
        )
        totals = np.array([sum(map(np.sum, each)) for each in losses])
        gradient = self._to_gradient @ _joined(chain(*gradients))
        return JointExpansion(totals, gradient, _joined(chain(*hessians)))

    def gradient(self, point: Floats, vector: Floats) -> Floats:
        pairs = zip(self.rows, self.read(vector), strict=True)
        return self._to_gradient @ _joined(chain(*(r.gradients(point, at) for r, at in pairs)))

    def hessian(self, at: JointExpansion) -> Floats:
        """The Hessian of the sum, as `layout` holds it."""
        return self._to_hessian @ at.hessians

    def diagonal(self, at: JointExpansion) -> Floats:
        return self.hessian(at)[self.layout.diagonal]

    def laplace(self, point: Floats, vector: Floats, inverse: Floats) -> tuple[Floats, Floats]:
        """Both gradients of the loss plus half the trace of its Hessian times a matrix."""
        shapes = self._shapes
        weights = np.split(self._to_weights @ inverse, np.prod(shapes, 1).cumsum())
        each = zip(self.rows, self.read(vector), map(np.reshape, weights, shapes), strict=True)
        in_point, in_reads = zip(*(rows.laplace(point, *rest) for rows, *rest in each), strict=True)
        return np.sum(in_point, axis=0), self._to_gradient @ _joined(chain(*in_reads))

    def shift(self, point: Floats, vector: Floats, change: Floats) -> Floats:
        """The gradient in the point of the loss's slope along a change of the vector."""
        each = zip(self.rows, self.read(vector), self.read(change), strict=True)
        return np.sum([rows.shift(point, at, by, self.units) for rows, at, by in each], axis=0)

    def leaves(self, vector: Array) -> dict[str, Array]:
        """Cut a vector into the leaves."""
        starts = self.parameters.latent
        ends = [0, *accumulate(each.size for each in starts.values())]
        parts = (vector[first:last] for first, last in pairwise(ends))
        pairs = zip(starts.items(), parts, strict=True)
        return {name: part.reshape(s.shape) for (name, s), part in pairs}

    def name(self, entries: Ints) -> str:
        """Name some entries in a message."""
        is_named = np.isin(np.arange(len(self.start)), entries[:_MOST_NAMED])
        names = []
        for leaf, marks in self.leaves(is_named).items():
            axes = self.parameters.labels.get(leaf) or tuple(map(range, marks.shape))
            for index in np.argwhere(marks):
                inside = ",".join(str(axis[k]) for axis, k in zip(axes, index, strict=True))
                names.append(f"{leaf}[{inside}]" if marks.ndim else leaf)
        return listing([*names, *[""] * (len(entries) - len(names))], _MOST_NAMED)


def _joined(arrays: Iterable[Array]) -> Array:
    return np.concatenate([each.ravel() for each in arrays])


def _adding(factors: Floats, places: Ints, length: int) -> Any:
    """The sparse matrix that adds each number, times its factor, to its place in a vector."""
    indices = places.astype(np.int32), np.arange(len(places) + 1, dtype=np.int32)
    return sparse.csc_array((factors, *indices), (length, len(places)))


def without_information(names: str) -> str:
    return (
        f"Neither a prior nor any data determine the latent {names}, so the integral there is "
        "infinite. Give each entry a prior, or shorten the leaf."
    )


def _check_size(layout: BandLayout) -> None:
    width = layout.bandwidth + layout.border + 1
    if layout.length > MOST_NUMBERS or layout.cost > _MOST_STEPS:
        raise InputError(
            f"The {layout.size:,} latent entries are linked too widely: in the best order found, "
            f"each reaches up to {width:,} others. The entries times that width may be "
            f"{MOST_NUMBERS:,}, and times its square {_MOST_STEPS:.0e}, which allows a square grid "
            "of 400 by 400. Use a coarser grid, or fewer neighbours."
        )
