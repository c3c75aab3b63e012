"""What a pass over indexed rows gives, on the CPU or on an accelerator."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax

from mle_jax.data import Rows, SparseDesign
from mle_jax.latents.profiled.layout import LevelLayout
from mle_jax.latents.rows import without_fields
from mle_jax.likelihood import RowCounter
from mle_jax.results import Floats, Ints
from mle_jax.runtime import Executables
from mle_jax.tracing import Density


class Derivatives(NamedTuple):
    """The derivatives of the loss, as `RowKernels.row_hessians` gives them for a block.

    Those of single rows stay where they were computed. `Passes.downloaded` makes one an array.

    Attributes:
        sums: The loss, then its gradient in the direct coordinates.
        each: Its gradient in each predictor of each row.
        in_direct: Its Hessian in the direct coordinates.
        in_each: The derivatives of `each`, along each predictor and direct coordinate.
    """

    sums: Floats
    each: Any
    in_direct: Any = None
    in_each: Any = None

    @property
    def loss(self) -> float:
        return self.sums[0]


class HessianSums(NamedTuple):
    """The parts of a Hessian. Its slots are each design's dense columns, then the direct ones.

    Attributes:
        corner: The Hessian in the slots.
        borders: For each factor, the Hessian between its levels and the slots.
        entries: The entries of each of the layout's pairs.
    """

    corner: Floats
    borders: list[Floats]
    entries: list[Floats]


@dataclass(frozen=True, eq=False)
class Passes(ABC):
    """The work on the rows of `IndexedRows`, whose attributes these are.

    Attributes:
        rows: The rows as the reduced program takes them. Their weights include the term's scale.
        executables: The kernels of the reduced program.
    """

    rows: Rows
    designs: list[SparseDesign]
    layout: LevelLayout
    owners: list[int]
    direct: Ints
    executables: Executables
    counter: RowCounter

    @abstractmethod
    def logs(self, point: Floats) -> Floats:
        """Each row's log-density."""

    @abstractmethod
    def loss(self, point: Floats) -> float:
        """The weighted sum of the negative log-densities."""

    @abstractmethod
    def level_logs(self, point: Floats, number: int) -> Floats:
        """The weighted log-densities by level of one factor, with -inf in place of NaN."""

    @abstractmethod
    def scores(self, point: Floats) -> Floats:
        """Each row's gradient of its log-density, as `RowKernels.row_scores` gives it."""

    @abstractmethod
    def derivatives(self, point: Floats, second: bool) -> Derivatives:
        """The loss and each row's derivatives, which include the second ones if `second`."""

    @abstractmethod
    def downloaded(self, by_row: Any) -> Floats:
        """The derivatives of single rows, as an array with the rows along its last axis."""

    @abstractmethod
    def gradient(self, at: Derivatives) -> Floats:
        """The part of the gradient that comes through the predictors."""

    @abstractmethod
    def hessian_sums(self, at: Derivatives) -> HessianSums:
        """The sums over the rows that make up the Hessian."""

    @abstractmethod
    def gram_along(self, at: Derivatives, directions: Floats) -> Floats:
        """The `gram` of each design times the directions, with 0 for `in_direct`."""

    @property
    def given(self) -> tuple[Rows, Density]:
        """The rows and their density without the predictors, which each pass fills in."""
        return without_fields(self.rows, self.executables.density, [0])

    def counted(self, kernel: str, device: jax.Device, calls: int) -> Callable[..., Any]:
        """A kernel for one pass, which this counts."""
        self.counter.rows += len(self.rows)
        return self.executables.get(kernel, "reverse", device, calls)
