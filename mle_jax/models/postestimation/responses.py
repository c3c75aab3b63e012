"""How the responses of a formula model arise, as a sampler like those that users write."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from mle_jax.inference import Sampler
from mle_jax.models.families.base import SHARE, TIME, Family
from mle_jax.models.families.distribution import completed
from mle_jax.models.families.linking import Tree
from mle_jax.models.formula_model import FormulaModel
from mle_jax.results import Array

# The key of a row's time of censoring, in the design of a plan.
CENSOR = "censoring time"


@dataclass(frozen=True)
class Response:
    """Draws the response of one row from its values, beyond any entry."""

    family: Family

    @staticmethod
    def of(family: Family, params: Tree, data: Tree) -> "Response":
        """The family's draw, with quadrature for whatever these rows need and it lacks."""
        for need in ("survival", "quantile") if "entry" in data else ("sample",):
            family = completed(family, need, params, data)
        return Response(family)

    def __call__(self, key: Array, at: Tree) -> Array:
        family = self.family
        if at.get("entry") is None:
            assert family.sample is not None
            return family.sample(key, at)
        assert family.survival is not None and family.quantile is not None
        left = family.survival.value(at | {TIME: at["entry"]})
        share = jnp.clip(1 - left * jax.random.uniform(key), 1e-16, 1 - 1e-16)
        return jnp.maximum(family.quantile.value(at | {SHARE: share}), at["entry"])


def sampler_of(model: FormulaModel, params: Tree, data: Tree) -> Sampler:
    """The sampler of a row or a set, given any random effects, for rows like those in `data`."""
    response = Response.of(model.family, params, data)

    def of_rows(key: Array, params: Tree, rows: Tree, mask: Array | None = None) -> Tree:
        at = model.family.linking.at(params, rows if mask is None else rows | {"mask": mask})
        drawn = jnp.asarray(response(key, at), float)
        if CENSOR not in rows:
            return {"y": drawn}
        return {"y": jnp.minimum(drawn, rows[CENSOR]), "event": 1.0 * (drawn < rows[CENSOR])}

    def with_effects(key: Array, params: Tree, effects: Any, rows: Tree, *mask: Array) -> Tree:
        shifted = model.random.shifted(partial(of_rows, key))
        return shifted(params, (rows, list(effects.values())), *mask)

    return with_effects if model.random.factors else of_rows
