"""Numbers that depend on the parameters: entries themselves, and users' functions of them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mle_jax.linalg import HESSIAN_UP_TO
from mle_jax.results import Array, Estimate, Floats, InputError, Ints, trees
from mle_jax.runtime import compiled
from mle_jax.tracing import entrywise, unjitted

_NUMBERS_A_CALL = 2**24


@dataclass(frozen=True, eq=False)
class Quantities:
    """A vector function of the flat entries.

    Attributes:
        values: A function from an array (points, entries) to one of (points, quantities).
        gradients: A function from that array to one of (points, quantities, entries).
        floor: The lowest that each quantity can be.
        ceiling: The highest that each quantity can be.
    """

    values: Callable[[Floats], Floats]
    gradients: Callable[[Floats], Floats]
    floor: Floats
    ceiling: Floats

    @staticmethod
    def entries(estimate: Estimate, positions: Ints) -> "Quantities":
        """Return the entries at some positions, as quantities."""
        picks = np.equal.outer(positions, np.arange(len(estimate.values))).astype(np.float64)
        # A limit that no profile will reach would only cost digits on a log scale.
        far = np.where(estimate.errors > 0, 1e7 * estimate.errors, np.inf)
        floor = np.where(estimate.values - estimate.floor > far, -np.inf, estimate.floor)
        ceiling = np.where(estimate.ceiling - estimate.values > far, np.inf, estimate.ceiling)
        return Quantities(
            lambda values: values[:, positions],
            lambda values: np.broadcast_to(picks, (len(values), *picks.shape)),
            floor[positions],
            ceiling[positions],
        )

    @staticmethod
    def joined(parts: list["Quantities"]) -> "Quantities":
        return Quantities(
            lambda values: np.concatenate([part.values(values) for part in parts], axis=1),
            lambda values: np.concatenate([part.gradients(values) for part in parts], axis=1),
            np.concatenate([part.floor for part in parts]),
            np.concatenate([part.ceiling for part in parts]),
        )

    def stretched(self, factors: Floats) -> "Quantities":
        """Return the same quantities, as functions of the entries times `factors`."""
        return replace(
            self,
            values=lambda values: self.values(values * factors),
            gradients=lambda values: self.gradients(values * factors) * factors,
        )

    @staticmethod
    def derived(
        template: Any, at: Floats, function: Callable[[Any], Any]
    ) -> tuple["Quantities", Any]:
        """Return the numbers that a function of the parameters gives, and a tree like them."""
        function, templates = unjitted(function), []

        def flat(values: Array) -> tuple[Array, Array]:
            result = function(trees.unravel(template, values))
            templates.append(trees.map_with_path(lambda _, leaf: np.zeros(np.shape(leaf)), result))
            entries = trees.ravel(result, jnp).astype(float)
            return entries, entries

        try:
            # Forward mode handles more functions, but takes a direction for each parameter.
            jacobian = jax.jacfwd if len(at) <= HESSIAN_UP_TO else jax.jacrev
            both = compiled(jacobian(flat, has_aux=True), at, users=function)
        except (TypeError, LookupError, ValueError, NotImplementedError) as error:
            raise InputError(
                "The function must take the parameters, shaped like init, and compute numbers from "
                f"them with jax.numpy. It failed with {type(error).__name__}: {error}"
            ) from error

        # The values and the gradients are usually asked for at one point in turn.
        at_point = lru_cache(1)(lambda point: both(np.frombuffer(point).copy()))

        def part(index: int) -> Callable[[Floats], Floats]:
            return lambda points: np.array(
                [at_point(np.asarray(p, float).tobytes())[index] for p in points]
            )

        unlimited = np.full(len(trees.ravel(templates[0])), np.inf)
        return Quantities(part(1), part(0), -unlimited, unlimited), templates[0]


def each_at_its_own_point(
    template: Any, at: Floats, function: Callable[[Any], Any], count: int
) -> Callable[[Floats, Ints], Floats]:
    """Return `(points, positions) -> values`, which gives one entry of the result at each point.

    The result of `function` has `count` entries.
    """
    function = unjitted(function)
    size = max(16, min(16 * count, _NUMBERS_A_CALL // max(count, len(at))))
    one = entrywise(lambda x: trees.ravel(function(trees.unravel(template, x)), jnp).astype(float))
    run = compiled(
        jax.vmap(one), np.zeros((size, len(at))), np.zeros(size, np.int32), users=function
    )

    def entries(points: Floats, positions: Ints) -> Floats:
        calls = np.minimum(np.arange(-(-len(points) // size) * size), len(points) - 1)
        values = [run(points[c], positions[c].astype(np.int32)) for c in calls.reshape(-1, size)]
        return np.concatenate(values)[: len(points)]

    return entries
