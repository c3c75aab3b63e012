"""Why a search that found no regular maximum did not."""

from typing import TYPE_CHECKING

from mle_jax.lazy import export_lazily

if TYPE_CHECKING:
    from mle_jax.diagnostics.diagnose import diagnose, diagnose_batch, judge
    from mle_jax.diagnostics.levels import Elimination
    from mle_jax.diagnostics.marginal import Integrated, marginal_maximum, marginal_solution
    from mle_jax.diagnostics.maxima import Maxima
    from mle_jax.diagnostics.profiled import profiled_maximum
    from mle_jax.diagnostics.wording import Remedies, misspecified, problems_of

__all__ = [
    "Elimination",
    "Integrated",
    "Maxima",
    "Remedies",
    "diagnose",
    "diagnose_batch",
    "judge",
    "marginal_maximum",
    "marginal_solution",
    "misspecified",
    "problems_of",
    "profiled_maximum",
]

export_lazily(__name__)
