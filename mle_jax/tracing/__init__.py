"""The user's function as a program: its identity, its structure, and faults in it."""

from typing import TYPE_CHECKING

from mle_jax.lazy import export_lazily

if TYPE_CHECKING:
    from mle_jax.tracing.analysis.entrywise import entrywise
    from mle_jax.tracing.analysis.index_ranges import looks_up, marking_bad_indices
    from mle_jax.tracing.analysis.latent_priors import adds_shared_sum, normal_priors
    from mle_jax.tracing.analysis.latent_reads import LatentReads, summed_over_rows
    from mle_jax.tracing.analysis.predictors import Predictors
    from mle_jax.tracing.analysis.reduced import reduced
    from mle_jax.tracing.analysis.rounding_bound import rounding_effects
    from mle_jax.tracing.analysis.sparsity import sparsity
    from mle_jax.tracing.analysis.switches import gain_from_switching, has_switches, smoothed
    from mle_jax.tracing.complaints import check_is_not_scipys
    from mle_jax.tracing.density import Density, one_number
    from mle_jax.tracing.frozen import Frozen
    from mle_jax.tracing.nodes import JaxprEqn, Literal, Var
    from mle_jax.tracing.program import NOT_DIFFERENTIABLE, Program
    from mle_jax.tracing.reuse.caches import recently_made
    from mle_jax.tracing.reuse.forms import identity
    from mle_jax.tracing.reuse.recognition import recognize
    from mle_jax.tracing.rewrites.long_integers import noting_long_integers, without_overflow
    from mle_jax.tracing.rewrites.loop_limits import with_loop_limit
    from mle_jax.tracing.rewrites.short_forms import with_short_forms
    from mle_jax.tracing.traces import FLOAT64, precision, takes, trace, unjitted

export_lazily(__name__)
