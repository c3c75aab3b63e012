"""Reading and rewriting traced programs."""

import math
import os
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

import jax
import numpy as np

from mle_jax.lazy import PACKAGE_FOLDER
from mle_jax.results import Array
from mle_jax.tracing.nodes import JaxprEqn, Literal, Var

# ClosedJaxpr and Jaxpr are two classes on older JAX and one on newer.
Jaxpr: TypeAlias = Any
Atom: TypeAlias = Var | Literal
# A rule computes an equation's results from its inputs. `bind` is the rule that changes nothing.
EquationRule: TypeAlias = Callable[[JaxprEqn, list[Array]], list[Array]]

# Each of these primitives holds its bodies in the parameters listed.
_CONTROL_FLOW = {
    "scan": ["jaxpr"],
    "while": ["cond_jaxpr", "body_jaxpr"],
    "cond": ["branches"],
    "custom_linear_solve": ["jaxprs"],
}
# Each of these runs its one body on its inputs.
PLAIN_CALLS = ("jit", "closed_call", "remat2", "checkpoint", "custom_jvp_call", "custom_vjp_call")
# JAX gives these their rules with `defjvps`, which hides where a rule was written.
_RULES_BY_ARGUMENT = ("relu", "relu6", "logit")
# Most parameters of an equation have one of these types.
PLAIN_TYPES = {bool, int, str, type(None)}

_calls: WeakKeyDictionary[Jaxpr, list[JaxprEqn]] = WeakKeyDictionary()


def is_high_level(parameter: object) -> bool:
    """Whether it is an operation with parameters of its own, as `custom_root` is on newer JAX."""
    return hasattr(parameter, "expand") and hasattr(parameter, "params")


def has_rule(eqn: JaxprEqn) -> bool:
    """Whether a call has derivatives of its own, which its trace does not show."""
    return eqn.primitive.name.startswith("custom_") or any(map(is_high_level, eqn.params.values()))


def called_by(eqn: JaxprEqn) -> list[Jaxpr]:
    """The programs that an equation calls, such as a loop's body or a choice's branches."""
    bodies = []
    for parameter in eqn.params.values():
        if type(parameter) in PLAIN_TYPES:
            continue
        if isinstance(parameter, tuple | list):
            bodies += [item for item in parameter if hasattr(item, "eqns")]
        elif hasattr(parameter, "eqns"):
            bodies.append(parameter)
        elif is_high_level(parameter):
            bodies += [item for item in parameter.params.values() if hasattr(item, "eqns")]
    return bodies


def bare(jaxpr: Jaxpr) -> Jaxpr:
    """The program without its constants, which is what has `invars` and `outvars`."""
    return getattr(jaxpr, "jaxpr", jaxpr)


def equations(eqns: Sequence[JaxprEqn]) -> list[JaxprEqn]:
    """These equations, and those of every program that they call, at any depth."""
    called = (inner for eqn in eqns for inner in called_by(eqn))
    return [*eqns, *(eqn for inner in called for eqn in equations(inner.eqns))]


def calls(eqns: Sequence[JaxprEqn]) -> list[JaxprEqn]:
    """The equations at any depth that call a program or Python."""
    callers = []
    for eqn in eqns:
        if (inners := called_by(eqn)) or "callback" in eqn.primitive.name:
            callers.append(eqn)
        for inner in inners:
            callers += calls_in(inner)
    return callers


def calls_in(jaxpr: Jaxpr) -> list[JaxprEqn]:
    """The `calls` of a whole program. Each fit asks for them several times, so they are kept."""
    if (callers := _calls.get(jaxpr)) is None:
        callers = _calls[jaxpr] = calls(jaxpr.eqns)
    return callers


def inner_constants(jaxpr: Jaxpr) -> list[Array]:
    """The constants of all the programs that this one calls, at any depth."""
    nested = [inner for eqn in calls_in(jaxpr) for inner in called_by(eqn)]
    return [constant for inner in nested for constant in getattr(inner, "consts", ())]


def detached(constant: Array) -> Array:
    """A constant of a traced program that no later write by the user can change."""
    return constant if isinstance(constant, jax.Array) else np.array(constant)


