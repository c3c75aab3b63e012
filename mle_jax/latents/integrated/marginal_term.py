"""What random effects and latent leaves share: an integral around modes, and its term."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

import numpy as np

from mle_jax.lazy import scipy_linalg
from mle_jax.likelihood import Likelihood, PointwiseTerm
from mle_jax.results import Bools, Floats, Ints

# The modes at a point that is this many nats worse than the last do not start the next search.
_FAR_WORSE = 100.0
# This is the step of a forward difference of gradients, in standard errors.
STEP = 1e-4
# These are the steps of a central one: of exact gradients, and of those that are differences.
_FINE_STEP, _ROUGH_STEP = 1e-5, 5e-2
_MOST_SHRINKS = 8


class HasModes(Protocol):
    """The end of a search for modes."""

    @property
    def are_found(self) -> bool: ...

    @property
    def loss(self) -> float: ...


M = TypeVar("M", bound=HasModes)


@dataclass(frozen=True, eq=False, kw_only=True)
class Integral(ABC, Generic[M]):
    """A negative marginal log-likelihood. It is NaN wherever the search finds no modes.

    Attributes:
        nodes: The number of quadrature nodes along each effect. 1 is Laplace's method.
        latest: At most one pair of a point's key and its modes, from which the next search starts.
        failures: At most one search: the latest that failed.
    """

    nodes: int = 1
    latest: list[tuple[Hashable, M]] = field(default_factory=list)
    failures: list[M] = field(default_factory=list)

    def modes(self, point: Floats, near: M | None = None) -> M:
        """The modes at a point. A search that starts from `near` is not remembered."""
        if near is not None:
            return self._search(point, near)
        key, modes = self._key(point), None
        for known, last in self.latest[:]:
            if known == key:
                return last
            modes = self.modes(point, last)
            if modes.are_found and modes.loss > last.loss + _FAR_WORSE:
                return modes
        if modes is None or not modes.are_found:
            modes = self._search(point, None)
        if modes.are_found:
            self.latest[:] = [(key, modes)]
        else:
            self.failures[:] = [modes]
        return modes

    @property
    @abstractmethod
    def is_by_differences(self) -> bool:
        """Whether the rows' higher derivatives are differences, so that it has fewer digits."""

    @abstractmethod
    def value_and_gradient(self, point: Floats, near: M | None = None) -> tuple[float, Floats]:
        """The value and its gradient."""

    @abstractmethod
    def _search(self, point: Floats, near: M | None) -> M:
        """Search from some modes nearby, or from the start."""

    def _key(self, point: Floats) -> Hashable:
        """All that the modes depend on."""
        return point.tobytes()


@dataclass(frozen=True, eq=False, kw_only=True)
class MarginalTerm(PointwiseTerm):
    """A term with some parameters integrated out. Its Hessian is from differences of gradients.

    Attributes:
        is_fine: Whether those are central differences over shorter steps.
    """

    marginal: Integral
    is_fine: bool = False

    is_sum_over_rows = has_row_densities = False

    @property
    @abstractmethod
    def direct(self) -> Ints:
        """The coordinates that are not known to be coefficients of a linear predictor."""

    @abstractmethod
    def scale_coordinates(self, point: Floats) -> list[Bools]:
        """Sets of coordinates that may be the scales of what is integrated out."""

    def subsample(self) -> "tuple[MarginalTerm, float] | None":
        """A term of independent parts, with its share of the rows, if that saves time."""
        return None

    def _derivatives_at(self, point: Floats, basis: Floats | None = None) -> Floats:
        value, gradient = self.marginal.value_and_gradient(point)
        if basis is None:
            return np.append(value, gradient)
        hessian, used = np.zeros((basis.shape[1],) * 2), np.flatnonzero(basis.any(axis=0))
        if np.isfinite(value + gradient.sum() + basis.sum()) and len(used):
            # The first axes move only coefficients. A Gaussian model then needs no new factor.
            moving = np.flatnonzero(basis.any(axis=1))
            moving = moving[np.argsort(np.isin(moving, self.direct), kind="stable")]
            triangle, turn = scipy_linalg.rq(basis[np.ix_(moving, used)], mode="economic")
            axes, near = np.zeros((len(point), len(turn))), self.marginal.modes(point)
            axes[moving] = triangle
            changes = [self._change(point, gradient, axis, near) for axis in axes.T]
            hessian[np.ix_(used, used)] = turn.T @ (changes @ axes) @ turn
        return np.concatenate([[value], gradient @ basis, hessian.ravel()])

    def _change(self, point: Floats, gradient: Floats, axis: Floats, near: HasModes) -> Floats:
        """The gradient's derivative along an axis, by a step well below a standard error."""

        def gradient_at(step: float) -> Floats:
            return self.marginal.value_and_gradient(point + step * axis, near)[1]

        is_rough = self.marginal.is_by_differences
        if self.is_fine and not is_rough:
            return (gradient_at(_FINE_STEP) - gradient_at(-_FINE_STEP)) / (2 * _FINE_STEP)
        step = wanted = _ROUGH_STEP if is_rough else STEP
        for _ in range(_MOST_SHRINKS):
            change = gradient_at(step) - gradient
            if (excess := abs(change @ axis) * step / wanted**2) < 100:
                break
            step /= np.nan_to_num(excess, nan=1e4).clip(max=1e8) ** 0.5
        return (change + gradient - gradient_at(-step)) / (2 * step) if is_rough else change / step


def marginal_term_of(likelihood: Likelihood) -> MarginalTerm:
    """The likelihood's one term that has parameters integrated out."""
    return next(term for term in likelihood.terms if isinstance(term, MarginalTerm))


def with_marginal_term(likelihood: Likelihood, term: MarginalTerm) -> Likelihood:
    """The likelihood with that term replaced."""
    return likelihood.replacing(marginal_term_of(likelihood), term)
