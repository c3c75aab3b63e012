"""All that a fit adds up: the user's terms, and any penalty."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from mle_jax.data import Data
from mle_jax.likelihood.inputs.observations import Observations, TermSpec
from mle_jax.likelihood.inputs.padding import check_unchanged
from mle_jax.likelihood.inputs.summands import Summand, Tracing, empty_rows, no_data
from mle_jax.likelihood.inputs.wrappers import FormulaDensity
from mle_jax.likelihood.likelihood import Likelihood
from mle_jax.likelihood.terms.firth import Firth
from mle_jax.parameters import Parameters
from mle_jax.results import Floats, InputError, listing
from mle_jax.runtime import Placement, ProcessGroup


@dataclass(frozen=True, eq=False)
class Prior:
    """A penalty that is the negative log of a normal prior, as the roughness of a curve is.

    Robust errors then include the bias that it causes, as observed errors do.

    Attributes:
        dispersion: The factor by which it was scaled, to suit a likelihood that is not in nats.
    """

    function: Callable[[Any], Any]
    dispersion: float = 1.0

    def __call__(self, params: Any) -> Any:
        return self.function(params)


Penalty: TypeAlias = Callable[[Any], Any] | Firth | Summand | None


@dataclass(frozen=True, eq=False)
class Model:
    """Traced functions with their checked data, not yet placed on a device.

    Attributes:
        penalty: The user's function to subtract, traced.
        firth: Firth's penalty, which needs no trace.
        prior: The penalty as it was given, if it is a prior.
    """

    terms: tuple[Observations, ...]
    penalty: Summand | None = None
    firth: Firth | None = None
    prior: Prior | None = None

    @staticmethod
    def read(
        specs: Mapping[str | None, TermSpec],
        penalty: Penalty,
        tracing: Tracing,
        rng: np.random.Generator,
    ) -> "Model":
        """Read and trace each of the user's terms, and the penalty."""
        terms = []
        for name, spec in specs.items():
            with naming_term(name):
                term = Observations.read(name, spec, tracing, rng)
                term.data.check_rounding(term.schema)
            terms.append(term)
        return Model.of(terms, penalty, tracing)

    @staticmethod
    def of(terms: list[Observations], penalty: Penalty, tracing: Tracing) -> "Model":
        """The model of terms that have been read already, with the penalty traced."""
        # Only the columns in use are kept, not the user's whole table.
        kept = tuple(replace(term, spec=replace(term.spec, data=None)) for term in terms)
        if penalty is None or isinstance(penalty, Firth):
            return Model(kept, firth=penalty)
        if isinstance(penalty, Summand):
            return Model(kept, penalty)
        prior = penalty if isinstance(penalty, Prior) else None
        return Model(kept, tracing.subtracted(penalty, "penalty"), prior=prior)

    @property
    def summands(self) -> list[Summand]:
        of_terms = [summand for term in self.terms for summand in term.summands]
        return of_terms if self.penalty is None else [*of_terms, self.penalty]

    @property
    def names(self) -> list[str | None]:
        return [term.name for term in self.terms]

    @property
    def parameters(self) -> Parameters:
        return self.terms[0].summands[0].density.parameters

    @property
    def is_sum_over_rows(self) -> bool:
        """Whether its likelihood is the plain sum of its summands, as a batch of fits needs."""
        return not (self.integrates or self.firth or any(t.spec.absorbed for t in self.terms))

    @property
    def integrates(self) -> bool:
        """Whether it has random effects or latent leaves."""
        return bool(self.parameters.latent) or any(term.spec.mixed for term in self.terms)

    def with_parameters(self, parameters: Parameters) -> "Model":
        """The same model with parameters that differ only in their start."""

        def moved(summand: Summand) -> Summand:
            return summand._replace(density=replace(summand.density, parameters=parameters))

        terms = (replace(term, summands=tuple(map(moved, term.summands))) for term in self.terms)
        return replace(self, terms=tuple(terms), penalty=self.penalty and moved(self.penalty))

    @property
    def as_written(self) -> "Model":
        """The same model without the rewrites of its programs."""
        terms = (replace(t, summands=tuple(s.as_written for s in t.summands)) for t in self.terms)
        return replace(self, terms=tuple(terms), penalty=self.penalty and self.penalty.as_written)

    @property
    def parts(self) -> list[Data]:
        """The data of each summand."""
        of_terms = [part for term in self.terms for part in term.parts]
        return of_terms if self.penalty is None else [*of_terms, no_data()]

    @property
    def pass_bytes(self) -> float:
        """Roughly the memory that a pass over all rows goes through."""
        pairs = zip(self.summands, self.parts, strict=True)
        return sum(each.density.program.row_bytes() * part.counts.rows for each, part in pairs)

    @property
    def is_unimodal(self) -> bool:
        """Whether it is known to have just one maximum."""
        density = self.terms[0].spec.log_density
        is_unimodal = isinstance(density, FormulaDensity) and density.is_unimodal
        return is_unimodal and len(self.summands) == 1 + bool(self.prior)

    @property
    def needs_scan(self) -> bool:
        """Whether a batch of fits is scanned: not if it has one maximum, or may hang or raise."""
        return not self.is_unimodal and all(e.density.program.always_ends for e in self.summands)

    @property
    def is_joint(self) -> bool:
        return self.terms[0].name is not None

    def require_examples(self, what: str) -> None:
        """Refuse something that needs independent examples, if the model has none."""
        if self.parameters.latent:
            reason = "latent leaves tie the rows together. mle.mixed has independent groups"
        elif any(term.spec.whole for term in self.terms):
            reason = "mle.whole gives one number for all the data. Write the density of a row"
        else:
            return
        raise InputError(f"{what} needs independent examples, but {reason}.")

    def likelihood(
        self,
        placement: Placement,
        processes: ProcessGroup = ProcessGroup(),  # noqa: B008
    ) -> Likelihood:
        """The sum over blocks of rows, and any penalty, with no latent parameter taken out."""
        rows = Likelihood.of_parts(self.summands, self.parts, placement, processes)
        return rows.with_terms([*rows.terms, self.firth.beside(rows.term)]) if self.firth else rows

    def check_penalty(self, function: Callable[[Any], Any], point: Floats) -> None:
        """Refuse a function that no longer gives the value of the penalty traced from it."""
        assert self.penalty is not None
        now = Tracing(self.penalty.density.parameters).subtracted(function, "penalty")
        check_unchanged("The penalty", self.penalty.density, now.density, empty_rows(), point)

    def term(self, name: str | None) -> Observations:
        """The term of this name. A model's only term needs no name."""
        named = {term.name: term for term in self.terms}
        if name is None and len(named) == 1:
            return self.terms[0]
        if name not in named:
            names = listing(map(repr, named)) if self.is_joint else "none"
            raise InputError(f"term= must name one of this fit's terms: {names}; got {name!r}.")
        return named[name]


@contextmanager
def naming_term(name: str | None) -> Iterator[None]:
    """Say which term of a joint fit an `InputError` is about."""
    try:
        yield
    except InputError as error:
        if name is None:
            raise
        raise InputError(f"In term {name!r}: {error}") from error