def variables(atoms: Iterable[Atom]) -> list[Var]:
    return [atom for atom in atoms if not isinstance(atom, Literal)]


def as_bytes(constant: Array) -> bytes:
    """The bytes of a constant, which may be a random key."""
    is_array = not isinstance(constant, np.ndarray | float) and isinstance(constant, jax.Array)
    if is_array and jax.dtypes.issubdtype(constant.dtype, jax.dtypes.prng_key):
        with jax.ensure_compile_time_eval():
            constant = jax.random.key_data(constant)
    return np.asarray(constant).tobytes()


def bind(eqn: JaxprEqn, inputs: list[Array], **changed: Any) -> list[Array]:
    """Apply one equation."""
    with eqn.ctx.manager:
        result = eqn.primitive.bind(*inputs, **eqn.primitive.get_bind_params(eqn.params | changed))
    return list(result) if eqn.primitive.multiple_results else [result]


def evaluate(
    eqns: Sequence[JaxprEqn],
    known: dict[Var, Array],
    wanted: Sequence[Atom],
    rule: EquationRule = bind,
) -> list[Array]:
    """The values of `wanted`, by applying only the equations that lead there from `known`."""
    values = dict(known)

    def read(atoms: Sequence[Atom]) -> list[Array]:
        return [atom.val if isinstance(atom, Literal) else values[atom] for atom in atoms]

    for eqn in needed(eqns, wanted, known):
        values.update(zip(eqn.outvars, rule(eqn, read(eqn.invars)), strict=True))
    return read(wanted)


def needed(
    eqns: Sequence[JaxprEqn], wanted: Sequence[Atom], known: Container[Var] = ()
) -> list[JaxprEqn]:
    """The equations, in order, that compute `wanted` from variables that are `known`."""
    live, kept = set(variables(wanted)), []
    for eqn in reversed(eqns):
        if any(var in live and var not in known for var in eqn.outvars):
            kept.append(eqn)
            live.update(variables(eqn.invars))
    return kept[::-1]


def call(closed: Jaxpr, inputs: Sequence[Array], rule: EquationRule = bind) -> list[Array]:
    """Run a program. Its constants are copied, so that the user cannot change them later."""
    jaxpr, constants = bare(closed), map(detached, getattr(closed, "consts", ()))
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True))
    return evaluate(jaxpr.eqns, known, jaxpr.outvars, rule)


def transformed(function: Callable[..., Any], rule: EquationRule) -> Callable[..., Any]:
    """The function with its equations applied by `rule`."""

    def run(*arguments: Any) -> Any:
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        results = call(traced, jax.tree.leaves(arguments), rule)
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return run


def rewritten(closed: Jaxpr, rule: EquationRule) -> Jaxpr:
    """The program with each of its own equations applied by `rule`."""
    return jax.make_jaxpr(lambda *inputs: call(closed, inputs, rule))(*closed.in_avals)


def bind_through(eqn: JaxprEqn, inputs: list[Array], rule: EquationRule) -> list[Array]:
    """Apply one equation, with `rule` inside any program that it calls.

    Plain calls are opened, which drops their custom derivative rules.
    """
    if (name := eqn.primitive.name) in _CONTROL_FLOW:
        bodies = jax.tree.map(
            lambda body: rewritten(body, rule), {k: eqn.params[k] for k in _CONTROL_FLOW[name]}
        )
        return bind(eqn, inputs, **bodies)
    if name not in PLAIN_CALLS:
        return bind(eqn, inputs)
    (body,) = called_by(eqn)
    return call(body, inputs, rule)


def opening(eqn: JaxprEqn, inputs: list[Array]) -> list[Array]:
    """A rule that opens plain calls at every depth."""
    return bind_through(eqn, inputs, opening)


