"""Which variables of each term lose their first column, so that the design has full rank.

The rule is patsy's, and the order of the columns is formulaic's. formulaic's own code takes seven
times as long for each further factor in a term, which is a minute for ten.
"""

import functools
import itertools
import math
from typing import Any, NamedTuple

from mle_jax.formula.limits import MOST_COLUMNS, refuse_expansion

# Each margin adds a column. Factors that stay codes may take a design somewhat past the limit.
_MOST_MARGINS = 2 * MOST_COLUMNS


class ColumnProduct(NamedTuple):
    """Some columns of a term, which are a number times a product of variables.

    Attributes:
        term: The position of the term.
        scale: The number, which is 1 unless the term has one, as 2:x does.
        is_reduced: Whether each variable, by its code, loses its first column.
    """

    term: int
    scale: float
    is_reduced: dict[str, bool]


class _Margin(NamedTuple):
    """A product of variables, as bit masks of those that lose or keep their first column."""

    reduced: int
    whole: int


def products(terms: Any, spanning: frozenset[str]) -> list[ColumnProduct]:
    """List the products of all terms. `spanning` names the variables whose columns add up to 1."""
    pieces = tuple(tuple((f.expr, f.eval_method.value) for f in term.factors) for term in terms)
    return _products(pieces, spanning)


@functools.lru_cache(256)
def _products(
    terms: tuple[tuple[tuple[str, str], ...], ...], spanning: frozenset[str]
) -> list[ColumnProduct]:
    bits: dict[str, int] = {}
    spanned: set[_Margin] = set()
    listed = []
    for number, term in enumerate(terms):
        term_bits = {c: bits.setdefault(c, 1 << len(bits)) for c, how in term if how != "literal"}
        scale = math.prod(float(code) for code, how in term if how == "literal")
        choices = [(bit, 0) for code, bit in term_bits.items() if code in spanning]
        whole = sum(bit for code, bit in term_bits.items() if code not in spanning)
        # A term spans every margin that leaves out some of its factors.
        chosen = itertools.islice(itertools.product(*choices), _MOST_MARGINS + 1)
        margins = (_Margin(sum(each), whole) for each in chosen)
        scales = {margin: scale for margin in margins if margin not in spanned}
        spanned.update(scales)
        if len(spanned) > _MOST_MARGINS:
            refuse_expansion(":".join(term_bits), _MOST_MARGINS)
        for margin, merged_scale in _merged(scales).items():
            kept = {
                c: bool(bit & margin.reduced) for c, bit in term_bits.items() if bit & sum(margin)
            }
            listed.append(ColumnProduct(number, merged_scale, kept))
    return listed


def _merged(scales: dict[_Margin, float]) -> dict[_Margin, float]:
    """Join each margin to the one that lacks a reduced variable of it, which becomes whole."""
    merged: dict[_Margin, float] = {}
    for margin in sorted(scales, key=lambda each: sum(each).bit_count()):
        reduced, whole = margin
        lacking = [(reduced - bit, whole) for bit in _bits(reduced)]
        if merged.keys().isdisjoint(lacking):
            merged[margin] = scales[margin]
        else:
            first = next(each for each in merged if each in lacking)
            scale = merged.pop(first) * scales[margin]
            merged.setdefault(_Margin(first.reduced, whole + reduced - first.reduced), scale)
            merged = _merged(merged)
    return merged


def _bits(mask: int) -> list[int]:
    """Split a mask into its single bits."""
    bits = []
    while mask:
        bits.append(mask & -mask)
        mask -= bits[-1]
    return bits
