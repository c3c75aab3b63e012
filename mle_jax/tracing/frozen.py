"""A user's function of a few numbers, held as it was when it was traced."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, final

import jax
import jax.numpy as jnp
import numpy as np

from mle_jax.results import Array, InputError
from mle_jax.tracing import jaxprs
from mle_jax.tracing.reuse.forms import identity
from mle_jax.tracing.traces import precision, trace, unjitted


@final
class Frozen:
    """A function that no later change of a global affects. Two are equal if they compute alike.

    It takes single numbers, as the examples are, and computes in float64.
    """

    def __init__(
        self, function: Callable[..., Any], arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> None:
        function = unjitted(function)
        examples = jax.tree.map(_shape_of, (list(arguments), dict(keywords)))
        try:
            with precision():
                self._traced, result = trace(
                    lambda a, k: function(*a, **k), *examples, users=function
                )
                form = identity(self._traced)
        except (TypeError, LookupError, ValueError, AttributeError) as error:
            reason = str(error).partition("\n")[0]
            raise InputError(
                f"It failed with {type(error).__name__}: {reason} Write it with jax.numpy and "
                "jax.scipy, and with jnp.where in place of if."
            ) from error
        if getattr(result, "shape", None) != ():
            raise InputError(f"It must give one number, and gave {result}.")
        self._constants = list(map(jaxprs.detached, self._traced.consts))
        self._key = form, *(np.asarray(each).tobytes() for each in self._constants)

    def __call__(self, *arguments: Array, **keywords: Array) -> Array:
        jaxpr, dtype = self._traced.jaxpr, jnp.result_type(float)
        with precision():
            given = zip(jaxpr.invars, jax.tree.leaves((list(arguments), keywords)), strict=True)
            known = {
                var: value if _is_key(var.aval) else jnp.float64(value) for var, value in given
            }
            known |= dict(zip(jaxpr.constvars, self._constants, strict=True))
            return jnp.asarray(jaxprs.evaluate(jaxpr.eqns, known, jaxpr.outvars)[0], dtype)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Frozen) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


def _is_key(value: Any) -> bool:
    return jax.dtypes.issubdtype(getattr(value, "dtype", float), jax.dtypes.prng_key)


def _shape_of(example: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((), example.dtype if _is_key(example) else np.float64)
