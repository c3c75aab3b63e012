"""What can go wrong: bad input is an error, a doubtful fit is a problem."""

import contextlib
import sys
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import jax

from mle_jax.lazy import PACKAGE_FOLDER

Kind: TypeAlias = Literal[
    "not_converged",
    "unidentified",
    "no_maximum",
    "boundary",
    "non_smooth",
    "few_clusters",
    "few_rows",
    "approximation",
    "misspecified",
    "not_a_density",
]


class InputError(ValueError):
    """The data, start, function or options cannot be used. The message gives the remedy."""


class FitWarning(UserWarning):
    """A fit ended with a `Problem`."""


@dataclass(frozen=True)
class Problem:
    """Something that makes part of a fit unreliable.

    Attributes:
        kind: What happened.
        parameters: Flat names of the parameters that it touches.
        message: The cause and what to try.
    """

    kind: Kind
    parameters: tuple[str, ...]
    message: str

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"


def refuse_traced(what: str, value: object) -> None:
    """Raise `InputError` if a value is being traced by JAX, and so has no numbers yet."""
    if isinstance(value, jax.core.Tracer):
        raise InputError(
            f"{what} is traced, as under jax.jit, vmap or grad. Only mle.solve works there, with "
            "an init that is not traced."
        )


def warn(message: str) -> None:
    """Issue a `FitWarning` that points at the user's own line, however deep it arises."""
    frame, level, ours = sys._getframe(), 1, (PACKAGE_FOLDER, contextlib.__file__)
    while frame.f_back and frame.f_code.co_filename.startswith(ours):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, FitWarning, stacklevel=level)


def listing(items: Iterable[object], most: int = 8) -> str:
    """Join items for a message, as in "a, b and c", cut short after `most`."""
    words = [str(item) for item in items]
    if len(words) > most:
        words = [*words[:most], f"{len(words) - most:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
