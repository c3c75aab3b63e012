"""Degrees of freedom, and the bias of variances, in a model with random effects.

Near its modes the model is a linear one whose rows have a covariance V. Satterthwaite's degrees of
freedom follow from REML's expected information on V, and the bias of maximum likelihood is one step
of Fisher scoring toward REML. Both are exact in a balanced Gaussian design.

All of that is computed from the Hessian in the effects, and from how the modes respond to the
parameters. So it needs no knowledge of how the function scales its effects. With loadings Λ from
standard normal effects to the rows, the matrix Λ'V⁻¹Λ is called their reliability.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np
import scipy.linalg

from mle_jax.likelihood import MixedTerm
from mle_jax.linalg import ByLevel, Precision, norm, times
from mle_jax.results import Bools, FewGroups, Floats
from mle_jax.solvers import Solution

# The largest share of a factor's levels that the interval of its variance takes to be used up.
_MOST_LOST = 0.9
# REML keeps at least this share of the information, so terms that use up all levels stay finite.
_LEAST_KEPT = 0.01
# An effect whose mean reliability is below this is switched off.
_NO_RELIABILITY = 1e-13
# A difference of reliabilities adds this share to the variance of a level's mean.
_STEP = 1e-5
# That difference cannot tell a smaller eigenvalue of a matrix with a unit diagonal from 0.
_UNRESOLVED = 1e-4


class _Component(NamedTuple):
    """A way for V to vary: the covariance of a factor's effects grows by `axis` times itself."""

    factor: int
    axis: Floats


def few_groups(term: MixedTerm, solution: Solution, scales: list[Bools]) -> FewGroups:
    """`scales` are the term's `scale_coordinates`."""
    point, basis = solution.point, solution.basis[:, : solution.rank]
    marginal, is_scale = term.marginal, np.any(scales, axis=0)
    is_noise, has_noise = marginal.noise_coordinates(point, norm(basis) * ~is_scale)
    # A variance on its edge has no error, but its profile is widened too.
    basis = np.hstack([basis, np.diag(point)[:, is_scale & ~basis.any(axis=1)]])
    # All is in the whitened basis, where the covariance is the identity.
    eye, of_variances = np.eye(basis.shape[1]), _projection(basis[is_scale | is_noise])
    sizes, axes = np.linalg.eigh(of_variances)
    means = axes[:, sizes < 0.5]
    precision, responses = marginal.modes(point).precision, marginal.responses(point, basis @ means)
    reliabilities, n = _reliabilities(precision), term.counts.examples
    components = [
        _Component(factor, axis)
        for factor, own in enumerate(reliabilities)
        for axis in _axes(own.mean(axis=-1), scales[factor].sum())
    ]
    parts = _deviations(precision, components, responses, n if has_noise else None)
    deviations = [means @ part @ means.T for part in parts]
    bias = sum((each * np.trace(each) for each in deviations), 0 * eye)

    # The interval of a variance counts the levels that inform it, and covers its bias too.
    residual_df, residual_used = n, means.shape[1]
    for is_own, own, response in zip(scales, reliabilities, responses, strict=True):
        if (each := np.trace(own)).mean() > _NO_RELIABILITY:
            used, levels = (response**2).sum(), each.sum() ** 2 / (each @ each)
            kept, along = 1 - min(used / each.sum(), _MOST_LOST), _projection(basis[is_own])
            bias += along * (1 / kept**2 - 1)
            deviations.append(along / np.sqrt(levels * kept))
            residual_df, residual_used = residual_df - each.sum(), residual_used - used
    if is_noise.any() and residual_df > 1:
        kept = 1 - min(residual_used / residual_df, _MOST_LOST)
        along = of_variances - _projection(basis[is_scale])
        bias += along * (1 / kept - 1)
        deviations.append(along / np.sqrt(residual_df * kept))

    sizes, axes = np.linalg.eigh(0 * bias if marginal.restriction else bias)
    natural = term.density.parameters.jacobian(point, basis)
    unbiased = natural @ axes * np.sqrt(1 + sizes.clip(0))
    spread = tuple(natural @ each @ natural.T for each in deviations)
    return FewGroups(natural @ natural.T, unbiased @ unbiased.T, spread)


