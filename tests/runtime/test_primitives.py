"""Each primitive of the NumPy table against XLA.

A case is a function and a description of its inputs. The cases of a group are compiled once, as one
program. Hypothesis draws the values that the inputs are filled from.
"""

import functools
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jax.extend.core import Literal, primitives

from mle_jax.tracing import jaxprs, precision
from mle_jax.tracing.primitives import BROADCASTING, ELEMENT_COSTS, TABLE, in_numpy
from tests.optional import given, settings, st

NOT_FINITE = [np.inf, -np.inf, np.nan]
EDGES = [0.0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2, -2, -2.5, 3, 255.5, 2**31, -(2**31), 2**63, 1e30]
# JAX 0.10 lacks these. A case that needs one is left out there.
NEWER = """log2 one_minus_square polynomial fma fmuladd
    sinpi cospi tanpi asinpi acospi atanpi atan2pi"""
ABSENT = {name for name in NEWER.split() if not hasattr(lax, name)}
ABSENT |= {"call_hi_primitive"} if ABSENT else set()


class Input(NamedTuple):
    """`values` names a pool of `filled`. Equal inputs at the same position are one array."""

    values: str
    dtype: str
    shape: tuple[int, ...]


def inputs_of(values, dtype):
    return lambda *shape, dtype=dtype: Input(values, dtype, shape)


anything, modest, finite, positive, fraction, definite = (
    inputs_of(values, "float64")
    for values in ("anything", "modest", "finite", "positive", "fraction", "definite")
)
index, order, flag = inputs_of("index", "int32"), inputs_of("order", "f8"), inputs_of("index", "?")


class Draw(NamedTuple):
    floats: list[float]
    integers: list[int]
    not_finite: list[float]
    seed: int


draws = st.builds(
    Draw,
    st.lists(
        st.floats(width=32).filter(lambda x: not 0 < abs(x) < 1e-9) | st.floats(1e-3, 30),
        min_size=8,
        max_size=8,
    ),
    st.lists(st.integers(-(2**63), 2**63 - 1), min_size=4, max_size=4),
    st.lists(st.sampled_from(NOT_FINITE), max_size=3),
    st.integers(0, 2**32),
)


def filled(spec, draw, rng):
    dtype, shape = np.dtype(spec.dtype), spec.shape
    if dtype.kind == "b":
        return rng.random(shape) < rng.choice([0.02, 0.5, 0.98])
    if dtype.kind == "c":
        parts = [filled(spec._replace(dtype="float64"), draw, rng) for _ in range(2)]
        return (parts[0] + 1j * parts[1] / (1 + 9 * (spec.values == "definite"))).astype(dtype)
    if spec.values == "anything" and dtype.kind in "iu":
        info = np.iinfo(dtype)
        pool = np.array([0, 1, -1, 2, -3, 7, info.bits - 1, info.bits, *draw.integers])
        return rng.choice(
            np.append(pool.astype(dtype), np.array([info.min, info.max], dtype)), shape
        )
    # Sums and products of a few eighths are exact, in whatever order they are taken.
    eighths = rng.integers(-24, 25, shape) / 8
    match spec.values:
        case "anything":
            values = rng.choice([*EDGES, *NOT_FINITE, *draw.floats], shape)
        case "modest":
            values = np.array(eighths)
            if values.size:
                values.put(rng.integers(values.size, size=len(draw.not_finite)), draw.not_finite)
        case "finite":
            values = eighths + rng.random(shape) / 8
        case "definite":
            values = rng.random(shape) + shape[-1] * np.eye(*shape[-2:]) * 2
        case "positive":
            values = np.exp(rng.uniform(-5, 4, shape))
        case "fraction":
            values = rng.choice([0, 1, -1, 2, np.nan, *rng.random(20)], shape)
        case "order":
            values = rng.integers(0, 6, shape)
        case "index":
            values = rng.choice([-9, -1, 0, 0, 1, 1, 2, 3, 4, 7, 2**31 - 1], shape)
    with np.errstate(all="ignore"):
        return np.asarray(values).astype(dtype)


def case(function, *inputs, **keywords):
    return partial(function, **keywords), inputs


