"""Why a search that found no regular maximum did not."""

from mle_jax.diagnostics.alike import alike
from mle_jax.diagnostics.diagnose import diagnose, judge

__all__ = ["alike", "diagnose", "judge"]