def _axes(reliability: Floats, parameters: int) -> list[Floats]:
    """Vectors whose outer products span a factor's covariances, from its mean reliability."""
    is_on = reliability.diagonal() > _NO_RELIABILITY
    axes = np.eye(len(is_on))[:, is_on] / np.sqrt(reliability.diagonal()[is_on])
    # With no more parameters than effects, there is none for a correlation.
    if parameters <= len(is_on):
        return list(axes.T)
    axes = axes @ _whitening(axes.T @ reliability @ axes)
    return [*axes.T, *(a + b for a, b in combinations(axes.T, 2))]


def _deviations(
    precision: Precision, components: list[_Component], responses: list[Floats], n: float | None
) -> Floats:
    """How the means' covariance changes along independent errors of REML's variances, over √2.

    Given the number of examples `n`, the residual variance is estimated too. The scale of all of V
    then joins the components. Each information here is twice Fisher's.
    """
    count, size = len(components), len(responses[0])
    ml, through_means = np.zeros((2, count + 1, count + 1))
    changes, before = np.zeros((count + 1, size, size)), _reliabilities(precision)
    along = [np.tensordot(responses[factor], axis, (1, 0)) for factor, axis in components]
    for k, (factor, axis) in enumerate(components):
        changes[k] = along[k] @ along[k].T
        after = _reliabilities_after(precision, components[k])
        falls = [(old - new).sum(axis=-1) / _STEP for old, new in zip(before, after, strict=True)]
        ml[k, :count] = [other @ falls[own] @ other for own, other in components]
        ml[k, -1] = ml[-1, k] = axis @ before[factor].sum(axis=-1) @ axis
        through_means[k, -1] = through_means[-1, k] = np.trace(changes[k])
        for mean in range(size):
            moves = precision.cells.zeros()
            moves[factor] = np.outer(axis, along[k][mean])
            moves = _times_reliability(precision, moves)
            for j, (own, other) in enumerate(components):
                through_means[k, j] += other @ moves[own] @ along[j][mean]
    if n is not None:
        changes[-1], ml[-1, -1], through_means[-1, -1] = np.eye(size), n, size
    reml = ml - 2 * through_means + np.tensordot(changes, changes, ((1, 2), (1, 2)))
    whitening = _whitening(ml)
    kept, axes = np.linalg.eigh(whitening.T @ (reml + reml.T) / 2 @ whitening)
    return np.tensordot((whitening @ axes / np.sqrt(kept.clip(_LEAST_KEPT))).T, changes, 1)


def _reliabilities(precision: Precision) -> ByLevel:
    """Each level's own block. The identity minus its covariance would lose a small one's digits."""
    cells, by_cell = precision.cells, times(precision.covariances, precision.hessians)
    return [cells.to_levels(factor, by_cell[span, span]) for factor, span in enumerate(cells.spans)]


def _reliabilities_after(precision: Precision, component: _Component) -> ByLevel:
    """The blocks for the same loadings, once V has grown by a step along a component."""
    (factor, axis), cells = component, precision.cells
    stretch, span = np.eye(sum(cells.widths)), cells.spans[factor]
    stretch[span, span] += np.outer(axis, axis) * _STEP / (1 + np.sqrt(1 + _STEP * axis @ axis))
    blocks = _reliabilities(Precision(cells, _between(stretch, precision.hessians)))
    blocks[factor] = _between(np.linalg.inv(stretch[span, span]), blocks[factor])
    return blocks


def _between(outer: Floats, matrices: Floats) -> Floats:
    return np.tensordot(outer, outer @ matrices, 1)


def _times_reliability(precision: Precision, vectors: ByLevel) -> ByLevel:
    cells = precision.cells
    return precision.solve(cells.summed(times(precision.hessians, cells.gathered(vectors))))


def _whitening(matrix: Floats) -> Floats:
    """Columns that are orthonormal under a symmetric matrix, and span what it resolves."""
    is_on = matrix.diagonal() > 0
    units = np.eye(len(matrix))[:, is_on] / np.sqrt(matrix.diagonal()[is_on])
    sizes, axes = np.linalg.eigh(units.T @ (matrix + matrix.T) / 2 @ units)
    return units @ axes[:, sizes > _UNRESOLVED] / np.sqrt(sizes[sizes > _UNRESOLVED])


def _projection(rows: Floats) -> Floats:
    """Onto the space that they span."""
    rows = rows[rows.any(axis=1)]
    axes = scipy.linalg.orth((rows / norm(rows)[:, None]).T) if len(rows) else rows.T
    return axes @ axes.T