def without_repeats() -> EquationRule:
    """A rule that opens plain calls and applies equal equations once. Take derivatives first."""
    # The inputs are kept, so that no other value takes their identity.
    seen: dict[Hashable, tuple[list[Array], list[Array]]] = {}

    def mark(value: Array) -> Hashable:
        is_literal = not isinstance(value, jax.core.Tracer) and not np.ndim(value)
        return (jax.typeof(value), as_bytes(value)) if is_literal else id(value)

    def rule(eqn: JaxprEqn, inputs: list[Array]) -> list[Array]:
        if eqn.primitive.name == "stop_gradient":
            return inputs
        if eqn.primitive.name in PLAIN_CALLS:
            return bind_through(eqn, inputs, rule)
        if eqn.effects:
            return bind(eqn, inputs)
        key = (eqn.primitive, *eqn.params.items(), *map(mark, inputs))
        if key not in seen:
            seen[key] = inputs, bind(eqn, inputs)
        return seen[key][1]

    return rule


def scan_counts(eqn: JaxprEqn) -> tuple[int, int]:
    """How many of a scan's first inputs are constants, and how many after those are carried.

    Versions of JAX state the counts differently, so they are read off the shapes: only constants
    and carries have the same shape inside the body as outside.
    """

    def alike(outer: Sequence[Atom], inner: Sequence[Atom]) -> int:
        return sum(shape(a) == shape(b) for a, b in zip(outer, inner, strict=True))

    body = bare(eqn.params["jaxpr"])
    carried = alike(eqn.outvars, body.outvars)
    return alike(eqn.invars, body.invars) - carried, carried


def read_by(eqns: Sequence[JaxprEqn], outputs: Sequence[Atom]) -> set[Var]:
    """The variables that these equations read, and those among the outputs."""
    return set(variables([*outputs, *(atom for eqn in eqns for atom in eqn.invars)]))


def shape(atom: Atom) -> tuple[int, ...]:
    return getattr(atom.aval, "shape", ())


def size(atom: Atom) -> int:
    return math.prod(shape(atom))


def is_jaxs_own(closed: Jaxpr) -> bool:
    """Whether a nested program is a function of JAX's library, and so never changes."""
    return is_defined_in(closed, os.path.dirname(jax.__file__))


def is_from_library(closed: Jaxpr) -> bool:
    """Whether a nested program is a function of JAX's or of this package's."""
    return is_jaxs_own(closed) or is_defined_in(closed, PACKAGE_FOLDER)


def library_function(eqn: JaxprEqn) -> str:
    """The name of the JAX function with custom derivatives that this calls, or else ""."""
    is_jaxs = has_library_rule(eqn) and is_jaxs_own(eqn.params["call_jaxpr"])
    return eqn.params["call_jaxpr"].jaxpr.debug_info.func_name if is_jaxs else ""


def has_library_rule(eqn: JaxprEqn) -> bool:
    """Whether it calls a function whose derivative rule is JAX's or this package's.

    A body from JAX is no proof, since a user's rule may wrap one, as under `custom_root`.
    """
    if eqn.primitive.name != "custom_jvp_call" or not is_from_library(eqn.params["call_jaxpr"]):
        return False
    body, rule = eqn.params["call_jaxpr"], eqn.params["jvp_jaxpr_fun"].debug_info
    source = body.jaxpr.debug_info
    if is_defined_in(body, PACKAGE_FOLDER) or source.func_name in _RULES_BY_ARGUMENT:
        return True
    return source.func_filename == rule.func_filename and "control_flow" not in source.func_filename


def has_users_rules(callers: Iterable[JaxprEqn]) -> bool:
    """Whether any call has derivatives of the user's own. JAX's and this package's never change."""
    return not all(map(has_library_rule, filter(has_rule, callers)))


def is_defined_in(closed: Jaxpr, folder: str) -> bool:
    """Whether a nested program was traced from a function in this folder."""
    return (closed.jaxpr.debug_info.func_filename or "").startswith(os.path.join(folder, ""))


def downstream(eqns: Sequence[JaxprEqn], sources: Iterable[Var]) -> set[Var]:
    """The sources, and every variable computed from one."""
    reached = set(sources)
    for eqn in eqns:
        if not reached.isdisjoint(variables(eqn.invars)):
            reached.update(eqn.outvars)
    return reached
