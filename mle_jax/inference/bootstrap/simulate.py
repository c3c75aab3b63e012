"""Drawing examples from a user's sampler."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import numpy as np

from mle_jax.results import Array, InputError, trees
from mle_jax.runtime import Placement, compiled, in_parallel
from mle_jax.tracing import unjitted

# One seed draws at most so many examples, with at most so many bytes of covariates.
_DRAWS_A_SEED = 2**14
_BYTES_A_SEED = 2**24
_SEEDS_A_CALL_ON_ACCELERATOR = 8


def takes_a_row(sample: Callable[..., Any]) -> bool:
    """Whether a sampler is conditional: `sample(key, params, row)`."""
    try:
        inspect.signature(sample).bind(None, None)
    except TypeError:
        return True
    return False


class Simulator:
    """`sample(key, params)` or `sample(key, params, row)`, vmapped and compiled in float64.

    A conditional sampler returns the whole example. For a dict it may return only what it draws,
    and `drawn` then lists those keys.
    """

    def __init__(
        self, sample: Callable[..., Any], params: Any, covariates: Any, placement: Placement
    ) -> None:
        if not callable(sample):
            raise InputError("sample must be a function (key, params) that draws one example.")
        sample, self._params, self._covariates = unjitted(sample), params, covariates
        self.drawn: list[Any] | None = None
        row_bytes = sum(column[:1].nbytes for column in jax.tree.leaves(covariates))
        self._count = int(np.clip(_BYTES_A_SEED // max(row_bytes, 1), 16, _DRAWS_A_SEED))
        # The draws depend only on the seeds, so every device gives the same.
        self._seeds = _SEEDS_A_CALL_ON_ACCELERATOR if placement.accelerated else 1

        def one(key: Array, params: Any, row: Any) -> Any:
            if covariates is None:
                return sample(key, params)
            drawn = sample(key, params, row)
            if not (isinstance(row, Mapping) and isinstance(drawn, Mapping)):
                return drawn
            self.drawn = list(drawn)
            return {**row, **drawn}

        def many(seeds: Array, params: Any, rows: Any) -> Any:
            keys = jax.vmap(lambda seed: jax.random.split(jax.random.key(seed), self._count))(seeds)
            return jax.vmap(one, (0, None, 0))(keys.ravel(), params, rows)

        try:
            seeds = np.zeros(self._seeds, np.uint64)
            rows = self._rows(np.zeros(self._seeds * self._count, int))
            self._run = compiled(
                many, seeds, params, rows, users=sample, device=placement.devices[0]
            )
        except InputError:
            raise
        except (TypeError, LookupError, ValueError) as error:
            form = "sample(key, params)" if covariates is None else "sample(key, params, row)"
            raise InputError(
                f"{form} must draw one example with jax.random, shaped like one row of the data. "
                f"It failed with {type(error).__name__}: {error}"
            ) from error

    def draw(self, rng: np.random.Generator, rows: np.ndarray) -> Any:
        """Draw one example for each entry of `rows`, which are positions in any covariates."""
        seeds = rng.integers(2**63, size=-(-len(rows) // self._count)).astype(np.uint64)
        seeds = np.pad(seeds, (0, -len(seeds) % self._seeds)).reshape(-1, self._seeds)
        length = self._seeds * self._count

        def part(call: int) -> Any:
            chosen = rows[np.minimum(np.arange(length) + call * length, len(rows) - 1)]
            drawn = self._run(seeds[call], self._params, self._rows(chosen))
            return jax.tree.map(np.asarray, drawn)

        parts = in_parallel([partial(part, call) for call in range(len(seeds))])
        return jax.tree.map(lambda *arrays: np.concatenate(arrays)[: len(rows)], *parts)

    def _rows(self, chosen: np.ndarray) -> Any:
        return trees.map_with_path(lambda _, column: column[chosen], self._covariates)
