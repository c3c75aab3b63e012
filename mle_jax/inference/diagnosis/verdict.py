"""What a search concludes, and how it is put to the user."""

from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from mle_jax.likelihood import Way
from mle_jax.parameters import Layout
from mle_jax.results import Bools, Floats, Kind, Problem, listing

Cause: TypeAlias = Literal["collapse", "runaway", "edge", "wall", "flat", "kink"]

# In order of precedence: an entry is reported under the first cause that touches it.
_WORDS: dict[Cause, tuple[Kind, str]] = {
    "collapse": (
        "no_maximum",
        "The likelihood grows without limit through {names}, as the density closes in on some of "
        "the rows. Look for tied or exactly fitted values, and bound the scale away from 0 with "
        "mle.bounded, use fewer components, or try other starts.",
    ),
    "runaway": (
        "no_maximum",
        "The likelihood never stops rising as {names} run{s} off to infinity, so the value shown "
        "is only where the search stopped. A predictor may separate the outcomes, or a simpler "
        "limiting model may fit best. Drop or merge such terms, or hold them with mle.fixed.",
    ),
    "edge": (
        "boundary",
        "The maximum is on the edge of the constraint on {names}, where a standard error means "
        "nothing. Use a profile interval, or fit the simpler model that the edge stands for.",
    ),
    "wall": (
        "boundary",
        "The maximum is at the edge of the support: moving {names} any further makes a row "
        "impossible. The estimate stands, but the usual standard error does not apply. Simulate "
        "from the model to see its spread.",
    ),
    "flat": (
        "unidentified",
        "The data do not determine {names}: other values fit exactly as well. Look for an unused "
        "parameter or for redundant terms, such as an intercept beside a dummy for every level, "
        "and drop one or hold it with mle.fixed.",
    ),
    "kink": (
        "non_smooth",
        "The likelihood is not smooth in {names} at the maximum, as happens with abs or maximum. "
        "The estimate stands, but curvature gives no standard error. Use "
        'confint(method="bootstrap").',
    ),
}


@dataclass(frozen=True, eq=False)
class Verdict:
    """Where a search ended, in free coordinates, and what it found there.

    Attributes:
        value: The negative log-likelihood.
        basis: Columns whose outer product is the inverse Hessian of the regular coordinates.
        way: A way to differentiate that can be trusted here.
        causes: What lies behind the problems.
    """

    point: Floats
    value: float
    basis: Floats | None
    way: Way
    problems: tuple[Problem, ...] = ()
    causes: tuple[Cause, ...] = ()

    @property
    def is_unbounded(self) -> bool:
        """Whether the likelihood is infinite in the limit that the point is near."""
        return "collapse" in self.causes

    @property
    def square_basis(self) -> Floats:
        """The basis with zero columns at the end, as the kernels take it."""
        assert self.basis is not None
        return np.pad(self.basis, [(0, 0), (0, len(self.point) - self.basis.shape[1])])

    def flipped(self, signs: Floats) -> "Verdict":
        assert self.basis is not None
        return replace(self, point=signs * self.point, basis=signs[:, None] * self.basis)

    @property
    def converged(self) -> bool:
        return not any(p.kind in ("not_converged", "no_maximum") for p in self.problems)


def problems(layout: Layout, touched: dict[Cause, Bools]) -> tuple[Problem, ...]:
    """One problem for each cause, given the entries that it touches."""
    found, told = [], np.zeros(len(layout.names), bool)
    for cause, (kind, text) in _WORDS.items():
        entries = touched.get(cause, told) & ~told
        if names := tuple(layout.names[entry] for entry in np.flatnonzero(entries)):
            message = text.format(names=listing(names), s="s" * (len(names) == 1))
            found.append(Problem(kind, names, message))
        told = told | entries
    return tuple(found)


def unconverged(layout: Layout, point: Floats, value: float, way: Way, advice: str) -> Verdict:
    names = tuple(np.array(layout.names)[layout.floor < layout.ceiling].tolist())
    message = f"The search stopped short of a maximum, so these are not estimates. {advice}"
    return Verdict(
        point, value, np.zeros((len(point), 0)), way, (Problem("not_converged", names, message),)
    )
