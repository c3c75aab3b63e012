"""Finding indices outside an array. JAX clamps those past its end, and wraps negative ones."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from mle_jax.results import Array
from mle_jax.tracing import jaxprs
from mle_jax.tracing.nodes import JaxprEqn, Var
from mle_jax.tracing.program import Program

_READS = ("dynamic_slice", "gather")
# Each of these primitives takes its indices at these positions among its inputs.
_INDICES = {
    "dynamic_slice": slice(1, None),
    "dynamic_update_slice": slice(2, None),
    **dict.fromkeys(("gather", "scatter", "scatter-add", "scatter-mul"), slice(1, 2)),
}
# This replaces a negative index. It is past the end, so JAX reads the last entry, as for -1.
_NEGATIVE = 2**30
_REARRANGING = ("broadcast_in_dim", "concatenate", "convert_element_type", "reshape", "stack")


def looks_up(program: Program) -> bool:
    """Whether the program indexes with a value that is not known when it is traced."""
    return not program.primitives.isdisjoint(_INDICES)


def marking_bad_indices(program: Program, constants: Sequence[Array]) -> Callable[..., Array]:
    """`(point, row) -> log-density`, with whatever an index out of range reads altered.

    An index that `jnp.where` masks then changes nothing, and so is no error.
    """
    opened = jax.make_jaxpr(lambda point, *row: program(constants, point, row, jaxprs.opening))(
        *(var.aval for var in [program.point, *program.row])
    )
    rule = partial(_marking, set(_wrapped_indices(opened.eqns, opened.jaxpr.invars[1:])))
    return lambda point, row: jaxprs.call(opened, [point, *row], rule)[0]


def _wrapped_indices(eqns: Sequence[JaxprEqn], data: Sequence[Var]) -> Iterator[Var]:
    """The results of JAX's `where(i < 0, i + length, i)`, for each index that the data decide."""
    from_data = jaxprs.downstream(eqns, data)
    makers = {var: eqn for eqn in eqns for var in eqn.outvars}
    indices = []
    for eqn in eqns:
        indices += jaxprs.variables(eqn.invars[_INDICES.get(eqn.primitive.name, slice(0))])
        for body in jaxprs.called_by(eqn):
            # A body's arguments are the last inputs of its loop or branch.
            inner = jaxprs.bare(body).invars
            pairs = zip(inner[::-1], eqn.invars[::-1], strict=False)
            passed = [var for var, atom in pairs if isinstance(atom, Var) and atom in from_data]
            yield from _wrapped_indices(body.eqns, passed)
    while indices:
        if (index := indices.pop()) not in from_data or (maker := makers.get(index)) is None:
            continue
        if maker.primitive.name in _REARRANGING:
            indices += jaxprs.variables(maker.invars)
        elif maker.primitive.name == "select_n":
            shifted = [makers.get(var) for var in jaxprs.variables(maker.invars[2:])]
            if any(eqn and eqn.primitive.name == "add" for eqn in shifted):
                yield index


def _marking(wrapped: set[Var], eqn: JaxprEqn, inputs: list[Array]) -> list[Array]:
    """A rule that alters whatever is read out of range. `wrapped` is from `_wrapped_indices`."""
    name = eqn.primitive.name
    if name == "select_n" and eqn.outvars[0] in wrapped:
        return [jnp.where(inputs[1] < 0, _NEGATIVE, inputs[1])]
    results = jaxprs.bind_through(eqn, inputs, partial(_marking, wrapped))
    if name not in _READS:
        return results
    (values,), (array, *indices) = results, inputs
    room = np.subtract(jnp.shape(array), eqn.params["slice_sizes"])
    if eqn.params.get("mode") == jax.lax.GatherScatterMode.CLIP:
        # The user has asked for clamping, but not for wrapping.
        room, indices = np.full_like(room, _NEGATIVE - 1), [abs(index) for index in indices]
    if name == "dynamic_slice":
        beyond = [(i < 0) | (i > n) for i, n in zip(indices, room, strict=True)]
        outside = jnp.any(jnp.array(beyond))
    else:
        numbers = eqn.params["dimension_numbers"]
        beyond = [indices[0][..., k] > room[axis] for k, axis in enumerate(numbers.start_index_map)]
        outside = jnp.any(jnp.array(beyond), axis=0) | jnp.any(indices[0] < 0, axis=-1)
        outside = jnp.expand_dims(outside, numbers.offset_dims)
        if eqn.params["fill_value"] is not None and not np.isnan(eqn.params["fill_value"]):
            return results
    # The numbers are arbitrary, so that no usual value is left as it was.
    altered = ~values if values.dtype.kind != "f" else 0.61 * jnp.nan_to_num(values) + 0.27
    return [jnp.where(outside, altered, values)]
