"""Why a search that found no regular maximum did not."""

from typing import TYPE_CHECKING

from mle_jax.lazy import export_lazily

if TYPE_CHECKING:
    from mle_jax.diagnostics.diagnose import diagnose, diagnose_batch, judge
    from mle_jax.diagnostics.maxima import Maxima
    from mle_jax.diagnostics.wording import Remedies, misspecified, problems_of

__all__ = [
    "Maxima",
    "Remedies",
    "diagnose",
    "diagnose_batch",
    "judge",
    "misspecified",
    "problems_of",
]

export_lazily(__name__)
