"""Special functions in JAX, with derivatives that are accurate and quick to compile."""

from typing import TYPE_CHECKING

from mle_jax.lazy import export_lazily

if TYPE_CHECKING:
    from mle_jax.special.elementary import IMPOSSIBLE, log_complement
    from mle_jax.special.gamma import (
        LOG_SQRT_2PI,
        log_factorial,
        stirling_error,
        stirling_error_derivative,
    )
    from mle_jax.special.normal_tails import log_normal_cdf

export_lazily(__name__)
