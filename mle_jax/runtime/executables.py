"""Compiled kernels of one density, each made when first needed and kept with its program."""

import math
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from operator import itemgetter
from typing import Any

import jax
import numpy as np

from mle_jax.results import Array
from mle_jax.runtime.compilation import in_numpy, lowered
from mle_jax.runtime.failures import rejecting_failures
from mle_jax.runtime.kernels import POINTS_A_LINE, Block, GradientMode, Kernels
from mle_jax.runtime.linear import PER_ROW, LinearKernels, RowKernels, designs, raw_designs
from mle_jax.runtime.threads import pool
from mle_jax.runtime.tiling import fit_by_fit, summed_over_tiles
from mle_jax.tracing import NOT_DIFFERENTIABLE, Density, precision, reduced

_TAKE_A_BASIS = ("hessian", "scores", "score_powers")
_NEED_NO_DERIVATIVE = ("rows", "line", "bad_indices", "designs")
# Blocks this long come several to a pass, so the workers already fill the cores.
_ROWS_OF_SHARED_WORK = 2**13


class Undifferentiable(Exception):
    """JAX has no derivative of this program in this mode."""


@dataclass(frozen=True, eq=False)
class Executables:
    """Kernels by name: `designs`, and the methods of `Kernels`, `LinearKernels` and `RowKernels`.

    Attributes:
        shape: Of a block: `(rows,)`, or `(fits, rows)` with a point for each fit.
        on_cpu: Whether to work in tiles, and leave the products with a design matrix to NumPy.
        runs_seldom: Whether to run kernels in NumPy where that can be done, and compile nothing.
    """

    density: Density
    shape: tuple[int, ...]
    on_cpu: bool = False
    runs_seldom: bool = False
    _ready: dict[tuple[Any, ...], Callable[..., Any]] = field(default_factory=dict, init=False)

    def get(self, kernel: str, mode: GradientMode, device: Any) -> Callable[..., Any]:
        """`(block, point, ...) -> result`, to call with 64-bit types on or off to match."""
        if (key := (kernel, mode, device)) not in self._ready:
            is_split = self.on_cpu and kernel in PER_ROW
            self._ready[key] = self._on_the_host(kernel, device) if is_split else self._bound(*key)
        return self._ready[key]

    def begin(self, kernel: str, mode: GradientMode, device: Any) -> Future[Any]:
        """Start compiling in the background, so that kernels can compile side by side."""
        if self.on_cpu and kernel in PER_ROW:
            return self.reduced.begin(PER_ROW[kernel], mode, device)
        mode = "reverse" if kernel in _NEED_NO_DERIVATIVE else mode
        key = (kernel, mode, self.shape, self.on_cpu, self.runs_seldom, device)
        return self.density.program.kernels(key, lambda: self._compiling(kernel, mode, device))

    @cached_property
    def reduced(self) -> "Executables":
        """Those of the density as a function of its predictors."""
        return Executables(reduced(self.density), self.shape, self.on_cpu, self.runs_seldom)

    def _bound(self, kernel: str, mode: GradientMode, device: Any) -> Callable[..., Any]:
        constants = self.density.constants
        if constants:
            with precision(self.density.program.dtype):
                constants = jax.device_put(constants, device)
        executable = self.begin(kernel, mode, device).result()
        has_fits = math.prod(self.shape[:-1]) > 1
        otherwise = partial(self._one_at_a_time, kernel, mode, device) if has_fits else None
        return partial(rejecting_failures(executable, self.density, otherwise), constants)

    def _one_at_a_time(
        self, kernel: str, mode: GradientMode, device: Any, _: Any, *arguments: Any
    ) -> Array:
        """A kernel for each fit alone, so that one whose function raises spoils no other."""
        run = replace(self, shape=(1, self.shape[1])).get(kernel, mode, device)
        each = (jax.tree.map(itemgetter(slice(k, k + 1)), arguments) for k in range(self.shape[0]))
        return np.concatenate([run(*own) for own in each])

    def _compiling(self, kernel: str, mode: GradientMode, device: Any) -> Future[Any]:
        function, arguments = self._signature(kernel, mode)
        arguments, program = [self.density.constants, *arguments], self.density.program
        one_core = math.prod(self.shape) >= _ROWS_OF_SHARED_WORK
        at_once: Future[Any] = Future()
        try:
            with precision(program.dtype):
                if self.runs_seldom and (run := in_numpy(function, arguments, program)):
                    at_once.set_result(run)
                    return at_once
                ready = lowered(function, arguments, device, one_core)
        except NOT_DIFFERENTIABLE as error:
            if kernel in _NEED_NO_DERIVATIVE:
                raise
            at_once.set_exception(Undifferentiable(str(error)))
            return at_once
        program.is_compiled = True
        return pool("compiler").submit(ready)

    def _signature(self, kernel: str, mode: GradientMode) -> tuple[Callable[..., Any], list[Any]]:
        """The function to compile, and the shapes of its arguments after the constants."""
        program, fits = self.density.program, self.shape[:-1]
        floats = partial(jax.ShapeDtypeStruct, dtype=program.dtype)
        columns = (jax.ShapeDtypeStruct(self.shape + f.shape, f.dtype) for f in self.density.fields)
        block, point = Block(tuple(columns), floats(self.shape)), floats((*fits, program.size))
        if kernel == "designs":
            return partial(designs, program), [block]
        if kernel in PER_ROW:
            return partial(self._on_the_device, kernel), [block, point]
        if hasattr(RowKernels, kernel):
            return getattr(RowKernels(program), kernel), [block, point]
        if kernel == "line":
            point = floats((*fits, POINTS_A_LINE, program.size))
        function = getattr(Kernels(program, mode, self.on_cpu), kernel)
        arguments = [
            block,
            point,
            *[floats((*point.shape, program.size))] * (kernel in _TAKE_A_BASIS),
        ]
        if fits and self.on_cpu and not self.runs_seldom:
            return partial(fit_by_fit, function), arguments
        if fits:
            return jax.vmap(function, (None, *[0] * len(arguments))), arguments
        is_tiled = self.on_cpu and kernel in ("gradient", "hessian") and program.is_rewritten
        return partial(summed_over_tiles, function) if is_tiled else function, arguments

    def _on_the_host(self, kernel: str, device: Any) -> Callable[..., Any]:
        program = self.density.program
        assert program.predictors is not None

        def matrices(block: Block) -> list[Array]:
            found = raw_designs(program, block.columns)
            if any(matrix is None for matrix in found):
                found = self.get("designs", "reverse", device)(block)
            return list(map(np.asarray, found))

        per_row = self.reduced.get(PER_ROW[kernel], "reverse", device)
        return getattr(LinearKernels(program.predictors, matrices, per_row), kernel)

    def _on_the_device(self, kernel: str, constants: Any, block: Block, point: Array) -> Array:
        program, inner = self.density.program, self.reduced.density
        assert program.predictors is not None
        own = inner.constants[: len(inner.constants) - len(constants)]
        per_row = partial(getattr(RowKernels(inner.program), PER_ROW[kernel]), [*own, *constants])
        linear = LinearKernels(program.predictors, partial(designs, program, constants), per_row)
        return getattr(linear, kernel)(block, point)
