"""The message that the user reads for each status of a solution."""

from typing import NamedTuple

import numpy as np

from mle_jax.likelihood import Likelihood
from mle_jax.parameters import Parameters
from mle_jax.results import Bools, Floats, Ints, Kind, Problem, listing
from mle_jax.solvers import Solution, Status, impossible, infinite_rows


class Remedies(NamedTuple):
    """What the user of one fit could do, so that no message advises what would be refused.

    Attributes:
        constraints: Whether `init` may constrain any parameter.
        starts: Whether the fit takes a number of starts.
        max_steps: Whether the fit takes `max_steps`.
        profile: Whether a parameter without an error has a profile interval.
        bootstrap: Whether the fit's rows can be resampled.
        runaway: The model's own advice on how to get finite estimates.
        is_signed: Whether the fit has signed weights, which are a further cause of trouble.
        negative_binomial: Whether the outcome may be a count with no upper limit.
    """

    constraints: bool = True
    starts: bool = True
    max_steps: bool = True
    profile: bool = True
    bootstrap: bool = True
    runaway: str = ""
    is_signed: bool = False
    negative_binomial: bool = False

    def phrases(self) -> dict[str, str]:
        """The parts of the messages that depend on which remedies there are."""
        ways = ", or starts=10" * self.starts + ", or constrain the parameters" * self.constraints
        return {
            "or_fixed": ", or use mle.fixed" * self.constraints,
            "or_profile": ", or use a profile interval" * self.profile,
            "bootstrap": ' Use confint(method="bootstrap").' * self.bootstrap,
            "finite": f" {self.runaway}".rstrip(),
            "other_start": f"Try a start nearer the data{ways}.",
            "more_steps": "Raise max_steps."
            if self.max_steps
            else "Start again from these values.",
            "outweighed": _OUTWEIGHED * self.is_signed,
            "stands": _SET_BY_BACKGROUND if self.is_signed else _STANDS,
        }


_OUTWEIGHED = " With signed weights, the negative rows may also outweigh the others somewhere."
_STANDS = (
    "The estimate stands, but the usual standard error does not apply. Simulate from the model to "
    "see its spread."
)
_SET_BY_BACKGROUND = (
    "Signed weights cannot subtract the background from that edge. Use a model whose support "
    "covers all rows."
)
_SHORT = "The search stopped short of a maximum, so these are not estimates. "
_WORDS: dict[Status, tuple[Kind, str]] = {
    Status.COLLAPSE: (
        "no_maximum",
        "The likelihood grows without limit through {names}, as the density closes in on some of "
        "the rows. Look for tied or exactly fitted values, and bound the scale away from 0 with "
        "mle.bounded, use fewer components, or try other starts.{outweighed}",
    ),
    Status.INFINITE_ROWS: (
        "no_maximum",
        "The log-density is infinite in {rows} (counting from 0), as that of a beta or gamma is at "
        "exactly 0 or 1. Treat such values as censored, or give them a probability of their own.",
    ),
    Status.RUNAWAY: (
        "no_maximum",
        "The likelihood never stops rising as {names} run{s} off to infinity, so the value shown "
        "is only where the search stopped. A predictor may separate the outcomes, or a simpler "
        "limiting model may fit best. Drop or merge such terms{or_fixed}.{finite}{outweighed}",
    ),
    Status.EDGE: (
        "boundary",
        "The maximum is on the edge of the constraint on {names}, where a standard error means "
        "nothing. Fit the simpler model that the edge stands for{or_profile}.",
    ),
    Status.SUPPORT: (
        "boundary",
        "The maximum is at the edge of the support: moving {names} any further makes a row "
        "impossible. {stands}",
    ),
    Status.FLAT: (
        "unidentified",
        "The data do not determine {names}: other values fit exactly as well. Look for an unused "
        "parameter or for redundant terms, such as an intercept beside a dummy for every level, "
        "and drop one{or_fixed}.",
    ),
    Status.KINK: (
        "non_smooth",
        "The likelihood is not smooth in {names} at the maximum, as happens with abs or maximum. "
        "The estimate stands, but curvature gives no standard error.{bootstrap}",
    ),
    Status.STEP: (
        "non_smooth",
        "The likelihood is a step function of {names}, as it is of a change point or threshold. "
        "The estimate is the middle of the best step, and has no standard error. Use "
        'confint(method="profile").',
    ),
    Status.LOST: ("not_converged", _SHORT + "{other_start}{outweighed}"),
    Status.STALLED: (
        "not_converged",
        _SHORT + "It stalled: on a kink, the edge of the support or a very narrow ridge, perhaps.",
    ),
    Status.ROUNDING: (
        "not_converged",
        "The likelihood still rises along {names} where the function underflows, overflows or is "
        "only rounding error, so a maximum or a limit may lie beyond, and these are not estimates. "
        "Rewrite it on the log scale, with log1p, expm1, logsumexp or log_ndtr for the logarithm "
        "of a normal tail or of erfc, or rescale the data.",
    ),
    Status.OUT_OF_STEPS: ("not_converged", _SHORT + "{more_steps}"),
    Status.OPTIMIZER_ENDED: (
        "not_converged",
        _SHORT + "Raise max_steps, or change the learning rate.",
    ),
    Status.NO_START: ("not_converged", _SHORT + "{rows}"),
    Status.NO_ROWS: ("not_converged", "This group has no usable rows."),
}


