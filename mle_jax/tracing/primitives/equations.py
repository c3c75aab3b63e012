"""The types of the table, and what its entries read from an equation."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from mle_jax.tracing.nodes import JaxprEqn

Function = Callable[..., Any]
# An entry reads an equation's parameters once. It gives None for those that it cannot serve.
Prepare = Callable[[JaxprEqn], Function | None]
PrimitiveTable = Mapping[str, Prepare]


def operand(eqn: JaxprEqn, position: int = 0) -> Any:
    """The shape and dtype of an input."""
    return eqn.invars[position].aval


def result(eqn: JaxprEqn, position: int = 0) -> Any:
    """The shape and dtype of a result."""
    return eqn.outvars[position].aval


def for_kinds(kinds: str, function: Function) -> Prepare:
    """An entry that is one function for all first inputs whose `dtype.kind` is among these."""
    return lambda eqn: function if operand(eqn).dtype.kind in kinds else None


def memory_order(shape: Sequence[int]) -> Literal["C", "F"]:
    """The order that puts the longer end axis innermost, because NumPy's short loops are slow."""
    return "F" if shape and shape[0] > shape[-1] else "C"


def inverse(permutation: Sequence[int]) -> list[int]:
    """The permutation that undoes this one."""
    return sorted(range(len(permutation)), key=permutation.__getitem__)
