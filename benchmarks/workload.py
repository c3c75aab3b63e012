"""What a row of the suite consists of."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mle_jax.results import Floats

OURS, RECIPE, FLOOR = "mle_jax", "plain-jax", "floor"


class Size(NamedTuple):
    """The rows in each data set, and how many data sets are fitted."""

    rows: int
    fits: int = 1


class Answer(NamedTuple):
    """What a contender found, in the order and on the scale of every other.

    Attributes:
        values: The estimates.
        errors: Their standard errors.
        passes: How often it went over the rows, if it says. A Hessian counts as one pass.
        replicates: For an answer that depends on the contender's own random draws, how many.
    """

    values: Floats
    errors: Floats
    passes: float | None = None
    replicates: int | None = None


Data: TypeAlias = dict[str, Any]
Call: TypeAlias = Callable[[], Answer | None]
# A contender imports and defines what it needs, untimed, and returns the call to time.
Contender: TypeAlias = Callable[[Data, Size], Call]


@dataclass(frozen=True)
class Workload:
    """One job, and everyone who does it.

    Attributes:
        title: Its description, in which `{rows}` and `{fits}` stand for the size.
        full: The size for the record.
        quick: A size that only shows that everything runs.
        simulate: Draws the data, with the response under "y".
        contenders: By name. Any but `OURS`, `RECIPE` and `FLOOR` is a peer.
        can_be_sorted: False where the order of the rows is part of the model.
    """

    title: str
    full: Size
    quick: Size
    simulate: Callable[[np.random.Generator, Size], Data]
    contenders: Mapping[str, Contender]
    can_be_sorted: bool = True

    def data(self, size: Size, is_sorted: bool, seed: int = 0) -> Data:
        """The same data in every process."""
        data = self.simulate(np.random.default_rng(seed), size)
        if not is_sorted:
            return data
        order = np.argsort(data["y"], kind="stable")
        return {name: column[order] for name, column in data.items()}
