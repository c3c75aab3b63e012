"""The largest design that a formula may build."""

from collections.abc import Mapping

from mle_jax.results import InputError

_MOST_COLUMNS = 2_000
_MOST_CELLS = 500_000_000


def check_size(widths: Mapping[str, int], n_rows: int) -> None:
    """`widths` has the fewest columns that each term gives."""
    total = sum(widths.values())
    if total > _MOST_COLUMNS or total * n_rows > _MOST_CELLS:
        widest = max(widths, key=widths.__getitem__)
        raise InputError(
            f"The design would have {n_rows:,} rows and at least {total:,} columns, "
            f"{widths[widest]:,} of them from {widest:.200}. The limit is {_MOST_COLUMNS:,} "
            f"columns and {_MOST_CELLS:,} cells. Use fewer levels or knots or a lower df or "
            "degree, or write a log-density for mle.fit, which can index a vector of effects and "
            "stream its rows."
        )
