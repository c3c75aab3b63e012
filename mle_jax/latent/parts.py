"""Sharing a pass over blocks of rows among the cores, for both kinds of latent parameter."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import numpy as np

from mle_jax.runtime import cores, in_parallel
from mle_jax.tracing import precision

Part = TypeVar("Part")
T = TypeVar("T")


def over_parts(
    work: Callable[[Part], T], parts: Sequence[Part], in_threads: bool = True
) -> list[T]:
    """Each part's result, in order. Each core takes one run of neighbouring parts."""

    def of_run(run: Sequence[Part]) -> list[T]:
        with precision(), np.errstate(all="ignore"):
            return list(map(work, run))

    step = -(-len(parts) // cores()) if in_threads else len(parts)
    runs = [partial(of_run, parts[k : k + step]) for k in range(0, len(parts), step)]
    return [result for results in in_parallel(runs) for result in results]
