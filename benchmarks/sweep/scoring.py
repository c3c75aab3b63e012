"""Drawing one problem, fitting it with default settings, and judging the result."""

import warnings
import zlib
from collections.abc import Callable, Iterator

import numpy as np

import mle_jax as mle
from benchmarks.sweep.cases import Case, Rng, Unsuitable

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
            fit = mle.fit(case.log_density, case.data, case.init)
    except mle.InputError as error:
        return "flagged", str(error)
    faults = list(_faults(case, fit))
    reported = [(problem.kind, *problem.parameters) for problem in fit.problems]
    if faults:
        return "flagged" if reported else "silent", f"{'; '.join(faults)}; reported {reported}"
    if any(problem.kind != case.kind for problem in fit.problems):
        return "false_alarm", f"reported {reported}"
    return "right", ""


def _faults(case: Case, fit: mle.Fit) -> Iterator[str]:
    """Estimates must be within a hundredth of an error or 1e-4 of their size; errors within 1%."""
    for name, value in case.answer.params.items():
        allowed = 1e-4 * np.max(np.abs(value))
        if name in case.answer.stderr:
            allowed = 0.01 * case.answer.stderr[name]
        if not np.all(abs(fit.params[name] - value) <= allowed):
            yield f"{name} is {fit.params[name]}, not {value}"
    for name, error in case.answer.stderr.items():
        if not np.allclose(fit.stderr[name], error, rtol=0.01, atol=0):
            yield f"the error of {name} is {fit.stderr[name]}, not {error}"
    named = {n.split("[")[0] for p in fit.problems if p.kind == case.kind for n in p.parameters}
    if not named >= set(case.involves):
        yield f"expected {case.kind} in {case.involves}"
