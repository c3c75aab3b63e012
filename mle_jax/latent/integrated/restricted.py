"""What REML adds to a Gaussian likelihood: the integral over its coefficients."""

from typing import final

import numpy as np

from mle_jax.latent.integrated.cells import sums_by
from mle_jax.latent.integrated.conditional import ConditionalRows
from mle_jax.latent.integrated.precision import Precision
from mle_jax.likelihood.collinear import check_full_rank
from mle_jax.results import Floats


@final
class Restriction:
    """Half the log-determinant of X'V⁻¹X, which does not depend on the coefficients."""

    def __init__(self, rows: ConditionalRows) -> None:
        design, self._rows = np.delete(np.asarray(rows.designs[0]), rows.direct, axis=1), rows
        # In orthonormal columns, the determinant keeps its digits.
        columns, triangle = np.linalg.qr(design)
        check_full_rank(triangle, len(design) > len(triangle), "reml")
        self._columns = np.ascontiguousarray(columns.T)
        self._constant = np.log(abs(triangle.diagonal()) / np.sqrt(2 * np.pi)).sum()
        self._last: tuple[bytes, float, Floats] | None = None

    def at(self, point: Floats, precision: Precision) -> tuple[float, Floats]:
        """REML's added value, and each row's `by_row` for `ConditionalRows.laplace`."""
        key = point[self._rows.direct].tobytes()
        if (last := self._last) is None or last[0] != key:
            last = self._last = key, *self._computed(point, precision)
        return last[1:]

    def _computed(self, point: Floats, precision: Precision) -> tuple[float, Floats]:
        rows, cells, columns = self._rows, self._rows.cells, self._columns
        hessians = rows.row_hessians(point)[0]
        borders = np.array([sums_by(rows.cell, len(cells), hessians[1:] * x) for x in columns])
        responses = -np.array([cells.gathered(precision.solve(cells.summed(b))) for b in borders])
        information = (columns * hessians[0]) @ columns.T
        information += np.tensordot(borders, responses, ((1, 2), (1, 2)))
        sizes, axes = np.linalg.eigh(np.nan_to_num(information))
        whitening = (axes / np.sqrt(sizes)).T
        pairs = np.triu_indices(len(hessians))
        added = np.zeros((len(pairs[0]), len(rows.cell)))
        for x, response in zip(
            whitening @ columns, np.tensordot(whitening, responses, 1), strict=True
        ):
            moves = [x, *response.take(rows.cell, axis=1)]
            for total, a, b in zip(added, *pairs, strict=True):
                total += moves[a] * moves[b]
        return self._constant + np.log(sizes).sum() / 2, added
