"""Running a traced program with NumPy, one equation after another.

Calls are opened, constants are folded, equal equations are merged and dead ones are dropped. What
is left is a list of steps, so that a run is one short loop.
"""

import math
import operator
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mle_jax.results import Array
from mle_jax.runtime.backends import control_flow
from mle_jax.runtime.backends.work import WorkCount, of_step
from mle_jax.tracing import JaxprEqn, Literal, jaxprs
from mle_jax.tracing.jaxprs import Jaxpr
from mle_jax.tracing.primitives import BROADCASTING, element_cost, in_numpy
from mle_jax.tracing.primitives.equations import Function, memory_order, result

Shape = tuple[int, ...]

# Once derivatives are taken, each of these only runs its body.
_CALLS = {*jaxprs.PLAIN_CALLS, "eval_jaxpr"}
# On two scalars, Python's operators take a tenth of the time of NumPy's functions.
_OPERATORS: dict[Function, Function] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.negative: operator.neg,
}

# Once glibc has freed a block this large, it keeps freed memory for reuse. Until then it returns
# each run's arrays to the system, and the page faults of the next run triple its time.
np.empty(30 * 2**20, np.uint8)


class Unsupported(Exception):
    """The program has an equation that the table of primitives lacks."""


def has_primitives(eqns: Sequence[JaxprEqn]) -> bool:
    """Whether NumPy can run these equations. It may still lack what their derivatives need."""
    known = {*_CALLS, *control_flow.PRIMITIVES}
    return all(eqn.primitive.name in known or in_numpy(eqn) for eqn in jaxprs.equations(eqns))


class _Value(NamedTuple):
    """An array that a run will hold.

    Attributes:
        number: Its serial number, by which steps refer to it.
        shape: The shape that it is held in. Broadcasting is put off until a step needs it, so
            this may be `()`, or have 1 for axes that are longer in the program.
    """

    number: int
    shape: Shape


class _Step(NamedTuple):
    """One call of a function, on the values with these numbers."""

    function: Function
    inputs: tuple[int, ...]
    output: int
    work: int


class Plan:
    """A program as a function from a sequence of NumPy arrays to a list of them.

    Attributes:
        work: The work of one run, without the turns of loops that end on a condition.
        length: How many steps it has, with those inside loops counted once.
    """

    def __init__(self, program: Jaxpr, spent: WorkCount) -> None:
        """Plan a program. Loops that end on a condition add their work to `spent` as they run."""
        recorder, inputs = _Recorder(spent), jaxprs.bare(program).invars
        arguments = [recorder.new(jaxprs.shape(var)) for var in inputs]
        pairs = zip(recorder.called(program, arguments), jaxprs.bare(program).outvars, strict=True)
        results = [recorder.whole(value, jaxprs.shape(var)).number for value, var in pairs]
        steps = _needed(recorder.steps, results)
        self.work = sum(step.work for step in steps)
        self.length = len(steps) + recorder.inner_length
        self._allocate(len(arguments), recorder.constants, steps, results)

    def _allocate(
        self, arguments: int, constants: dict[int, Array], steps: list[_Step], results: list[int]
    ) -> None:
        """Give each value a slot. One that is read no more gives up its slot, and so its memory."""
        last_read = {number: k for k, step in enumerate(steps) for number in step.inputs}
        last_read |= dict.fromkeys(results, len(steps))
        kept = [number for number in constants if number in last_read]
        slots = {number: slot for slot, number in enumerate([*range(arguments), *kept])}
        self._rest, self._steps, free = [constants[number] for number in kept], [], list[int]()
        for k, step in enumerate(steps):
            read = _getter([slots[number] for number in step.inputs])
            free += [slots[number] for number in set(step.inputs) if last_read[number] == k]
            if not free:
                free.append(arguments + len(self._rest))
                self._rest.append(None)
            slots[step.output] = free.pop()
            self._steps.append((step.function, read, slots[step.output]))
        self._results = _getter([slots[number] for number in results])

    def __call__(self, arguments: Sequence[Array]) -> list[Array]:
        values = [*arguments, *self._rest]
        for function, read, slot in self._steps:
            values[slot] = function(*read(values))
        return list(self._results(values))


def _getter(slots: list[int]) -> Callable[[list[Any]], Sequence[Any]]:
    """A function that reads these slots of a list, always as a sequence."""
    if len(slots) > 1:
        return operator.itemgetter(*slots)
    return operator.itemgetter(slice(slots[0], slots[0] + 1) if slots else slice(0))


def _needed(steps: list[_Step], results: list[int]) -> list[_Step]:
    """The steps, in order, that the results depend on."""
    live, kept = set(results), []
    for step in reversed(steps):
        if step.output in live:
            kept.append(step)
            live.update(step.inputs)
    return kept[::-1]


