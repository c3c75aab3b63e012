"""Finding out why a search reached no regular maximum, and whether there is a higher one."""

from typing import TYPE_CHECKING

from mle_jax.lazy import export_lazily

if TYPE_CHECKING:
    from mle_jax.diagnostics.diagnose import diagnose, diagnose_batch, judge
    from mle_jax.diagnostics.directions import classify, moves_with_flat, nears_edge
    from mle_jax.diagnostics.loops import turns_allowed, with_turns
    from mle_jax.diagnostics.maxima import Maxima, Scanned
    from mle_jax.diagnostics.wording import Disagreement, Remedies, misspecified, problems_of

export_lazily(__name__)
