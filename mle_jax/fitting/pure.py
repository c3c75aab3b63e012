"""`solve`: a fit as a pure JAX function."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mle_jax.likelihood import DerivativeMode, Likelihood, Summand, Wrapper
from mle_jax.parameters import Parameters, refusing_training_mode
from mle_jax.results import Array, InputError, trees
from mle_jax.runtime import Block, GradientMode, Kernels, unpacked
from mle_jax.solvers import LBFGS_ABOVE, attempt
from mle_jax.tracing import Density, one_number, recognize


class PureFit(NamedTuple):
    """The result of `solve`, as a pytree of JAX arrays.

    Attributes:
        params: The estimates, as a tree like `init`.
        stderr: Their standard errors, as such a tree. They are NaN unless `converged`.
        cov: The covariance of the flattened estimates, in the order written, or NaN unless
            `converged`.
        loglik: The total log-likelihood.
        converged: Whether the estimate passed the health check of a regular maximum.
    """

    params: Any
    stderr: Any
    cov: Array
    loglik: Array
    converged: Array


def solve(
    log_density: Callable[[Any, Any], Array], data: Any, init: Any, weights: Any = None
) -> PureFit:
    """Fit by Newton's method, under `jit`, `vmap`, `scan`, `shard_map` or `grad`.

    It runs at JAX's current precision, and does not check the data, restart or diagnose.
    Derivatives of the result, in the data, the weights and values that `log_density` closes over,
    follow from the implicit function theorem. They are NaN unless `converged`.

    Args:
        log_density: `(params, example) -> number`, as in `fit`.
        data: A pytree of arrays, with examples along axis 0.
        init: The start, with any constraints, as in `fit`. It must not be traced.
        weights: What each example's log-density is multiplied by. They count as frequencies.

    Returns:
        The estimates, their errors and covariance, the log-likelihood, and whether it converged.

    Examples:
        A normal mean moves by 1 / n with each of its n examples.

        >>> def mean(y):
        ...     return mle.solve(lambda mu, y: stats.norm.logpdf(y, mu), y, 0.0).params
        >>> value, slopes = jax.jit(jax.value_and_grad(mean))(jnp.array([1.0, 2.0, 3.0, 6.0]))
        >>> print(f"{value:.2f} {slopes[0]:.2f}")
        3.00 0.25
    """
    if isinstance(log_density, Wrapper):
        raise InputError("solve takes independent rows. Pad groups yourself, and give each a row.")
    parameters, dtype = Parameters(init), jnp.result_type(float)
    if not 0 < parameters.size <= LBFGS_ABOVE:
        raise InputError(f"solve takes 1 to {LBFGS_ABOVE} free parameters. Use mle.fit.")
    with jax.default_matmul_precision("highest"):
        term = _PureTerm.of(log_density, parameters, data, weights, dtype)
        point, basis, converged = _search(term)
        return _differentiable(term, point, basis, converged)


class _PureTerm(NamedTuple):
    """A stand-in for a `Term` under a trace. It holds all rows as one block, for one fit."""

    summand: Summand
    block: Block
    start: Array

    @staticmethod
    def of(
        function: Callable[..., Array],
        parameters: Parameters,
        data: Any,
        weights: Any,
        dtype: np.dtype,
    ) -> "_PureTerm":
        leaves, structure = jax.tree.flatten(data)
        _check_rows(leaves, weights)

        def of_row(point: Array, *row: Array) -> Array:
            params = trees.map_with_path(lambda _, leaf: leaf.astype(dtype), parameters.tree(point))
            with refusing_training_mode(params):
                result = function(params, jax.tree.unflatten(structure, row))
            return one_number(result).astype(dtype)

        start = jnp.asarray(parameters.start, dtype)
        columns = _as_floats_if_possible(partial(of_row, start), leaves, dtype)
        if weights is None:
            weights = jnp.ones(len(columns[0]), dtype)
        else:
            weights = jnp.asarray(weights, dtype)
            # Padding of weight 0 may be impossible, and 0 times its NaN would spoil the sum.
            logs = jax.lax.stop_gradient(jax.vmap(partial(of_row, start))(*columns))
            rows = jnp.where(
                (weights == 0) & ~jnp.isfinite(logs), weights.argmax(), jnp.arange(len(logs))
            )
            columns = [column[rows] for column in columns]
        first = [column[0] for column in columns]
        # Under shard_map, a start that all shards share would have its gradient summed over them.
        varies_by_shard = jnp.isnan(jax.lax.stop_gradient(weights[0] * of_row(start, *first)))
        start = jnp.where(varies_by_shard, start, start)
        program, constants, used = recognize(jax.make_jaxpr(of_row)(start, *first))
        block = Block(tuple(compress(columns, used)), weights)
        return _PureTerm(Summand(Density(program, constants, (), parameters, None)), block, start)

    @property
    def mode(self) -> GradientMode:
        # JAX has no reverse mode for a loop of unknown length.
        return "reverse" if self.summand.density.program.always_ends else "forward"

    def summed(self, kernel: str, mode: GradientMode, *arguments: Array) -> Array:
        density = self.summand.density
        run = getattr(Kernels(density.program, mode), kernel)
        return run(density.constants, self.block, *(array[0] for array in arguments))[None]

    def held(self) -> "_PureTerm":
        """Return the term with no derivative in its rows or constants."""
        density = self.summand.density
        constants, block = jax.lax.stop_gradient((density.constants, self.block))
        return _PureTerm(Summand(replace(density, constants=constants)), block, self.start)


def _check_rows(columns: list[Any], weights: Any) -> None:
    are_arrays = all(isinstance(column, np.ndarray | jax.Array) for column in columns)
    lengths = {np.shape(column)[:1] for column in columns}
    lengths |= set() if weights is None else {np.shape(weights)}
    if not are_arrays or len(lengths) != 1 or lengths & {(), (0,)}:
        raise InputError(
            "data and weights must be NumPy or JAX arrays with one row for each example. Pass a "
            "table as a dict of its columns' arrays."
        )


def _as_floats_if_possible(
    of_row: Callable[..., Array], leaves: list[Array], dtype: np.dtype
) -> list[Array]:
    """Cast integer columns to floats, lest they overflow, unless the function needs integers."""

    def stand_in(leaf: Array, as_float: bool) -> jax.ShapeDtypeStruct:
        if jnp.iscomplexobj(leaf):
            return jax.ShapeDtypeStruct(leaf.shape[1:], jnp.result_type(complex))
        is_float = as_float or jnp.issubdtype(leaf.dtype, jnp.floating)
        kind = dtype if is_float else bool if leaf.dtype == bool else jnp.result_type(int)
        return jax.ShapeDtypeStruct(leaf.shape[1:], kind)

    row = [stand_in(leaf, as_float=False) for leaf in leaves]
    for place, leaf in enumerate(leaves):
        if row[place].dtype != dtype:
            trial = [*row[:place], stand_in(leaf, as_float=True), *row[place + 1 :]]
            with suppress(TypeError, LookupError, ValueError):
                jax.eval_shape(of_row, *trial)
                row = trial
    for leaf, wanted in zip(leaves, row, strict=True):
        is_concrete = isinstance(leaf, np.ndarray) and wanted.dtype.kind == "i"
        if is_concrete and (leaf.astype(wanted.dtype) != leaf).any():
            raise InputError("An integer column does not fit in int32. Use jax.enable_x64(True).")
    return [
        jnp.asarray(leaf.astype(wanted.dtype)) for leaf, wanted in zip(leaves, row, strict=True)
    ]


def _search(term: _PureTerm) -> tuple[Array, Array, Array]:
    """Return the maximum, its whitened basis and whether it is regular, with no derivatives."""
    term = term.held()
    # A solver under a trace asks a term only for its summand and its sums.
    stand_ins: Any = (term,)
    likelihood = Likelihood(stand_ins, DerivativeMode(term.mode, exact_hessian=True))
    solution = attempt(likelihood, term.start[None])
    return solution.point[0], solution.basis[0], solution.is_regular[0]


def _differentiable(term: _PureTerm, point: Array, basis: Array, converged: Array) -> PureFit:
    """Build the result, with derivatives from the implicit function theorem."""
    parameters, size = term.summand.density.parameters, len(point)

    def gradient(offset: Array) -> Array:
        return term.summed("gradient", term.mode, (point + basis @ offset)[None])[0, 1:] @ basis

    def linear_solve(hessian_times: Callable[[Array], Array], vector: Array) -> Array:
        hessian = jax.jacfwd(hessian_times)(jnp.zeros_like(point))
        return jnp.linalg.solve(jnp.where(converged, hessian, jnp.nan), vector)

    # A basis that is not finite would spoil the point of a fit that did not converge.
    basis = jnp.where(converged, basis, jnp.eye(size, dtype=basis.dtype))
    offset = jax.lax.custom_root(gradient, jnp.zeros_like(point), lambda _, z: z, linear_solve)
    point = point + basis @ offset
    value, _, hessian = unpacked(
        term.summed("hessian", term.mode, point[None], basis[None])[0], size
    )

    def entries(point: Array) -> Array:
        return trees.ravel(parameters.tree(point), jnp).astype(point.dtype)

    factor = jax.jacfwd(entries)(point) @ basis
    cov = jnp.where(converged, factor @ jnp.linalg.solve(hessian, factor.T), jnp.nan)
    # A fixed entry's error is 0, where the square root has no derivative.
    is_fixed = parameters.floor == parameters.ceiling
    errors = jnp.sqrt(jnp.where(is_fixed, 1, jnp.diag(cov))) * np.where(is_fixed, 0, 1)
    params, stderr = (trees.unravel(parameters.template, each) for each in (entries(point), errors))
    return PureFit(params, stderr, cov, -value, converged)
