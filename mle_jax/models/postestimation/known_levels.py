"""The uncertainty of the random effects that a prediction takes at their modes.

Given the parameters, the effects are about normal around their modes, with the inverse of their
Hessian as covariance. The modes also move with the parameters. In a normal model the two parts add
up to Henderson's prediction error variance.
"""

from typing import NamedTuple

import numpy as np

from mle_jax.fitting import Fit
from mle_jax.latent import Precision, integrated_term_of
from mle_jax.lazy import scipy_linalg
from mle_jax.models.factors.random_terms import RandomTerms
from mle_jax.models.families.base import Tree
from mle_jax.models.postestimation.prediction import in_entries
from mle_jax.parameters import CovarianceParameters
from mle_jax.results import Floats, InputError, Ints


class KnownLevels(NamedTuple):
    """How the sum of the effects of known levels varies, in each row and linear predictor.

    Attributes:
        responses: Its derivatives in the entries of the parameters, along the last axis.
        covariances: Its covariance between the predictors, given the parameters.
    """

    responses: Floats
    covariances: Floats

    @staticmethod
    def of(fit: Fit, terms: RandomTerms, codes: list[Ints], data: Tree) -> "KnownLevels":
        """`codes` has each row's level of each factor, or -1 for a new one."""
        if (handle := fit._handle) is None:
            raise InputError(
                "A loaded fit does not keep how its modes move with the coefficients, so known "
                'levels have no intervals. Fit the model again, or pass average="all".'
            )
        term, parameters = integrated_term_of(handle.checked()), handle.likelihood.parameters
        assert isinstance(parameters, CovarianceParameters)
        point, basis = handle.solution.point, handle.solution.basis
        # The term has its own order of the factors, and effects that are standard normal.
        numbers = [[each.name for each in term.groupings].index(f.name) for f in terms.factors]
        modes, moves = term.marginal.modes(point), term.marginal.responses(point, basis)
        pairs = list(zip(numbers, codes, strict=True))
        normals = np.vstack([modes.effects[k][:, at] for k, at in pairs])
        normal_moves = np.hstack([moves[k][..., at] for k, at in pairs])
        root, *root_moves = (
            scipy_linalg.block_diag(*terms.roots(parameters, each)) for each in (point, *basis.T)
        )
        design = terms.known_design(codes, data)
        along_axes = design @ (root @ normal_moves + np.array(root_moves) @ normals).T

        levels = np.column_stack([at.clip(0) for _, at in sorted(pairs, key=lambda pair: pair[0])])
        order = np.concatenate([np.r_[term.cells.spans[k]] for k in numbers])
        among, loadings = _among(modes.precision, levels)[:, order[:, None], order], design @ root
        return KnownLevels(in_entries(fit, along_axes), loadings @ among @ loadings.mT)


def _among(precision: Precision, levels: Ints) -> Floats:
    """The inverse Hessian among the effects of each row, which has a level of every factor."""
    import pandas as pd

    cells = precision.cells
    combinations, of_row = np.unique(levels, axis=0, return_inverse=True)
    fitted = pd.MultiIndex.from_arrays(list(cells.codes))
    cell = fitted.get_indexer(pd.MultiIndex.from_arrays(combinations.T))
    inverses = np.moveaxis(precision.covariances, -1, 0)[cell]
    # The selected inverse covers the combinations in the fit. Any other takes a solution an effect.
    for k in np.flatnonzero(cell < 0):
        effects = [(f, e) for f, width in enumerate(cells.widths) for e in range(width)]
        for place, (factor, effect) in enumerate(effects):
            unit = cells.zeros()
            unit[factor][effect, combinations[k, factor]] = 1.0
            solved = zip(precision.solve(unit), combinations[k], strict=True)
            inverses[k, place] = np.concatenate([each[:, level] for each, level in solved])
    return inverses[of_row.ravel()]
