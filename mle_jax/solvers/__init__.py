"""From a start to a maximum: Newton's method, quasi-Newton methods, optax and restarts."""

from mle_jax.solvers.collapse import collapse, hangs_on_last_digits
from mle_jax.solvers.derivatives import correct_mode, finite_mode
from mle_jax.solvers.driver import batch_of, final_newton_step, minimize, take
from mle_jax.solvers.external import run_optimizer
from mle_jax.solvers.feasible import feasible, impossible, infinite_rows
from mle_jax.solvers.health import hessian_holds, is_healthy, typical_weights
from mle_jax.solvers.lbfgs import HESSIAN_UP_TO, LBFGS_ABOVE, equilibrated, is_stationary, lbfgs
from mle_jax.solvers.lines import Change, finite_or_inf, first_change, noise, sides, widths
from mle_jax.solvers.monitor import Monitor, Progress
from mle_jax.solvers.nonsmooth import minimize_nonsmooth
from mle_jax.solvers.quasi_newton import descend
from mle_jax.solvers.regular import attempt
from mle_jax.solvers.rule import LOG_STRIDE, NewtonState
from mle_jax.solvers.scan import Scan, scan
from mle_jax.solvers.search import (
    STATIONARY,
    Stalled,
    has_stopped,
    if_healthy,
    maximize,
    polished,
    scattered,
)
from mle_jax.solvers.signs import with_signs_of
from mle_jax.solvers.smoothing import KINKED, at_switches, kinked, with_kinks
from mle_jax.solvers.solution import Solution, Status, marks
from mle_jax.solvers.splits import profile_over_splits
from mle_jax.solvers.subsamples import WarmStart, scan_sample, subsample_likelihoods, warm_start
from mle_jax.solvers.transformation import Newton, newton

__all__ = [
    "HESSIAN_UP_TO",
    "KINKED",
    "LBFGS_ABOVE",
    "LOG_STRIDE",
    "STATIONARY",
    "Change",
    "Monitor",
    "Newton",
    "NewtonState",
    "Progress",
    "Scan",
    "Solution",
    "Stalled",
    "Status",
    "WarmStart",
    "at_switches",
    "attempt",
    "batch_of",
    "collapse",
    "correct_mode",
    "descend",
    "equilibrated",
    "feasible",
    "final_newton_step",
    "finite_mode",
    "finite_or_inf",
    "first_change",
    "hangs_on_last_digits",
    "has_stopped",
    "hessian_holds",
    "if_healthy",
    "impossible",
    "infinite_rows",
    "is_healthy",
    "is_stationary",
    "kinked",
    "lbfgs",
    "marks",
    "maximize",
    "minimize",
    "minimize_nonsmooth",
    "newton",
    "noise",
    "polished",
    "profile_over_splits",
    "run_optimizer",
    "scan",
    "scan_sample",
    "scattered",
    "sides",
    "subsample_likelihoods",
    "take",
    "typical_weights",
    "warm_start",
    "widths",
    "with_kinks",
    "with_signs_of",
]
