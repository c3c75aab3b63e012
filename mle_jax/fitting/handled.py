"""An estimate that may still have its likelihood."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mle_jax import comparison, inference
from mle_jax.inference import Handle
from mle_jax.lazy import sparse
from mle_jax.results import Covariance, Estimate, Floats, InputError, trees
from mle_jax.tracing import jaxprs, precision, trace, unjitted


class _Named(dict[Any, Any]):
    """The parameters as a dict, in which `find` supplies any key that is missing."""

    def __init__(self, params: Any, find: Callable[[Any], Any]) -> None:
        super().__init__(params)
        self._find = find

    def __missing__(self, name: Any) -> Any:
        return self._find(name)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Handled(Estimate):
    """An `Estimate` with a handle on its likelihood, unless it was loaded or unpickled."""

    _handle: Handle | None = field(default=None)

    def _handle_for(self, purpose: str) -> Handle:
        """Return the handle, or refuse `purpose` in a fit that has lost it."""
        if self._handle is None:
            raise InputError(
                f"{purpose} needs the function and the data, which a loaded fit does not have. "
                "Call mle.fit again; starting from fit.as_start(init) makes that quick."
            )
        return self._handle

    def _refits(self, **options: Any) -> "inference.Bootstrap":
        """The bootstrap behind an interval."""
        return inference.run_bootstrap(self._handle_for("The bootstrap"), **options)

    def _simulated_gains(
        self, full: "Handled", sample: Any, replicates: int, seed: int
    ) -> Iterator[Floats]:
        """Yield how much better a larger model fits each data set that is drawn from this one."""
        if sample is None:
            raise InputError(
                "A simulated test needs sample=, which draws from the null as in fit.bootstrap."
            )
        null, larger = (fit._handle_for("A simulated test") for fit in (self, full))
        return comparison.gains_by_sampler(null, larger, sample, replicates, seed)

    def _by_name(self, function: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """Wrap a function so that it may look up parameters by any name that `locate` takes."""
        if self._reads_latent(function):
            raise InputError(
                "The function reads a latent leaf, which is no parameter to test or profile. "
                "fit.derive gives its value, error and Wald interval."
            )
        if self.latent:
            return self._at_modes(function)
        if not self.formula_terms:
            return function
        function = unjitted(function)

        def named(params: Any) -> Any:
            # The plain dict comes first, since JAX takes only that for a pytree.
            with suppress(KeyError):
                return function(params)
            entries = trees.ravel(params, jnp)
            return function(_Named(params, lambda name: entries[self.locate(name)]))

        return named

    def _at_modes(self, function: Callable[[Any], Any]) -> Callable[..., Any]:
        """`(params, leaves) -> value`, in which the latent leaves default to their modes."""
        function, modes = unjitted(function), {leaf.name: leaf.modes for leaf in self.latent}

        def at(params: Any, leaves: dict[str, Any] = modes) -> Any:
            return function(trees.filled(params, "params", jax.tree.map(jnp.asarray, leaves)))

        return at

    def _reads_latent(self, function: Callable[[Any], Any]) -> bool:
        """Whether a function's value depends on a latent leaf. A faulty one fails later."""
        if not self.latent:
            return False
        at, params = self._at_modes(function), trees.unravel(self.template, self.values)
        with precision(), suppress(TypeError, LookupError, ValueError):
            leaves = {leaf.name: leaf.modes.copy() for leaf in self.latent}
            jaxpr = trace(lambda given: at(params, given), leaves, users=function)[0].jaxpr
            return not jaxprs.downstream(jaxpr.eqns, jaxpr.invars).isdisjoint(
                jaxprs.variables(jaxpr.outvars)
            )
        return False

    @property
    def _cov_factor(self) -> Floats:
        """A matrix whose outer product is `cov`. It keeps digits that `cov` itself may lose."""
        if self._handle is not None and self._handle.factor is not None:
            return self._handle.factor
        return super()._cov_factor

    @property
    def _has_errors_on_request(self) -> bool:
        """Whether the fit is too large for `cov`, but can solve for a few errors at a time."""
        return self.cov is None and self._handle is not None and self.cov_type == "observed"

    def _covariance(self, gradients: Any, of_entries: Floats | None = None) -> Covariance:
        """The covariance of some quantities. A fit too large for `cov` solves for these alone."""
        if not self._has_errors_on_request:
            return super()._covariance(gradients, of_entries)
        inference.check_few(gradients.shape[0])
        gradients = np.where(self.fixed, 0.0, sparse.csr_array(gradients).toarray())
        factor, of_quantities = inference.errors_on_request(self._handle_for("An error"), gradients)
        return Covariance(gradients, of_quantities, self.df_resid, None, factor)