def each(names, *inputs, **keywords):
    present = [name for name in names.split() if name not in ABSENT]
    return [case(getattr(lax, name), *inputs, **keywords) for name in present]


def exact_arithmetic(dtype):
    x = anything(20, 12, dtype=dtype)
    return [
        *each("abs neg sign floor ceil round sqrt square is_finite stop_gradient", x),
        *each("add sub mul div rem eq ne lt le gt ge", x, x),
        case(lax.round, x, rounding_method=lax.RoundingMethod.TO_NEAREST_EVEN),
        *(case(lax.integer_pow, x, y=y) for y in (0, 2, 3, -1, -2)),
        *(case(p.bind, x, x) for p in (lax.eq_to_p, lax.lt_to_p, lax.le_to_p)),
        *(case(lax.convert_element_type, x, new_dtype=new) for new in "?bIilLfD"),
        case(lax.bitcast_convert_type, x, new_dtype=f"i{np.dtype(dtype).itemsize}"),
        case(lax.select_n, flag(20, 12), x, x),
        case(lax.select_n, flag(), x, x),
        case(lax.select_n, index(20, 12), x, x, x),
        case(lax.reduce_precision, x, exponent_bits=11, mantissa_bits=52),
        case(primitives.add_jaxvals_p.bind, x, x),
        case(lambda x: checkpoint_name(jnp.copy(x), "x"), x),
        case(lax.complex, x, x),
    ]


def elementary(dtype):
    x, z = anything(20, 12, dtype=dtype), finite(20, 12, dtype=dtype)
    return [
        *each("exp exp2 expm1 log log2 log1p logistic rsqrt cbrt one_minus_square", x),
        *each("sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh", x),
        *each("sinpi cospi tanpi asinpi acospi atanpi", x),
        *each("pow atan2 atan2pi", x, x),
        case(lax.pow, x, index(20, 12)),
        case(lax.integer_pow, x, y=5),
        *each("fma fmuladd", z, z, z),
        *[case(lambda x, *c: lax.polynomial(x, c), z, z, z, z)] * ("polynomial" not in ABSENT),
    ]


def extremes():
    """NumPy's maximum of 0 and -0 may be either, so these ignore the sign of a zero."""
    x, single = anything(20, 12), anything(20, 12, dtype="float32")
    return [
        *each("max min nextafter", x, x),
        *each("max min nextafter", single, single),
        case(lax.clamp, x, x, x),
        *[case(jnp.frexp, x), case(jnp.ldexp, x, index(20, 12))] * (not ABSENT),
        case(lax.clamp, anything(), x, anything()),
    ]


def integers():
    cases = [*each("bitwise_and bitwise_or bitwise_xor max lt", flag(9), flag(9))]
    for dtype in ("int64", "int32", "uint8"):
        k = anything(20, 12, dtype=dtype)
        cases += each("add mul div rem min le bitwise_and bitwise_or bitwise_xor", k, k)
        cases += each("shift_left shift_right_arithmetic shift_right_logical", k, k)
        cases += [*each("neg sign bitwise_not", k), case(lax.integer_pow, k, y=3)]
        cases += [case(lax.convert_element_type, k, new_dtype=new) for new in "?hLd"]
    k = anything(20, dtype="int32")
    return [*cases, case(lax.abs, k), case(lax.mul, k, k, out_dtype="int64")]


def complex_numbers():
    z, x = finite(4, 5, dtype="complex128"), finite(4, 5)
    return [
        *each("abs sign real imag conj exp log log1p sqrt rsqrt sin tanh logistic", z),
        *each("add mul div pow eq", z, z),
        *each("conj abs", finite(3, dtype="complex64")),
        case(lax.conj, x),
        case(lax.integer_pow, z, y=-3),
        case(lax.convert_element_type, z, new_dtype="complex64"),
        case(lax.reduce_sum, finite(70, 3, dtype="complex128"), axes=(0,)),
        case(lax.cumprod, z, axis=1),
        case(jnp.matmul, z, finite(5, dtype="complex128")),
    ]


