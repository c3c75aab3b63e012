"""The coefficients of each term of a formula, and finding them by name."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from mle_jax.results.arrays import Ints
from mle_jax.results.problems import InputError


class FormulaTerm(NamedTuple):
    """The coefficients of one term of a formula.

    Attributes:
        leaf: The parameter that holds them.
        pieces: What the term multiplies, as written.
        columns: The column of the data that each piece reads, or "" if it reads several.
        positions: Their places among the names.
        is_baseline: Whether it is the intercept, or stands in for that.
    """

    leaf: str
    pieces: tuple[str, ...]
    columns: tuple[str, ...]
    positions: tuple[int, ...]
    is_baseline: bool


def find(terms: Sequence[FormulaTerm], names: Sequence[str], name: str) -> Ints | None:
    """The places of one coefficient, of a term, or else of the terms that transform a column."""
    found = {}
    for leaf in dict.fromkeys(term.leaf for term in terms):
        inner = name[len(leaf) + 1 : -1] if name.startswith(f"{leaf}[") else name
        own, parts = [term for term in terms if term.leaf == leaf], _pieces(inner.split(":"))
        chosen = [term for term in own if _pieces(term.pieces) == parts]
        chosen = chosen or [term for term in own if _pieces(term.columns) == parts]
        if f"{leaf}[{inner}]" in names:
            found[leaf] = np.array(names.index(f"{leaf}[{inner}]"))
        elif chosen:
            found[leaf] = np.concatenate([term.positions for term in chosen])
    if len(found) > 1:
        choices = " or ".join(repr(f"{leaf}[{name}]") for leaf in found)
        raise InputError(f"{name} is in several parts of the formula. Write {choices}.")
    return next(iter(found.values()), None)


def _pieces(written: Iterable[str]) -> list[str]:
    """In any order, and with any spacing and quotes."""
    return sorted("".join(each.split()).replace('"', "'").strip("`") for each in written)
