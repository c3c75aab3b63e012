"""Kernels whose function raises at some points, as a solver does that runs out of steps.

A search tries such points on its way, and must take them for steps to reject.
"""

import logging
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from mle_jax.tracing import Density

# JAX logs a traceback here for each exception in a callback, as well as raising it.
_CALLBACK_LOG = logging.getLogger("jax._src.callback")


def rejecting_failures(
    executable: Any, density: Density, otherwise: Callable[..., Any] | None = None
) -> Callable[..., Any]:
    """The executable, made to return NaN or call `otherwise` where the program raises."""
    if not density.program.calls_python:
        return executable

    def run(*arguments: Any) -> Any:
        def is_not_a_failure(record: logging.LogRecord) -> bool:
            return record.exc_info is None

        _CALLBACK_LOG.addFilter(is_not_a_failure)
        try:
            return jax.block_until_ready(executable(*arguments))
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            if "callback" not in str(error):
                raise
            if (exception := _last_exception(str(error))).startswith("KeyboardInterrupt"):
                raise KeyboardInterrupt from None
            density.failures[:] = [exception]
        finally:
            _CALLBACK_LOG.removeFilter(is_not_a_failure)
        return otherwise(*arguments) if otherwise else jax.tree.map(_nothing, executable.out_info)

    return run


def _nothing(result: jax.ShapeDtypeStruct) -> np.ndarray:
    """An array of NaN in place of a result, or of zeros if its type has no NaN."""
    return np.full(result.shape, np.nan if result.dtype.kind == "f" else 0, result.dtype)


def _last_exception(text: str) -> str:
    """The first line of a traceback that is not indented, after its heading."""
    lines = (line for line in text.splitlines()[1:] if line[:1].strip())
    return next(lines, text)[:300]