def special_functions(dtype):
    x, a, p = (pool(20, 12, dtype=dtype) for pool in (anything, positive, fraction))
    m, small = order(20, 12, dtype=dtype), modest(20, 12, dtype=dtype)
    return [
        *each("erf erfc erf_inv lgamma bessel_i0e bessel_i1e", x),
        # The versions of JAX disagree on digamma at 0 and on zeta at infinity.
        case(lambda x: lax.digamma(jnp.where(x == 0, 1, x)), small),
        case(lambda s, q: lax.zeta(s + 1, q), a, a),
        case(lambda s, q: lax.zeta(s + 2, jnp.minimum(q, 9)), m, small),
        # XLA's higher orders lose digits at negative numbers.
        case(lambda m, x: lax.polygamma(m % 2 + 1, jnp.minimum(x, 9)), m, small),
        case(lax.polygamma, m, a),
        case(lax.polygamma, order(dtype=dtype), a),
        *each("igamma igammac", a, a),
        *each("igamma igammac", a, small),
        case(lax.betainc, a, a, p),
    ]


def shapes():
    x, matrix = anything(4, 1, 3), anything(5, 3)
    return [
        case(lax.broadcast_in_dim, x, shape=(4, 2, 5, 3), broadcast_dimensions=(0, 2, 3)),
        case(lax.broadcast_in_dim, matrix, shape=(5, 1, 3), broadcast_dimensions=(0, 2)),
        case(lax.broadcast, anything(), sizes=(2, 3)),
        case(lax.broadcast, flag(3), sizes=(0,)),
        case(lax.broadcast, flag(), sizes=(2,)),
        case(lambda: lax.broadcasted_iota("float32", (2, 4, 3), 1)),
        case(lambda: lax.iota("int32", 4)),
        case(lambda: lax.empty((2, 3), "int32") * 0),
        case(lambda x: lax.platform_dependent(x, tpu=lax.abs, cpu=lax.neg), x),
        case(lambda x: lax.platform_dependent(x, tpu=lax.abs, default=lax.neg), x),
        case(jnp.diagonal, anything(3, 3)),
        case(lax.reshape, x, new_sizes=(2, 6)),
        case(lax.reshape, x, new_sizes=(6, 2), dimensions=(2, 0, 1)),
        case(lax.reshape, anything(), new_sizes=(1, 1)),
        case(lax.squeeze, x, dimensions=(1,)),
        case(lax.transpose, x, permutation=(2, 0, 1)),
        case(lax.slice, matrix, start_indices=(1, 0), limit_indices=(5, 2), strides=(2, 1)),
        case(lax.slice, matrix, start_indices=(1, 2), limit_indices=(3, 2)),
        case(lax.rev, x, dimensions=(0, 2)),
        case(lambda *parts: lax.concatenate(parts, 1), x, anything(4, 2, 3), anything(4, 0, 3)),
        case(lambda *parts: jnp.stack(parts, 1), matrix, matrix),
        case(lambda *parts: jnp.stack(parts), anything(), anything()),
        case(lax.split, matrix, sizes=(1, 0, 2), axis=1),
        case(jnp.unstack, matrix, axis=1),
        case(jnp.unstack, anything(2)),
        case(lax.tile, matrix, reps=(2, 3)),
        case(lax.pad, matrix, anything(), padding_config=[(1, -1, 0), (-1, 2, 1)]),
        case(lax.pad, anything(0), anything(), padding_config=[(1, 2, 3)]),
        case(lambda *pair: lax.optimization_barrier(pair), x, flag()),
        case(jax.device_put, x),
        case(lambda x: jax.vjp(partial(lax.cond, x > 0, lax.square, lax.abs), x)[1](x), finite()),
    ]


