"""Where a search ended, and what it found there."""

from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np

from mle_jax.likelihood import MODES, DerivativeMode, Likelihood
from mle_jax.parameters import Parameters
from mle_jax.results import Array, Floats

# In nats: a smaller change of the value counts as none, so the likelihood is level.
LEVEL = 1e-6
# In nats: maxima that differ by less count as one, so that swapped labels make no second maximum.
SAME_MAXIMUM = 1e-4


class Status(IntEnum):
    """What is true of one entry of the parameters. The diagnosis gives the first that applies."""

    REGULAR = 0
    # The likelihood has no maximum: it is infinite in a limit, or rises forever toward one.
    COLLAPSE = auto()
    BESIDE_COLLAPSE = auto()
    INFINITE_ROWS = auto()
    RUNAWAY = auto()
    # The maximum is irregular.
    EDGE = auto()
    SUPPORT = auto()
    FLAT = auto()
    KINK = auto()
    STEP = auto()
    # The search stopped short.
    LOST = auto()
    STALLED = auto()
    OUT_OF_STEPS = auto()
    OPTIMIZER_ENDED = auto()
    NO_START = auto()
    NO_ROWS = auto()
    # The result is that of the user's optimizer, unpolished. That is no problem, but has no errors.
    TRAINED = auto()
    # The likelihood still rose where its function lost all digits. Stored statuses are numbers, so
    # new ones come last.
    ROUNDING = auto()


class Solution(NamedTuple):
    """The end of a search, as a pytree of arrays. Those of a batch have a leading axis of fits.

    Attributes:
        point: The estimate, in free coordinates.
        value: The negative log-likelihood.
        basis: A square matrix whose outer product is the inverse Hessian of the regular
            coordinates. Its last columns are 0, one for each of the others. It is None for a
            fit that has too many coordinates.
        status: A `Status` for each entry.
        mode_number: The position in `MODES` of a derivative mode that can be trusted here.
    """

    point: Array
    value: Array
    basis: Array
    status: Array
    mode_number: Array

    @staticmethod
    def of(likelihood: Likelihood, point: Array, value: Array, basis: Array) -> "Solution":
        """The solution at a regular maximum."""
        xp, fits = point.__array_namespace__(), point.shape[:-1]
        status = xp.zeros((*fits, len(likelihood.parameters.names)), np.int8)
        return Solution(point, value, basis, status, xp.full(fits, MODES.index(likelihood.mode)))

    @staticmethod
    def unconverged(likelihood: Likelihood, point: Floats, value: Array, why: Status) -> "Solution":
        """A solution with no standard errors, whose free entries all have the status `why`."""
        solution = Solution.of(likelihood, point, value, np.zeros((*point.shape, point.shape[-1])))
        return solution._replace(status=solution.status + marks(likelihood.parameters, why))

    @property
    def mode(self) -> DerivativeMode:
        return MODES[self.mode_number]

    def has(self, *statuses: Status) -> Array:
        """Whether any entry has one of these statuses."""
        return np.isin(self.status, statuses).any(axis=-1)

    @property
    def is_regular(self) -> Array:
        return ~self.status.any(axis=-1)

    @property
    def stopped_short(self) -> Array:
        """Whether the search ended without reaching a maximum or showing that there is none."""
        return (self.status >= Status.LOST).any(axis=-1)

    @property
    def is_unbounded(self) -> Array:
        return self.has(Status.COLLAPSE, Status.INFINITE_ROWS)

    @property
    def converged(self) -> Array:
        """Whether the point is a maximum, which need not be regular."""
        return ~(self.stopped_short | self.is_unbounded | self.has(Status.RUNAWAY))

    @property
    def rank(self) -> int:
        """How many coordinates are regular."""
        return int(self.basis.any(axis=0).sum())

    def axes_holding(self, held: Array) -> Array:
        """Axes one standard error long that span the regular moves which keep `held` fixed."""
        basis = self.basis[:, : self.rank]
        moving = basis[held & basis.any(axis=1)]
        return ~held[:, None] * (basis @ np.linalg.qr(moving.T, "complete")[0][:, len(moving) :])


def marks(parameters: Parameters, status: Status) -> Array:
    """An array that gives `status` to every entry that is not fixed."""
    return np.where(parameters.floor < parameters.ceiling, status, 0).astype(np.int8)
