"""The loss of the terms that read latent leaves, as a function of one vector of their entries."""

from collections.abc import Sequence
from typing import Any, NamedTuple, final

import numpy as np

from mle_jax.latents.integrated.leaves.reading_rows import MOST_NUMBERS, ReadingRows
from mle_jax.likelihood import Term
from mle_jax.linalg import BandLayout
from mle_jax.results import Array, Floats, InputError, Ints, listing

# A matrix may take this many multiplications to factor, which is some seconds.
_MOST_STEPS = 4e10
_MOST_NAMED = 8


class JointExpansion(NamedTuple):
    """Each term's loss, with the gradient and the Hessian of their sum as `BandLayout` holds it."""

    losses: Floats
    gradient: Floats
    hessian: Floats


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
        # A constant 0 is read from one further entry, and its derivatives are discarded there.
        self._places = np.concatenate([each.places.ravel() for each in self.rows]) % (size + 1)
        if len(unread := np.flatnonzero(np.bincount(self._places, minlength=size)[:size] == 0)):
            raise InputError(without_information(self.name(unread)))
        first, second = (
            np.concatenate([each.places[:, each.pairs[k]].ravel() for each in self.rows])
            for k in (0, 1)
        )
        is_real = (first >= 0) & (second >= 0)
        self.layout = layout = BandLayout.of(size, first[is_real], second[is_real])
        _check_size(layout)
        self._slots = np.where(is_real, layout.slots(first, second), layout.length - 1)
        is_own = [np.broadcast_to(np.equal(*r.pairs)[:, None], self._shape(r)) for r in self.rows]
        # A pair of two reads stands for both triangles of a row's Hessian.
        self._shares = np.where(np.concatenate(list(map(np.ravel, is_own))), 0.5, 1.0)
        self._doubled = np.flatnonzero((self._shares == 1) & (first == second))

    def read(self, vector: Floats) -> list[Floats]:
        """For each term, the entries of a vector that each row reads."""
        padded = np.append(vector, 0.0)
        return [padded.take(each.places) for each in self.rows]

    def expansion(self, point: Floats, vector: Floats) -> JointExpansion:
        pairs = zip(self.rows, self.read(vector), strict=True)
        losses, gradients, hessians = zip(
            *(rows.expansion(point, entries, self.units) for rows, entries in pairs), strict=True
        )
        entries = np.concatenate(list(map(np.ravel, hessians)))
        entries[self._doubled] *= 2
        hessian = np.bincount(self._slots, entries, self.layout.length).astype(float, copy=False)
        return JointExpansion(np.array(list(map(np.sum, losses))), self._summed(gradients), hessian)

    def laplace(self, point: Floats, vector: Floats, inverse: Floats) -> tuple[Floats, Floats]:
        """Both gradients of the loss plus half the trace of its Hessian times a matrix."""
        shapes = list(map(self._shape, self.rows))
        weights = np.split(inverse.take(self._slots) * self._shares, np.prod(shapes, 1).cumsum())
        each = zip(self.rows, self.read(vector), map(np.reshape, weights, shapes), strict=True)
        in_point, in_reads = zip(*(rows.laplace(point, *rest) for rows, *rest in each), strict=True)
        return np.sum(in_point, axis=0), self._summed(in_reads)

    def shift(self, point: Floats, vector: Floats, change: Floats) -> Floats:
        """The gradient in the point of the loss's slope along a change of the vector."""
        each = zip(self.rows, self.read(vector), self.read(change), strict=True)
        return np.sum([rows.shift(point, at, by, self.units) for rows, at, by in each], axis=0)

    def leaves(self, vector: Array) -> dict[str, Array]:
        """Cut a vector into the leaves. Leading axes carry through."""
        starts = self.parameters.latent
        parts = np.split(vector, np.cumsum([each.size for each in starts.values()])[:-1], axis=-1)
        pairs = zip(starts.items(), parts, strict=True)
        return {name: part.reshape(vector.shape[:-1] + s.shape) for (name, s), part in pairs}

    def name(self, entries: Ints) -> str:
        """Name some entries in a message."""
        is_named = np.isin(np.arange(len(self.start)), entries[:_MOST_NAMED])
        names = []
        for leaf, marks in self.leaves(is_named).items():
            axes: Any = self.parameters.labels.get(leaf) or [range(size) for size in marks.shape]
            for index in np.argwhere(marks):
                inside = ",".join(str(axis[k]) for axis, k in zip(axes, index, strict=True))
                names.append(f"{leaf}[{inside}]" if marks.ndim else leaf)
        return listing([*names, *[""] * (len(entries) - len(names))], _MOST_NAMED)

    def _summed(self, by_read: Sequence[Floats]) -> Floats:
        """The transpose of `read`."""
        numbers = np.concatenate(list(map(np.ravel, by_read)))
        return np.bincount(self._places, numbers, len(self.start) + 1)[:-1].astype(
            float, copy=False
        )

    @staticmethod
    def _shape(rows: ReadingRows) -> tuple[int, int, int]:
        """The shape of the entries of a term's Hessians."""
        return len(rows.places), rows.pairs.shape[1], rows.places.shape[-1]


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
