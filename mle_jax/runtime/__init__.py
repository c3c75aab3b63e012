"""Compiled kernels over blocks of rows, on threads, devices and processes."""

from mle_jax.runtime.blocks import Blocks, DeviceBlock, aligned, as_block, bucket, padded
from mle_jax.runtime.compilation import compiled, lowered
from mle_jax.runtime.executables import Executables, Undifferentiable
from mle_jax.runtime.kernels import POINTS_A_LINE, Block, GradientMode, Kernels, unpacked
from mle_jax.runtime.linear import from_slots, is_well_conditioned
from mle_jax.runtime.placement import Placement
from mle_jax.runtime.processes import ProcessGroup
from mle_jax.runtime.reductions import failures_and_loss, sums_by_code, weighted_gram, weighted_loss
from mle_jax.runtime.threads import host_algebra, in_parallel

__all__ = [
    "POINTS_A_LINE",
    "Block",
    "Blocks",
    "DeviceBlock",
    "Executables",
    "GradientMode",
    "Kernels",
    "Placement",
    "ProcessGroup",
    "Undifferentiable",
    "aligned",
    "as_block",
    "bucket",
    "compiled",
    "failures_and_loss",
    "from_slots",
    "host_algebra",
    "in_parallel",
    "is_well_conditioned",
    "lowered",
    "padded",
    "sums_by_code",
    "unpacked",
    "weighted_gram",
    "weighted_loss",
]
