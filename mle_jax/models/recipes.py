"""All that a formula model predicts from, as JSON values, and back. No code is run to read them."""

from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from mle_jax.models import permitted
from mle_jax.models.absorbing import Effects
from mle_jax.models.code import ParsedCode
from mle_jax.models.expressions import Expression
from mle_jax.models.families import FAMILIES
from mle_jax.models.formulas import Matrix
from mle_jax.models.marked import Marked
from mle_jax.models.model import FormulaModel
from mle_jax.models.plain_values import read, write
from mle_jax.models.random_terms import Effect, RandomFactor, RandomTerms
from mle_jax.models.scope import Scope
from mle_jax.models.variables import Variable
from mle_jax.results import listing

# From the stored form of a variable and its code, the scope that it gets.
Scoping = Callable[[Mapping[str, Any], ParsedCode], Scope]
_FACTS = "is_ordered", "is_repeatable", "width", "spans_intercept"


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
    return {
        "family": model.family.name,
        "response": _write_variable(model.response),
        "matrices": {key: _write_matrix(matrix) for key, matrix in model.matrices.items()},
        "keywords": {role: write(given) for role, given in model.roles.items()},
        "weights": dict(model.weights),
        "missing": model.missing,
        "random": random,
        "absorbed": absorbed or [],
    }


def restored(stored: Any, scoping: Scoping) -> tuple[FormulaModel, Effects | None]:
    family, response = FAMILIES[stored["family"]], _read_variable(stored["response"], scoping)
    matrices = {key: _read_matrix(stored["matrices"][key], scoping) for key in family.matrices}
    random = None
    if terms := stored["random"]:
        factors = tuple(
            RandomFactor(
                tuple(each["by"]),
                _index(each["labels"], len(each["by"]) > 1),
                tuple(tuple(Effect(*effect) for effect in block) for block in each["blocks"]),
            )
            for each in terms["factors"]
        )
        recipes = tuple(_read_matrix(each, scoping) for each in terms["matrices"])
        random = RandomTerms(factors, recipes, tuple(terms["outcomes"]))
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
    """Code may use only what is permitted, and the `functions` that the user passed."""

    def scoping(stored: Mapping[str, Any], source: ParsedCode) -> Scope:
        values = {name: read(value) for name, value in stored["constants"].items()}
        if stored["is_bare"]:
            return Scope(values)
        given = {name: functions[name] for name in functions if name.split(".")[0] in stored["own"]}
        for alias, name in stored["from_numpy"].items():
            names = permitted.IN_NUMPY & {name} if name else permitted.IN_NUMPY
            given |= {alias if name else f"{alias}.{each}": getattr(np, each) for each in names}
        lost = permitted.refused(source, [*stored["columns"], *values], given)
        # A function of the user's must not give way to a transform of the same name.
        lost = lost or sorted({*stored["own"]} - {key.split(".")[0] for key in given})
        remedy = (
            f"it needs {listing(lost)}. A loaded formula runs only a fixed list of operators and "
            "transforms. Pass your own functions, as in mle.load(path, functions={'f': f}). "
            "For any other code, make the term a column of the frame, and fit again."
        )
        return Scope(values | _nested(given), dict.fromkeys(lost, remedy))

    return scoping


def _nested(named: Mapping[str, Any]) -> dict[str, Any]:
    """A dotted name becomes an attribute of an object that has no others."""
    found = {name: value for name, value in named.items() if "." not in name}
    for owner in {name.split(".")[0] for name in named} - found.keys():
        own = {k.split(".", 1)[1]: v for k, v in named.items() if k.startswith(f"{owner}.")}
        found[owner] = SimpleNamespace(**_nested(own))
    return found


def _write_matrix(matrix: Matrix) -> dict[str, Any]:
    return {
        "terms": [[[f.expr, f.eval_method.value] for f in term.factors] for term in matrix.terms],
        "variables": list(map(_write_variable, matrix.variables.values())),
        "names": list(matrix.names),
    }


def _read_matrix(stored: Any, scoping: Scoping) -> Matrix:
    from formulaic.parser.types import Factor, Term

    own = {each["code"]: _read_variable(each, scoping) for each in stored["variables"]}
    for code, how in (piece for term in stored["terms"] for piece in term):
        # formulaic would evaluate any other.
        if (how == "literal") == (code in own) or (
            how == "literal" and not np.isfinite(float(code))
        ):
            raise ValueError(f"the term {code!r} is neither a variable nor a number")
    terms = [
        Term([Factor(code, eval_method=how) for code, how in term]) for term in stored["terms"]
    ]
    return Matrix(terms, own, tuple(stored["names"]))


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
    code, columns = stored["code"], tuple(stored["columns"])
    if stored["is_bare"] != (columns == (code,)):
        raise ValueError(f"{code!r} does not match its columns")
    source = ParsedCode(code, {}, (code,)) if stored["is_bare"] else ParsedCode.parse(code)
    expression = Expression(code, columns, source, scoping(stored, source), read(stored["state"]))
    levels = None if stored["levels"] is None else _index(stored["levels"])
    return Variable(expression, levels, **{key: stored[key] for key in _FACTS})


def _labels(index: Any) -> list[Any]:
    return write(index.tolist())


def _index(stored: Any, is_multi: bool = False) -> Any:
    import pandas as pd

    return pd.Index(read(stored), tupleize_cols=is_multi)
