"""Where a search ended, and what it found there."""

from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from mle_jax.likelihood import DerivativeMode
from mle_jax.parameters import Parameters
from mle_jax.results import Floats, Problem

Cause: TypeAlias = Literal["collapse", "runaway", "edge", "support", "flat", "kink"]


@dataclass(frozen=True, eq=False)
class Solution:
    """Where a search ended, in free coordinates, and what it found there.

    Attributes:
        value: The negative log-likelihood.
        basis: Columns whose outer product is the inverse Hessian of the regular coordinates.
        mode: A derivative mode that can be trusted here.
        causes: What lies behind the problems.
    """

    point: Floats
    value: float
    basis: Floats | None
    mode: DerivativeMode
    problems: tuple[Problem, ...] = ()
    causes: tuple[Cause, ...] = ()

    @property
    def is_unbounded(self) -> bool:
        """Whether the likelihood is infinite in the limit that the point is near."""
        return "collapse" in self.causes

    @property
    def square_basis(self) -> Floats:
        """The basis with zero columns at the end, as the kernels take it."""
        assert self.basis is not None
        return np.pad(self.basis, [(0, 0), (0, len(self.point) - self.basis.shape[1])])

    def flipped(self, signs: Floats) -> "Solution":
        assert self.basis is not None
        return replace(self, point=signs * self.point, basis=signs[:, None] * self.basis)

    @property
    def converged(self) -> bool:
        return not any(p.kind in ("not_converged", "no_maximum") for p in self.problems)


def unconverged(
    parameters: Parameters, point: Floats, value: float, mode: DerivativeMode, advice: str
) -> Solution:
    names = tuple(np.array(parameters.names)[parameters.floor < parameters.ceiling].tolist())
    message = f"The search stopped short of a maximum, so these are not estimates. {advice}"
    return Solution(
        point, value, np.zeros((len(point), 0)), mode, (Problem("not_converged", names, message),)
    )
