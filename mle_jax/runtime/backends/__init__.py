"""The two ways to run a traced program: with NumPy at once, or compiled by XLA."""

from mle_jax.runtime.backends.kernel import Kernel
from mle_jax.runtime.backends.plans import has_primitives
from mle_jax.runtime.backends.xla import lowered

__all__ = ["Kernel", "has_primitives", "lowered"]
