"""Telling text that names categories from numbers or dates that arrived as text."""

import re

import numpy as np

from mle_jax.data import FormulaRows, Index, Series, check_spellings, is_number
from mle_jax.results import InputError, Ints

MOST_LEVELS = 100  # Undeclared text, or a response, may have this many levels.

# This matches 1,5 and 1 200, and also ($3.10), <0.5, 12% and 70 kg.
_NUMBER_AS_TEXT = re.compile(
    r"([A-Z]{3}\s)?\W*\d[\d\s.,'’]*([eE][-+−]?\d+)?[^\w+]*((?<=\s)[^\W\d]{1,3})?"
)

# These match bands: between two ends (25-29 or 10 to 20 kg), below one (<25) or above one (65+).
_END = r"[-−]?[^\w\s<>=≤≥]?\s?\d[\d\s.,'’]*(%|[^\W\d]+)?"
_BETWEEN = re.compile(
    rf"[>≥]?=?\s?{_END}\s*([-‐‑–—]|to)\s*[<≤]?=?\s?{_END}|\[.*\d,.*\d[])]|\(.*\d,.*\d]"
)
_BELOW = re.compile(rf"[<≤]=?\s*{_END}")
_ABOVE = re.compile(rf"[>≥]=?\s*{_END}|{_END}\s*\+\s*[^\W\d]*")
_EXPONENT = re.compile(r"\d[eE][-+−]\d")  # 1e-05 is not a band from 1 to 5.
_MOST_COUNTS = 5  # So many single values may come before a last band, as in 0, 1, 2, 3+.


def as_categories(name: str, column: Series, rows: FormulaRows) -> tuple[Ints, Index]:
    """Give the codes and the sorted levels of a column that was not declared to be categories.

    Such a column must not hold numbers, dates or labels of single rows.
    """
    import pandas as pd

    remedy = f"or write C({name}) if each value is a category."
    codes, met = column.factorize()
    texts = [str(value).strip() for value in met.tolist()]
    is_numeral = np.array([bool(_NUMBER_AS_TEXT.fullmatch(text)) for text in texts])
    if is_numeral.mean() >= 0.5 and not _are_bands(texts):
        others = ~is_numeral[codes]
        rule = (
            f"Convert it to numbers (see decimal=, thousands= and na_values= in pandas), {remedy}"
        )
        rows.refuse(others, name, column, f"That makes text of a column of numbers. {rule}")
        raise InputError(f"{name} holds numbers as text, such as {met[0]!r}. {rule}")
    if (content := pd.api.types.infer_dtype(column)) != "string":
        raise InputError(f"{name} holds {content} values. Convert them to numbers, {remedy}")
    if len(met) > MOST_LEVELS:
        raise InputError(
            f"{name} is text with {len(met):,} different values, such as {met[0]!r}. Convert it to "
            f"numbers, {remedy}"
        )
    check_spellings(name, met, codes, rows.positions, remedy)
    order = met.array.argsort()
    return np.argsort(order)[codes], pd.Index(met.array.take(order))


def check_labels(name: str, column: Series, rows: FormulaRows) -> None:
    """Refuse misspellings in a column that says which of these rows belong together."""
    if not is_number(column):
        codes, labels = column.factorize()
        check_spellings(name, labels, codes, rows.positions)


def _are_bands(texts: list[str]) -> bool:
    """Whether the labels divide a scale into bands. Measurements with a detection limit do not."""
    if len(texts) > MOST_LEVELS:
        return False
    if any(map(_EXPONENT.search, texts)):
        return False
    between, below, above = (set(filter(x.fullmatch, texts)) for x in (_BETWEEN, _BELOW, _ABOVE))
    bands = between | below | above
    singles = [text for text in texts if text not in bands and _NUMBER_AS_TEXT.fullmatch(text)]
    if not all(text.isdecimal() for text in singles):
        return False
    if (between or (below and above)) and len(singles) < len(bands):
        return True
    counts = sorted(map(int, singles))
    is_run = 0 < len(counts) <= _MOST_COUNTS and counts[-1] - counts[0] == len(counts) - 1
    return is_run and not below and bool(between or above)
