"""A model at known parameters: examples drawn from it, and their log-densities."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from mle_jax.data import Data, InputTable, Rows, Schema, checked_rows
from mle_jax.inference import Sampler, Simulator, numeric
from mle_jax.likelihood import Likelihood, LogDensity, per_example
from mle_jax.parameters import Parameters
from mle_jax.results import Floats, InputError, Ints
from mle_jax.runtime import Placement
from mle_jax.tracing import Density

_BLOCKS_A_BATCH = 4
_MOST_ROWS_A_BATCH = 2**16


@dataclass(frozen=True, eq=False)
class SimulationModel:
    """A log-density, and a sampler that is meant to match it at `point`.

    Attributes:
        point: The true parameters, in free coordinates.
        design: The positions of the covariates' rows. Without covariates it holds a single 0.
        example_bytes: The memory that one example takes.
    """

    density: Density
    point: Floats
    sample: Sampler
    simulator: Simulator
    covariates: Any
    design: Ints
    example_bytes: int
    placement: Placement

    @staticmethod
    def of(
        log_density: LogDensity,
        sample: Sampler,
        parameters: Parameters,
        covariates: Any,
        devices: Any,
    ) -> "SimulationModel":
        # The first draws show which scores are only rounding, so they must round as the rest do.
        placement = replace(Placement.of(devices).with_float64(), compiles=True)
        covariates, design = _read(covariates)
        simulator = Simulator(sample, parameters.tree(parameters.start), covariates, placement)
        example = simulator.draw(np.random.default_rng(0), design[:1])
        size = sum(8 * column.size for column in jax.tree.leaves(example))
        density = Density.trace(per_example(log_density), parameters, InputTable.read(example, {}))
        return SimulationModel(
            density, parameters.start, sample, simulator, covariates, design, size, placement
        )

    @property
    def parameters(self) -> Parameters:
        return self.density.parameters

    def at(self, point: Floats) -> "SimulationModel":
        """The same model with other true parameters."""
        params = self.parameters.tree(point)
        simulator = Simulator(self.sample, params, self.covariates, self.placement)
        return replace(self, point=point, simulator=simulator)

    def rival(self, log_density: LogDensity, params: Any) -> "SimulationModel":
        """A model that draws from this sampler, and evaluates another density."""
        example = self.simulator.draw(np.random.default_rng(0), self.design[:1])
        table = InputTable.read(example, {})
        density = Density.trace(per_example(log_density), Parameters(params), table)
        return replace(self, density=density, point=density.parameters.start)

    def __len__(self) -> int:
        return len(self.design)

    @cached_property
    def _block(self) -> int:
        """The number of rows that one call of a kernel takes."""
        row_bytes = self.density.program.row_bytes() + 8 * self.parameters.size + self.example_bytes
        return self.placement.block_rows(_MOST_ROWS_A_BATCH * 8, row_bytes)

    @property
    def batch(self) -> int:
        """How many examples to hold at once."""
        return min(_BLOCKS_A_BATCH * self._block, _MOST_ROWS_A_BATCH)

    def sweep(self, rng: np.random.Generator) -> Iterator[Ints]:
        """Batches of positions that, together, hold each row of the design equally often."""
        if len(self.design) == 1:
            return iter([self.design.repeat(self.batch)])
        positions = rng.permutation(np.tile(self.design, max(1, self.batch // len(self.design))))
        return iter(np.array_split(positions, -(-len(positions) // self.batch)))

    def rows(self, data: Any) -> Rows:
        """Check that drawn examples are complete, and return them as rows."""
        try:
            return checked_rows(InputTable.read(data, {}), Schema(self.density.fields, False))[0]
        except InputError as error:
            raise InputError(
                "The sampler must draw one whole example, with no NaN. Check that the parameters "
                f"are valid and the covariates complete. {str(error).partition('. ')[0]}."
            ) from None

    def on(self, rows: Rows) -> Likelihood:
        """The likelihood of some rows."""
        return Likelihood.of(self.density, Data.of(rows), self.placement, block_size=self._block)

    def draw(self, rng: np.random.Generator, positions: Ints) -> Likelihood:
        """The likelihood of one new example for each position in the covariates."""
        return self.on(self.rows(self.simulator.draw(rng, positions)))


def _read(covariates: Any) -> tuple[Any, Ints]:
    """The covariates as arrays, without those that are no numbers, and their rows' positions."""
    if covariates is None:
        return None, np.zeros(1, np.int64)
    table = InputTable.read(covariates, {})
    if not len(table):
        raise InputError("covariates has no rows.")
    design = np.arange(len(table))
    return numeric(table.arrays(design)), design
