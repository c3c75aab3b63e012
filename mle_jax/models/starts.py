"""The user's `init`, laid over a formula's own start."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mle_jax.models.families.base import COEFFICIENTS, Tree
from mle_jax.parameters import Constrained
from mle_jax.results import InputError, listing

# The parameters whose ranges the model itself keeps.
_RANGES = {"sd": (0.0, np.inf), "cor": (-1.0, 1.0)} | dict.fromkeys(
    COEFFICIENTS.values(), (-np.inf, np.inf)
)
# The share of a correlation that a start keeps, since a search may have reached ±1.
_INSIDE = 1 - 1e-6


def without_idle_constraints(init: Any) -> Any:
    """Drop any constraint to a parameter's whole range, such as `Interrupted.init` has."""
    if not isinstance(init, Mapping):
        return init

    def bare(name: str, leaf: Any) -> Any:
        if name in _RANGES and isinstance(leaf, Constrained) and leaf.spans(*_RANGES[name]):
            return leaf.value * _INSIDE if name == "cor" else leaf.value
        return leaf

    return {name: bare(name, leaf) for name, leaf in init.items()}


def overridden(start: Tree, init: Any) -> Tree:
    """The model's start, with the parameters that `init` names replaced."""
    if not isinstance(init, Mapping) or not init.keys() <= start.keys():
        raise InputError(f"init must be a dict with some of {listing(start)}; got {init!r:.80}.")
    return {**start, **init}
