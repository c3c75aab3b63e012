"""What REML adds to a Gaussian likelihood: the integral over its coefficients."""

from typing import final

import numpy as np

from mle_jax.latents.integrated.absorbed_levels import FLAT_PRIOR, AbsorbedLevels
from mle_jax.latents.integrated.cells import sums_by
from mle_jax.latents.integrated.conditional import ConditionalRows, upper
from mle_jax.latents.integrated.modes import Modes
from mle_jax.latents.integrated.precision import Precision
from mle_jax.likelihood.collinear import check_full_rank
from mle_jax.linalg import norm
from mle_jax.results import Floats


@final
class Restriction:
    """Half the log-determinant of X'V⁻¹X, which does not depend on the coefficients.

    X includes the dummies of any absorbed levels.
    """

    def __init__(self, rows: ConditionalRows, levels: AbsorbedLevels | None) -> None:
        self._rows, self._levels = rows, levels
        design = np.delete(np.asarray(rows.designs[0]), rows.direct, axis=1)
        left = levels.design.residuals(design) if levels else design
        # In orthonormal columns, the determinant keeps its digits.
        columns, triangle = np.linalg.qr(left)
        # The last row restores each column's whole length, by which its rank is judged.
        whole = np.vstack([triangle, norm((design - left).T)])
        check_full_rank(whole, len(design) > len(triangle), "reml")
        self._columns = np.ascontiguousarray(columns.T)
        self._constant = np.log(abs(triangle.diagonal()) / np.sqrt(2 * np.pi)).sum()
        self._last: tuple[bytes, float, Floats] | None = None

    def at(self, modes: Modes) -> tuple[float, Floats]:
        """REML's added value, and each row's `by_row` for `ConditionalRows.laplace`."""
        key = modes.point[self._rows.direct].tobytes()
        if (last := self._last) is None or last[0] != key:
            last = self._last = key, *self._computed(modes)
        return last[1:]

    def _computed(self, modes: Modes) -> tuple[float, Floats]:
        rows, levels, columns = self._rows, self._levels, self._columns
        hessians = rows.row_hessians(modes.point, 0 * modes.at.gradients)[0]
        precision = levels.precision(modes) if levels else modes.precision
        cells, cell = precision.cells, (levels or rows).cell
        # A cell's effects move its predictor, which is the first number, or its random effects.
        slots, loadings = (levels.slots, levels.loadings) if levels else (np.s_[1:], 1.0)
        borders = loadings * np.array(
            [sums_by(cell, len(cells), hessians[slots] * x) for x in columns]
        )
        responses = -np.array([cells.gathered(precision.solve(cells.summed(b))) for b in borders])
        information = (columns * hessians[0]) @ columns.T
        information += np.tensordot(borders, responses, ((1, 2), (1, 2)))
        sizes, axes = np.linalg.eigh(np.nan_to_num(information))
        whitening, pairs = (axes / np.sqrt(sizes)).T, np.triu_indices(len(hessians))
        value, added = (
            self._constant + np.log(sizes).sum() / 2,
            np.zeros((len(pairs[0]), len(cell))),
        )
        by_slot = np.eye(len(hessians))[:, slots]
        for x, response in zip(
            whitening @ columns, np.tensordot(whitening, loadings * responses, 1), strict=True
        ):
            moves = (by_slot @ response).take(cell, axis=1)
            moves[0] += x
            for total, a, b in zip(added, *pairs, strict=True):
                total += moves[a] * moves[b]
        if levels is None:
            return value, added
        of_levels = self._of_levels(levels, precision, modes.precision)
        return value + of_levels[0], added + of_levels[1]

    def _of_levels(
        self, levels: AbsorbedLevels, joint: Precision, alone: Precision
    ) -> tuple[float, Floats]:
        """The levels' part of both results: that of the joint Hessian, less the effects' alone."""
        logdets = [sum(map(np.sum, each.logdets)) for each in (joint, alone)]
        value = (logdets[0] - logdets[1]) / 2 - levels.rank * np.log(
            FLAT_PRIOR * np.sqrt(2 * np.pi)
        )
        by_slot = np.eye(1 + len(alone.covariances))[:, levels.slots]
        scaled = levels.loadings[:, None] * levels.loadings * joint.covariances
        together = upper(np.tensordot(by_slot, by_slot @ scaled, 1))
        of_effects = upper(np.pad(alone.covariances, [(1, 0), (1, 0), (0, 0)]))
        return value, together.take(levels.cell, axis=1) - of_effects.take(self._rows.cell, axis=1)
