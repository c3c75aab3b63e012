"""Refusing labels that differ only in their spelling, such as "Firm a" beside "FIRM A "."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from mle_jax.data.columns import Column, missing_rows
from mle_jax.data.readers.series import Index
from mle_jax.data.readers.table import InputTable
from mle_jax.data.refusals import refuse_rows
from mle_jax.results import Ints

_LABEL_ROLES = "clusters", "second_clusters", "strata"
_DECLARE = (
    "or, if they are different labels, as case-sensitive identifiers are, declare them: pass a "
    'pandas Categorical, as from column.astype("category"), or integer codes.'
)
_SEPARATOR = "\0"
_FINAL_STOPS = re.compile(rf"\.+{_SEPARATOR}")


def check_spellings(
    name: str,
    labels: "np.ndarray | Index",
    codes: Ints,
    positions: Ints | None = None,
    remedy: str = _DECLARE,
) -> None:
    """Refuse labels that differ only in case, spacing, Unicode form or a final full stop.

    Args:
        name: What to call the column.
        labels: Its distinct values. Numbers and declared categories are not checked.
        codes: Each row's position in `labels`.
        positions: Each row's number in the user's data, if some rows were left out.
        remedy: How the user can keep such labels apart.
    """
    import pandas as pd

    kinds = "string", "bytes", "mixed", "mixed-integer"
    if len(labels) < 2 or pd.api.types.infer_dtype(labels) not in kinds:
        return
    written = labels.tolist()
    keys, distinct = pd.factorize(np.array(_plain_spellings(written), object))
    if len(distinct) == len(labels):
        return
    # Keys count up in the order in which they are met, until one repeats.
    repeat = int(np.argmax(keys != np.arange(len(keys))))
    usual, other = sorted([keys[repeat], repeat], key=lambda code: np.argmax(codes == code))
    rule = f"Elsewhere it is {written[usual]!r}. Spell them alike, {remedy}"
    positions = np.arange(len(codes)) if positions is None else positions
    refuse_rows(codes == other, name, np.fromiter(written, object)[codes], rule, positions)


def _plain_spellings(labels: list[Any]) -> list[str]:
    """Reduce each label to a form without case, spacing, Unicode variants or final full stops.

    The labels are joined into one string, so that each step is a single call for all of them.
    """
    try:
        text = _SEPARATOR.join([*labels, ""])
    except TypeError:
        return _plain_spellings([_as_text(*each) for each in enumerate(labels)])
    if text.count(_SEPARATOR) > len(labels):
        return _plain_spellings([each.replace(_SEPARATOR, "\\0") for each in labels])
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    text = text.replace(f" {_SEPARATOR}", _SEPARATOR).replace(f"{_SEPARATOR} ", _SEPARATOR)
    return _FINAL_STOPS.sub(_SEPARATOR, text).split(_SEPARATOR)[:-1]


def _as_text(position: int, label: Any) -> str:
    """Give a label as text. One that has no spelling, such as 1 beside "1", matches no other."""
    if isinstance(label, bytes):
        return label.decode("latin-1")
    return label if isinstance(label, str) else f"\1{position}"


def check_label_roles(table: InputTable) -> None:
    """Check the spellings of a table's clusters and strata."""
    for name, codes, labels in _undeclared(table):
        check_spellings(name, labels, codes)


def with_checked_labels(chunks: Iterable[InputTable]) -> Iterator[InputTable]:
    """Pass on the chunks of a stream, and after the last check all labels against each other."""
    rows: dict[str, dict[Any, int]] = defaultdict(dict)
    offset = 0
    for table in chunks:
        for name, codes, labels in _undeclared(table):
            examples = np.zeros(len(labels), int)
            examples[codes[codes >= 0]] = offset + np.flatnonzero(codes >= 0)
            rows[name].update(zip(labels.tolist(), examples.tolist(), strict=True))
        offset += len(table)
        yield table
    for name, met in rows.items():
        labels, positions = np.fromiter(met, object), np.fromiter(met.values(), int)
        check_spellings(name, labels, np.arange(len(met)), positions)


def _undeclared(table: InputTable) -> Iterator[tuple[str, Ints, np.ndarray]]:
    """Yield the name, codes and labels of each role that holds undeclared text labels."""
    for role, column in table.roles.items():
        if role in _LABEL_ROLES and column.content == "text" and not column.is_categorical:
            yield column.name, *coded(role, column)


def coded(role: str, column: Column) -> tuple[Ints, np.ndarray]:
    """Give each row's position among the distinct labels, or -1 for a null, and those labels."""
    import pandas as pd

    values = column.one_per_row(role)
    codes, gaps = np.full(len(values), -1), missing_rows(values)
    known = slice(None) if gaps is None else ~gaps
    codes[known], labels = pd.factorize(np.asarray(values)[known])
    return codes, labels
