"""All that a formula model predicts from, as JSON values, and back. No code is run to read them."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mle_jax.formula.encoding.variables import Variable
from mle_jax.formula.evaluation import permitted
from mle_jax.formula.evaluation.expressions import Expression
from mle_jax.formula.evaluation.marked import Marked
from mle_jax.formula.evaluation.scope import Scope
from mle_jax.formula.matrices import Matrix
from mle_jax.formula.parsing.code import ParsedCode
from mle_jax.formula.plain_values import read, write
from mle_jax.models.factors.absorbing import Effects
from mle_jax.models.factors.random_terms import Effect, RandomFactor, RandomTerms
from mle_jax.models.families.registry import FAMILIES
from mle_jax.models.formula_model import FormulaModel
from mle_jax.results import listing

# From the stored form of a variable and its code, the scope that it gets.
Scoping = Callable[[Mapping[str, Any], ParsedCode], Scope]
_FACTS = {"is_ordered": bool, "is_repeatable": bool, "width": int, "spans_intercept": bool}
_NUMBER = re.compile(r"[0-9]{0,300}(\.[0-9]*)?")


def written(model: FormulaModel, effects: Effects | None) -> dict[str, Any]:
    random = model.random and {
        "factors": [
            {
                "by": list(f.by),
                "labels": _labels(f.labels),
                "blocks": [list(map(list, b)) for b in f.blocks],
            }
            for f in model.random.factors
        ],
        "matrices": list(map(_write_matrix, model.random.matrices)),
        "outcomes": list(model.random.outcomes),
    }
    absorbed = effects and [
        {"name": name, "labels": _labels(labels), "values": write(values), "flat": write(flat)}
        for (name, labels), values, flat in zip(
            effects.labels.items(), effects.values, effects.flat, strict=True
        )
    ]
    recipe = {
        "family": model.family.name,
        "response": _write_variable(model.response),
        "matrices": {key: _write_matrix(matrix) for key, matrix in model.matrices.items()},
        "keywords": {role: write(given) for role, given in model.roles.items()},
        "weights": dict(model.weights),
        "missing": model.missing,
        "random": random,
        "absorbed": absorbed or [],
    }
    return recipe | {"digest": _digest(recipe)}


def check_digest(stored: Any) -> None:
    """Notice any accidental change. Older files have no digest, and anyone can recompute one."""
    rest = {key: value for key, value in stored.items() if key != "digest"}
    if "digest" in stored and stored["digest"] != _digest(rest):
        raise ValueError("it has changed since it was saved")


def _digest(recipe: dict[str, Any]) -> str:
    # Another program may rewrite 1.0 as 1 or reorder the keys, and neither is a change.
    plain = json.loads(json.dumps(recipe), parse_int=float)
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()


def restored(stored: Any, scoping: Scoping) -> tuple[FormulaModel, Effects | None]:
    family, response = FAMILIES[stored["family"]], _read_variable(stored["response"], scoping)
    if stored["matrices"].keys() != set(family.matrices):
        raise ValueError("the matrices are not those of the family")
    matrices = {key: _read_matrix(stored["matrices"][key], scoping) for key in family.matrices}
    random = None
    if (terms := stored["random"]) is not None:
        factors = tuple(
            RandomFactor(
                _texts(each["by"]),
                _index(each["labels"], len(each["by"]) > 1),
                tuple(tuple(Effect(*effect) for effect in block) for block in each["blocks"]),
            )
            for each in terms["factors"]
        )
        recipes = tuple(_read_matrix(each, scoping) for each in terms["matrices"])
        random = RandomTerms(factors, recipes, _texts(terms["outcomes"]))
    labels = {each["name"]: _index(each["labels"]) for each in stored["absorbed"]}
    values, flat = ([read(each[key]) for each in stored["absorbed"]] for key in ("values", "flat"))
    roles = {role: read(given) for role, given in stored["keywords"].items()}
    as_dummies = bool(labels or family.for_data)
    model = FormulaModel(
        family,
        response,
        matrices,
        roles,
        stored["missing"],
        tuple(labels),
        as_dummies,
        random,
        dict(stored["weights"]),
    )
    return model, Effects(labels, values, flat, 0, 0, 0) if labels else None


def from_file(functions: Mapping[str, Any]) -> Scoping:
    """Give code only its constants, listed functions, and the `functions` that the user passed."""

    def scoping(stored: Mapping[str, Any], source: ParsedCode) -> Scope:
        values = {name: read(value) for name, value in stored["constants"].items()}
        own, from_numpy = _texts(stored["own"]), stored["from_numpy"]
        used = {*source.values, *(name for name, _ in source.calls)}
        used |= {source.aliases.get(name, name) for name in used}
        if not used >= {*values, *own, *from_numpy} or any("." in k for k in from_numpy):
            raise ValueError(f"{stored['code']!r} does not use the names that are stored with it")
        for alias, name in from_numpy.items():
            if name != "" and name not in permitted.IN_NUMPY:
                raise ValueError(f"{name!r} is not among the listed functions of NumPy")
            values[alias] = getattr(np, name) if name else np
        roots = {*own, "np", *(alias for alias, name in from_numpy.items() if not name)}
        given = {
            k: v for k, v in functions.items() if k in own or k.partition(".")[0] in roots - {k}
        }
        # A function of the user's must not give way to a transform of the same name.
        lost = sorted({*own} - {name.partition(".")[0] for name in given})
        reason = permitted.explained(listing(lost))
        return Scope(values | given, dict.fromkeys(lost, reason), is_from_file=True)

    return scoping


def _write_matrix(matrix: Matrix) -> dict[str, Any]:
    return {
        "terms": [[[f.expr, f.eval_method.value] for f in term.factors] for term in matrix.terms],
        "variables": list(map(_write_variable, matrix.variables.values())),
        "names": list(matrix.names),
    }


def _read_matrix(stored: Any, scoping: Scoping) -> Matrix:
    from formulaic.parser.types import Factor, Term

    own = {each["code"]: _read_variable(each, scoping) for each in stored["variables"]}
    kinds = {code: "lookup" if v.expression.is_bare else "python" for code, v in own.items()}
    for term in stored["terms"]:
        for code, how in term:
            is_number = how == "literal" and _NUMBER.fullmatch(code) and (term[1:] or code == "1")
            if not (is_number or how == kinds.get(code, "")):
                raise ValueError(f"the term {code!r} is neither a variable nor a number")
    terms = [
        Term([Factor(code, eval_method=how) for code, how in term]) for term in stored["terms"]
    ]
    used = {code for term in stored["terms"] for code, how in term if how != "literal"}
    are_distinct = len(set(terms)) == len(terms) and len(own) == len(stored["variables"])
    if not (all(stored["terms"]) and are_distinct and own.keys() == used):
        raise ValueError("the terms do not match the variables")
    return Matrix(terms, own, _texts(stored["names"]))


def _write_variable(variable: Variable) -> dict[str, Any]:
    expression, constants, from_numpy, own = variable.expression, {}, {}, []
    for name, value in expression.scope.values.items():
        in_numpy = "" if value is np else getattr(value, "__name__", None)
        if value is np or (in_numpy in permitted.IN_NUMPY and value is getattr(np, in_numpy)):
            from_numpy[name] = in_numpy
        elif value is not Marked:
            try:
                constants[name] = write(value)
            except TypeError:
                own.append(name)
    return {
        "code": expression.code,
        "is_bare": expression.is_bare,
        "columns": list(expression.columns),
        "constants": constants,
        "from_numpy": from_numpy,
        "own": [*own, *expression.scope.lost],
        "state": write(expression.state),
        "levels": None if variable.levels is None else _labels(variable.levels),
        **{key: getattr(variable, key) for key in _FACTS},
    }


def _read_variable(stored: Any, scoping: Scoping) -> Variable:
    code, *columns = _texts([stored["code"], *_texts(stored["columns"])])
    if stored["is_bare"] is not (columns == [code]) or not 0 < len(columns) == len(set(columns)):
        raise ValueError(f"{code!r} does not match its columns")
    if any(type(stored[key]) is not kind for key, kind in _FACTS.items()) or stored["width"] < 0:
        raise ValueError(f"a fact about {code!r} is of the wrong kind")
    source = ParsedCode(code, {}, (code,)) if stored["is_bare"] else ParsedCode.parse(code)
    if not isinstance(state := read(stored["state"]), dict):
        raise ValueError(f"the state of {code!r} is no dict")
    scope = scoping(stored, source)
    expression = Expression(code, tuple(columns), source, scope, source.rekeyed(state))
    levels = None if stored["levels"] is None else _index(stored["levels"])
    return Variable(expression, levels, **{key: stored[key] for key in _FACTS})


def _labels(index: Any) -> list[Any]:
    return write(index.tolist())


def _index(stored: Any, is_multi: bool = False) -> Any:
    import pandas as pd

    labels = read(stored)
    if not isinstance(labels, list) or not 0 < len(labels) == len(set(labels)):
        raise ValueError("levels must be a list with none twice")
    if any(each is None or each != each for each in labels):
        raise ValueError("a level is missing")
    # pandas would make floats of the integers in a mixed list, which print differently.
    is_mixed = set(map(type, labels)) == {int, float}
    return pd.Index(labels, object if is_mixed else None, tupleize_cols=is_multi)


def _texts(stored: Any) -> tuple[str, ...]:
    if not (isinstance(stored, list) and all(isinstance(each, str) for each in stored)):
        raise ValueError(f"expected a list of text, found {stored!r:.60}")
    return tuple(stored)
