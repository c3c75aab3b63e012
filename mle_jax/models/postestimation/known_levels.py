"""The uncertainty of the random effects that a prediction takes at their modes.

Given the parameters, the effects are about normal around their modes, with the inverse of their
Hessian as covariance. The modes also move with the parameters. In a normal model the two parts add
up to Henderson's prediction error variance.
"""

from typing import NamedTuple

import numpy as np

from mle_jax.fitting import Fit
from mle_jax.latents import integrated_term_of
from mle_jax.lazy import scipy_linalg
from mle_jax.models.factors.random_terms import RandomTerms
from mle_jax.models.families.linking import Tree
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
    def of(
        fit: Fit, terms: RandomTerms, codes: list[Ints], absorbed: Ints, data: Tree
    ) -> "KnownLevels":
        """`codes` has each row's level of each random factor, or -1 for a new one.

        `absorbed` has the numbers of each row's absorbed levels.
        """
        if (handle := fit._handle) is None:
            raise InputError(
                "A loaded fit does not keep how its levels move with the coefficients, so absorbed "
                "or known levels have no intervals. Fit the model again"
                + ("." if absorbed.size else ', or pass average="all".')
            )
        term, parameters = integrated_term_of(handle.checked()), handle.likelihood.parameters
        assert isinstance(parameters, CovarianceParameters)
        point, basis = handle.solution.point, handle.solution.basis
        # The term has its own order of the factors, and effects that are standard normal.
        numbers = [[each.name for each in term.groupings].index(f.name) for f in terms.factors]
        marginal, design = term.marginal, terms.known_design(codes, data)
        modes, (precision, places) = marginal.modes(point), marginal.joint(point)
        normals = np.vstack([modes.effects[k][:, at] for k, at in zip(numbers, codes, strict=True)])
        root, *root_moves = (
            scipy_linalg.block_diag(*terms.roots(parameters, each)) for each in (point, *basis.T)
        )
        loadings, factors = design @ root, [*places[numbers], *places[len(numbers) :]]
        if marginal.levels:
            of_levels, scales = marginal.levels.design.of_rows(absorbed)
            codes = [*codes, *of_levels]
            loadings = np.dstack(
                [
                    loadings,
                    *(s[:, None, None] * np.eye(len(design[0]), terms.width) for s in scales),
                ]
            )
        moves = marginal.responses(point, basis)
        normal_moves = np.hstack([moves[k][..., at] for k, at in zip(factors, codes, strict=True)])
        along_axes = loadings @ normal_moves.T + design @ (np.array(root_moves) @ normals).T
        order = np.concatenate([np.r_[precision.cells.spans[k]] for k in factors])
        among = precision.among(np.transpose(codes)[:, np.argsort(factors)])[
            :, order[:, None], order
        ]
        return KnownLevels(in_entries(fit, along_axes), loadings @ among @ loadings.mT)
