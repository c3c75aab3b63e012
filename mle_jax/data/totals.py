"""The check that weights add up to more than 0, which signed ones need not."""

from typing import Any

import numpy as np

from mle_jax.results import InputError

# As a share of the root of the sum of squared weights: a smaller total is only rounding.
_CANCELLED = 1e-9


def is_positive_total(total: Any, squares: Any) -> Any:
    """Whether weights with this sum, and this sum of squares, have a total above 0."""
    return total > _CANCELLED * np.sqrt(squares)


def check_total(total: Any, squares: Any, where: str = "") -> None:
    if not is_positive_total(total, squares):
        raise no_total(where)


def no_total(where: str) -> InputError:
    return InputError(
        f"signed_weights add up to 0 or less{where}, so nothing is left once the background is "
        "subtracted. Check their signs, and the scale of the negative ones."
    )
