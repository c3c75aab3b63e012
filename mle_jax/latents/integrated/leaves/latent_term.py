"""The one term that stands for all those that read latent leaves."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import final

import numpy as np

from mle_jax.data import Counts
from mle_jax.latents.integrated.leaves.joint import Joint, without_information
from mle_jax.latents.integrated.leaves.laplace import LatentIntegral
from mle_jax.latents.integrated.leaves.priors import check_counted_once
from mle_jax.latents.integrated.marginal_term import MarginalTerm
from mle_jax.likelihood import Likelihood, PointwiseTerm, Term
from mle_jax.results import Bools, Floats, InputError, Ints, listing
from mle_jax.tracing import LatentReads


@final
@dataclass(frozen=True, eq=False, kw_only=True)
class LatentTerm(MarginalTerm):
    """Terms with their latent leaves integrated out. Its summand and rows are the first term's."""

    marginal: LatentIntegral

    @property
    def originals(self) -> list[Term]:
        """The terms as they were, with the latent leaves at their start."""
        return [each.term for each in self.marginal.joint.rows]

    @property
    def parts(self) -> Sequence[Term]:
        # A penalty on latent leaves is their prior, and so part of the likelihood.
        return [
            _AtModes(**term.as_fields(), marginal=self.marginal, number=number)
            for number, term in enumerate(self.originals)
            if term.summand.kind != "penalty"
        ]

    @property
    def direct(self) -> Ints:
        return np.arange(self.density.parameters.size)

    def scale_coordinates(self, point: Floats) -> list[Bools]:
        return [self.density.parameters.logarithmic]

    def independent_examples(self, entries: int) -> float:
        return 0

    def _value_at(self, point: Floats) -> float:
        return self.marginal.modes(point).loss


@final
@dataclass(frozen=True, eq=False)
class _AtModes(PointwiseTerm):
    """One of the user's terms with the latent leaves at their modes, for the table of terms."""

    marginal: LatentIntegral
    number: int

    is_sum_over_rows = has_row_densities = False

    def _value_at(self, point: Floats) -> float:
        return self.marginal.modes(point).at.losses[self.number]

    def _derivatives_at(self, point: Floats, basis: Floats | None = None) -> Floats:
        raise InputError("A term that shares latent leaves has no derivatives of its own.")


def integrate_leaves(likelihood: Likelihood) -> Likelihood:
    """The likelihood with its latent leaves integrated out."""
    reading = [term for term in likelihood.terms if LatentReads.of(term.density).width]
    if not reading:
        raise InputError(without_information(listing(likelihood.parameters.latent)))
    if any(term.data.resident is None for term in reading):
        raise InputError("Latent leaves need their data in memory, and not as a stream.")
    check_counted_once(joint := Joint(reading))
    counts = np.sum(
        [Counts(0, 0, 0, 0), *(t.counts for t in reading if t.summand.has_data)], axis=0
    )
    rows, examples, weight, squares, dropped = counts.tolist()
    fields = reading[0].as_fields()
    fields["counts"] = Counts(int(rows), examples, weight, squares, int(dropped))
    term = LatentTerm(**fields, marginal=LatentIntegral(joint))
    others = (each for each in likelihood.terms if each is reading[0] or each not in reading)
    return likelihood.with_terms(others).replacing(reading[0], term)
