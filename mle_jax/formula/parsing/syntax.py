"""formulaic's parser, made to refuse arithmetic that it would read as something else.

Outside `I(...)` an operator combines sets of terms, so `x ** 2` and `x - z` are both just `x`.
This module imports formulaic, so import it lazily.
"""

import functools
import re
from collections.abc import Callable, Collection
from itertools import pairwise, takewhile
from typing import Any, NoReturn

import formulaic
from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver
from formulaic.parser.types import Factor, OrderedSet, Term, Token

from mle_jax.formula.limits import MOST_COLUMNS, refuse_expansion
from mle_jax.formula.parsing import spellings
from mle_jax.results import InputError

# One operation may form this many products of terms. formulaic lists all before it merges any.
_MOST_PRODUCTS = 1_000_000
# A step may give this many terms if the formula has a `-` that could remove some of them.
_MOST_BEFORE_REMOVAL = 5 * MOST_COLUMNS
# fixest writes the combinations of two absorbed factors as `| firm^year`.
_COMBINED_FACTORS = re.compile(r"\|[^()]*\^\s*[^\W\d][^()]*$")


@functools.lru_cache(256)
def parse(
    text: str, columns: tuple[str, ...], taken: tuple[str, ...]
) -> tuple[Factor | None, tuple[formulaic.SimpleFormula, ...]]:
    """Give the response, if any, and the terms of each part. `.` omits the columns `taken`."""
    context = {"__formulaic_variables_available__": [n for n in columns if n not in taken]}
    if _COMBINED_FACTORS.search(text) and "`" not in text:
        raise InputError(
            f"Cannot read the formula {text!r}. To absorb the combinations of two factors, make "
            'them one column of the frame, and pass that as absorb="column".'
        )
    try:
        tokens = list(DefaultFormulaParser().get_tokens(text))
        removes = any("-" in _operator(a) and b.token != "1" for a, b in pairwise(tokens))
        # The intercept counts as a term until `- 1` removes it.
        most = _MOST_BEFORE_REMOVAL if removes else MOST_COLUMNS + 1
        parser = DefaultFormulaParser(operator_resolver=_CheckedOperators(text, columns, most))
        left = list(takewhile(lambda token: "~" not in _operator(token), tokens))
        is_arithmetic = len(left) < len(tokens) and any(map(_operator, left))
        if not is_arithmetic:
            parsed = formulaic.Formula.from_spec(text, parser=parser, context=context)
    except (formulaic.errors.FormulaicError, SyntaxError) as error:
        spellings.refuse_in_text(text)
        reason = str(error).partition("\n")[0]
        remedy = "" if "`|`" in reason else " Arithmetic belongs inside I(...), as in I(x**2)."
        raise InputError(f"Cannot read the formula {text!r}. {reason}{remedy}") from None
    response = None if is_arithmetic else getattr(parsed, "lhs", None)
    if is_arithmetic or (response is not None and len(response) != 1):
        written = "".join(map(str, left)) or "y"
        raise InputError(
            f"{text!r} must have one response. Put arithmetic inside I(...), as in I({written})."
        )
    right = getattr(parsed, "rhs", parsed)
    parts = (right,) if isinstance(right, formulaic.SimpleFormula) else tuple(right)
    if any(len(part) > MOST_COLUMNS for part in parts):
        refuse_expansion(text, MOST_COLUMNS)
    return None if response is None else response[0].factors[0], parts


def _operator(token: Token) -> str:
    return token.token if token.kind.value == "operator" else ""


