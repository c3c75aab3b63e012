"""The formula of each parameter, from the main formula and `formulas=`."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from mle_jax.data import Frame
from mle_jax.formula.matrices import Formula
from mle_jax.models.families.base import Family, check_parameters
from mle_jax.results import InputError


def parsed_formulas(
    family: Family, formula: str, formulas: Any, frame: Frame, roles: Collection[Any]
) -> dict[str, Formula]:
    """Each formula by the leaf of its coefficients. Only that of "coef" has the response."""
    main, formulas = Formula.parse(formula, frame, roles), {} if formulas is None else formulas
    leaves = ["coef", *filter(None, [family.second_part])]
    if main.response is None:
        raise InputError("The formula needs a response, as in 'y ~ x'.")
    if len(main.parts) > len(leaves):
        raise InputError(
            f"The formula has {len(main.parts)} parts between |, and this model takes "
            f"{len(leaves)}. {_fixed_effects(main, len(leaves))} A random term needs brackets, as "
            "in 'y ~ x + (1 | g)'."
        )
    if not isinstance(formulas, Mapping):
        raise InputError(
            f'formulas must be a dict such as {{"sigma": "~ z"}}; got {formulas!r:.60}.'
        )
    check_parameters(family, "formulas", formulas, list(family.linking.names[1:]))
    parsed = {leaf: main.part(number) for number, leaf in enumerate(leaves)}
    for name, text in formulas.items():
        if name in leaves[: len(main.parts)]:
            raise InputError(f"{name} has a formula after |, and another in formulas. Give one.")
        # A formula may repeat its parameter's name on the left.
        text = re.sub(rf"^\s*{name}\s*(?=~)", "", text) if isinstance(text, str) else text
        parsed[name] = Formula.parse(text, frame, [*roles, *main.response.columns])
        if parsed[name].response or parsed[name].parts[1:]:
            raise InputError(f"The formula of {name} has only terms, as in '~ z'; got {text!r}.")
    return {leaf: parsed[leaf] for leaf in ("coef", *family.linking.names[1:]) if leaf in parsed}


def _fixed_effects(formula: Formula, count: int) -> str:
    """Say how to fit the factors that fixest would find after the first `count` parts."""
    pieces = [f.expr for term in formula.parts[count] for f in term.factors]
    read = (formula.expressions[code].columns for code in pieces if code in formula.expressions)
    names = list(dict.fromkeys(name for columns in read for name in columns)) or ["firm"]
    # `absorb` needs a term beside it.
    if not any(term.degree for term in formula.parts[0]):
        terms = (f"C({name})" if name.isidentifier() else f"C(`{name}`)" for name in names)
        return f"For fixed effects, add {' + '.join(terms)} to the first part instead."
    return f"For fixed effects, pass absorb={names if names[1:] else names[0]!r} instead."
