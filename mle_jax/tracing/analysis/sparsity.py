"""Which entries of a program's Jacobian and Hessian can differ from 0, read off its trace.

Each variable gets a sparse matrix of marks, with a row for each of its entries and a column for
each input that it depends on. An operation that is not known here links all of its inputs.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from mle_jax.lazy import sparse
from mle_jax.results import Array, Ints
from mle_jax.tracing import jaxprs
from mle_jax.tracing.nodes import JaxprEqn, Literal, Var
from mle_jax.tracing.primitives import BROADCASTING, in_numpy

# This is a sparse array of booleans.
Marks: TypeAlias = Any

# Each entry of such a primitive's result is one entry of its inputs, or a constant.
SELECTIONS = {
    *("slice", "reshape", "squeeze", "transpose", "rev", "split", "unstack", "copy"),
    *("gather", "dynamic_slice", "broadcast_in_dim", "concatenate", "stack", "pad", "tile"),
    *("scatter", "dynamic_update_slice"),
}
_LINEAR = {"add", "add_any", "sub", "neg", "select_n", "convert_element_type", "stop_gradient"}
# A matrix with more marks than this, or a product of two that takes more steps, counts as dense.
_MOST_MARKS, _MOST_STEPS = 2**25, 2**28


class Sparsity(NamedTuple):
    """The patterns of a function of one vector. Each is None if it counts as dense.

    Attributes:
        jacobian: A row for each entry of the result.
        hessian: The pattern of the Hessians of all those entries together, in either triangle.
    """

    jacobian: Marks | None
    hessian: Marks | None


class _Dense(Exception):
    """A pattern has too many marks to be worth following."""


def sparsity(
    function: Callable[..., Array], arguments: Sequence[Any], run: Callable[..., Any]
) -> Sparsity:
    """The patterns of `function(vector, varying, fixed)` in its vector.

    Args:
        function: A function that returns one array.
        arguments: Its three arguments. The patterns hold for any values of the first two.
        run: `run(f, *arguments)` compiles a function for such arguments.
    """
    nested = jax.make_jaxpr(function)(*arguments)
    closed = jaxprs.rewritten(nested, jaxprs.opening)
    jaxpr, leaves = closed.jaxpr, jax.tree.leaves(arguments)
    vector, *varying = jaxpr.invars[: len(jax.tree.leaves(arguments[:2]))]
    eqns = jaxprs.needed(jaxpr.eqns, jaxpr.outvars)
    moved, unknown = (jaxprs.downstream(eqns, each) for each in ([vector], [vector, *varying]))
    selections = (e for e in eqns if e.primitive.name in SELECTIONS and e.outvars[0] in moved)
    read = (var for eqn in selections for var in jaxprs.variables(eqn.invars))
    wanted = list(dict.fromkeys(var for var in read if var not in unknown and not _is_float(var)))

    def indices_of(*values: Array) -> list[Array]:
        known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *values], strict=True))
        return jaxprs.evaluate(eqns, known, wanted)

    indices = map(np.asarray, run(indices_of, *leaves)(*leaves) if wanted else ())
    walk = _Walk(vector, dict(zip(wanted, indices, strict=True)))
    try:
        for eqn in eqns:
            walk.visit(eqn)
        jacobian = walk.marks_of(jaxpr.outvars[0])
    except _Dense:
        return Sparsity(None, None)
    return Sparsity(jacobian, walk.hessian())


class _Walk:
    """One pass over the equations, which collects the marks that meet in a nonlinear operation."""

    def __init__(self, vector: Var, indices: dict[Var, Ints]) -> None:
        self._width, self._indices = jaxprs.size(vector), indices
        self._marks: dict[Var, Marks] = {vector: sparse.eye_array(self._width, dtype=bool).tocsr()}
        self._pairs: dict[frozenset[int], tuple[Marks, Marks]] = {}

    def marks_of(self, atom: jaxprs.Atom) -> Marks:
        if self._is_moved(atom):
            return self._marks[atom]  # type: ignore[index]
        return sparse.csr_array((jaxprs.size(atom), self._width), dtype=bool)

    def hessian(self) -> Marks | None:
        pairs = self._pairs.values()
        if sum(_counts(a) @ _counts(b) for a, b in pairs) > _MOST_STEPS:
            return None
        return reduce(
            add, (a.T @ b for a, b in pairs), sparse.csr_array((self._width,) * 2, dtype=bool)
        )

    def visit(self, eqn: JaxprEqn) -> None:
        if not (any(map(self._is_moved, eqn.invars)) and any(map(_is_float, eqn.outvars))):
            return
        name = eqn.primitive.name
        if name in SELECTIONS and (selected := self._selected(eqn)):
            results = selected
        elif name in BROADCASTING or name in _LINEAR:
            results = [self._elementwise(eqn)]
        elif name in ("reduce_sum", "reduce_max", "reduce_min"):
            results = [self._reduced(eqn.invars[0], eqn.params["axes"])]
        elif name == "dot_general":
            results = [self._product(eqn)]
        else:
            inputs = filter(self._is_moved, eqn.invars)
            every = reduce(add, (self._reduced(a, range(len(jaxprs.shape(a)))) for a in inputs))
            self._meet(every, every)
            results = [_taken(every, np.zeros(jaxprs.size(var), int)) for var in eqn.outvars]
        pairs = zip(eqn.outvars, results, strict=True)
        self._marks.update((var, marks) for var, marks in pairs if _is_float(var))

    def _selected(self, eqn: JaxprEqn) -> list[Marks] | None:
        """Apply a selection to the numbers of its inputs' rows, if its indices are known."""
        inputs: list[Array] = []
        stacked = [sparse.csr_array((1, self._width), dtype=bool)]
        for atom in eqn.invars:
            if self._is_moved(atom):
                first = sum(each.shape[0] for each in stacked)
                inputs.append(
                    first + np.arange(jaxprs.size(atom), dtype=float).reshape(jaxprs.shape(atom))
                )
                stacked.append(self.marks_of(atom))
            elif _is_float(atom):
                inputs.append(np.zeros(jaxprs.shape(atom)))
            else:
                inputs.append(atom.val if isinstance(atom, Literal) else self._indices.get(atom))
        fill = eqn.params.get("fill_value")
        if (
            (select := in_numpy(eqn)) is None
            or any(e is None for e in inputs)
            or (fill and fill == fill)
        ):
            return None
        results = select(*inputs) if eqn.primitive.multiple_results else [select(*inputs)]
        every = sparse.vstack(stacked, format="csr")
        return [_taken(every, np.nan_to_num(rows).astype(int).ravel()) for rows in results]

    def _elementwise(self, eqn: JaxprEqn) -> Marks:
        name, shape = eqn.primitive.name, jaxprs.shape(eqn.outvars[0])
        inputs = [self._broadcast(atom, shape) for atom in eqn.invars if self._is_moved(atom)]
        every = reduce(lambda a, b: a if a is b else a + b, inputs)
        is_scaling = name == "mul" or (name == "div" and not self._is_moved(eqn.invars[1]))
        if is_scaling and inputs[1:]:
            self._meet(*inputs)
        elif not (is_scaling or name in _LINEAR):
            self._meet(every, every)
        return every

    def _product(self, eqn: JaxprEqn) -> Marks:
        (summed, batch), shape = eqn.params["dimension_numbers"], jaxprs.shape(eqn.outvars[0])
        results, by_summand, before = [], [], len(batch[0])
        for atom, own, shared in zip(eqn.invars, summed, batch, strict=True):
            sizes = jaxprs.shape(atom)
            free = [axis for axis in range(len(sizes)) if axis not in (*own, *shared)]
            if self._is_moved(atom):
                kept = np.ones(len(shape), int)
                places = [*range(len(shared)), *range(before, before + len(free))]
                kept[places] = [sizes[axis] for axis in (*shared, *free)]
                rows = np.broadcast_to(np.arange(kept.prod()).reshape(kept), shape)
                results.append(_taken(self._kept(atom, [*shared, *free]), rows.ravel()))
                by_summand.append(self._kept(atom, [*shared, *own]))
            before += len(free)
        if by_summand[1:]:
            self._meet(*by_summand)
        return reduce(add, results)

    def _reduced(self, atom: jaxprs.Atom, axes: Sequence[int]) -> Marks:
        return self._kept(atom, [a for a in range(len(jaxprs.shape(atom))) if a not in axes])

    def _kept(self, atom: jaxprs.Atom, axes: list[int]) -> Marks:
        """The marks of a variable joined over all but some axes, which then stand in that order."""
        shape, size = jaxprs.shape(atom), jaxprs.size(atom)
        entries = np.moveaxis(np.arange(size).reshape(shape), axes, range(len(axes))).ravel()
        count = int(np.prod([shape[axis] for axis in axes]))
        starts = np.arange(count + 1) * (size // max(count, 1))
        joining = sparse.csr_array((np.ones(size, bool), entries, starts), (count, size))
        return joining @ self.marks_of(atom)

    def _broadcast(self, atom: jaxprs.Atom, shape: tuple[int, ...]) -> Marks:
        if jaxprs.shape(atom) == shape:
            return self.marks_of(atom)
        rows = np.arange(jaxprs.size(atom)).reshape(jaxprs.shape(atom))
        return _taken(self.marks_of(atom), np.broadcast_to(rows, shape).ravel())

    def _meet(self, first: Marks, second: Marks) -> None:
        self._pairs[frozenset([id(first), id(second)])] = first, second

    def _is_moved(self, atom: jaxprs.Atom) -> bool:
        return isinstance(atom, Var) and atom in self._marks


def _is_float(atom: jaxprs.Atom) -> bool:
    return jnp.issubdtype(getattr(atom.aval, "dtype", bool), jnp.inexact)


def _counts(marks: Marks) -> Ints:
    """The number of marks in each row."""
    return np.diff(marks.indptr).astype(int)


def _taken(marks: Marks, rows: Ints) -> Marks:
    if _counts(marks)[rows].sum() > _MOST_MARKS:
        raise _Dense
    return marks[rows]
