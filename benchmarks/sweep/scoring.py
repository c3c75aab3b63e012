"""Drawing one problem, fitting it with default settings, and judging the result."""

import warnings
import zlib
from collections.abc import Callable, Iterator

import numpy as np

import mle_jax as mle
from benchmarks.sweep.cases import Case, Rng, Unsuitable
from benchmarks.sweep.peers import Outcome, fit_by

OUTCOMES = ("right", "flagged", "false_alarm", "silent")


def draw(family: Callable[[Rng], Case], seed: int) -> Case:
    rng = np.random.default_rng([seed, zlib.crc32(family.__name__.encode())])
    while True:
        try:
            with np.errstate(all="ignore"):
                return family(rng)
        except Unsuitable:
            continue


def judge(case: Case) -> tuple[str, str]:
    """One of `OUTCOMES`, and why. A wrong result is "flagged" if the fit reported any problem."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", mle.FitWarning)
            fit = case.fit() if case.fit else mle.fit(case.log_density, case.data, case.init)
    except mle.InputError as error:
        return "flagged", str(error)
    faults = list(_faults(case, fit))
    # Many cases draw their data from another family. That alarm also excuses no wrong estimate.
    problems = [problem for problem in fit.problems if problem.kind != "misspecified"]
    reported = [(problem.kind, *problem.parameters) for problem in problems]
    if faults:
        return "flagged" if reported else "silent", f"{'; '.join(faults)}; reported {reported}"
    if any(problem.kind != case.kind for problem in problems):
        return "false_alarm", f"reported {reported}"
    return "right", ""


def judge_peer(peer: str, case: Case) -> tuple[str, str]:
    """More leniently: ten times the tolerance, and any complaint is right for a broken problem."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        outcome = fit_by(peer, case)
    complained = outcome is None or outcome.complained
    if case.kind:
        return "right" if complained else "silent", ""
    if outcome is None or any(_wrong_numbers(case, outcome, tolerance=0.1)):
        return "flagged" if complained else "silent", ""
    return "false_alarm" if complained else "right", ""


def _faults(case: Case, fit: mle.Fit) -> Iterator[str]:
    yield from _wrong_numbers(case, fit, tolerance=0.01)
    named = {name for p in fit.problems if p.kind == case.kind for name in p.parameters}
    if named != {name for name in fit.names if {name, name.split("[")[0]} & set(case.involves)}:
        yield f"expected {case.kind} in {case.involves}"
    if fit.converged == (case.kind in ("no_maximum", "not_converged")):
        yield f"converged is {fit.converged}"


def _wrong_numbers(case: Case, fit: mle.Fit | Outcome, tolerance: float) -> Iterator[str]:
    """`tolerance` is a share of the standard error. Without one, four digits must hold."""
    for name, value in case.answer.params.items():
        allowed = 1e-4 * np.max(np.abs(value))
        if name in case.answer.stderr:
            allowed = tolerance * case.answer.stderr[name]
        if not np.all(abs(fit.params[name] - value) <= allowed):
            yield f"{name} is {fit.params[name]}, not {value}"
    for name, error in case.answer.stderr.items():
        if not np.allclose(fit.stderr[name], error, rtol=tolerance, atol=0):
            yield f"the error of {name} is {fit.stderr[name]}, not {error}"
