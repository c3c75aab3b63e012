"""Checks that a loaded recipe agrees with itself, and with the record of its fit.

Each function raises `ValueError` where it does not. This module imports formulaic, so import it
lazily.
"""

import itertools
import math
import re
from dataclasses import replace

import numpy as np

from mle_jax.data import WEIGHTS, drops_missing
from mle_jax.formula.encoding import stored_columns
from mle_jax.models.factors.absorbing import Effects
from mle_jax.models.families import responses
from mle_jax.models.families.base import simplest
from mle_jax.models.formula_model import FormulaModel
from mle_jax.models.keywords import allowed_columns
from mle_jax.results import Estimate

_SAME_NUMBER = 1e-6  # relative: a keyword in float32 is printed with its own few digits


def check(model: FormulaModel, effects: Effects, record: Estimate) -> None:
    """Raise `ValueError` unless the model and its effects are those that the record describes."""
    _require(simplest(model.family) == record.family, "the family")
    _check_keywords(model, record)
    _check_response(model, record)
    _check_parameters(model, record)
    matrices = {k: stored_columns.with_owners(m) for k, m in model.matrices.items()}
    if all(len(each.owners) == len(each.names) for each in matrices.values()):
        _require(
            replace(model, matrices=matrices).terms(record) == record.formula_terms, "the terms"
        )
    else:
        terms = (each for matrix in matrices.values() for each in matrix.pieces())
        pieces = [tuple(variable.name for variable in each) for each in terms if each]
        named = [term.pieces for term in record.formula_terms if term.pieces != ("Intercept",)]
        _require(pieces == named, "the terms")
    _require(model.absorbed == record.absorbed, "the absorbed factors")
    outcomes = len(model.response.levels) - 1 if _is_nominal(model) else 0
    _check_absorbed(effects, outcomes or 1)
    _check_random(model, outcomes, record)


def _check_keywords(model: FormulaModel, record: Estimate) -> None:
    family, roles = model.family, model.roles
    drops_missing(model.missing)
    _require({*family.required} <= roles.keys() <= {*allowed_columns(family)}, "a keyword")
    _require(all(isinstance(v, str | int | float | None) for v in roles.values()), "a keyword")
    _require(model.weights.keys() <= set(WEIGHTS), "the weights")
    _require(all(isinstance(v, str | None) for v in model.weights.values()), "the weights")
    # The first note ends with the keywords. A note that is worded otherwise is not compared.
    if not (record.notes and (note := record.notes[0]).startswith(f"{model.family.title}: ")):
        return
    for role in sorted(roles, key=lambda role: -note.rfind(f", {role}=")):
        note, separator, shown = note.rpartition(f", {role}=")
        _require(separator and _is_shown(roles[role], shown), f"the keyword {role}")
    # In the formula itself, a closing bracket follows every comma.
    _require(not re.search(r", [\w:]+=[^,)\]}`]*$", note), "the keywords")


def _is_shown(given: str | float | None, shown: str) -> bool:
    """Whether a keyword's stored value is the one that the fit's note prints."""
    if shown == ("an array" if given is None else str(given)):
        return True
    return isinstance(given, int | float) and math.isclose(
        given, float(shown), rel_tol=_SAME_NUMBER
    )


def _check_response(model: FormulaModel, record: Estimate) -> None:
    response, kind = model.response, model.family.kind
    stored_columns.StoredVariable(response)
    if response.levels is None:
        _require(not model.has_levels, "the levels of the response")
    else:
        count = len(response.levels)
        _require(
            kind != "number" and (model.has_levels or count == 2), "the levels of the response"
        )
    # The note names the levels in order. Only text and whole numbers print alike once stored.
    if response.levels is not None and not all(
        type(x) in (str, int, bool) for x in response.levels
    ):
        return
    for expected in responses.notes(kind, response):
        start = expected[: expected.index(" of " if kind != "binary" else " that ")]
        # A member of an Enum prints as <Color.RED: 'red'>, and is stored as its value.
        noted = [
            re.sub(r"<\w+\.\w+: ([^<>]*)>", r"\1", n) for n in record.notes if n.startswith(start)
        ]
        _require(not noted or expected in (*noted, *record.notes), "the response")


def _check_parameters(model: FormulaModel, record: Estimate) -> None:
    labels = model.labels() | model.random.labels()
    axes = {k: v if _is_nominal(model) and k == "coef" else [v] for k, v in labels.items()}
    shapes = {leaf: tuple(map(len, each)) for leaf, each in axes.items()}
    shapes = dict.fromkeys(model.family.linking.names[1:], ()) | shapes
    _require({k: np.shape(v) for k, v in record.template.items()} == shapes, "the parameters")
    for leaf, leaf_axes in axes.items():
        expected = [f"{leaf}[{','.join(each)}]" for each in itertools.product(*leaf_axes)]
        names = [record.names[k] for k in np.ravel(record.locate(leaf))]
        # `labels=` may have renamed the parameters, but would not give them each other's names.
        _require(names == expected or sorted(names) != sorted(expected), f"the order of {leaf}")


def _check_absorbed(effects: Effects, width: int) -> None:
    for (name, labels), *arrays in zip(
        effects.labels.items(), effects.values, effects.flat, strict=True
    ):
        for each in arrays:
            is_matrix = isinstance(each, np.ndarray) and each.dtype.kind in "if"
            _require(is_matrix and each.shape == (len(labels), width), f"the effects of {name}")


def _check_random(model: FormulaModel, outcomes: int, record: Estimate) -> None:
    terms = model.random
    _require(len(terms.outcomes) == outcomes * bool(terms), "the outcomes of the random terms")
    _require({*terms.owners} <= {*model.family.linking.matrices.values()}, "the random terms")
    pairs = zip(terms.owners, terms.matrices, strict=True)
    columns = itertools.count()
    expected = []
    for leaf, name in ((leaf, name) for leaf, matrix in pairs for name in matrix.names):
        if name != "Intercept" or not model.family.set_keys:
            expected += terms.effects_of(leaf, name, None if name == "Intercept" else next(columns))
    effects = [effect for factor in terms.factors for effect in factor.effects]
    # Compare them as text, since True is equal to 1 and indexes differently.
    _require(sorted(map(repr, effects)) == sorted(map(repr, expected)), "the random effects")
    _require(all(terms.blocks) and all(f.blocks for f in terms.factors), "the random effects")
    for matrix in terms.matrices:
        stored_columns.with_owners(matrix)
    for factor in terms.factors:
        _require(factor.labels.nlevels == len(factor.by), f"the levels of {factor.name}")
    # A fit that found no modes has no record of its factors.
    for factor, kept in zip(terms.factors, record.random, strict=True) if record.random else ():
        is_same = kept.name == factor.name and kept.columns == tuple(e.name for e in factor.effects)
        _require(is_same, f"the random effects of {factor.name}")
        _require(_are_same(tuple(factor.labels), kept.levels), f"the levels of {factor.name}")


def _are_same(label: object, key: object) -> bool:
    """Compare a label with the record's, which is text if a file has no key of that type."""
    if isinstance(label, tuple):
        return isinstance(key, tuple) and len(key) == len(label) and all(map(_are_same, label, key))
    return label == key if isinstance(label, str | int | float) else str(label) == key


def _is_nominal(model: FormulaModel) -> bool:
    return model.family.kind == "nominal"


def _require(holds: object, what: str) -> None:
    if not holds:
        raise ValueError(f"it disagrees with the fit about {what}")
