"""What adaptive Gauss-Hermite quadrature adds to Laplace's method.

Each level is integrated on nodes that are centred and scaled by its own Hessian, with the effects
of other factors held at their modes. That is the whole integral for one factor. For several, the
sum over the factors estimates the error of Laplace's method.
"""

from functools import lru_cache
from typing import NamedTuple, final

import numpy as np

from mle_jax.latents.integrated.cells import ByLevel
from mle_jax.latents.integrated.conditional import ConditionalRows
from mle_jax.latents.integrated.modes import Modes
from mle_jax.latents.integrated.precision import Roots, times, transposed
from mle_jax.lazy import scipy_special
from mle_jax.results import Floats

# A level with more effects than this is integrated on `_DRAWS` quasi-random points.
MOST_EFFECTS_ON_A_GRID = 3
_DRAWS = 2**10


def node_count(width: int, nodes: int) -> int:
    """The number of nodes for a level of `width` effects, with `nodes` along each."""
    return nodes**width if width <= MOST_EFFECTS_ON_A_GRID else _DRAWS


@lru_cache(32)
def _rule(width: int, nodes: int) -> tuple[Floats, Floats]:
    """Points, and the logs of their weights under a standard normal."""
    if width > MOST_EFFECTS_ON_A_GRID:
        from scipy.stats import qmc

        # This is importance sampling, on draws whose first three moments are exact.
        half = scipy_special.ndtri(qmc.Sobol(width, seed=0).random(_DRAWS // 2))
        half = np.linalg.qr(half)[0] * np.sqrt(len(half))
        return np.vstack([half, -half]), np.full(_DRAWS, -np.log(_DRAWS))
    points, weights = scipy_special.roots_hermitenorm(nodes)
    grid = np.indices((nodes,) * width).reshape(width, -1).T
    return points[grid], np.log(weights / weights.sum())[grid].sum(axis=1)


class Adjoints(NamedTuple):
    """Partial derivatives in the coordinates, in the modes, and twice those in the cells' Hessians.

    They leave out the loss at the modes themselves, which the correction subtracts.
    """

    coordinates: Floats
    effects: ByLevel
    hessians: Floats


@final
class Correction:
    """The quadrature's correction to Laplace's method for one factor.

    Attributes:
        values: What each level adds to the negative log-likelihood.
    """

    def __init__(self, rows: ConditionalRows, modes: Modes, factor: int, nodes: int) -> None:
        cells, span = rows.cells, rows.cells.spans[factor]
        self._rows, self._factor, self._modes = rows, factor, modes.effects[factor]
        self._roots = roots = Roots.of(cells.to_levels(factor, modes.at.hessians[span, span])).roots
        self._nodes, log_weights = nodes_, _ = _rule(len(roots), nodes)
        self._squares = (nodes_[:, None] * nodes_[..., None]).reshape(len(nodes_), -1)
        by_cell = np.zeros_like(modes.at.hessians)
        whole = np.zeros((len(nodes_), sum(cells.widths)))
        by_cell[span, span], whole[:, span] = cells.to_cells(factor, roots), nodes_
        self._arguments = modes.point, cells.gathered(modes.effects), by_cell, whole

        rises = cells.to_levels(factor, rows.at_nodes(*self._arguments) - modes.at.losses)
        rises += nodes_ @ times(transposed(roots), self._modes)
        rises += self._squares @ times(transposed(roots), roots).reshape(-1, roots.shape[-1]) / 2
        rises -= (log_weights + (nodes_**2).sum(axis=1) / 2)[:, None]
        # Where the density is not defined, it is 0.
        rises[np.isnan(rises)] = np.inf
        self._shares = np.exp((least := rises.min(axis=0)) - rises)
        self._shares /= (total := self._shares.sum(axis=0))
        self.values = least - np.log(total)

    def adjoints(self) -> Adjoints:
        """The partial derivatives of the sum of `values`."""
        cells, factor, roots = self._rows.cells, self._factor, self._roots
        width, span, shares = sum(cells.widths), cells.spans[factor], self._shares
        gradient, by_cell = self._rows.over_nodes(*self._arguments, cells.to_cells(factor, shares))
        means, squares = self._nodes.T @ shares, (self._squares.T @ shares).reshape(roots.shape)
        in_effects = cells.summed(by_cell[:width])
        in_effects[factor] = in_effects[factor] + times(roots, means)

        in_hessians = np.zeros((width, width, len(cells)))
        in_hessians[np.triu_indices(width)] = by_cell[width:]
        in_roots = cells.to_levels(factor, in_hessians[span, span])
        in_roots = in_roots + self._modes[:, None] * means + times(roots, squares)
        # The derivative of a Cholesky factor, as in Murray (2016).
        half = times(transposed(roots), in_roots)
        half *= (np.tri(len(roots)).T - np.eye(len(roots)) / 2)[..., None]
        in_block = -times(roots, times(half + transposed(half), transposed(roots)))
        in_hessians[:] = 0
        in_hessians[span, span] = cells.to_cells(factor, in_block)
        return Adjoints(gradient, in_effects, in_hessians)
