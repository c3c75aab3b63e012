"""Kernels over blocks of rows, on threads, devices and processes."""

from mle_jax.runtime.backends import Kernel, has_primitives, lowered
from mle_jax.runtime.blocks import Blocks, DeviceBlock, aligned, as_block, bucket, padded
from mle_jax.runtime.compilation import compiled
from mle_jax.runtime.effect_kernels import EffectKernels
from mle_jax.runtime.executables import Executables, Undifferentiable
from mle_jax.runtime.failures import rejecting_failures
from mle_jax.runtime.kernels import POINTS_A_LINE, Block, GradientMode, Kernels, unpacked
from mle_jax.runtime.linear import PER_ROW, from_slots, gram, is_well_conditioned, raw_designs
from mle_jax.runtime.placement import Placement
from mle_jax.runtime.processes import ProcessGroup
from mle_jax.runtime.reductions import (
    failures_and_loss,
    score_powers,
    sums_by_code,
    weighted_gram,
    weighted_loss,
)
from mle_jax.runtime.threads import cores, host_algebra, in_parallel

__all__ = [
    "PER_ROW",
    "POINTS_A_LINE",
    "Block",
    "Blocks",
    "DeviceBlock",
    "EffectKernels",
    "Executables",
    "GradientMode",
    "Kernel",
    "Kernels",
    "Placement",
    "ProcessGroup",
    "Undifferentiable",
    "aligned",
    "as_block",
    "bucket",
    "compiled",
    "cores",
    "failures_and_loss",
    "from_slots",
    "gram",
    "has_primitives",
    "host_algebra",
    "in_parallel",
    "is_well_conditioned",
    "lowered",
    "padded",
    "raw_designs",
    "rejecting_failures",
    "score_powers",
    "sums_by_code",
    "unpacked",
    "weighted_gram",
    "weighted_loss",
]