class _CheckedOperators(DefaultOperatorResolver):
    """The operators of one formula. No step of it may give more than `most_terms`."""

    def __init__(self, text: str, columns: Collection[str], most_terms: int) -> None:
        super().__init__()
        self._text, self._most_terms = text, most_terms
        self._columns, self._dot = set(columns), set[Term]()

    @property
    def operators(self) -> list[Any]:
        operators = super().operators
        for each in operators:
            each.to_terms = functools.partial(self._apply, each.symbol, each.to_terms)
        return operators

    def _apply(self, symbol: str, to_terms: Callable[..., Any], *sides: Any, **options: Any) -> Any:
        """Check an operator's sides, and then apply formulaic's own `to_terms`."""
        if symbol in ("**", "^"):
            self._check_power(*sides)
        elif symbol in ("*", ":", "/"):
            _check_product(symbol, *sides)
            if symbol != "/":
                self._check_expansion(*sides)
        elif symbol == "-":
            self._check_removal(sides[0] if len(sides) == 2 else (), sides[-1])
        terms = to_terms(*sides, **options)
        if isinstance(terms, OrderedSet) and len(terms) > self._most_terms:
            refuse_expansion(self._text, MOST_COLUMNS)
        if symbol == ".":
            self._dot = set(terms)
        return terms

    def _check_power(self, base: OrderedSet, exponent: OrderedSet) -> None:
        """Refuse a power that is meant as arithmetic, or that has too many interactions."""
        power, count = _shown(exponent), len(_varying(base))
        code = f"{_shown(base)}**{power if exponent else -1}"
        if not power.isdecimal() or (count < 2 and power != "1" and set(base) != self._dot):
            _refuse("** and ^ give the interactions of a sum of terms, and not a power", code)
        self._check_expansion(*[base] * min(int(power), len(base)))
        if max(len(base), 2) ** min(int(power), 64) > _MOST_PRODUCTS:
            raise InputError(
                f"{code:.200} has too many interactions to list. Lower the power, or put "
                "arithmetic inside I(...)."
            )

    def _check_expansion(self, *sides: OrderedSet) -> None:
        """Count the distinct products of a term from each side, and stop once they are too many."""
        products = {frozenset[str]()}
        for side in sides:
            if len(products) * len(side) > _MOST_PRODUCTS:
                refuse_expansion(self._text, MOST_COLUMNS)
            earlier, products = products, set()
            for term in side:
                codes = {factor.expr for factor in term.factors}
                products.update(each | codes for each in earlier)
                if len(products) > self._most_terms:
                    refuse_expansion(self._text, MOST_COLUMNS)

    def _check_removal(self, present: Collection[Term], removed: OrderedSet) -> None:
        """Refuse a `-` that removes no term, and so is probably meant as a subtraction."""
        names = {factor.expr for term in removed for factor in term.factors}
        if names <= {"1"} or any(term in present for term in removed):
            return
        if names <= self._columns and any(term in present for term in self._dot):
            return  # `.` has already left out the response and the columns that keywords name.
        last = _shown(_varying(present)[-1:])
        _refuse(
            f"- removes a term, and {_shown(removed)} is not among the terms before it",
            f"{last} - {_shown(removed)}" if last else f"-{_shown(removed)}",
        )


def _check_product(symbol: str, left: OrderedSet, right: OrderedSet) -> None:
    """Refuse a `*`, `:` or `/` that is probably meant as arithmetic."""
    code = f"{_shown(left)} {symbol.replace(':', '*')} {_shown(right)}"
    if not left or not right:
        _refuse(f"{symbol} combines terms, and one of its sides has none", "x * -1")
    # formulaic defines 2:x as x scaled by 2.
    if symbol != ":" and not (_varying(left) and _varying(right)):
        _refuse(f"{symbol} combines terms, and does no arithmetic with a number", code)
    firsts, seconds = _varying(left), _varying(right)
    if len(firsts) == len(seconds) == 1:
        for factor in firsts[0].factors:
            if factor in seconds[0].factors and factor.eval_method.value != "literal":
                name = _quoted(factor)
                example = code if symbol == "/" else f"{name}**2"
                _refuse(f"{name} {symbol} {name} is just {name}", example)


def _refuse(reason: str, code: str) -> NoReturn:
    raise InputError(f"In a formula, {reason}. Put arithmetic inside I(...), as in I({code}).")


def _varying(terms: Collection[Term]) -> list[Term]:
    return [term for term in terms if term.degree]


def _shown(terms: Collection[Term]) -> str:
    """Write terms as Python code, for a message."""
    text = " + ".join("*".join(map(_quoted, term.factors)) for term in terms)
    return f"({text})" if sum(len(term.factors) for term in terms) > 1 else text


def _quoted(factor: Factor) -> str:
    is_quoted = factor.eval_method.value == "lookup" and not factor.expr.isidentifier()
    return f"`{factor.expr}`" if is_quoted else factor.expr
