"""Compiled kernels of one density, each made when first needed and kept with its program."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import jax

from mle_jax.likelihood.density import Density
from mle_jax.likelihood.kernels import Block, Kernels, Mode
from mle_jax.likelihood.objective import Undifferentiable
from mle_jax.likelihood.placement import pool
from mle_jax.likelihood.program import NOT_DIFFERENTIABLE
from mle_jax.likelihood.tracing import lowered, precision

_TAKE_A_BASIS = ("hessian", "scores")
_NEED_NO_DERIVATIVE = ("rows", "clamped")


@dataclass(frozen=True, eq=False)
class Executables:
    """Kernels for blocks of one shape: `(rows,)`, or `(fits, rows)` for a point for each fit."""

    density: Density
    shape: tuple[int, ...]
    _constants: dict[Any, Any] = field(default_factory=dict)

    def get(self, kernel: str, mode: Mode, device: Any) -> Callable[..., Any]:
        """`(block, point, ...) -> result`, to call at the program's precision."""
        executable = self.begin(kernel, mode, device).result()
        if device not in self._constants:
            with precision(self.density.program.dtype):
                self._constants[device] = jax.device_put(self.density.constants, device)
        constants = self._constants[device]
        return lambda *arguments: executable(constants, *arguments)

    def begin(self, kernel: str, mode: Mode, device: Any) -> Future[Any]:
        """Start compiling in the background, so that kernels can compile side by side."""
        mode = "reverse" if kernel in _NEED_NO_DERIVATIVE else mode
        key = (kernel, mode, self.shape, device)
        return self.density.program.kernels.get(key, lambda: self._compiling(kernel, mode, device))

    def _compiling(self, kernel: str, mode: Mode, device: Any) -> Future[Any]:
        program, fits = self.density.program, self.shape[:-1]
        function = getattr(Kernels(program, mode), kernel)
        columns = (jax.ShapeDtypeStruct(self.shape + f.shape, f.dtype) for f in self.density.fields)
        block = Block(tuple(columns), jax.ShapeDtypeStruct(self.shape, program.dtype))
        ranks = (1, 2) if kernel in _TAKE_A_BASIS else (1,)
        points = [jax.ShapeDtypeStruct(fits + (program.size,) * k, program.dtype) for k in ranks]
        if fits:
            function = jax.vmap(function, (None, 0, *[0] * len(points)))
        try:
            with precision(program.dtype):
                ready = lowered(function, [self.density.constants, block, *points], device)
        except NOT_DIFFERENTIABLE as error:
            if kernel in _NEED_NO_DERIVATIVE:
                raise
            failed: Future[Any] = Future()
            failed.set_exception(Undifferentiable(str(error)))
            return failed
        return pool("compiler").submit(ready.compile)