def reductions():
    x, k, many = modest(3, 40, 2), anything(80, 3, dtype="int32"), flag(80, 3)
    ties, empty = anything(4, 9), modest(0, 3)
    cases = []
    for axes in [(0,), (1,), (2,), (0, 2), (1, 2), (0, 1, 2), ()]:
        cases += each("reduce_sum reduce_max", x, axes=axes)
    for axis, reverse in [(0, False), (1, True)]:
        cases += each("cumsum cumprod cummax cummin", modest(3, 4), axis=axis, reverse=reverse)
        cases += each("argmax argmin", ties, axis=axis, index_dtype="int32")
        cases += each("reduce_sum reduce_prod reduce_min reduce_and reduce_xor", k, axes=(axis,))
        cases += each("reduce_or reduce_and", many, axes=(axis,))
        cases += [case(lax.top_k, ties, k=3, axis=axis), case(lax.sort, ties, dimension=axis)]
    return [
        *cases,
        *each("reduce_sum reduce_prod reduce_max reduce_min", empty, axes=(0,)),
        *each("reduce_max reduce_min", index(0), axes=(0,)),
        *each("reduce_max reduce_or reduce_and", flag(0), axes=(0,)),
        *each("reduce_sum reduce_prod reduce_min", modest(5, 3), axes=(0,)),
        case(lax.reduce_sum, modest(90, 3, dtype="float32"), axes=(1,)),
        case(lax.reduce_sum, modest(), axes=()),
        case(lax.cumsum, anything(5, dtype="int32")),
        case(lax.cumlogsumexp, modest(3, 4), axis=1),
        case(lax.argmax, many, axis=0, index_dtype="int64"),
        case(lax.top_k, anything(9, dtype="int64"), k=4),
        *[
            case(lambda x, y, side=side: jnp.searchsorted(jnp.sort(x), y, side), anything(20), ties)
            for side in ("left", "right")
        ],
        case(lambda *x: lax.sort(x, num_keys=2), index(30), anything(30), anything(30)),
    ]


def indexing():
    x, cube = modest(5, 3), modest(4, 5, 3)
    # The windows are 2 by 2, and the operand's first axis is the indices' second.
    numbers = ((0, 3), (), (2, 1), (0,), (1,))
    reading, writing = lax.GatherDimensionNumbers(*numbers), lax.ScatterDimensionNumbers(*numbers)

    def updated(method, mode, x, i, updates):
        return getattr(x.at[i], method)(updates, mode=mode, wrap_negative_indices=False)

    def taken(mode, x, *indices):
        return x.at[indices].get(mode=mode, wrap_negative_indices=False)

    cases = []
    for mode in ("clip", "fill", "promise_in_bounds"):
        gather = partial(lax.gather, dimension_numbers=reading, slice_sizes=(1, 2, 2), mode=mode)
        add = partial(lax.scatter_add, dimension_numbers=writing, mode=mode)
        cases += [
            case(gather, cube, index(6, 4, 2)),
            case(add, cube, index(6, 4, 2), modest(2, 6, 4, 2)),
            case(partial(taken, mode), x, index(7)),
            case(partial(taken, mode), index(5, 3), index(2, 4), index(2, 4)),
            case(partial(updated, "add", mode), x, index(7), modest(7, 3)),
            case(partial(updated, "set", mode), x, index(7), modest(7, 3)),
        ]
    for method in ("subtract", "multiply", "min", "max"):
        cases.append(case(partial(updated, method, "drop"), modest(5), index(7), modest(7)))
    return [
        *cases,
        case(partial(taken, "fill"), flag(5), index(7, dtype="uint8")),
        case(partial(taken, "clip"), modest(300), index(7, dtype="int8")),
        case(partial(taken, "fill"), x, index()),
        case(partial(taken, "fill"), modest(5), index()),
        case(partial(updated, "add", "drop"), index(5), index(), index()),
        case(lambda x, i: x[1:3, i, :2], cube, index(6)),
        case(lambda x, i: x[:, i], cube, index(2, 3)),
        case(lambda x, i, y: x.at[:, i, :2].add(y), cube, index(6), modest(4, 6, 2)),
        case(lambda x, y: x.at[1:4, ::2].set(y), x, modest(3, 2)),
        case(jnp.take_along_axis, x, index(5, 2), axis=1),
        case(lambda x, *at: lax.dynamic_slice(x, at, (2, 3)), x, index(), index()),
        case(lambda x, y, *at: lax.dynamic_update_slice(x, y, at), x, modest(2, 2), *[index()] * 2),
        case(jax.vmap(lambda x, i: lax.dynamic_slice(x, [i], [2])), x, index(5)),
    ]


