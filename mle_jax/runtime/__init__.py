"""Kernels over blocks of rows, on threads, devices and processes."""

from mle_jax.runtime.backends.kernel import Kernel
from mle_jax.runtime.backends.plans import has_primitives
from mle_jax.runtime.backends.xla import lowered
from mle_jax.runtime.blocks import Blocks, DeviceBlock, aligned, as_block, bucket, padded
from mle_jax.runtime.compilation import compiled
from mle_jax.runtime.effect_kernels import NODES_A_CALL, EffectKernels
from mle_jax.runtime.executables import Executables, Undifferentiable
from mle_jax.runtime.kernels import POINTS_A_LINE, Block, GradientMode, Kernels, unpacked
from mle_jax.runtime.latent_kernels import LatentKernels
from mle_jax.runtime.linear import PER_ROW, from_slots, gram, is_well_conditioned, raw_designs
from mle_jax.runtime.placement import Placement
from mle_jax.runtime.processes import ProcessGroup
from mle_jax.runtime.progress import Progress, with_progress
from mle_jax.runtime.reductions import (
    failures_and_loss,
    score_powers,
    sums_by_code,
    weighted_gram,
    weighted_loss,
)
from mle_jax.runtime.residence import Resident, freeing_devices
from mle_jax.runtime.threads import cores, host_algebra, in_parallel
