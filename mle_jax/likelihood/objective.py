"""What the solvers minimize, and the derivative modes in the order that they are tried."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, Self, get_args

import numpy as np

from mle_jax.likelihood.inputs.summands import Summand
from mle_jax.results import Array, Bools, Floats, Ints
from mle_jax.runtime import GradientMode

# A logarithm moves by at most this in one step, so that no step leaps onto a plateau.
LOG_STRIDE = 3.0
# With at most `_FEW_PARAMETERS`, forward mode is tried first for a series, and for a program of
# more operations than this.
_LONG_PROGRAM = 400
_FEW_PARAMETERS = 8


class DerivativeMode(NamedTuple):
    """How to get a gradient, and whether the Hessian is exact or from differences of gradients."""

    gradient: GradientMode
    exact_hessian: bool = False


MODES = tuple(
    DerivativeMode(gradient, exact)
    for gradient in get_args(GradientMode)
    for exact in (True, False)
)


def modes(summands: Sequence[Summand]) -> list[DerivativeMode]:
    """The modes to try, in order. Each copes with faults of the one before it.

    Differences replace second derivatives that are missing, NaN or wrong. Forward mode ignores
    a NaN in the branch that `where` discards, and handles `while_loop`. Differences of values
    need no derivative at all.
    """
    programs = [summand.density.program for summand in summands]
    has_few = programs[0].size <= _FEW_PARAMETERS
    forward, reverse = DerivativeMode("forward"), DerivativeMode("reverse")
    differences = DerivativeMode("differences")
    if has_few and any(summand.kind == "series" for summand in summands):
        # Forward mode keeps no record of each step, so the loop stays small and fast.
        return [DerivativeMode("forward", exact_hessian=True), forward, reverse, differences]
    if has_few and any(program.length > _LONG_PROGRAM for program in programs):
        # Its exact Hessian would take seconds to compile.
        return [forward, reverse, differences]
    return [DerivativeMode("reverse", exact_hessian=True), reverse, forward, differences]


def is_single(array: Array) -> bool:
    """Whether an array is float32, which only happens in `solve`."""
    return getattr(array, "dtype", None) == np.float32


def rounding(value: Array) -> Array:
    """The change in a total negative log-likelihood that rounding alone can cause."""
    return (5e-7 if is_single(value) else 1e-15) * (abs(value) + 1e3)


def nudged(point: Floats, share: float) -> Floats:
    """A point moved by up to a share of each coordinate, so that no 0 or tie hides a fault."""
    return point + share * (abs(point) + (point == 0)) * np.cos(np.arange(len(point)))


class Objective(ABC):
    """The total negative log-likelihoods of a batch of fits.

    Every argument and result has a leading axis of fits. Derivatives "in a basis" are those of
    `z -> value(point + basis @ z)` at 0.

    Attributes:
        logarithmic: Which coordinates are logarithms.
        mode: How it is differentiated.
        share: About what part of the whole likelihood it is. It is below 1 for a subsample.
    """

    logarithmic: Bools
    mode: DerivativeMode
    share: float = 1.0

    @abstractmethod
    def value(self, points: Floats) -> Floats:
        """The negative log-likelihood of each fit at its point."""

    @abstractmethod
    def value_and_grad(self, points: Floats, bases: Floats | None = None) -> tuple[Floats, Floats]:
        """The value and gradient: in the bases if there are any, else in the coordinates."""

    @abstractmethod
    def value_grad_hessian(self, points: Floats, bases: Floats) -> tuple[Floats, Floats, Floats]:
        """The value, and the gradient and Hessian in the bases."""

    @abstractmethod
    def only(self, fits: Ints) -> Self:
        """The objective of some of the fits, which may come in any order and with repeats."""

    @abstractmethod
    def compile(self) -> None:
        """From now on, take values and derivatives from compiled code."""

    def at(self, point: Floats) -> float:
        """The value at one point, for a batch of one."""
        return float(self.value(point[None])[0])


class Modified(Objective):
    """An objective made from another, whose derivative mode and compiled code it shares."""

    likelihood: Objective

    @property
    def logarithmic(self) -> Bools:  # type: ignore[override]
        return self.likelihood.logarithmic

    @property
    def mode(self) -> DerivativeMode:  # type: ignore[override]
        return self.likelihood.mode

    def compile(self) -> None:
        self.likelihood.compile()
