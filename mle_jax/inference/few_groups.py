"""Degrees of freedom, and the bias of variances, in a model with random effects.

How each level's mode responds to the parameters shows which share of an estimate's variance its
factor causes. Each factor's variance is itself estimated, with an information and a bias that
follow from the conditional variances. So this needs no knowledge of how the function scales its
effects. In a balanced Gaussian design it gives about the exact t interval.
"""

from collections.abc import Iterator

import numpy as np
import scipy.linalg

from mle_jax.likelihood import MixedTerm
from mle_jax.linalg import norm
from mle_jax.results import Bools, FewGroups, Floats
from mle_jax.solvers import Solution

# The largest share of a variance that its bias may be taken to be.
_MOST_BIAS = 0.9
# Of the information on a factor's covariance, relative to its largest; and of a reliability.
_NO_INFORMATION, _NO_RELIABILITY = 1e-9, 1e-13


def few_groups(
    term: MixedTerm, solution: Solution, scales: list[Bools], is_gaussian: bool
) -> FewGroups:
    """`scales` are the term's `scale_coordinates`."""
    point, basis = solution.point, solution.basis[:, : solution.rank]
    # A variance on its edge has no error, but its profile is widened too.
    on_edge = np.any(scales, axis=0) & ~basis.any(axis=1)
    basis = np.hstack([basis, np.diag(point)[:, on_edge]])
    marginal, size = term.marginal, basis.shape[1]
    # All is in the whitened basis, where the covariance is the identity.
    means = np.eye(size) - _projection(basis[np.any(scales, axis=0)])
    precision, bias, deviations = marginal.modes(point).precision, np.zeros((size, size)), []
    residual, residual_df = means.copy(), term.counts.examples
    for factor, response in enumerate(marginal.responses(point, basis @ means)):
        eye = np.eye(response.shape[1])
        reliabilities = eye[..., None] - precision.level_covariances(factor)
        if (each := np.trace(reliabilities)).mean() < _NO_RELIABILITY:
            continue
        shares = np.einsum("iag,jbg->abij", response, response, optimize=True)
        residual, residual_df = residual - np.trace(shares), residual_df - each.sum()
        lost = min(np.einsum("aaii", shares) / each.sum(), _MOST_BIAS)
        for part in _independent_parts(shares, reliabilities):
            bias += part * np.trace(part)
            deviations.append(part / np.sqrt(1 - lost))
        # The interval of a variance is stretched to cover its bias too.
        own, levels = _projection(basis[scales[factor]]), each.sum() ** 2 / (each @ each)
        bias += own * (1 - (1 - lost) ** 2)
        deviations.append(own / np.sqrt(levels * (1 - lost)))
    if is_gaussian and residual_df > 1:
        lost = min(np.trace(residual) / residual_df, _MOST_BIAS)
        bias += residual * lost
        deviations.append(residual / np.sqrt(residual_df * (1 - lost)))
    sizes, axes = np.linalg.eigh(0 * bias if marginal.restriction else bias)
    natural = term.density.parameters.jacobian(point, basis)
    unbiased = natural @ axes / np.sqrt(1 - sizes.clip(0, _MOST_BIAS))
    parts = tuple(natural @ each @ natural.T for each in deviations)
    return FewGroups(natural @ natural.T, unbiased @ unbiased.T, parts)


def _independent_parts(shares: Floats, reliabilities: Floats) -> Iterator[Floats]:
    """The change of the covariance along each principal error of the effects' own covariance."""
    width = len(reliabilities)
    information = np.einsum("acg,bdg->abcd", reliabilities, reliabilities, optimize=True)
    information = (information + information.swapaxes(0, 1)).reshape(width**2, -1) / 2
    sizes, axes = np.linalg.eigh(information)
    for size, axis in zip(sizes, axes.T, strict=True):
        if size > _NO_INFORMATION * sizes[-1]:
            yield np.tensordot(axis.reshape(width, width), shares) / np.sqrt(size)


def _projection(rows: Floats) -> Floats:
    """Onto the space that they span."""
    rows = rows[rows.any(axis=1)]
    axes = scipy.linalg.orth((rows / norm(rows)[:, None]).T) if len(rows) else rows.T
    return axes @ axes.T
