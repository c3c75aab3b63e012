"""A recipe is all that a formula model predicts from, as JSON values. Reading one runs no code."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import replace
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from mle_jax.formula.recipes import LEVELS, Scoping, from_file, matrix_codec, variable_codec
from mle_jax.models.factors.absorbing import Effects
from mle_jax.models.factors.random_terms import Effect, RandomFactor, RandomTerms
from mle_jax.models.formula_model import FormulaModel
from mle_jax.models.stored import families
from mle_jax.report.storage.codec import (
    AS_IS,
    TEXT,
    TEXTS,
    Codec,
    added,
    dict_of,
    expect,
    or_none,
    record,
    tuple_of,
)
from mle_jax.report.storage.values import VALUE

if TYPE_CHECKING:
    import pandas as pd


def written(model: FormulaModel, effects: Effects) -> dict[str, Any]:
    """The recipe of a model. It raises `TypeError` for levels that JSON cannot hold."""
    parts = zip(effects.labels.items(), effects.values, effects.flat, strict=True)
    absorbed = [
        SimpleNamespace(name=name, labels=labels, values=values, flat=flat)
        for (name, labels), values, flat in parts
    ]
    renamed = {**families.written(model.family), "keywords": model.roles, "absorbed": absorbed}
    recipe = _codec(from_file({})).write(
        SimpleNamespace(**vars(model) | renamed | {"random": model.random or None})
    )
    return recipe | {"digest": _digest(recipe)}


def restored(
    recipe: dict[str, Any], scoping: Scoping, functions: Mapping[str, Any]
) -> dict[str, Any]:
    """The fields `_model` and `_effects` of the fit that has this recipe."""
    stored = _codec(scoping).read(recipe)
    family = families.restored(stored, functions)
    keys, random = family.linking.matrices, stored.random or RandomTerms()
    expect(stored.matrices.keys() == keys.keys(), "the family's matrices", stored.matrices)
    labels = {each.name: each.labels for each in stored.absorbed}
    model = FormulaModel(
        family,
        stored.response,
        {key: stored.matrices[key] for key in keys},
        roles=stored.keywords,
        missing=stored.missing,
        absorbed=tuple(labels),
        as_dummies=bool(labels or family.set_keys),
        random=replace(random, owners=random.owners or ("coef",) * len(random.matrices)),
        weights=stored.weights,
    )
    values, flat = [f.values for f in stored.absorbed], [f.flat for f in stored.absorbed]
    return {"_model": model, "_effects": Effects(labels, values, flat)}


def check_digest(recipe: dict[str, Any]) -> None:
    """Notice any accidental change. Older files have no digest, and anyone can recompute one."""
    rest = {key: value for key, value in recipe.items() if key != "digest"}
    if "digest" in recipe and recipe["digest"] != _digest(rest):
        raise ValueError("it has changed since it was saved")


def _digest(recipe: dict[str, Any]) -> str:
    # Another program may rewrite 1.0 as 1 or reorder the keys, and neither is a change.
    plain = json.loads(json.dumps(recipe), parse_int=float)
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()


def _codec(scoping: Scoping) -> Codec:
    matrix = matrix_codec(scoping)
    blocks = tuple_of(tuple_of(Codec(list, Effect._make)))
    factor = record(_random_factor, by=TEXTS, labels=LEVELS, blocks=blocks)
    random = record(
        RandomTerms,
        factors=tuple_of(factor),
        matrices=tuple_of(matrix),
        outcomes=TEXTS,
        owners=added(TEXTS),
    )
    absorbed = record(SimpleNamespace, name=TEXT, labels=LEVELS, values=VALUE, flat=VALUE)
    return record(
        SimpleNamespace,
        **families.KEYS,
        response=variable_codec(scoping),
        matrices=dict_of(matrix),
        keywords=dict_of(VALUE),
        weights=dict_of(AS_IS),
        missing=AS_IS,
        random=or_none(random),
        absorbed=tuple_of(absorbed),
    )


def _random_factor(
    by: tuple[str, ...], labels: "pd.Index", blocks: tuple[tuple[Effect, ...], ...]
) -> RandomFactor:
    import pandas as pd

    # A list of tuples becomes an index with a level for each column.
    return RandomFactor(by, pd.Index(labels.tolist()) if len(by) > 1 else labels, blocks)