def products():
    def product(subscripts, left, right, **keywords):
        (x, y), out = subscripts.split("->")[0].split(","), subscripts.split("->")[1]
        summed, batch = ([a for a in x if a in y and (a in out) == kept] for kept in (False, True))
        numbers = [([*map(x.index, axes)], [*map(y.index, axes)]) for axes in (summed, batch)]
        return case(lax.dot_general, left, right, dimension_numbers=numbers, **keywords)

    return [
        product("i,i->", modest(7), modest(7)),
        product(",->", modest(), modest()),
        product("ij,j->i", modest(7, 3), modest(3)),
        product("ji,kj->ik", modest(7, 3), modest(2, 7)),
        product("i,j->ij", modest(7), modest(3)),
        product("bi,jb->bij", modest(7, 3), modest(2, 7)),
        product("ijb,bjk->bik", modest(3, 1, 7), modest(7, 1, 2)),
        product("bij,bjk->bik", modest(40, 2, 3), modest(40, 3, 4)),
        product("aijbl,lbkaj->abik", modest(2, 3, 4, 2, 2), modest(2, 2, 3, 2, 4)),
        product("ij,jk->ik", modest(2, 0), modest(0, 3)),
        product("ij,j->i", modest(7, 3, dtype="float32"), modest(3, dtype="float32")),
        product("ij,j->i", modest(7, 3, dtype="float32"), modest(3), preferred_element_type="d"),
        product("ij,j->i", anything(7, 3, dtype="int32"), anything(3, dtype="int32")),
        product("bj,bj->b", flag(40, 3), flag(40, 3)),
    ]


def factorizations():
    def with_fixed_signs(a, **keywords):
        vectors, values = lax.linalg.eigh(a, symmetrize_input=False, **keywords)
        return vectors * vectors[..., :1, :].conj(), values

    def recomposed(a):
        u, s, vh = lax.linalg.svd(a, full_matrices=False)
        return s, u @ vh

    cholesky = partial(lax.linalg.cholesky, symmetrize_input=False)
    cases = [
        case(cholesky, definite(4, 4)),
        case(cholesky, definite(3, 3, dtype="complex128")),
        case(cholesky, definite(3, 3, dtype="float32")),
        case(cholesky, finite(6, 2, 2)),
        case(with_fixed_signs, finite(2, 3, 3)),
        case(with_fixed_signs, finite(3, 3), lower=False),
        case(lax.linalg.lu, finite(2, 3, 4)),
        case(lax.linalg.lu, finite(4, 3, dtype="complex128")),
        case(lambda a: lax.linalg.lu(a * 0), finite(3, 3)),
        case(lax.linalg.qr, finite(2, 4, 3), full_matrices=False),
        case(lax.linalg.qr, finite(4, 3)),
        case(recomposed, finite(4, 3)),
        case(lax.linalg.svd, finite(2, 3, 4), compute_uv=False),
        case(
            lambda k: lax.linalg.lu_pivots_to_permutation(k, 7),
            order(2, 4, dtype="int32"),
        ),
        case(lax.linalg.triangular_solve, modest(3, 3), modest(3, 2), left_side=True, lower=True),
        case(lax.linalg.triangular_solve, definite(5, 3, 3), modest(5, 2, 3)),
    ]
    names = ("left_side", "lower", "transpose_a", "conjugate_a", "unit_diagonal")
    for number, bits in enumerate(["00000", "10110", "01101", "11011", "00111", "11100"] * 2):
        keywords = {name: bit == "1" for name, bit in zip(names, bits, strict=True)}
        n, dtype = 3 if number < 6 else 9, "complex128" if keywords["conjugate_a"] else "float64"
        b = finite(*((n, 2) if keywords["left_side"] else (2, n)), dtype=dtype)
        cases.append(case(lax.linalg.triangular_solve, definite(n, n, dtype=dtype), b, **keywords))
    return cases


class Group(NamedTuple):
    """Cases, with the error that they allow in units of a dtype's epsilon."""

    cases: list
    relative: float = 0
    absolute: float = 0
    has_signed_zeros: bool = False


