"""Setting one fit against another: the same rows, nesting, edges and the likelihood ratio."""

from typing import TYPE_CHECKING

from mle_jax.lazy import export_lazily

if TYPE_CHECKING:
    from mle_jax.comparison.edges import find_edges
    from mle_jax.comparison.idle import check_none_is_idle, edges_to_store
    from mle_jax.comparison.latent_terms import check_restricted
    from mle_jax.comparison.likelihood_ratio import likelihood_ratio
    from mle_jax.comparison.nesting import check_nested, sketches
    from mle_jax.comparison.same_rows import check_same_rows, signed
    from mle_jax.comparison.simulated_ratio import gain, gains_by_sampler, simulated_ratio

export_lazily(__name__)
