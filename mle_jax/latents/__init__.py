"""Parameters that a row reaches by an index, which are profiled out or integrated out."""

from typing import TYPE_CHECKING

from mle_jax.lazy import export_lazily

if TYPE_CHECKING:
    from mle_jax.latents.dispatch import (
        check_keywords,
        check_levels,
        fitted_levels,
        for_information,
        has_many_levels,
        is_laplace,
        maximum,
        reads_leaves,
        refitted,
        with_indexed_terms,
        without_latent,
    )
    from mle_jax.latents.end import End
    from mle_jax.latents.integrated.absorbed_levels import LevelDesign
    from mle_jax.latents.integrated.held_out import held_out_loss
    from mle_jax.latents.integrated.integrated_term import (
        IntegratedTerm,
        integrate,
        integrated_term_of,
    )
    from mle_jax.latents.integrated.leaves.functions import latent_errors
    from mle_jax.latents.integrated.leaves.latent_maximum import latent_integral_of, latent_maximum
    from mle_jax.latents.integrated.leaves.latent_term import integrate_leaves
    from mle_jax.latents.integrated.search.marginal_maximum import (
        marginal_maximum,
        marginal_solution,
    )
    from mle_jax.latents.profiled.absorbed import absorb
    from mle_jax.latents.profiled.elimination import Elimination
    from mle_jax.latents.profiled.indexed_rows import IndexedRows
    from mle_jax.latents.profiled.indexed_terms import (
        IndexedTerm,
        LevelsTerm,
        ProfiledTerm,
        with_designs,
    )
    from mle_jax.latents.profiled.profiled_maximum import profiled_maximum
    from mle_jax.latents.smoothness import Roughness, best_smoothness

export_lazily(__name__)
