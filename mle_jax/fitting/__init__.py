"""The entry points, and the results that they return."""

from typing import TYPE_CHECKING

from mle_jax.lazy import export_lazily

if TYPE_CHECKING:
    from mle_jax.fitting import derived, profiles
    from mle_jax.fitting.comparing import compare, lr_test
    from mle_jax.fitting.derived import Derived
    from mle_jax.fitting.evaluating import weighted_source
    from mle_jax.fitting.limits import UpperLimit, upper_limit
    from mle_jax.fitting.many.batched_fit import fit_many
    from mle_jax.fitting.many.fits import Fits
    from mle_jax.fitting.many.in_turn import collected
    from mle_jax.fitting.many.members import Members
    from mle_jax.fitting.many.starts import first_parameters, starts_of
    from mle_jax.fitting.options import (
        ErrorOptions,
        check_choice,
        check_count,
        check_terms,
        checked_roles,
        covariance_for,
    )
    from mle_jax.fitting.pipeline import Interrupted, refitted
    from mle_jax.fitting.pure import PureFit, solve
    from mle_jax.fitting.result import Fit, Missing
    from mle_jax.fitting.single import fit, fit_joint, term

export_lazily(__name__)
