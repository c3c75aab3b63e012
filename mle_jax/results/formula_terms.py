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
        positions: The coefficients' places among the names.
        is_baseline: Whether it is the intercept, or stands in for that.
    """

    leaf: str
    pieces: tuple[str, ...]
    columns: tuple[str, ...]
    positions: tuple[int, ...]
    is_baseline: bool

    @property
    def label(self) -> str:
        """Its name, such as "a:b", or "sigma[z]" in a formula other than the main one."""
        name = ":".join(self.pieces)
        return name if self.leaf == "coef" else f"{self.leaf}[{name}]"

    def interactions(self, terms: Iterable["FormulaTerm"]) -> list["FormulaTerm"]:
        """The other terms of its formula that contain it."""
        return [t for t in terms if t.leaf == self.leaf and {*self.pieces} < {*t.pieces}]


class Smooth(NamedTuple):
    """One penalized curve of a formula.

    Attributes:
        name: Its term, with its level if the term has a curve for each.
        positions: Its coefficients among the fit's names.
        edf: Its effective degrees of freedom. A straight line has 1.
        rank: The degrees of freedom of its test.
        multiplier: The fitted multiplier of its roughness, in the penalty.
    """

    name: str
    positions: tuple[int, ...]
    edf: float
    rank: int
    multiplier: float


class RatioKind(NamedTuple):
    """What the exponentials of one leaf's coefficients are ratios of.

    Attributes:
        kind: A word such as "odds" or "rate".
        factor: The name of a parameter, if the log of a ratio is minus that times a coefficient.
    """

    leaf: str
    kind: str
    factor: str | None = None


def find(terms: Sequence[FormulaTerm], names: Sequence[str], name: str) -> Ints | None:
    """The places of one coefficient, of a term, or else of the terms that transform a column."""
    by_leaf = {}
    for leaf in dict.fromkeys(term.leaf for term in terms):
        inner = name[len(leaf) + 1 : -1] if name.startswith(f"{leaf}[") else name
        of_leaf = [term for term in terms if term.leaf == leaf]
        parts = _pieces(inner.split(":"))
        chosen = [term for term in of_leaf if _pieces(term.pieces) == parts]
        chosen = chosen or [term for term in of_leaf if _pieces(term.columns) == parts]
        if f"{leaf}[{inner}]" in names:
            by_leaf[leaf] = np.array(names.index(f"{leaf}[{inner}]"))
        elif chosen:
            by_leaf[leaf] = np.concatenate([term.positions for term in chosen])
    if len(by_leaf) > 1:
        choices = " or ".join(repr(f"{leaf}[{name}]") for leaf in by_leaf)
        raise InputError(f"{name} is in several parts of the formula. Write {choices}.")
    return next(iter(by_leaf.values()), None)


def _pieces(written: Iterable[str]) -> list[str]:
    """A form of a term's pieces in which order, spacing and quotes do not count."""
    return sorted("".join(each.split()).replace('"', "'").strip("`") for each in written)
