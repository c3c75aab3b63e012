"""Where a program is not smooth: each comparison, `abs`, `max` or `min` that the parameters move.

Each is a switch between two smooth branches. Evaluating a row with one switch flipped shows what
lies across it: another branch that meets this one in a kink, or the outside of the support.
Switches inside loops and inside functions with their own derivatives are not seen.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

from mle_jax.results import Array
from mle_jax.tracing import jaxprs
from mle_jax.tracing.density import Density
from mle_jax.tracing.jaxprs import detached
from mle_jax.tracing.nodes import JaxprEqn, Var
from mle_jax.tracing.program import Program
from mle_jax.tracing.traces import precision

# This is `_evaluate` for one program and one row.
_Evaluate = Callable[..., tuple[Array, Array, Array]]

# Smoothing evaluates a row once more for each switch.
_MOST_SWITCHES = 256
_COMPARISONS = ("lt", "le", "gt", "ge")

# Each switch has two functions of its inputs. One says whether it is in its first branch, and the
# other gives its result in a given branch.
_BRANCHES: dict[str, tuple[Callable[..., Array], Callable[..., Array]]] = {
    **{name: (getattr(jax.lax, name), lambda a, b, first: first) for name in _COMPARISONS},
    "max": (jnp.greater_equal, lambda a, b, first: jnp.where(first, a, b)),
    "min": (jnp.less_equal, lambda a, b, first: jnp.where(first, a, b)),
    "relu": (jnp.greater_equal, lambda a, b, first: jnp.where(first, a, b)),
    "abs": (jnp.greater_equal, lambda a, b, first: jnp.where(first, a, -a)),
    "sign": (jnp.greater_equal, lambda a, b, first: jnp.where(first, 1, -1).astype(a.dtype)),
}


def has_switches(density: Density) -> bool:
    """Whether a density has switches, and few enough of them to smooth."""
    return 0 < _count(density.program) <= _MOST_SWITCHES


def smoothed(density: Density, kink_width: float, barrier: float) -> Density:
    """The density with kinks rounded over `kink_width` nats, and a log barrier at each edge."""
    return _derived(density, _smoothed, 1, [np.array([kink_width, barrier])])


def gain_from_switching(density: Density) -> Density:
    """What a row gains at a point, against holding its switches as they are at an anchor.

    The result is a density whose point is the anchor, followed by the point.
    """
    return _derived(density, _gain_from_switching, 2, [])


def _derived(density: Density, function: Callable, points: int, extra: list[Array]) -> Density:
    """The density `function(evaluate, point, *extra)`, whose point joins `points` points."""
    source = density.program

    def row(constants: list[Array], point: Array, columns: list[Array]) -> Array:
        of_source, more = constants[: len(source.constants)], constants[len(source.constants) :]
        return function(lambda *at: _evaluate(source, of_source, columns, *at), point, *more)

    def traced() -> tuple[Program, list[Array]]:
        constants = [*(var.aval for var in source.constants), *extra]
        point = jax.ShapeDtypeStruct((points * source.size,), source.dtype)
        with precision():
            closed = jax.make_jaxpr(row)(constants, point, [var.aval for var in source.row])
            jaxpr, count = closed.jaxpr, len(closed.consts) + len(constants)
            program = Program.of(jaxpr, [*jaxpr.constvars, *jaxpr.invars], count)
        program.is_repeated = source.is_repeated
        return program, [*program.hoisted, *map(detached, closed.consts)]

    program, leading = source.kernels(function, traced)
    return replace(density, program=program, constants=[*leading, *density.constants, *extra])


def _smoothed(evaluate: _Evaluate, point: Array, widths: Array) -> Array:
    value, states, margins = evaluate(point)
    flips = np.eye(len(states), dtype=bool)

    def flipped(point: Array, flips: Array) -> Array:
        return jax.vmap(lambda flip: evaluate(point, states ^ flip)[0])(flips)

    # A branch that is not finite is never differentiated, since `where` would not hide its NaN.
    is_edge = ~jnp.isfinite(flipped(jax.lax.stop_gradient(point), flips))
    gaps = value - flipped(point, flips & ~is_edge[:, None])
    # The lower of two branches is their mean less |gap| / 2. This puts a hyperbola for the |gap|.
    lower = jnp.where(gaps > 0, -gaps, gaps)
    rounded = widths[0] ** 2 / (jnp.sqrt(gaps**2 + widths[0] ** 2) - lower)
    slack = jnp.where(is_edge & jnp.isfinite(margins), margins, 1.0)
    return value - rounded.sum() / 2 + widths[1] * jnp.log(abs(slack)).sum()


def _gain_from_switching(evaluate: _Evaluate, points: Array) -> Array:
    anchor, point = jnp.split(points, 2)
    gain = evaluate(point)[0] - evaluate(point, evaluate(anchor)[1])[0]
    return jnp.where(jnp.isfinite(gain), gain, 0.0)


def _evaluate(
    program: Program,
    constants: Sequence[Array],
    row: Sequence[Array],
    point: Array,
    forced: Array | None = None,
) -> tuple[Array, Array, Array]:
    """A row's log-density, and each switch's state and its distance from changing.

    If `forced` is given, the switches take those states, whatever their inputs are.
    """
    states: list[Array] = []
    margins: list[Array] = []

    def rule(eqn: JaxprEqn, inputs: list[Array]) -> list[Array]:
        if not (name := _switch(eqn, program.from_point)):
            return jaxprs.bind(eqn, inputs)
        (is_first, branch), shape = _BRANCHES[name], jaxprs.shape(eqn.outvars[0])
        a, b = (jnp.broadcast_to(jnp.asarray(x, program.dtype), shape) for x in [*inputs, 0][:2])
        start, state = sum(map(len, states)), is_first(a, b)
        states.append(state.ravel())
        margins.append((a - b).ravel())
        if forced is not None:
            state = forced[start : start + state.size].reshape(shape)
        return [branch(a, b, state)]

    return program(constants, point, row, rule), jnp.concatenate(states), jnp.concatenate(margins)


def _switch(eqn: JaxprEqn, from_point: set[Var]) -> str | None:
    """The name of an equation's operation if it is a switch that the parameters move, or None."""
    name = jaxprs.library_function(eqn) or eqn.primitive.name
    moved = from_point.intersection(jaxprs.variables(eqn.invars)) if name in _BRANCHES else ()
    return name if any(getattr(var.aval, "dtype", None) == np.float64 for var in moved) else None


def _count(program: Program) -> int:
    """The number of switches in one row."""
    switches = (eqn.outvars[0] for eqn in program.eqns if _switch(eqn, program.from_point))
    return program.kernels(_count, lambda: sum(map(jaxprs.size, switches)))
