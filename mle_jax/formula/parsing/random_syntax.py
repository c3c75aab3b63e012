"""Taking random terms, such as (1 + x | g), out of a formula. It imports formulaic."""

import functools
import re
from itertools import accumulate
from typing import NamedTuple

from formulaic.errors import FormulaicError
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import Token

from mle_jax.results import InputError


class RandomTerm(NamedTuple):
    """A random term of a formula, such as (1 + x | g).

    Attributes:
        effects: What stands left of the bar.
        by: The columns in which the rows of a level agree.
        is_correlated: Whether its effects are correlated. With a double bar they are not.
        part: The number of the part of the formula, between |, that it stands in.
    """

    effects: str
    by: tuple[str, ...]
    is_correlated: bool
    part: int


@functools.lru_cache(256)
def split(text: str) -> tuple[str, tuple[RandomTerm, ...]]:
    """Give the formula without its random terms, and those terms."""
    try:
        tokens = list(tokenize(text))
    except FormulaicError:
        return text, ()  # The parser will say why.
    changes = (_is(token, "context", "(") - _is(token, "context", ")") for token in tokens)
    terms, rest, opened, bar, part = [], text, 0, None, 0
    for k, (token, depth) in enumerate(zip(tokens, accumulate(changes), strict=True)):
        if _is(token, "operator", "|") or _is(token, "operator", "||"):
            bar, part = k if depth == 1 else None, part + (depth == 0)
        elif _is(token, "context", "(") and depth == 1:
            opened, bar = k, None
        elif _is(token, "context", ")") and not depth and bar is not None:
            first, last = tokens[opened].source_start, token.source_end + 1
            _check_place(text[:first], text[first:last], text[last:])
            effects = text[first + 1 : tokens[bar].source_start].strip()
            groupings = _groupings(tokens[bar + 1 : k], text[first:last])
            terms += [RandomTerm(effects, by, tokens[bar].token == "|", part) for by in groupings]
            rest = rest[:first] + "\0" * (last - first) + rest[last:]
    # A random term that comes first is replaced by the intercept, which is implied anyway.
    return re.sub("\0+", "1", re.sub(r"\+\s*\0+", "", rest)), tuple(terms)


def _is(token: Token, kind: str, text: str) -> bool:
    return token.kind.value == kind and token.token == text


def _check_place(before: str, term: str, after: str) -> None:
    """Refuse a random term that is not added with + to the rest of its part."""
    is_added = before.rstrip().endswith(("+", "~", "|")) and after.strip()[:1] in (
        "",
        "+",
        "-",
        "|",
    )
    if not is_added:
        raise InputError(f"A random term is added to the other terms, as in 'y ~ x + {term}'.")


def _groupings(tokens: list[Token], term: str) -> list[tuple[str, ...]]:
    """List the groupings that stand right of the bar. `a/b` stands for `a` and `a:b`."""
    names, symbols = tokens[::2], [token.token for token in tokens[1::2]]
    are_names = all(token.kind.value == "name" for token in names)
    if not (len(tokens) % 2 and are_names and set(symbols) <= {":", "/"}):
        raise InputError(
            f"In {term}, the right of the bar must name a column, or several as in a:b or a/b. "
            "Put the labels in the frame, and give each crossed factor a term of its own."
        )
    ends = [k for k, symbol in enumerate([*symbols, "/"], 1) if symbol == "/"]
    return [tuple(token.token for token in names[:end]) for end in ends]
