"""What each kind of model accepts as its response, and what it says about the levels."""

from typing import Any

import numpy as np

from mle_jax.data import FormulaRows, Frame, absent, is_number, name_rows
from mle_jax.formula.encoding.text import MOST_LEVELS
from mle_jax.formula.encoding.variables import Variable
from mle_jax.formula.evaluation.expressions import Expression
from mle_jax.models.families.base import Kind
from mle_jax.results import Floats, InputError, listing


def learn(kind: Kind, expression: Expression, rows: FormulaRows) -> Variable:
    """Learn the response from these rows, and refuse levels that this kind of model cannot take."""
    if _may_be_infinite(expression, rows):
        return Variable(expression, None)
    response, _ = Variable.learn(expression, rows, as_levels=kind in ("nominal", "ordinal"))
    if response.levels is None:
        return response
    name, count = response.name, len(response.levels)
    has = f"{name} has {count:,} level{'s' * (count != 1)} ({listing(map(repr, response.levels))})"
    if kind == "number":
        raise InputError(f"{has}, and this model needs numbers. Convert it.")
    if kind == "binary" and count != 2:
        raise InputError(
            f"{has}, and this model needs two. Choose one to model, as in "
            f"I({name} == {response.levels.tolist()[-1]!r}), or see mle.models.multinomial."
        )
    if not 2 <= count <= MOST_LEVELS:
        raise InputError(f"{has}, and this model needs from 2 to {MOST_LEVELS}.")
    if kind == "ordinal" and not response.is_ordered:
        raise InputError(
            f"{has} in no stated order. List them from lowest to highest, as in "
            f"C({expression.columns[0]}, levels=[...]), or use an ordered categorical."
        )
    return response


def values(response: Variable, rows: FormulaRows) -> Floats:
    """The response as a number in each row."""
    if _may_be_infinite(response.expression, rows):
        return np.array(rows.columns[response.name], float)
    return np.array(response.values(rows))


def _may_be_infinite(expression: Expression, rows: FormulaRows) -> bool:
    """Whether it is a column of lower ends, which are -inf in left-censored rows."""
    return "upper" in rows.roles and expression.is_bare and is_number(rows.columns[expression.code])


def notes(kind: Kind, response: Variable) -> list[str]:
    """The summary's sentence on which levels are modelled, if the response has levels."""
    name = response.name
    levels = [0, 1] if response.levels is None else list(map(repr, response.levels))
    return {
        "number": [],
        "binary": [f"Models the probability that {name} is {levels[1]}, against {levels[0]}."],
        "nominal": [f"Models the log-odds of each level of {name} against {levels[0]}."],
        "ordinal": [f"The order of {name} is {' < '.join(map(str, levels))}."],
    }[kind]


def check_intervals(frame: Frame, response: Expression, upper: Any) -> None:
    """Refuse an interval with one end missing, as R writes it. Dropping it would bias the fit."""
    lacks_low = np.any([absent(name, frame.column(name)) for name in response.columns], axis=0)
    if len(rows := np.flatnonzero(lacks_low != absent("upper", frame.beside("upper", upper)))):
        raise InputError(
            f"One end of the interval is missing in {name_rows(rows)}. A right-censored time has "
            "an upper of np.inf, and a left-censored one a response of 0, or -np.inf on a line."
        )
