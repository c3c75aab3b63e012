"""Drawing examples from a user's sampler."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias

import jax
import numpy as np

from mle_jax.results import Array, Floats, InputError, trees
from mle_jax.runtime import Placement, compiled, in_parallel
from mle_jax.tracing import unjitted

# A user's function that draws one example: `sample(key, params)` or `sample(key, params, row)`.
Sampler: TypeAlias = Callable[..., Any]

# One seed draws at most so many examples, with at most so many bytes of covariates.
_DRAWS_A_SEED = 2**14
_BYTES_A_SEED = 2**24
_SEEDS_A_CALL_ON_ACCELERATOR = 8


def with_drawn(given: Any, drawn: Any) -> Any:
    """What a sampler drew, with the columns of a dict that it left as they were."""
    return (
        {**given, **drawn} if isinstance(given, Mapping) and isinstance(drawn, Mapping) else drawn
    )


@contextmanager
def calling(form: str) -> Iterator[None]:
    """Say how a sampler is called, if it fails."""
    try:
        yield
    except InputError:
        raise
    except (TypeError, LookupError, ValueError) as error:
        raise InputError(
            f"{form} must draw one example with jax.random, shaped like one row of the data. "
            f"It failed with {type(error).__name__}: {error}"
        ) from error


class Simulator:
    """`sample(key, params)` or `sample(key, params, row)`, vmapped and compiled in float64.

    A conditional sampler returns the whole example. For a dict it may return only what it draws.
    With a `width`, it takes a vector of so many random effects as a last argument.
    """

    def __init__(
        self, sample: Sampler, params: Any, covariates: Any, placement: Placement, width: int = 0
    ) -> None:
        if not callable(sample):
            raise InputError("sample must be a function (key, params) that draws one example.")
        sample, self._params, self._covariates = unjitted(sample), params, covariates
        row_bytes = sum(column[:1].nbytes for column in jax.tree.leaves(covariates))
        self._count = int(np.clip(_BYTES_A_SEED // max(row_bytes, 1), 16, _DRAWS_A_SEED))
        # The draws depend only on the seeds, so every device gives the same.
        self._seeds = _SEEDS_A_CALL_ON_ACCELERATOR if placement.accelerated else 1

        def one(key: Array, params: Any, row: Any, effects: Array | None) -> Any:
            given = [each for each in (row, effects) if each is not None]
            return with_drawn(row, sample(key, params, *given))

        def many(seeds: Array, params: Any, rows: Any, effects: Array | None) -> Any:
            keys = jax.vmap(lambda seed: jax.random.split(jax.random.key(seed), self._count))(seeds)
            return jax.vmap(one, (0, None, 0, 0))(keys.ravel(), params, rows, effects)

        with calling("sample(key, params)" if covariates is None else "sample(key, params, row)"):
            seeds, length = np.zeros(self._seeds, np.uint64), self._seeds * self._count
            given = self._rows(np.zeros(length, int)), np.zeros((length, width)) if width else None
            device = placement.devices[0]
            self._run = compiled(many, seeds, params, *given, users=sample, device=device)

    def draw(
        self, rng: np.random.Generator, rows: np.ndarray, effects: Floats | None = None
    ) -> Any:
        """Draw one example for each entry of `rows`, which are positions in any covariates."""
        seeds = rng.integers(2**63, size=max(1, -(-len(rows) // self._count))).astype(np.uint64)
        seeds = np.pad(seeds, (0, -len(seeds) % self._seeds)).reshape(-1, self._seeds)
        length = self._seeds * self._count

        def of_call(array: Any, call: int) -> Any:
            part = array[call * length :][:length]
            return part if len(part) == length else np.resize(part, (length, *part.shape[1:]))

        def part(call: int) -> Any:
            given = (
                self._rows(of_call(rows, call)),
                None if effects is None else of_call(effects, call),
            )
            return jax.tree.map(np.asarray, self._run(seeds[call], self._params, *given))

        parts = in_parallel([partial(part, call) for call in range(len(seeds))])
        return jax.tree.map(lambda *arrays: np.concatenate(arrays)[: len(rows)], *parts)

    def _rows(self, chosen: np.ndarray) -> Any:
        return trees.map_with_path(lambda _, column: column[chosen], self._covariates)
