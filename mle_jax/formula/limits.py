"""The largest design that a formula may build, and the largest number in a saved one."""

from collections.abc import Mapping
from typing import NoReturn

from mle_jax.results import InputError

MOST_COLUMNS = 2_000
MOST_CELLS = 500_000_000
MOST_LEVELS_IN_ALL = 5_000_000
MOST_DIGITS = 1_000  # A saved number may have this many. Python's integers have no limit.


def check_size(widths: Mapping[str, int], n_rows: int) -> None:
    """Refuse a design that is too large. `widths` has the fewest arrays that each term needs."""
    total = sum(widths.values())
    if total > MOST_COLUMNS or total * n_rows > MOST_CELLS:
        widest = max(widths, key=widths.__getitem__)
        raise InputError(
            f"The design would have {n_rows:,} rows and at least {total:,} columns, "
            f"{widths[widest]:,} of them from {widest:.200}. The limit is {MOST_COLUMNS:,} "
            f"columns and {MOST_CELLS:,} cells. Use fewer levels or knots or a lower df or "
            "degree, pass a factor as absorb=, or write a log-density for mle.fit."
        )


def refuse_expansion(text: str, count: int) -> NoReturn:
    """Refuse terms that were found to multiply out to over `count` columns."""
    raise InputError(
        f"With {text:.200}, the design would have more than {count:,} columns. The limit is "
        f"{MOST_COLUMNS:,} columns. Use fewer terms or lower interactions, as in (a + b + c)**2 "
        "for all pairs, and put a product of numbers inside I(...)."
    )


def check_levels(counts: Mapping[str, int]) -> None:
    """Refuse too many levels. `counts` has those of each term or factor that is kept as codes."""
    if (total := sum(counts.values())) > MOST_LEVELS_IN_ALL:
        widest = max(counts, key=counts.__getitem__)
        raise InputError(
            f"The model would have {total:,} levels, {counts[widest]:,} of them from "
            f"{widest:.200}. The limit is {MOST_LEVELS_IN_ALL:,}. Merge levels, or drop the term."
        )