def problems_of(
    likelihood: Likelihood, solution: Solution, remedies: Remedies
) -> tuple[Problem, ...]:
    """One problem for each status that is not regular."""
    problems, parameters = [], likelihood.parameters
    for status, (kind, text) in () if solution.is_regular else _WORDS.items():
        if not (names := _names(parameters, solution.status == status)):
            continue
        rows = ""
        if status == Status.NO_START:
            rows = impossible(likelihood, parameters.start)
        elif status == Status.INFINITE_ROWS:
            rows = infinite_rows(likelihood, solution.point)
        message = text.format(
            names=listing(names), s="s" * (len(names) == 1), rows=rows, **remedies.phrases()
        )
        if status == Status.LOST and likelihood.failures:
            message += f" At some points, the function raised {likelihood.failures[0]}"
        if status in (Status.COLLAPSE, Status.ROUNDING):
            names = _names(parameters, solution.status > 0)
        problems.append(Problem(kind, names, message))
    return tuple(problems)


def _names(parameters: Parameters, entries: Bools) -> tuple[str, ...]:
    return tuple(parameters.names[entry] for entry in np.flatnonzero(entries))


class Disagreement(NamedTuple):
    """The entries of one fit whose observed errors are off.

    Attributes:
        entries: The positions of those entries.
        ratios: Each one's error from the sandwich, over its observed error.
        is_curvature: Whether the scores agree with the curvature over an interval, so that only
            the curvature at the estimate is off.
    """

    entries: Ints
    ratios: Floats
    is_curvature: bool


def misspecified(parameters: Parameters, disagreement: Disagreement, remedies: Remedies) -> Problem:
    """The problem of standard errors that the sandwich contradicts."""
    names = tuple(parameters.names[entry] for entry in disagreement.entries)
    ratios = disagreement.ratios
    sizes = []
    for way, factors in (("small", ratios.tolist()), ("large", (1 / ratios).tolist())):
        if off := [(factor, n) for factor, n in zip(factors, names, strict=True) if factor > 1]:
            ends = dict.fromkeys(_factor(end(off)[0]) for end in (min, max))
            subject = f"error{'s' * (len(off) > 1)} of {listing((n for _, n in off), most=5)}"
            verb = "are" if len(off) > 1 else "is"
            sizes.append(f"the {subject} {verb} too {way} by a factor of {' to '.join(ends)}")
    cause = (
        'The data do not vary as the model says. Use cov_type="robust", or clusters= if the '
        "examples fall into groups."
    )
    if remedies.negative_binomial and (ratios > 1).all():
        cause += " For counts that vary more than a Poisson allows, fit the negative binomial."
    if disagreement.is_curvature:
        cause = (
            "The curvature at the estimate is not that over an interval, as when a few rows decide "
            'it. Use cov_type="opg"' + ", or a profile interval" * remedies.profile + "."
        )
    message = (
        f"Judged by the spread of the scores, {', and '.join(sizes)}. Other errors may be off "
        f"too, and none was changed. {cause}"
    )
    return Problem("misspecified", names, message)


def _factor(factor: float) -> str:
    return f"{factor:.1f}" if factor < 10 else f"{factor:.0f}" if factor < 1000 else "over 1,000"
