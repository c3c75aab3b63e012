"""Messages that name the rows at fault, by their numbers in the user's data."""

from collections.abc import Collection, Mapping

import numpy as np

from mle_jax.results import Array, Bools, InputError, Ints, listing


def name_rows(numbers: Collection[int]) -> str:
    """Name some rows in a message, as "row 3" or "rows 3, 5, 8 and 2 more"."""
    return f"row{'s' * (len(numbers) > 1)} {listing(numbers, most=3)}"


def describe_gaps(gaps: Mapping[str, Bools], offset: int = 0) -> str:
    """Say in which rows each column misses a value, in a table that starts at row `offset`."""
    places = (f"{name} ({name_rows(np.flatnonzero(at) + offset)})" for name, at in gaps.items())
    return f"Values are missing (NaN or null) in {listing(places)}."


def refuse_rows(wrong: Bools, name: str, values: Array, rule: str, positions: Ints) -> None:
    """Raise if any row is `wrong`, with the first such value and the rows' `positions`."""
    if wrong.any():
        first, *others = positions[wrong]
        value = np.asarray(values)[wrong][:1].tolist()[0]
        shown = f"{value:.15g}" if isinstance(value, float) else repr(value)
        also = f" (see also {name_rows(others)})" if others else ""
        raise InputError(f"{name} is {shown} in row {first}{also}. {rule}")
