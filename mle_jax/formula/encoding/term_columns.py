"""The columns of a formula's terms, as formulaic would code and name them.

The columns are built here, so that those of many levels stay codes. This module imports formulaic,
so import it lazily.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import TreatmentContrasts, encode_contrasts
from formulaic.utils.cast import as_columns

from mle_jax.data import Factor, SparseDesign
from mle_jax.formula.evaluation.marked import Marked
from mle_jax.results import Ints

# With fewer columns than this, dummies are faster than codes.
FEWEST_CODED = 16


class Encoded(NamedTuple):
    """One variable's columns.

    Attributes:
        names: The name of each column.
        columns: An array for each, unless the variable has `codes`.
        codes: Each row's level, and each level's column or -1 if it has none.
    """

    names: list[str]
    columns: Any = ()
    codes: tuple[Ints, Ints] | None = None


def of_numbers(name: str, value: Any, is_reduced: bool) -> Encoded:
    """Encode an array of numbers, or the several columns of a basis."""
    if not isinstance(columns := as_columns(value), dict):
        return Encoded([name], [columns])
    keys = [key for key in columns if not str(key).startswith("__")][is_reduced:]
    return Encoded(
        [f"{name}[{key}]" for key in keys], [np.asarray(columns[k], float) for k in keys]
    )


def is_treatment(contrasts: Any) -> bool:
    """Whether these contrasts are dummies beside a reference level, as by default."""
    is_class = contrasts is None or contrasts is TreatmentContrasts
    return is_class or isinstance(contrasts, TreatmentContrasts)


def of_levels(name: str, codes: Ints, levels: pd.Index, mark: Marked, is_reduced: bool) -> Encoded:
    """Encode categories by their contrasts. Treatment contrasts stay codes."""
    contrasts, listed = mark.contrasts, list(levels)
    if is_treatment(contrasts):
        contrasts = contrasts if isinstance(contrasts, TreatmentContrasts) else TreatmentContrasts()
        fields = contrasts.get_coding_column_names(listed, is_reduced)
        form = contrasts.get_factor_format(listed, is_reduced)
        base = next((k for k, field in enumerate(fields) if field != listed[k]), len(fields))
        columns = np.arange(len(fields))
        columns = np.insert(columns, base, -1) if is_reduced else columns
        return Encoded([form.format(name=name, field=f) for f in fields], codes=(codes, columns))
    each = pd.Categorical.from_codes(np.arange(len(listed)), levels)
    coding = encode_contrasts(each, contrasts, reduced_rank=is_reduced, output="numpy", _state={})
    facts = coding.__formulaic_metadata__
    names = [facts.format.format(name=name, field=field) for field in facts.column_names]
    return Encoded(names, np.asarray(coding, float).T[:, codes])


def assembled(
    terms: Sequence[tuple[float, list[Encoded]]], count: int, as_dummies: bool
) -> tuple[list[str], SparseDesign]:
    """Build the names and the matrix of `count` rows from scaled products of variables."""
    names: list[str] = []
    dense: dict[int, Any] = {}
    factors = []
    for scale, parts in terms:
        # The first variable changes fastest.
        strides = np.cumprod([1, *(len(part.names) for part in parts)])[:-1]
        pairs = list(zip(parts, strides, strict=True))
        codes, places = _crossed([(*p.codes, stride) for p, stride in pairs if p.codes])
        numbers = [
            [*zip(stride * np.arange(len(p.names)), p.columns, strict=True)]
            for p, stride in pairs
            if not p.codes
        ]
        for chosen in itertools.product(*numbers):
            first = len(names) + sum(place for place, _ in chosen)
            factored = [scale] * (scale != 1) + [column for _, column in chosen]
            values = functools.reduce(np.multiply, factored) if factored else None
            if codes is None:
                dense[first] = 1.0 if values is None else values
            elif as_dummies or (places >= 0).sum() < FEWEST_CODED:
                for level in np.flatnonzero(places >= 0):
                    is_level = codes == level
                    dense[first + places[level]] = is_level if values is None else is_level * values
            else:
                values = None if values is None else np.broadcast_to(values, count)
                factors.append(Factor(codes, np.where(places >= 0, first + places, -1), values))
        names += column_names(parts)
    matrix, columns = np.empty((count, len(dense)), order="F"), sorted(dense)
    for position, column in enumerate(columns):
        matrix[:, position] = dense.pop(column)
    return names, SparseDesign(matrix, np.array(columns, int), tuple(factors), len(names))


def column_names(parts: Sequence[Encoded]) -> list[str]:
    """Name the columns of a product of variables. The first variable changes fastest."""
    combined = itertools.product(*(part.names for part in parts[::-1]))
    return [":".join(each[::-1]) or "Intercept" for each in combined]


def _crossed(factors: list[tuple[Ints, Ints, int]]) -> tuple[Ints | None, Ints]:
    """Code the combinations of levels, and give the column of each in its term, or -1."""
    codes, places = None, np.zeros(1, int)
    for levels, columns, stride in factors:
        codes = levels if codes is None else codes * len(columns) + levels
        has_none = (places[:, None] < 0) | (columns < 0)
        places = np.where(has_none, -1, places[:, None] + stride * columns).ravel()
    return codes, places
