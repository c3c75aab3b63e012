"""Covariances of random effects: searched as Cholesky factors, reported as sd and cor.

The factors have no constraint, and the likelihood is even in each of their columns. So a variance
of 0 or a correlation of ±1 is a regular maximum, which Newton's method reaches as fast as any.
They are those of effects on orthogonal columns, so that the origin of a slope does not matter.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, final

import numpy as np

from mle_jax.parameters.constraints import Constraint
from mle_jax.parameters.tree import Parameters
from mle_jax.parameters.wrappers import Constrained
from mle_jax.results import Array, Bools, Floats, InputError, Ints

# This least standard deviation keeps the root of 0, and a quotient by it, finite.
_TINY = 1e-150


@final
class _Limits(Constraint):
    """The limits of entries that `CovarianceParameters` computes."""

    def __init__(self, low: float, high: float) -> None:
        self._ends = low, high

    def constrain(self, free: Array) -> Array:
        return free

    def unconstrain(self, value: Floats) -> Floats:
        return value

    def fault(self, value: Floats) -> str | None:
        is_inside = ((self._ends[0] < value) & (value < self._ends[1])).all()
        return None if is_inside else "lie strictly between {:g} and {:g}".format(*self._ends)

    def limits(self, shape: tuple[int, ...]) -> tuple[float, float]:
        return self._ends

    def logarithmic(self, shape: tuple[int, ...]) -> bool:
        return False


def triangles(sizes: Sequence[int]) -> Iterator[Ints]:
    """For each block, a symmetric matrix of its entries' positions in "sd" and then "cor"."""
    sd, cor = 0, sum(sizes)
    for size in sizes:
        places = np.zeros((size, size), int)
        places[np.tril_indices(size, -1)] = np.arange(cor, cor := cor + size * (size - 1) // 2)
        yield places + places.T + np.diag(np.arange(sd, sd := sd + size))


@final
class CovarianceParameters(Parameters):
    """Parameters with the leaves "sd" and, if any block has several effects, "cor".

    The tree that a density takes also has "cholesky", which joins the coordinates of those two.

    Attributes:
        bases: For each block, the matrix from effects on its orthogonal columns to those reported.
        blocks: For each block, the positions of its entries, as `triangles` gives them.
    """

    def __init__(
        self, init: Mapping[str, Any], labels: Mapping[str, Any], bases: Sequence[Floats]
    ) -> None:
        limits = {"sd": _Limits(0, np.inf), "cor": _Limits(-1, 1)}
        self.bases, self.blocks = bases, list(triangles(list(map(len, bases))))
        limited = {key: Constrained(init[key], limits[key]) for key in limits if key in init}
        super().__init__({**init, **limited}, labels)

    def tree(self, free: Array) -> Any:
        raw = super().tree(free)
        xp, count = free.__array_namespace__(), len(raw["sd"])
        cholesky = xp.concatenate([raw[key] for key in ("sd", "cor") if key in raw])
        natural = xp.stack(self._natural(list(cholesky)))
        shown = {"sd": natural[:count], "cor": natural[count:]}
        return {key: shown.get(key, value) for key, value in raw.items()} | {"cholesky": cholesky}

    def values(self, free: Array) -> Array:
        values, entries = super().values(free), self.covariance_entries
        with np.errstate(all="ignore"):
            natural = self._natural(list(np.moveaxis(values[..., entries], -1, 0)))
        values[..., entries] = np.stack(natural, axis=-1)
        return values

    def free(self, values: Floats) -> Floats:
        values, entries = values.copy(), self.covariance_entries
        for places, basis in zip(self.blocks, self.bases, strict=True):
            matrix, lower = values[..., entries[places]], np.tril_indices(len(places))
            try:
                root = np.linalg.cholesky(np.where(np.eye(len(places)), 1.0, matrix))
            except np.linalg.LinAlgError:
                raise InputError("The start of cor must give a positive definite matrix.") from None
            root = np.linalg.solve(basis, root * np.linalg.diagonal(matrix)[..., None])
            root = np.linalg.qr(root.mT).R.mT
            root *= np.sign(np.linalg.diagonal(root))[..., None, :]
            values[..., entries[places[lower]]] = root[..., lower[0], lower[1]]
        return super().free(values)

    @property
    def covariance_entries(self) -> Ints:
        """The entries of "sd", then those of "cor"."""
        named = {leaf.name: np.r_[leaf.entries] for leaf in self._leaves}
        return np.concatenate([named[key] for key in ("sd", "cor") if key in named])

    @property
    def covariance_coordinates(self) -> Ints:
        return np.array([self.coordinate_of(entry) for entry in self.covariance_entries])

    def roots(self, free: Floats) -> list[Floats]:
        """For each block, the matrix from standard normals to its effects."""
        factors = (np.tril(free[self.covariance_coordinates][places]) for places in self.blocks)
        return [basis @ factor for basis, factor in zip(self.bases, factors, strict=True)]

    @property
    def diagonals(self) -> Ints:
        """The coordinates on the factors' diagonals."""
        return self.covariance_coordinates[: sum(map(len, self.blocks))]

    def singular(self, free: Floats, negligible: Floats) -> tuple[Bools, Bools]:
        """The coordinates and entries on an edge, if a coordinate below `negligible` is 0."""
        coordinates, entries = np.zeros(self.size, bool), np.zeros(len(self.names), bool)
        for places, basis in zip(self.blocks, self.bases, strict=True):
            factor, reported = self.covariance_coordinates[places], self.covariance_entries[places]
            zeros = (abs(free) < negligible)[factor] & np.tri(len(places), dtype=bool)
            coordinates[factor[zeros & zeros.diagonal()]] = True
            has_no_variance = ~((basis != 0) @ np.tril(~zeros)).any(axis=1)
            # An effect's variance may also be 0 because its parts on the orthogonal columns cancel.
            root, least = basis @ np.tril(free[factor]), abs(basis) @ np.tril(negligible[factor])
            has_no_variance |= (abs(root) <= least).all(axis=1)
            entries[reported[has_no_variance]] = True
            if (zeros.diagonal() & ~has_no_variance).any():
                entries[reported[np.tril_indices(len(places), -1)]] = True
        return coordinates, entries

    def _natural(self, cholesky: list[Array]) -> list[Array]:
        """The standard deviations and correlations that the Cholesky factors' entries give."""
        natural = list(cholesky)
        for places, basis in zip(self.blocks, self.bases, strict=True):
            span = range(len(places))
            rows = [
                [sum(basis_row[i] * cholesky[places[i, j]] for i in span[j:]) for j in span]
                for basis_row in basis.tolist()
            ]
            sds = [(sum(entry * entry for entry in row) + _TINY**2) ** 0.5 for row in rows]
            for i, j in zip(*np.tril_indices(len(places)), strict=True):
                product = sum(a * b for a, b in zip(rows[i], rows[j], strict=True))
                natural[places[i, j]] = sds[i] if i == j else product / sds[i] / sds[j]
        return natural