GROUPS = {
    "arithmetic": Group(exact_arithmetic("float64"), 2, has_signed_zeros=True),
    "arithmetic32": Group(exact_arithmetic("float32"), 2, has_signed_zeros=True),
    "elementary": Group(elementary("float64"), 1000, 10),
    "elementary32": Group(elementary("float32"), 200, 10),
    "extremes": Group(extremes()),
    "integers": Group(integers()),
    "complex": Group(complex_numbers(), 1000, 100),
    "special": Group(special_functions("float64"), 1e5, 1e4),
    "special32": Group(special_functions("float32"), 1e4, 1e3),
    "shapes": Group(shapes(), has_signed_zeros=True),
    "reductions": Group(reductions(), 10, 10),
    "indexing": Group(indexing()),
    "products": Group(products()),
    "factorizations": Group(factorizations(), 1e5, 1e5),
}


@functools.cache
def traced(name):
    with precision():
        return [
            jax.make_jaxpr(function)(*(np.zeros(x.shape, x.dtype) for x in inputs))
            for function, inputs in GROUPS[name].cases
        ]


@functools.cache
def compiled(name):
    """The inputs of a group, each with its position in a case, and a program of all its cases."""
    cases = GROUPS[name].cases
    keys = sorted({key for _, inputs in cases for key in enumerate(inputs)})

    def program(*arrays):
        arrays = dict(zip(keys, arrays, strict=True))
        return [jax.tree.leaves(f(*map(arrays.get, enumerate(inputs)))) for f, inputs in cases]

    with precision():
        lowered = jax.jit(program).lower(*(np.zeros(x.shape, x.dtype) for _, x in keys))
        return keys, lowered.compile({"xla_backend_optimization_level": 0})


def rearranged(x, rng):
    """The same values, read-only, in one of the forms that an interpreter may pass."""
    x, form = np.asarray(x), rng.integers(3)
    if x.ndim == 0 and form:
        return x[()]
    x = np.stack([x, x], -1)[..., 0] if form == 2 else x.copy("CF"[form])
    x.flags.writeable = False
    return x


def run(closed, inputs, rng):
    """The results of a program by the table, with a check of each shape and dtype on the way."""
    jaxpr = closed.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *inputs], strict=True))

    def read(atom):
        return np.asarray(atom.val, atom.aval.dtype) if isinstance(atom, Literal) else values[atom]

    for eqn in jaxpr.eqns:
        arguments = [rearranged(read(atom), rng) for atom in eqn.invars]
        if eqn.primitive.name == "jit":
            results = run(eqn.params["jaxpr"], arguments, rng)
        elif eqn.primitive.name == "cond":
            results = run(eqn.params["branches"][arguments[0]], arguments[1:], rng)
        elif eqn.primitive.name == "scan":
            # JAX 0.10 searches by a loop, which has a carry and nothing else.
            results = arguments[eqn.params["num_consts"] :]
            for _ in range(eqn.params["length"]):
                constants = arguments[: eqn.params["num_consts"]]
                results = run(eqn.params["jaxpr"], [*constants, *results], rng)
        else:
            with np.errstate(all="ignore"):
                results = in_numpy(eqn)(*arguments)
            results = results if eqn.primitive.multiple_results else [results]
        for var, value in zip(eqn.outvars, results, strict=True):
            assert (value.shape, value.dtype) == (var.aval.shape, var.aval.dtype), eqn
            values[var] = value
    return [read(atom) for atom in jaxpr.outvars]


def assert_agree(actual, expected, group, describe):
    agrees = actual == expected
    if expected.dtype.kind in "fc":
        info = np.finfo(expected.dtype)
        # XLA flushes denormal numbers to 0.
        tolerances = group.relative * info.eps, group.absolute * info.eps + info.tiny
        with np.errstate(all="ignore"):
            agrees = np.isclose(actual, expected, *tolerances, equal_nan=True)
        if expected.dtype.kind == "c":
            agrees |= (actual.real == expected.real) & (actual.imag == expected.imag)
        elif group.has_signed_zeros:
            agrees &= (expected != 0) | (np.signbit(actual) == np.signbit(expected))
    assert agrees.all(), f"{describe(~agrees)}\nNumPy {actual[~agrees]}\nXLA {expected[~agrees]}"


def described(closed, inputs, where):
    return f"{closed}\nInputs {[x[where] if x.shape == where.shape else x for x in inputs]}"


