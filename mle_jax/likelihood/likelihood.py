"""The objective of a fit, or of a batch of fits: a sum of terms."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from mle_jax.data import Counts, Data
from mle_jax.likelihood.inputs.summands import Summand, SummandKind
from mle_jax.likelihood.objective import DerivativeMode, Objective, modes
from mle_jax.likelihood.terms.by_blocks import BlockTerm, log_densities
from mle_jax.likelihood.terms.differences import gradient_by_differences, hessian_by_differences
from mle_jax.likelihood.terms.term import RowCounter, Term
from mle_jax.linalg import in_basis
from mle_jax.parameters import Parameters
from mle_jax.results import Bools, Floats, Ints
from mle_jax.runtime import Placement, ProcessGroup, Undifferentiable, unpacked
from mle_jax.tracing import Density


@dataclass(frozen=True, eq=False)
class Likelihood(Objective):
    """The negative log-likelihood plus any penalty, with a leading axis of fits.

    It is scaled until the weights average 1, so that a rise of 1/2 is one standard error.
    """

    terms: tuple[Term, ...]
    mode: DerivativeMode
    share: float = 1.0

    @staticmethod
    def summing(terms: Iterable[Term]) -> "Likelihood":
        """The sum of some terms, in the first derivative mode that suits them."""
        terms = tuple(terms)
        return Likelihood(terms, modes([term.summand for term in terms])[0])

    @staticmethod
    def of_parts(
        summands: Sequence[Summand],
        parts: Sequence[Data],
        placement: Placement,
        processes: ProcessGroup = ProcessGroup(),  # noqa: B008
    ) -> "Likelihood":
        """The sum of each summand on its data. One without data is not summed over processes."""
        counter, terms = RowCounter(), []
        for summand, data in zip(summands, parts, strict=True):
            group = processes if summand.has_data else ProcessGroup()
            terms.append(BlockTerm.of(summand, data, placement, group, counter=counter))
        counts = [term.counts for term in terms if term.summand.has_data]
        scale = float(common_scale([c.examples for c in counts], [c.weight for c in counts]))
        filled = [t for t in terms if t.counts.rows] if any(c.rows for c in counts) else terms
        return Likelihood.summing(replace(term, scale=scale) for term in filled)

    @staticmethod
    def of(
        density: Density, data: Data, placement: Placement, block_size: int | None = None
    ) -> "Likelihood":
        """The likelihood of one density on rows that are all in this process."""
        term = BlockTerm.of(Summand(density), data, placement, size=block_size)
        return Likelihood.summing([term])

    def with_mode(self, mode: DerivativeMode) -> Self:
        return replace(self, mode=mode)

    def with_terms(self, terms: Iterable[Term]) -> Self:
        return replace(self, terms=tuple(terms))

    def replacing(self, old: Term, new: Term) -> Self:
        return self.with_terms(new if term is old else term for term in self.terms)

    def resampled(self, times: Mapping[str | None, Floats]) -> Self:
        """The likelihood in which each row counts as often as `times` says for its term."""
        used, terms = Counter[str | None](), []
        for term in self.terms:
            of_rows = times.get(term.name, np.zeros(0))
            if term.summand.has_data:
                # A term of groups has a summand for each padded length, one after another.
                of_rows = of_rows[used[term.name] :][: term.counts.rows]
                used[term.name] += term.counts.rows
            terms.append(term.resampled(of_rows))
        return self.with_terms(terms)

    def in_float32(self, placement: Placement) -> Self:
        """The same rows under each function's float32 trace."""
        summands = (t.summand._replace(density=t.summand.float32 or t.density) for t in self.terms)
        pairs = zip(self.terms, summands, strict=True)
        twins = (replace(term, summand=summand, placement=placement) for term, summand in pairs)
        return self.with_terms(map(BlockTerm.like, twins))

    def reread(self) -> Self:
        """A copy that holds no blocks, and so will read the user's arrays as they then are."""
        return self.with_terms(term.reread() for term in self.terms)

    def only(self, fits: Ints) -> Self:
        terms = tuple(term.only(fits) for term in self.terms)
        return self if terms == self.terms else self.with_terms(terms)

    def named(self, name: str | None) -> Self:
        """The part that belongs to one of the user's terms, without any penalty."""
        terms = (part for term in self.terms for part in term.parts if part.name == name)
        return self.with_terms(term for term in terms if term.summand.kind != "penalty")

    def of_kind(self, kind: SummandKind) -> Self:
        parts = (part for term in self.terms for part in term.parts)
        return self.with_terms(part for part in parts if part.summand.kind == kind)

    def hessian(self, point: Floats, basis: Floats) -> Floats:
        """The Hessian in a basis at one point. It is 0 if there are no terms."""
        if not (self.terms and len(point)):
            return np.zeros_like(basis)
        return self.value_grad_hessian(point[None], basis[None])[2][0]

    @property
    def term(self) -> Term:
        """The only term that has data."""
        (term,) = self.data_terms
        return term

    @property
    def data_terms(self) -> list[Term]:
        return [term for term in self.terms if term.summand.has_data]

    @property
    def parameters(self) -> Parameters:
        return self.terms[0].summand.density.parameters

    @property
    def dtype(self) -> np.dtype:
        return self.terms[0].summand.density.program.dtype

    @property
    def logarithmic(self) -> Bools:  # type: ignore[override]
        return self.parameters.logarithmic

    @property
    def modes(self) -> list[DerivativeMode]:
        """The derivative mode in use, and those to try after it."""
        listed = modes([term.summand for term in self.terms])
        return listed[listed.index(self.mode) :] if self.mode in listed else [self.mode, *listed]

    @cached_property
    def counts(self) -> Counts:
        """The counts of all terms with data, over all processes, with the weights as scaled."""
        scaled = [np.multiply(t.counts, [1, 1, t.scale, t.scale**2, 1]) for t in self.data_terms]
        rows, examples, weight, squares, dropped = sum(scaled, np.zeros(5))
        return Counts(int(rows), examples, weight, squares, int(dropped))

    @property
    def n(self) -> float:
        """The number of examples, with each step of a series as one."""
        return sum(t.counts.examples * t.summand.examples_a_row for t in self.data_terms)

    @property
    def examples_a_fit(self) -> float:
        """About how many examples each fit has. Unlike `n`, it also serves for a batch."""
        return sum(term.rows_a_fit * term.summand.examples_a_row for term in self.data_terms)

    @property
    def unit(self) -> float:
        """The factor that multiplies the log-likelihood: 1 unless there are sampling weights."""
        return self.terms[0].scale

    @property
    def processes(self) -> ProcessGroup:
        return self.terms[0].processes

    @property
    def placement(self) -> Placement:
        return self.terms[0].placement

    @property
    def failures(self) -> list[str]:
        """The latest exception of each function that has raised one, as text."""
        return [text for term in self.terms for text in term.summand.density.failures]

    @property
    def passes(self) -> float:
        """How many passes over all rows the work so far amounts to."""
        return self.terms[0].counter.rows / max(self.counts.rows, 1)

    @property
    def is_large(self) -> bool:
        """Whether passes over all rows cost enough to be worth saving."""
        return any(term.is_large for term in self.terms)

    @property
    def has_costly_rows(self) -> bool:
        """Whether Hessians are worth saving for the sake of single rows, such as whole series."""
        return self.hessian_cost > 1 and any(term.has_costly_rows for term in self.terms)

    @property
    def is_sum_over_rows(self) -> bool:
        return all(term.is_sum_over_rows for term in self.terms)

    @property
    def has_row_densities(self) -> bool:
        return all(term.has_row_densities for term in self.terms)

    @property
    def hessian_cost(self) -> int:
        """Roughly how many gradients take as long as one Hessian."""
        if self.mode.gradient != "reverse":
            return 1
        return max(term.hessian_cost for term in self.data_terms)

    def prepare(self, *kernels: str) -> None:
        """Start compiling kernels that will be needed soon."""
        for term in self.terms:
            term.prepare(kernels, self.mode.gradient)

    def compile(self) -> None:
        kernels = ["rows", "gradient", *["hessian"] * self.mode.exact_hessian]
        for term in self.terms:
            term.prepare(kernels, self.mode.gradient, compiles=True)

    def value(self, points: Floats) -> Floats:
        return _total(term.value(points) for term in self.terms)

    def values_on_lines(self, points: Floats) -> Floats:
        """The values at `POINTS_A_LINE` points of each fit. An infinite value may be NaN."""
        return _total(term.values_on_lines(points) for term in self.terms)

    def rounding_bound(self, points: Floats) -> Floats:
        """The most that rounding in the user's functions changes each value, as far as is known."""
        return self._rounding_effects(points)[:, 0]

    def nears_underflow(self, points: Floats) -> Bools:
        """Whether a tenth of a nat rests on numbers that are about to underflow or overflow."""
        return self._rounding_effects(points)[:, 1] > 0.1

    def _rounding_effects(self, points: Floats) -> Floats:
        total = np.zeros((len(points), 2))
        # The densities of formulas are written to keep their digits.
        for term in (term for term in self.terms if not term.summand.is_trusted):
            with suppress(Undifferentiable):
                total += term.rounding_effects(points)
        return total

    def value_and_grad(self, points: Floats, bases: Floats | None = None) -> tuple[Floats, Floats]:
        if self.mode.gradient == "differences":
            return gradient_by_differences(self, points, bases)
        packed = self._summed("gradient", points)
        return packed[:, 0], packed[:, 1:] if bases is None else in_basis(bases, packed[:, 1:])

    def value_grad_hessian(self, points: Floats, bases: Floats) -> tuple[Floats, Floats, Floats]:
        if self.mode.exact_hessian:
            return unpacked(self._summed("hessian", points, bases), points.shape[1])
        return hessian_by_differences(self, points, bases)

    def _summed(self, kernel: str, *arguments: Floats) -> Floats:
        return _total(term.summed(kernel, self.mode.gradient, *arguments) for term in self.terms)

    def log_densities(self, point: Floats) -> Floats:
        """Each row's log-density, in order, for a likelihood of one term."""
        return log_densities(self.term, point)

    def outer_products(self, point: Floats, basis: Floats) -> Floats:
        """Sums of the outer products of the examples' scores: by squared weight, and by weight."""
        sums = (term.outer_products(self.mode.gradient, point, basis) for term in self.data_terms)
        return sum(sums, np.zeros((2, *basis.shape)))


def common_scale(examples: Sequence[Floats | float], weights: Sequence[Floats | float]) -> Floats:
    """The factor that makes the mean weight 1, from each term's totals for one fit or many."""
    weight = np.asarray(sum(weights), np.float64)
    return np.divide(sum(examples), weight, out=np.ones_like(weight), where=weight > 0)


def _total(parts: Iterable[Floats]) -> Floats:
    first, *rest = parts
    return sum(rest, first)
