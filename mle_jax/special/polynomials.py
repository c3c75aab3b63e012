"""Polynomials with fixed coefficients, the constant first."""

import math
from functools import partial
from typing import TypeAlias

import jax
import jax.numpy as jnp

from mle_jax.results import Array

Coefficients: TypeAlias = tuple[float, ...]


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def polynomial(coefficients: Coefficients, x: Array) -> Array:
    """A polynomial's value by Horner's rule. Its own derivative keeps a Hessian's program short."""
    total = jnp.full_like(x, coefficients[-1] if coefficients else 0)
    for coefficient in coefficients[-2::-1]:
        total = total * x + float(coefficient)
    return total


@polynomial.defjvp
def _polynomial_jvp(coefficients: Coefficients, primals: tuple, tangents: tuple) -> tuple:
    gradient = polynomial(derivative(coefficients), *primals)
    return polynomial(coefficients, *primals), gradient * tangents[0]


def derivative(coefficients: Coefficients, order: int = 1) -> Coefficients:
    """The coefficients of a polynomial's derivative."""
    return tuple(math.perm(power, order) * c for power, c in enumerate(coefficients))[order:]
