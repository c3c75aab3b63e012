"""The kinds of weight that rows may have, and the values that each kind may take."""

import numpy as np

from mle_jax.data.refusals import name_rows
from mle_jax.results import Array, Bools, Floats, InputError, Ints

# The roles that weight rows. The last two are both sampling weights, and a term has one at most.
WEIGHTS = ("freq_weights", "sampling_weights", "signed_weights")
# A total below this share of the root of the sum of squared weights is only rounding error.
_CANCELLED = 1e-9
# A frequency within this many examples of a whole number differs from it only by rounding.
_NEARLY_WHOLE = 1e-8


def check_weights(role: str, weights: Floats, numbers: Ints | range) -> None:
    """Refuse weights that are infinite, or negative unless signed. `numbers` names their rows."""
    if (wrong := np.isinf(weights)).any():
        raise InputError(f"{role} is infinite in {_named(wrong, numbers)}. Weights must be finite.")
    if role != "signed_weights" and (wrong := weights < 0).any():
        raise InputError(
            f"{role} is negative in {_named(wrong, numbers)}, and must be at least 0. For weights "
            "that subtract a background, use signed_weights."
        )


def check_frequencies(weights: Floats, numbers: Ints | range) -> None:
    """Refuse `freq_weights` that are not whole numbers."""
    if (wrong := abs(weights - weights.round()) > _NEARLY_WHOLE).any():
        raise InputError(
            "freq_weights counts identical examples, but is fractional in "
            f"{_named(wrong, numbers)}. For survey or importance weights, use sampling_weights."
        )


def _named(wrong: Bools, numbers: Ints | range) -> str:
    return name_rows([numbers[row] for row in np.flatnonzero(wrong)])


def is_positive_total(total: Array, squares: Array) -> Bools:
    """Whether weights with this sum, and this sum of squares, have a total above 0."""
    return total > _CANCELLED * np.sqrt(squares)


def check_total(total: Array, squares: Array, where: str = "") -> None:
    """Refuse weights that add up to 0 or less, as signed ones can."""
    if not is_positive_total(total, squares):
        raise no_total(where)


def no_total(where: str) -> InputError:
    """Make the error for weights that add up to 0 or less. `where` says in which rows."""
    return InputError(
        f"signed_weights add up to 0 or less{where}, so nothing is left once the background is "
        "subtracted. Check their signs, and the scale of the negative ones."
    )
