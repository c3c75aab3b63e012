"""The second and third derivatives of rows, by differences of their first where JAX lacks them.

An adaptive solver's gradient jumps by about its tolerance wherever its number of steps changes. So
these steps are as long as the truncation error allows, which is about 1e-4 of each result.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, final

import jax
import numpy as np

from mle_jax.results import Floats, InputError
from mle_jax.runtime import Block, Executables

# This is the step of a first difference, in the units over which a row's function curves.
_FIRST_STEP = 3e-3
# This is the step of a second difference, in conditional standard deviations.
_SECOND_STEP = 3e-2


def differentiable(
    executables: Executables, device: jax.Device, calls: int
) -> tuple[Executables, bool]:
    """The kernels in a mode that works, and whether higher derivatives must be differences.

    A rule of the user's own, or a solver's, is trusted for its first derivative alone. The kernels
    that work begin to compile, if passes of so many calls pay for that.
    """
    program = executables.density.program
    is_exact = program.always_ends and not program.has_users_rules
    if is_exact and all(
        executables.begin(k, "reverse", device, calls) for k in ("expansion", "laplace")
    ):
        return executables, False
    kernels: Any = executables.effects
    for mode in ("reverse", "forward"):
        trial = replace(executables, effects=replace(kernels, mode=mode))
        if trial.begin("slopes", "reverse", device, calls):
            return trial, True
    raise InputError(
        "Random effects and latent leaves need a first derivative of the function, and JAX has "
        "none. Write it with jax.numpy, or give its callback a jax.custom_jvp."
    )


@final
@dataclass(frozen=True)
class Differences:
    """Derivatives of one block's rows at a point. Arrays have the rows along their last axis.

    Attributes:
        kernel: The kernel "slopes".
        inputs: The numbers of each row that are differentiated, such as its effects.
    """

    kernel: Callable[..., Any]
    block: Block
    point: Floats
    inputs: Floats

    def slopes(self, move: Floats | float = 0.0) -> list[Floats]:
        """The losses, their sum's gradient in the point, and each row's in its moved inputs."""
        return jax.tree.map(
            np.asarray, list(self.kernel(self.block, self.point, self.inputs + move))
        )

    def hessian_times(self, seed: Floats, units: Floats | float = 1.0) -> Floats:
        """Each row's Hessian times a seed. The function curves over no less than `units`."""
        step = _FIRST_STEP / (abs(seed) / units).max(axis=0).clip(1e-300)
        return (self.slopes(step * seed)[2] - self.slopes(-step * seed)[2]) / (2 * step)

    def shift(self, change: Floats, units: Floats | float = 1.0) -> list[Floats]:
        """The gradient in the point and the inputs of the loss's slope along a change."""
        step = _FIRST_STEP / (abs(change) / units).max().clip(1e-300)
        pairs = zip(self.slopes(step * change)[1:], self.slopes(-step * change)[1:], strict=True)
        return [(ahead - behind) / (2 * step) for ahead, behind in pairs]

    def laplace(self, seeds: Sequence[Floats], weights: Floats, share: float) -> list[Floats]:
        """The gradient of `share` times the loss, plus each weight times Hessian times seed."""
        totals = [share * each for each in self.slopes()[1:]]
        for seed, weight in zip(seeds, weights, strict=True):
            # The weights are covariances, so this makes both moves about one deviation long.
            size = np.sqrt(
                np.maximum(abs(seed * weight).max(axis=0), abs(weight).max(axis=0) / 100)
            )
            first = _SECOND_STEP * seed * size
            second = _SECOND_STEP * weight / np.where(size > 0, size, 1.0)
            for a, b in ((1, 1), (1, -1), (-1, 1), (-1, -1)):
                for total, each in zip(
                    totals, self.slopes(a * first + b * second)[1:], strict=True
                ):
                    total += a * b * each / (2 * _SECOND_STEP) ** 2
        return totals


@final
@dataclass(frozen=True)
class EffectDifferences:
    """Stand-ins by differences for those of `EffectKernels` that take higher derivatives."""

    kernels: Any
    slopes: Callable[..., Any]

    def expansion(self, block: Block, direct: Floats, inputs: Floats) -> list[Floats]:
        at, held = self._at(block, direct, inputs), self.kernels.held
        losses, _, gradients = at.slopes()
        hessians = np.array([at.hessian_times(seed)[held:] for seed in self._seeds()])
        upper = (hessians + hessians.swapaxes(0, 1))[np.triu_indices(len(hessians))] / 2
        return [losses, *gradients[held:], *upper]

    def laplace(self, block: Block, direct: Floats, inputs: Floats, share: float) -> list[Floats]:
        width, held, seeds = self.kernels.width, self.kernels.held, self._seeds()
        weights = np.zeros((len(seeds), width, inputs.shape[1]))
        first, second = np.triu_indices(len(seeds))
        weights[first, held + second] = weights[second, held + first] = inputs[width:] / 2
        return self._at(block, direct, inputs).laplace(seeds, weights, share)

    def shift(self, block: Block, direct: Floats, inputs: Floats) -> tuple[Floats, Floats]:
        count = self.kernels.predictors
        change = np.vstack([np.zeros_like(inputs[:count]), inputs[self.kernels.width :]])
        in_direct, in_rows = self._at(block, direct, inputs).shift(change)
        return in_direct, in_rows[:count]

    def _at(self, block: Block, direct: Floats, inputs: Floats) -> Differences:
        return Differences(self.slopes, block, direct, inputs[: self.kernels.width])

    def _seeds(self) -> list[Floats]:
        return list(np.eye(self.kernels.width)[self.kernels.held :, :, None])
