import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy import special

from mle_jax.tracing import can_run_in_numpy, jaxprs, precision, run_in_numpy
from mle_jax.tracing.in_numpy import PRIMITIVES
from tests.optional import given, st


def of_every_primitive(x, k):
    functions = [jnp.sign, jnp.square, jnp.sqrt, jnp.exp, jnp.expm1, jnp.log, jnp.log1p, jnp.floor]
    functions += [jnp.sin, jnp.cos, jnp.tan, jnp.sinh, jnp.cosh, jnp.tanh, jnp.arctan, jnp.ceil]
    functions += [special.erf, special.erfc, special.expit, lax.rsqrt, lax.stop_gradient, jnp.copy]
    size, matrix = abs(x) + 0.5, x.reshape(2, 3)
    parts = [
        *(function(x) for function in functions),
        jax.grad(lambda x: special.gammaln(x).sum() + (x[::2] * x[1::2]).sum())(size),
        special.gammaln(size) + size**x + size**-2 - jnp.maximum(x, 1) * jnp.minimum(-x, 1) / size,
        lax.div(k, -3) + lax.select_n(abs(lax.div(k, 5)), k, 2 * k),
        (x < 0) & (x <= 1) | ~(x > 2) & (x >= -1) & (x != 0) | (k == 1) & jnp.isfinite(x),
        jnp.stack([x.sum(), x.prod(), x.max(), x.min(), *matrix[:, :1].squeeze(1)]),
        lax.pad(matrix, 7.0, [(1, -1, 0), (-1, 2, 1)]),
        jnp.einsum("bij,bkj->bik", x.reshape(2, 1, 3), jnp.stack([matrix, -matrix])),
        jnp.round(x) + 3 * lax.round(x) + lax.clamp(-1.0, x, 2.0) + jnp.arange(6) * x[::-1],
        matrix.cumsum(1) * lax.cumsum(matrix, 0, reverse=True)
        + lax.broadcasted_iota(int, (2, 3), 1),
        jnp.stack([(x > 3).any(), (x > -7).all()]),
        jnp.split(matrix.T, [1])[1] + jnp.unstack(matrix, axis=1)[2],
    ]
    return jnp.concatenate([part.ravel().astype(float) for part in parts])


@pytest.fixture(scope="module")
def programs():
    with precision():
        example = np.zeros(6), np.zeros(6, int)
        traced = jax.make_jaxpr(of_every_primitive)(*example)
        return traced, jax.jit(of_every_primitive).lower(*example).compile()


def test_the_program_below_has_every_primitive(programs):
    used = {eqn.primitive.name for eqn in jaxprs.equations(programs[0].eqns)}
    assert can_run_in_numpy(programs[0].eqns)
    assert PRIMITIVES.keys() <= used


@given(
    st.lists(st.integers(-64, 64).map(lambda k: k / 8), min_size=6, max_size=6),
    st.lists(st.integers(-9, 9), min_size=6, max_size=6),
)
def test_numpy_agrees_with_xla(programs, floats, integers):
    (traced, compiled), arguments = programs, (np.array(floats), np.array(integers))
    with precision():
        expected = np.asarray(compiled(*arguments))
    np.testing.assert_allclose(run_in_numpy(traced, *arguments), expected, rtol=1e-11, atol=1e-12)


def test_a_loop_is_left_to_the_compiler():
    assert not can_run_in_numpy(jax.make_jaxpr(lambda x: lax.map(jnp.sin, x))(np.ones(3)).eqns)
