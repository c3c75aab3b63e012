"""The base of the terms that NumPy computes one point at a time, and not by summed kernels."""

from abc import abstractmethod
from functools import cached_property

import numpy as np

from mle_jax.likelihood.terms.by_blocks import BlockTerm
from mle_jax.likelihood.terms.term import Term
from mle_jax.results import Floats
from mle_jax.runtime import GradientMode


class PointwiseTerm(Term):
    """A term whose subclass gives the value and the derivatives at one point."""

    @cached_property
    def plain(self) -> BlockTerm:
        return BlockTerm.like(self)

    @abstractmethod
    def _value_at(self, point: Floats) -> float: ...

    @abstractmethod
    def _derivatives_at(self, point: Floats, basis: Floats | None = None) -> Floats:
        """The value and gradient, and given a basis the Hessian, packed as the kernels do it."""

    def value(self, points: Floats) -> Floats:
        return np.array(list(map(self._value_at, points)))

    def _summed(self, kernel: str, mode: GradientMode, points: Floats, *bases: Floats) -> Floats:
        return np.array(list(map(self._derivatives_at, points, *bases)))