@pytest.mark.parametrize("name", GROUPS)
@settings(max_examples=20)
@given(draw=draws)
def test_numpy_agrees_with_xla(name, draw):
    group, rng, (keys, program) = GROUPS[name], np.random.default_rng(draw.seed), compiled(name)
    arrays = {key: np.asarray(filled(key[1], draw, rng)) for key in keys}
    with precision():
        by_xla = program(*arrays.values())
    for (_, specs), closed, results in zip(group.cases, traced(name), by_xla, strict=True):
        inputs = [arrays[key] for key in enumerate(specs)]
        for actual, expected in zip(run(closed, inputs, rng), results, strict=True):
            describe = partial(described, closed, inputs)
            assert_agree(np.asarray(actual), np.asarray(expected), group, describe)


def equations():
    programs = [closed for name in GROUPS for closed in traced(name)]
    return [eqn for closed in programs for eqn in jaxprs.equations(closed.eqns)]


def test_every_primitive_has_a_case():
    assert TABLE.keys() - {eqn.primitive.name for eqn in equations()} <= ABSENT
    assert BROADCASTING | ELEMENT_COSTS.keys() <= TABLE.keys()


@settings(max_examples=8)
@given(draw=draws)
def test_broadcasting_primitives_take_inputs_that_only_broadcast(draw):
    rng = np.random.default_rng(draw.seed)
    for eqn in equations():
        if eqn.primitive.name not in BROADCASTING:
            continue
        forms = [(), (1, 1), (120, 1), (1, 2), (120, 2)]
        pool = rng.choice(["anything", "positive", "order"])
        inputs = []
        for var in eqn.invars:
            dtype, shape = var.aval.dtype, forms[rng.integers(len(forms))]
            spec = Input("finite" if dtype.kind == "c" else pool, dtype, shape)
            inputs.append(rearranged(filled(spec, draw, rng), rng))
        function, whole = in_numpy(eqn), np.broadcast_arrays(*inputs)
        with np.errstate(all="ignore"):
            actual, expected = np.asarray(function(*inputs)), np.asarray(function(*whole))
        assert (actual.shape, actual.dtype) == (whole[0].shape, eqn.outvars[0].aval.dtype), eqn
        assert_agree(actual, expected, Group([], 20), partial(described, eqn, whole))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jax.random.key(0),
        lambda x: x.astype(jnp.bfloat16),
        lambda x: jnp.fft.fft(x + 0j),
        lambda x: x.at[jnp.array([0])].apply(jnp.sin),
        lambda x: lax.reduce_precision(x, 5, 10),
        lambda x: lax.bitcast_convert_type(x, "int8"),
        lambda x: lax.max(x + 0j, x + 1j),
    ],
)
def test_what_the_table_lacks_gives_none(function):
    eqns = jaxprs.equations(jax.make_jaxpr(function)(np.ones(3, "float32")).eqns)
    assert None in [in_numpy(eqn) for eqn in eqns if eqn.primitive.name != "jit"]


@pytest.mark.parametrize("value", NOT_FINITE)
@pytest.mark.parametrize("name", ["cholesky", "eigh", "lu", "qr", "svd"])
def test_a_bad_matrix_spoils_only_its_own_factors(name, value):
    good = np.eye(3) + 1
    batch, rng = np.stack([good, np.full((3, 3), value)]), np.random.default_rng(0)
    with precision():
        closed = jax.make_jaxpr(getattr(lax.linalg, name))(batch)
    results = run(closed, [batch], rng)
    assert not all(np.isfinite(result[1]).all() for result in results)
    for result, expected in zip(results, run(closed, [np.stack([good, good])], rng), strict=True):
        np.testing.assert_array_equal(result[0], expected[0])


def test_selections_keep_the_dtype_of_positions():
    def selected(x):
        return jnp.concatenate([x.T.reshape(1, 6)[:, 1:4].squeeze(0), x[0]])

    positions = np.arange(6).reshape(2, 3)
    closed = jax.make_jaxpr(selected)(positions.astype("float32"))
    values = {closed.jaxpr.invars[0]: positions}
    for eqn in closed.eqns:
        values[eqn.outvars[0]] = picked = in_numpy(eqn)(*map(values.get, eqn.invars))
    np.testing.assert_array_equal(picked, np.array([3, 1, 4, 0, 1, 2]), strict=True)
