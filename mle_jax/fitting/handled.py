"""An estimate that may still have its likelihood."""

from dataclasses import dataclass, field

import numpy as np

from mle_jax import inference
from mle_jax.inference import Handle
from mle_jax.results import Estimate, Floats, InputError


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Handled(Estimate):
    """An `Estimate` with a handle on its likelihood, unless it was loaded or unpickled."""

    _handle: Handle | None = field(default=None)

    def handle(self, purpose: str) -> Handle:
        if self._handle is None:
            raise InputError(
                f"{purpose} needs the function and the data, which a loaded fit does not have. "
                "Call mle.fit again; starting from fit.as_start(init) makes that quick."
            )
        return self._handle

    @property
    def cov_factor(self) -> Floats:
        """A matrix whose outer product is `cov`. It keeps digits that `cov` itself may lose."""
        if self._handle is not None and self._handle.factor is not None:
            return self._handle.factor
        if self.cov is None:
            raise InputError(
                "A fit of more than 2,000 free parameters has no covariance. Errors on request "
                'need cov_type="observed", and the fit as mle.fit returned it, with its data.'
            )
        return inference.factor_of(self.cov)

    @property
    def has_errors_on_request(self) -> bool:
        return self.cov is None and self._handle is not None and self.cov_type == "observed"

    def factors_for(self, gradients: Floats) -> tuple[Floats, Floats]:
        """The delta method: a `cov_factor` that serves these gradients, and the quantities' own."""
        gradients = np.where(self.fixed, 0.0, gradients)
        if self.has_errors_on_request:
            return inference.errors_on_request(self.handle("An error"), gradients)
        return (factor := self.cov_factor), inference.propagated(gradients, factor)
