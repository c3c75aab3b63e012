"""The kernels of one density, each made when first needed and kept with its program."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from operator import itemgetter
from typing import Any

import jax
import numpy as np

from mle_jax.results import Array
from mle_jax.runtime.backends.kernel import Kernel
from mle_jax.runtime.effect_kernels import EffectKernels
from mle_jax.runtime.failures import rejecting_failures
from mle_jax.runtime.kernels import POINTS_A_LINE, Block, Constants, GradientMode, Kernels
from mle_jax.runtime.latent_kernels import LatentKernels
from mle_jax.runtime.linear import PER_ROW, LinearKernels, RowKernels, designs, raw_designs
from mle_jax.runtime.placement import Placement
from mle_jax.runtime.tiling import fit_by_fit, summed_over_tiles
from mle_jax.tracing import NOT_DIFFERENTIABLE, Density, precision, reduced, with_loop_limit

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
        shape: The shape of a block: `(rows,)`, or `(fits, rows)` with a point for each fit.
        on_cpu: Whether to work in tiles, and leave the products with a design matrix to NumPy.
        compiles: Whether to compile even kernels that NumPy would finish sooner.
        effects: The kernels that replace those, for random effects or latent leaves.
    """

    density: Density
    shape: tuple[int, ...]
    on_cpu: bool = False
    compiles: bool = False
    effects: EffectKernels | LatentKernels | None = None
    _constants: dict[jax.Device, list[Array]] = field(default_factory=dict, init=False)

    @staticmethod
    def of(density: Density, shape: tuple[int, ...], placement: Placement) -> "Executables":
        compiles = placement.accelerated or placement.compiles
        return Executables(density, shape, not placement.accelerated, compiles)

    def get(
        self, kernel: str, mode: GradientMode, device: jax.Device, calls: int = 1
    ) -> Callable[..., Any]:
        """A kernel as `(block, point, ...) -> result`, for one pass of `calls` calls.

        Ask before sharing the pass among threads. Call it with 64-bit types on or off to match.
        """
        if self.on_cpu and kernel in PER_ROW:
            return self._with_numpy(kernel, device, calls)
        with self._kernel(kernel, mode, device) as chosen:
            run = chosen.for_pass(calls, self.density.parameters, self.compiles)
        self.density.program.is_compiled |= chosen.is_compiled
        has_fits = math.prod(self.shape[:-1]) > 1
        otherwise = partial(self._one_at_a_time, kernel, mode, device) if has_fits else None
        run = rejecting_failures(run, self.density, otherwise)
        return partial(run, self._constants_on(device))

    def begin(self, kernel: str, mode: GradientMode, device: jax.Device, calls: int = 1) -> bool:
        """Start compiling in the background, if a pass of so many calls would be compiled.

        The result is False if JAX turned out to lack the kernel's derivatives.
        """
        if self.on_cpu and kernel in PER_ROW:
            return self.reduced.begin(PER_ROW[kernel], mode, device, calls)
        with suppress(Undifferentiable):
            with self._kernel(kernel, mode, device) as chosen:
                chosen.prepare(calls, self.density.parameters, self.compiles)
            return True
        return False

    @cached_property
    def reduced(self) -> "Executables":
        """The kernels of the density as a function of its predictors."""
        return replace(self, density=reduced(self.density))

    def _constants_on(self, device: jax.Device) -> list[Array]:
        if self._all_constants and device not in self._constants:
            with precision(self.density.program.dtype):
                self._constants[device] = jax.device_put(self._all_constants, device)
        return self._constants.get(device, [])

    @property
    def _all_constants(self) -> list[Array]:
        """The density's constants, and then the limit on any open-ended loops."""
        density = self.density
        return [*density.constants, *[np.int32(density.most_turns)] * density.program.has_open_loop]

    def _one_at_a_time(
        self, kernel: str, mode: GradientMode, device: jax.Device, _: Constants, *arguments: Any
    ) -> Array:
        """Run a kernel for each fit alone, so that one whose function raises spoils no other."""
        run = replace(self, shape=(1, self.shape[1])).get(kernel, mode, device)
        each = (jax.tree.map(itemgetter(slice(k, k + 1)), arguments) for k in range(self.shape[0]))
        return np.concatenate([run(*of_fit) for of_fit in each])

    @contextmanager
    def _kernel(self, kernel: str, mode: GradientMode, device: jax.Device) -> Iterator[Kernel]:
        """The kernel, with an error in tracing its derivatives raised as `Undifferentiable`."""
        mode = "reverse" if kernel in _NEED_NO_DERIVATIVE else mode
        key = (kernel, mode, self.shape, self.on_cpu, device, self.effects)
        try:
            yield self.density.program.kernels(key, lambda: self._made(kernel, mode, device))
        except NOT_DIFFERENTIABLE as error:
            if kernel in _NEED_NO_DERIVATIVE:
                raise
            raise Undifferentiable(str(error)) from error

    def _made(self, kernel: str, mode: GradientMode, device: jax.Device) -> Kernel:
        program, (function, arguments) = self.density.program, self._signature(kernel, mode)
        for_xla: Any = None
        if self.shape[:-1]:
            for_xla = partial(fit_by_fit, function) if self.on_cpu else None
            function = jax.vmap(function, (None, *[0] * len(arguments)))
        elif self.on_cpu and kernel in ("gradient", "hessian") and program.is_rewritten:
            for_xla = partial(summed_over_tiles, function)
        if program.has_open_loop:
            function, for_xla = with_loop_limit(function), for_xla and with_loop_limit(for_xla)
        return Kernel(
            function,
            [self._all_constants, *arguments],
            device,
            program.dtype,
            program,
            for_xla,
            one_core=math.prod(self.shape) >= _ROWS_OF_SHARED_WORK or bool(self.effects),
        )

    def _signature(self, kernel: str, mode: GradientMode) -> tuple[Callable[..., Any], list[Any]]:
        """The function for one fit, and the shapes of its arguments after the constants."""
        program, fits = self.density.program, self.shape[:-1]
        floats = partial(jax.ShapeDtypeStruct, dtype=program.dtype)
        columns = (jax.ShapeDtypeStruct(self.shape + f.shape, f.dtype) for f in self.density.fields)
        block, point = Block(tuple(columns), floats(self.shape)), floats((*fits, program.size))
        if self.effects:
            return getattr(self.effects, kernel), [
                block,
                point,
                *self.effects.inputs(kernel, *self.shape),
            ]
        if kernel == "designs":
            return partial(designs, program), [block]
        if kernel in PER_ROW:
            return partial(self._in_jax, kernel), [block, point]
        if hasattr(RowKernels, kernel):
            return getattr(RowKernels(program), kernel), [block, point]
        if kernel == "line":
            point = floats((*fits, POINTS_A_LINE, program.size))
        function = getattr(Kernels(program, mode, self.on_cpu), kernel)
        bases = [floats((*point.shape, program.size))] * (kernel in _TAKE_A_BASIS)
        return function, [block, point, *bases]

    def _with_numpy(self, kernel: str, device: jax.Device, calls: int) -> Callable[..., Any]:
        """A kernel of `LinearKernels` whose products with the design run in NumPy."""
        program = self.density.program
        assert program.predictors is not None
        is_raw = all(raw_designs(program, self.density.fields))
        computed = None if is_raw else self.get("designs", "reverse", device, calls)

        def matrices(block: Block) -> list[Array]:
            arrays = computed(block) if computed else raw_designs(program, block.columns)
            return list(map(np.asarray, arrays))

        calls *= POINTS_A_LINE if kernel == "linear_line" else 1
        per_row = self.reduced.get(PER_ROW[kernel], "reverse", device, calls)
        return getattr(LinearKernels(program.predictors, matrices, per_row), kernel)

    def _in_jax(self, kernel: str, constants: Constants, block: Block, point: Array) -> Array:
        """Run a kernel of `LinearKernels` wholly in JAX, so that it is traced as one."""
        program, inner = self.density.program, self.reduced.density
        assert program.predictors is not None
        of_inner = [*inner.constants[: len(inner.constants) - len(constants)], *constants]
        per_row = partial(getattr(RowKernels(inner.program), PER_ROW[kernel]), of_inner)
        linear = LinearKernels(program.predictors, partial(designs, program, constants), per_row)
        return getattr(linear, kernel)(block, point)
