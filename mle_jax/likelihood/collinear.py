"""The check of a design that Firth's penalty and REML share. Both take a determinant of it."""

from mle_jax.linalg import dependent_columns
from mle_jax.results import Floats, InputError

# A column is a combination of the others if less than this share of its length is left beside them.
_COLLINEAR = 1e-10


def check_full_rank(triangle: Floats, has_enough_rows: bool, method: str) -> None:
    """Refuse a design with too few rows or collinear columns. `triangle` is the R of its QR."""
    if not has_enough_rows or dependent_columns(triangle, _COLLINEAR).any():
        raise InputError(
            f"With {method}, no term may be a combination of others. Fit without it to see which."
        )
