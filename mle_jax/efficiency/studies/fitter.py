"""The maximum-likelihood fits of a study's data sets."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mle_jax.diagnostics import Scanned
from mle_jax.efficiency.experiments.plan import Plan
from mle_jax.fitting import (
    ErrorOptions,
    Fits,
    Members,
    collected,
    first_parameters,
    refitted,
    starts_of,
)
from mle_jax.inference import Replicates, without_comparison
from mle_jax.likelihood import Model
from mle_jax.parameters import Parameters
from mle_jax.results import Floats, InputError, listing, trees


@dataclass(frozen=True, eq=False)
class Fitter:
    """Fits simulated data sets of one size: in a batch if the model allows, and else in turn.

    Attributes:
        target: Where each fit starts, unless there is an `init`.
        init: The user's start, or a function from a data set to its start.
    """

    plan: Plan
    target: Floats
    init: Any
    labels: Any
    errors: ErrorOptions
    _scanned: Scanned = field(default_factory=Scanned)

    def __call__(self, drawn: Replicates) -> Fits:
        model, starts = self._started(drawn)
        drawn, placement = replace(drawn, model=model), self.plan.experiment.placement
        if model.is_sum_over_rows:
            with without_comparison():
                members = Members.of_replicates(drawn, placement, self.errors, self._scanned)
                return Fits(*members.verified(starts, False))
        pairs = zip(drawn.models(), map(model.parameters.starting_at, starts), strict=True)
        fits = [refitted(each.with_parameters(own), placement, self.errors) for each, own in pairs]
        return collected(range(len(fits)), ("fit",), fits)

    def _started(self, drawn: Replicates) -> tuple[Model, Floats]:
        """The model to fit, which has the constraints of any `init`, and each data set's start."""
        model, truth = drawn.model, self.plan.parameters
        if self.init is None:
            return model, np.tile(self.target, (len(drawn), 1))
        if callable(self.init) and trees.is_leaf(self.init):
            own = first_parameters(self.init, self.labels, map(drawn.examples, range(len(drawn))))
            starts = starts_of(self.init, own, map(drawn.examples, range(len(drawn))))
        else:
            own = Parameters(self.init, self.labels, True)
            starts = np.tile(own.start, (len(drawn), 1))
        if _plain_names(own) != _plain_names(truth):
            raise InputError(
                f"init must hold {listing(truth.names)}, in that order, as params does."
            )
        if self.plan.reread:
            return self.plan.reread(own), starts
        if own.size != truth.size:
            raise InputError("init must fix the same parameters as the fit does.")
        return model, truth.free(own.values(starts))


def _plain_names(parameters: Parameters) -> tuple[str, ...]:
    """The names of the entries without any labels, which a fit has and its `init` does not."""
    return trees.flat_names(parameters.template, "params")