class _Recorder:
    """A walk through a program that records the steps that compute it."""

    def __init__(self, spent: WorkCount) -> None:
        self.steps: list[_Step] = []
        self.constants: dict[int, Array] = {}
        self.inner_length = 0
        self._spent, self._count = spent, 0
        self._seen: dict[Hashable, Any] = {}

    def new(self, shape: Shape) -> _Value:
        self._count += 1
        return _Value(self._count - 1, shape)

    def called(self, program: Jaxpr, arguments: Sequence[_Value]) -> list[_Value]:
        """Record the steps of a program on these arguments, and return its results."""
        body = jaxprs.bare(program)
        values = dict(zip(body.invars, arguments, strict=True))
        for var, constant in zip(body.constvars, getattr(program, "consts", ()), strict=True):
            values[var] = self._constant(_copied(constant, var))

        def read(atom: jaxprs.Atom) -> _Value:
            return self._literal(atom) if isinstance(atom, Literal) else values[atom]

        for eqn in body.eqns:
            results = self._applied(eqn, list(map(read, eqn.invars)))
            values.update(zip(eqn.outvars, results, strict=True))
        return list(map(read, body.outvars))

    def whole(self, value: _Value, shape: Shape) -> _Value:
        """The value, broadcast to the shape that it has in the program."""
        if value.shape == shape:
            return value
        if (key := (value, shape)) not in self._seen:
            work = of_step(math.prod(shape))
            self._seen[key] = self._step(partial(_filled, shape), [value], shape, work)
        return self._seen[key]

    def _constant(self, array: Array, shape: Shape | None = None) -> _Value:
        value = self.new(array.shape if shape is None else shape)
        self.constants[value.number] = array
        return value

    def _literal(self, atom: Literal) -> _Value:
        array = _copied(atom.val, atom)
        if (key := (array.dtype, array.shape, array.tobytes())) not in self._seen:
            self._seen[key] = self._constant(array)
        return self._seen[key]

    def _applied(self, eqn: JaxprEqn, inputs: list[_Value]) -> list[_Value]:
        """The results of an equation, which are those of an equal one if that came earlier."""
        if eqn.primitive.name in _CALLS:
            return self.called(jaxprs.called_by(eqn)[0], inputs)
        if eqn.effects:
            raise Unsupported
        key = (eqn.primitive, *inputs, *eqn.params.values(), *map(jaxprs.shape, eqn.invars))
        if (results := self._seen.get(key)) is None:
            results = self._seen[key] = self._recorded(eqn, inputs)
        return results

    def _recorded(self, eqn: JaxprEqn, inputs: list[_Value]) -> list[_Value]:
        name, shapes = eqn.primitive.name, list(map(jaxprs.shape, eqn.outvars))
        if name == "broadcast_in_dim":
            return [self._with_axes(inputs[0], eqn.params["broadcast_dimensions"], len(shapes[0]))]
        function: Function | None
        if name in control_flow.PRIMITIVES:
            function, work = control_flow.PRIMITIVES[name](eqn, self._inner, self._spent)
        elif (function := in_numpy(eqn)) is None:
            raise Unsupported
        elif name in BROADCASTING:
            return [self._elementwise(eqn, function, inputs)]
        else:
            sizes = [jaxprs.size(var) for var in (*eqn.invars, *eqn.outvars)]
            work = of_step(max(sizes), element_cost(eqn))
        inputs = list(map(self.whole, inputs, map(jaxprs.shape, eqn.invars)))
        # A loop on constants is left for the run, since it may be too long for NumPy.
        step = partial(self._step, function, inputs, folds=name not in control_flow.PRIMITIVES)
        if not eqn.primitive.multiple_results:
            return [step(shapes[0], work)]
        results = step((), work)
        return [self._step(operator.itemgetter(k), [results], s) for k, s in enumerate(shapes)]

    def _inner(self, program: Jaxpr) -> Plan:
        plan = Plan(program, self._spent)
        self.inner_length += plan.length
        return plan

    def _with_axes(self, value: _Value, axes: Sequence[int], count: int) -> _Value:
        """The value with `count` axes, where `axes` are its own and the others have length 1."""
        if not value.shape or len(value.shape) == count:
            return value
        lengths = dict(zip(axes, value.shape, strict=True))
        shape = tuple(lengths.get(axis, 1) for axis in range(count))
        return self._step(operator.methodcaller("reshape", shape), [value], shape)

    def _elementwise(self, eqn: JaxprEqn, function: Function, inputs: list[_Value]) -> _Value:
        shapes = [value.shape for value in inputs if value.shape]
        shape = tuple(0 if 0 in each else max(each) for each in zip(*shapes, strict=True))
        if not shape and result(eqn).dtype.kind == "f":
            function = _OPERATORS.get(function, function)
        elif isinstance(function, np.ufunc) and memory_order(shape) == "F":
            # NumPy's inner loop should run along the rows, and not along a short last axis.
            function = partial(function, order="F")
        work = of_step(math.prod(shape), element_cost(eqn))
        return self._step(function, inputs, shape, work)

    def _step(
        self, run: Function, inputs: list[_Value], shape: Shape, work: int = 0, folds: bool = True
    ) -> _Value:
        """Record a step, or run it at once if it `folds` and all its inputs are constants."""
        numbers = tuple(value.number for value in inputs)
        if folds and all(number in self.constants for number in numbers):
            return self._constant(run(*map(self.constants.get, numbers)), shape)
        value = self.new(shape)
        self.steps.append(_Step(run, numbers, value.number, work))
        return value


def _copied(constant: Array, atom: Any) -> Array:
    """A constant as a NumPy scalar, or as an array that the user cannot change."""
    if not isinstance(atom.aval.dtype, np.dtype):
        raise Unsupported
    return np.array(constant, atom.aval.dtype)[()]


def _filled(shape: Shape, array: Array) -> np.ndarray:
    filled = np.empty(shape, array.dtype, memory_order(shape))
    filled[...] = array
    return filled
