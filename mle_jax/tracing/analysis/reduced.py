"""A log-density as a function of its predictors, which no longer depends on their columns.

So models that differ only in their covariates or levels share its compiled code.
"""

from dataclasses import replace
from itertools import compress

import jax
import jax.numpy as jnp
import numpy as np

from mle_jax.data import Field
from mle_jax.results import Array, Ints
from mle_jax.tracing import jaxprs
from mle_jax.tracing.analysis.predictors import ZERO, Predictors
from mle_jax.tracing.density import Density
from mle_jax.tracing.program import Program
from mle_jax.tracing.reuse.recognition import shared_program
from mle_jax.tracing.traces import precision


def reduced(density: Density) -> Density:
    """The density as a function of its predictors.

    Its point holds the direct coordinates. Its row holds the predictors, then the other columns.
    """
    source, predictors = density.program, density.program.predictors
    assert predictors is not None
    program, first = source.kernels(reduced, lambda: _program(source, predictors))
    field = Field((), "predictors", source.dtype, (predictors.count,))
    fields = (field, *compress(density.fields, predictors.columns))
    return replace(density, program=program, constants=[*first, *density.constants], fields=fields)


def _program(source: Program, predictors: Predictors) -> tuple[Program, list[Array]]:
    """The reduced program, and the constants that it takes before those of `source`."""
    row, outputs = list(compress(source.row, predictors.columns)), predictors.outputs
    cuts = np.cumsum([jaxprs.size(output) for output in outputs])[:-1]

    def log_density(constants: list[Array], direct: Array, predicted: Array, *rest: Array) -> Array:
        known = dict(zip([*source.constants, *row], [*constants, *rest], strict=True))
        for output, part in zip(outputs, jnp.split(predicted, cuts), strict=True):
            known[output] = part.reshape(jaxprs.shape(output))
        for var, places in predictors.picks.items():
            known[var] = _picked(direct, predictors.direct, places)
        return jaxprs.evaluate(source.eqns, known, [source.output])[0]

    sizes = len(predictors.direct), predictors.count
    vectors = (jax.ShapeDtypeStruct((size,), source.dtype) for size in sizes)
    with precision(source.dtype):
        constants = [var.aval for var in source.constants]
        traced = jax.make_jaxpr(log_density)(constants, *vectors, *(var.aval for var in row))
        count, invars = len(constants), traced.jaxpr.invars
        inputs = [*traced.jaxpr.constvars, *invars[:count]]
        program, first = shared_program(traced, inputs, invars[count], invars[count + 1 :])
    program.is_repeated |= source.is_repeated
    return program, first


def _picked(direct: Array, coordinates: Ints, places: Ints) -> Array:
    """The coordinates `places`, read by slices, whose derivatives cost less than a gather's."""
    positions = np.where(places == ZERO, ZERO, np.searchsorted(coordinates, places)).ravel()
    if not positions.size or (positions[0] > ZERO and (np.diff(positions) == 1).all()):
        start = positions[0] if positions.size else 0
        return direct[start : start + positions.size].reshape(places.shape)
    entries = [jnp.zeros((), direct.dtype) if k == ZERO else direct[k] for k in positions.tolist()]
    return jnp.stack(entries).reshape(places.shape)
