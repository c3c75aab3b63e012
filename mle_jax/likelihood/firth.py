"""Firth's penalty: minus half the log-determinant of the information, for canonical links."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, final

import numpy as np

from mle_jax.likelihood.likelihood import Likelihood
from mle_jax.likelihood.term import Term
from mle_jax.results import Array, Floats, InputError
from mle_jax.runtime import GradientMode

# Of a column's length: with less left beside the others, it is their linear combination.
_COLLINEAR = 1e-10
# In standard errors.
_STEP = 1e-5
# A bound on the penalty's share of the curvature, under which Newton's method does without it.
_NEGLIGIBLE = 0.02


@final
@dataclass(frozen=True, eq=False)
class Firth:
    """What a formula passes as its penalty. Its trace is 0, and `with_firth` replaces that.

    Attributes:
        offset: What each row adds to its predictor.
        counts: How many examples or trials each row stands for.
        is_poisson: Otherwise the model is multinomial, perhaps with two levels.
    """

    design: Floats
    offset: Any
    counts: Any
    is_poisson: bool

    def __call__(self, params: Any) -> Array:
        return 0 * params["coef"].sum()

    @cached_property
    def _orthonormal(self) -> tuple[Floats, float]:
        """As rows, columns in which the determinant keeps its digits; and their log scale."""
        triangle = np.linalg.qr(self.design, "r")
        assert isinstance(triangle, np.ndarray)
        lengths = abs(triangle.diagonal())
        norms = np.linalg.norm(triangle, axis=0)
        if len(lengths) < len(norms) or (lengths <= _COLLINEAR * norms).any():
            raise InputError(
                "With Firth's penalty, no term may be a combination of others. Fit without it to "
                "see which."
            )
        return np.linalg.inv(triangle).T @ self.design.T, np.log(lengths).sum()

    def at(self, coef: Floats) -> tuple[float, Floats, float]:
        """Its value, its gradient, and the largest variance of any row's predictor."""
        (columns, log_scale), size = self._orthonormal, self.design.shape[1]
        predictors = coef.reshape(size, -1).T @ self.design.T + self.offset
        levels = range(len(predictors))
        if self.is_poisson:
            means, others = np.exp(predictors), 0 * predictors
        else:
            odds = np.exp(predictors - (top := predictors.max(axis=0, initial=0)))
            means = others = odds / (np.exp(-top) + odds.sum(axis=0))
        information = np.zeros((len(levels), size) * 2)
        for a, b in zip(*np.tril_indices(len(levels)), strict=True):
            weights = self.counts * means[a] * ((a == b) - others[b])
            information[a, :, b] = information[b, :, a] = columns * weights @ columns.T
        try:
            root = np.linalg.cholesky(information.reshape(coef.size, -1))
        except np.linalg.LinAlgError:
            return np.inf, coef * np.nan, np.inf
        inverse = ((whitening := np.linalg.inv(root)).T @ whitening).reshape(information.shape)
        # The covariance of each row's predictors.
        covs = np.array(
            [
                [np.einsum("ji,ji->i", inverse[b, :, a] @ columns, columns) for b in levels]
                for a in levels
            ]
        )
        variances = np.diagonal(covs).T
        changes = self.counts * means * (variances - 2 * (covs * others).sum(axis=1))
        gradient = (changes - others * changes.sum(axis=0)) @ self.design
        value = np.log(root.diagonal()).sum() + len(levels) * log_scale
        return -value, -gradient.T.ravel() / 2, variances.max()


@final
@dataclass(frozen=True, eq=False)
class FirthTerm(Term):
    """The penalty as a term of a likelihood."""

    firth: Firth

    def prepare(self, kernels: Sequence[str], mode: GradientMode) -> None:
        pass

    def value(self, points: Floats) -> Floats:
        return np.array([self._at(point)[0] for point in points])

    def values_on_lines(self, points: Floats) -> Floats:
        return self.value(points.reshape(-1, points.shape[-1])).reshape(points.shape[:-1])

    def _summed(self, kernel: str, mode: GradientMode, points: Floats, *bases: Floats) -> Floats:
        return np.array(list(map(self._packed, points, *bases)))

    def _packed(self, point: Floats, basis: Floats | None = None) -> Floats:
        value, gradient, variance = self._at(point)
        if basis is None:
            return np.append(value, gradient)
        hessian = np.zeros((basis.shape[1],) * 2)
        if variance > _NEGLIGIBLE and np.isfinite(value):
            changes = [self._at(point + _STEP * axis)[1] - gradient for axis in basis.T]
            hessian = changes @ basis / _STEP
        return np.concatenate([[value], gradient @ basis, (hessian + hessian.T).ravel() / 2])

    def _at(self, point: Floats) -> tuple[float, Floats, float]:
        parameters = self.density.parameters
        with np.errstate(all="ignore"):
            value, gradient, variance = self.firth.at(parameters.values(point))
            gradient = gradient @ parameters.jacobian(point, np.eye(len(point)))
        return self.scale * value, self.scale * gradient, variance


def with_firth(likelihood: Likelihood, firth: Firth) -> Likelihood:
    return likelihood.with_terms(
        term if term.summand.has_data else FirthTerm(**term.as_fields(), firth=firth)
        for term in likelihood.terms
    )
