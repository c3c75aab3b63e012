"""Some examples of a term, for a few passes near its maximum that are seldom worth compiling."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from mle_jax.data import Rows
from mle_jax.results import Array, Floats, Ints
from mle_jax.runtime import score_powers

# Such a function takes weights and then arrays of their shape, in NumPy or JAX, and sums over the
# last axis.
OverRows: TypeAlias = Callable[..., Array]

# This is the step of a difference, in standard errors. The health probe has shown that the
# likelihood is smooth this far.
_STEP = 3e-3
# So many rows show a variance to a few percent, and fill one block of a CPU.
_MOST_ROWS = 2**13
# Scores cost as much as a Hessian, so a sample holds at most this many rows times parameters.
_MOST_SCORES = 2**15
# Even a wide model takes so many rows, which show a variance to about a tenth.
_FEWEST_ROWS = 2**11


@dataclass(frozen=True, eq=False)
class RowSample(ABC):
    """Examples that are independent of each other. Arrays have a leading axis of fits.

    Attributes:
        inflation: How many of this process's rows each one stands for.
    """

    inflation: float

    @abstractmethod
    def totals(self, over_rows: OverRows, fits: Ints, moves: Floats) -> Floats:
        """The sum of `over_rows(weights, *logs)`, with the log-densities after each move.

        `moves` has the axes (fits, moves, coordinates).
        """

    def score_powers(self, directions: Floats) -> Floats:
        """The sums of w s², w s⁴ and w² s⁴ for the scores s along each direction of each fit."""
        moves = np.concatenate([0 * directions[:, :1], _STEP * directions], axis=1)
        return self.totals(_powers_of_differences, np.arange(len(moves)), moves)


def sample_size(parameters: int) -> int:
    """The most rows that a sample takes."""
    return min(max(_MOST_SCORES >> (parameters - 1).bit_length(), _FEWEST_ROWS), _MOST_ROWS)


def as_bases(directions: Floats) -> list[Floats]:
    """The directions as columns of the square matrices that kernels take, padded with zeros."""
    *fits, count, size = directions.shape
    filled = np.concatenate([directions, np.zeros((*fits, -count % size, size))], axis=-2)
    return [filled[..., start : start + size, :].mT for start in range(0, count, size)]


def powers_of_rows(rows: Rows, scores: Floats) -> Floats:
    """The sums of `RowSample.score_powers`, from each row's scores."""
    return score_powers(rows.weights, np.ascontiguousarray(scores.T))


def _powers_of_differences(weights: Array, centre: Array, *moved: Array) -> Array:
    differences = centre.__array_namespace__().stack(moved, axis=-2) - centre[..., None, :]
    return score_powers(weights, differences / _STEP)
