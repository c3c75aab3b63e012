"""A model at known parameters: examples drawn from it, with their log-densities and scores."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from mle_jax.data import Dataset, Recipe, Rows, Table, checked_rows
from mle_jax.inference import Simulator, check_indices, finite_way
from mle_jax.inference.diagnosis.derivatives import right_way
from mle_jax.likelihood import Density, Likelihood, Placement, Way, ways
from mle_jax.optimize import widths
from mle_jax.parameters import Layout
from mle_jax.results import Floats, InputError, Ints, trees

_BLOCKS_A_BATCH = 4
_MOST_ROWS_A_BATCH = 2**16
# In standard deviations of one example's score.
_NUDGE = 1e-9


@dataclass(frozen=True, eq=False)
class Model:
    """A log-density, and a sampler that is meant to match it at `point`.

    Attributes:
        design: The positions in the covariates that examples are drawn for. One 0 without any.
        example_bytes: The memory that one example takes.
    """

    density: Density
    point: Floats
    sample: Callable[..., Any]
    simulator: Simulator
    covariates: Any
    design: Ints
    example_bytes: int
    placement: Placement

    @staticmethod
    def of(
        log_density: Callable[..., Any],
        sample: Callable[..., Any],
        params: Any,
        covariates: Any,
        devices: Any,
    ) -> "Model":
        layout, placement = Layout(params), Placement.of(devices)
        placement = placement if placement.has_float64 else Placement.of("cpu")
        covariates, design = _read(covariates)
        simulator = Simulator(sample, layout.tree(layout.start), covariates)
        example = simulator.draw(np.random.default_rng(0), design[:1])
        size = sum(8 * column.size for column in jax.tree.leaves(example))
        density = Density.trace(log_density, layout, Table.read(example, {}))
        return Model(density, layout.start, sample, simulator, covariates, design, size, placement)

    @property
    def layout(self) -> Layout:
        return self.density.layout

    def at(self, point: Floats) -> "Model":
        simulator = Simulator(self.sample, self.layout.tree(point), self.covariates)
        return replace(self, point=point, simulator=simulator)

    def rival(self, log_density: Callable[..., Any], params: Any) -> "Model":
        """Another density for the same draws."""
        example = self.simulator.draw(np.random.default_rng(0), self.design[:1])
        density = Density.trace(log_density, Layout(params), Table.read(example, {}))
        return replace(self, density=density, point=density.layout.start)

    def cycled(self, count: int) -> Ints:
        """The design's first rows, repeated if there are too few."""
        return self.design[np.arange(count) % len(self.design)]

    @cached_property
    def _block(self) -> int:
        row_bytes = self.density.program.row_bytes() + 8 * self.layout.size + self.example_bytes
        return self.placement.block_rows(_MOST_ROWS_A_BATCH * 8, row_bytes)

    @property
    def batch(self) -> int:
        """How many examples to hold at once."""
        return min(_BLOCKS_A_BATCH * self._block, _MOST_ROWS_A_BATCH)

    def sweep(self, rng: np.random.Generator) -> Iterator[Ints]:
        """Batches of positions that, together, hold each row of the design equally often."""
        positions = rng.permutation(np.tile(self.design, max(1, self.batch // len(self.design))))
        return iter(np.array_split(positions, -(-len(positions) // self.batch)))

    def rows(self, data: Any) -> Rows:
        try:
            return checked_rows(Table.read(data, {}), Recipe(self.density.fields, False))[0]
        except InputError as error:
            raise InputError(
                "The sampler must draw one whole example, with no NaN. Check that the parameters "
                f"are valid and the covariates complete. {str(error).partition('. ')[0]}."
            ) from None

    def on(self, rows: Rows) -> Likelihood:
        return Likelihood.of(self.density, Dataset.of(rows), self.placement, block_size=self._block)

    def draw(self, rng: np.random.Generator, positions: Ints) -> Likelihood:
        """The likelihood of one new example for each position in the covariates."""
        return self.on(self.rows(self.simulator.draw(rng, positions)))


def _read(covariates: Any) -> tuple[Any, Ints]:
    if covariates is None:
        return None, np.zeros(1, np.int64)
    table = Table.read(covariates, {})
    if not len(table):
        raise InputError("covariates has no rows.")
    design = np.arange(len(table))

    def numeric(_: Any, column: np.ndarray) -> np.ndarray | None:
        return column if column.dtype.kind in "fib" else None

    return trees.map_with_path(numeric, table.arrays(design)), design


def logs(likelihood: Likelihood, point: Floats) -> Floats:
    """Each row's log-density."""
    return _in_order(likelihood.per_row("rows", point))


def _in_order(blocks: Iterable[tuple[Rows, np.ndarray]]) -> Floats:
    ordered = sorted(blocks, key=lambda block: block[0].positions[0])
    return np.concatenate([found for _, found in ordered])


@dataclass(frozen=True, eq=False)
class Scorer:
    """A way to take each row's score that was found to be right.

    Attributes:
        lengths: A length along each coordinate, which sets the steps of any differences.
    """

    point: Floats
    way: Way
    lengths: Floats

    @staticmethod
    def of(likelihood: Likelihood, point: Floats) -> "Scorer":
        """From draws that all have a finite log-density."""
        check_indices(likelihood, point)
        trial = likelihood.by(
            next(w for w in ways(likelihood.density.program) if not w.exact_hessian)
        )
        way = right_way(trial.by(finite_way(trial, point[None], hessian=False)), point)
        plain = Scorer(point, way, widths(likelihood, point))

        # JAX's slope can be wrong exactly at a tie, as that of a logit written with abs is at 0.
        scores = plain(likelihood)
        spread = np.sqrt(np.mean(scores**2, axis=0))
        nudge = _NUDGE * np.cos(np.arange(len(point))) / np.where(spread > 0, spread, np.inf)
        nudged = replace(plain, point=point + nudge)
        change = np.mean(abs(nudged(likelihood) - scores), axis=0)
        return nudged if (change > 1e-3 * spread)[spread > 0].any() else plain

    @property
    def resolution(self) -> float:
        """The relative size below which a combination of scores is only their error."""
        return 1e-8 if self.way.mode == "differences" else 1e-13

    def __call__(self, likelihood: Likelihood) -> Floats:
        """The gradients in the free coordinates, with a row for each example."""
        likelihood = likelihood.by(self.way)
        scores = self._scores(likelihood)
        if not np.isfinite(scores).all():
            way = finite_way(likelihood, self.point[None], hessian=False)
            scores = self._scores(likelihood.by(way))
        return scores

    def _scores(self, likelihood: Likelihood) -> Floats:
        shares = likelihood.scores(self.point, np.diag(self.lengths), list)
        return _in_order(block for share in shares for block in share) / self.lengths
