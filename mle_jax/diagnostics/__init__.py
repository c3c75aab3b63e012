"""Why a search that found no regular maximum did not."""

from mle_jax.diagnostics.alike import alike
from mle_jax.diagnostics.diagnose import diagnose, judge
from mle_jax.diagnostics.maxima import Maxima
from mle_jax.diagnostics.wording import problems_of

__all__ = ["Maxima", "alike", "diagnose", "judge", "problems_of"]
