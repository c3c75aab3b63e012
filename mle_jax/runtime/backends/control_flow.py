"""Loops and branches in NumPy. Each is prepared as a function, with the work of one call."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any, Protocol, TypeAlias

import numpy as np

from mle_jax.results import Array
from mle_jax.runtime.backends.work import WorkCount, of_compiling
from mle_jax.tracing import JaxprEqn, jaxprs
from mle_jax.tracing.jaxprs import Jaxpr


class Body(Protocol):
    """An inner program that is ready to run."""

    work: int
    length: int

    def __call__(self, arguments: Sequence[Array]) -> list[Array]: ...


Planner: TypeAlias = Callable[[Jaxpr], Body]
Prepared: TypeAlias = tuple[Callable[..., list[Array]], int]

# This is the work of one turn of a loop in Python, apart from its body.
_TURN = 2000


class LongLoop(Exception):
    """One run of a loop has taken as much work as compiling it would."""


def _scan(eqn: JaxprEqn, planned: Planner, spent: WorkCount) -> Prepared:
    body, length = planned(eqn.params["jaxpr"]), eqn.params["length"]
    fixed, carried = jaxprs.scan_counts(eqn)
    stacked: list[Any] = [var.aval for var in eqn.outvars[carried:]]
    order = range(length)[:: -1 if eqn.params["reverse"] else 1]

    def run(*inputs: Array) -> list[Array]:
        constants, scanned = inputs[:fixed], inputs[fixed + carried :]
        carry = list(inputs[fixed : fixed + carried])
        stacks = [np.empty(aval.shape, aval.dtype) for aval in stacked]
        for k in order:
            results = body([*constants, *carry, *[each[k] for each in scanned]])
            carry = results[:carried]
            for stack, result in zip(stacks, results[carried:], strict=True):
                stack[k] = result
        return [*carry, *stacks]

    return run, length * (body.work + _TURN)


def _while(eqn: JaxprEqn, planned: Planner, spent: WorkCount) -> Prepared:
    condition, body = planned(eqn.params["cond_jaxpr"]), planned(eqn.params["body_jaxpr"])
    first = eqn.params["cond_nconsts"]
    second, work = first + eqn.params["body_nconsts"], condition.work + body.work + _TURN
    most_turns = of_compiling(body.length) // work

    def run(*inputs: Array) -> list[Array]:
        carry = list(inputs[second:])
        for turn in count():
            (goes_on,) = condition([*inputs[:first], *carry])
            if not goes_on.any():
                break
            if turn > most_turns:
                raise LongLoop
            results = body([*inputs[first:second], *carry])
            if not goes_on.all():
                # Under vmap, each entry of the leading axes has a condition of its own.
                pairs = zip(results, carry, strict=True)
                results = [np.where(goes_on.T, new.T, old.T).T for new, old in pairs]
            carry = results
        spent.add(turn * work)
        return carry

    return run, work


def _cond(eqn: JaxprEqn, planned: Planner, spent: WorkCount) -> Prepared:
    branches = list(map(planned, eqn.params["branches"]))

    def run(index: Array, *inputs: Array) -> list[Array]:
        return branches[min(max(index, 0), len(branches) - 1)](inputs)

    return run, max(branch.work for branch in branches)


def _linear_solve(eqn: JaxprEqn, planned: Planner, spent: WorkCount) -> Prepared:
    solve, lengths = planned(eqn.params["jaxprs"].solve), eqn.params["const_lengths"]
    first = lengths.matvec + lengths.vecmat

    def run(*inputs: Array) -> list[Array]:
        return solve([*inputs[first : first + lengths.solve], *inputs[sum(lengths) :]])

    return run, solve.work


PRIMITIVES: dict[str, Callable[[JaxprEqn, Planner, WorkCount], Prepared]] = {
    "scan": _scan,
    "while": _while,
    "cond": _cond,
    "custom_linear_solve": _linear_solve,
}
