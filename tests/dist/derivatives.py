"""Values, gradients and Hessians: JAX's, and mpmath's to compare them with."""

import functools
import itertools

import jax
import mpmath as mp
import numpy as np


def differentiate(function, outer=jax.jacfwd):
    """For `function(*data, *parameters)`: a function of rows of data and rows of parameters."""

    def value(parameters, data):
        return (function(*data, *parameters),) * 2

    def value_and_grad(parameters, data):
        gradient, result = jax.grad(value, has_aux=True)(parameters, data)
        return gradient, (result, gradient)

    def all_three(data, parameters):
        hessian, (result, gradient) = outer(value_and_grad, has_aux=True)(parameters, data)
        return result, gradient, hessian

    compiled = jax.jit(jax.vmap(all_three))

    def call(data, parameters, rows=48):
        # Repeat the rows up to one length, so that there is one program.
        assert len(data) <= rows
        arrays = [np.array(a, float).reshape(len(data), -1) for a in (data, parameters)]
        with jax.enable_x64(True):
            results = compiled(*(np.resize(a, (rows, a.shape[1])) for a in arrays))
        return [np.asarray(result)[: len(data)] for result in results]

    return call


def exact(function, data, parameters):
    """The same three by central differences, with digits to spare."""
    with mp.workdps(200):
        data = [mp.mpf(float(x)) for x in np.atleast_1d(data)]
        # The textbook forms divide by a shape or dispersion of 0.
        centre = [mp.mpf(float(p)) or mp.mpf("1e-30") for p in parameters]
        steps = [abs(p) * mp.mpf("1e-20") for p in centre]
        unit = np.eye(len(centre), dtype=int)

        @functools.cache
        def at(*moves):
            return function(
                *data, *(p + int(m) * h for p, m, h in zip(centre, moves, steps, strict=True))
            )

        gradient = [(at(*e) - at(*-e)) / (2 * h) for e, h in zip(unit, steps, strict=True)]
        hessian = [
            (at(*(d + e)) - at(*(d - e)) - at(*(e - d)) + at(*(-d - e))) / (4 * g * h)
            for (d, g), (e, h) in itertools.product(zip(unit, steps, strict=True), repeat=2)
        ]
        value = float(at(*0 * unit[0]))
    return value, np.array(gradient, float), np.array(hessian, float).reshape(unit.shape)


def assert_accurate(computed, function, data, parameters):
    """Each entry is right to 8 digits or more, unless it is negligible beside the others."""
    for row, point in enumerate(zip(data, parameters, strict=True)):
        for got, want, rtol in zip(
            computed, exact(function, *point), (1e-11, 1e-9, 1e-8), strict=True
        ):
            atol = 1e-13 * np.abs(want).max() + 1e-300
            np.testing.assert_allclose(got[row], want, rtol, atol, err_msg=f"at {point}")
