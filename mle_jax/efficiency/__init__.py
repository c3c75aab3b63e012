"""How good an estimator can be, and how good it is: bounds, divergences and simulation studies."""

from typing import TYPE_CHECKING

from mle_jax.lazy import export_lazily

if TYPE_CHECKING:
    from mle_jax.efficiency.bounds import Bound, Information
    from mle_jax.efficiency.designs.optimal import OptimalDesign, optimal_design
    from mle_jax.efficiency.divergence import Divergence, empirical_kl_divergence, kl_divergence
    from mle_jax.efficiency.information import cramer_rao, fisher_information
    from mle_jax.efficiency.studies.running import study
    from mle_jax.efficiency.studies.study_tables import Study
    from mle_jax.quadrature.supports import integers

__all__ = [
    "Bound",
    "Divergence",
    "Information",
    "OptimalDesign",
    "Study",
    "cramer_rao",
    "empirical_kl_divergence",
    "fisher_information",
    "integers",
    "kl_divergence",
    "optimal_design",
    "study",
]

export_lazily(__name__)
