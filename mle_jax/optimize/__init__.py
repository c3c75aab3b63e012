"""The optimizers: Newton's method over batches of fits, and all that leads up to it."""

from mle_jax.optimize.driver import Listener, landing, minimize, take
from mle_jax.optimize.external import run_optimizer
from mle_jax.optimize.feasible import feasible
from mle_jax.optimize.ladder import NEAR, Guess, climb, rungs
from mle_jax.optimize.lines import Change, finite_or_inf, first_change, noise, sides, widths
from mle_jax.optimize.many import HESSIAN_UP_TO, LBFGS_ABOVE, is_stationary, lbfgs
from mle_jax.optimize.quasi_newton import descend
from mle_jax.optimize.rough import grind
from mle_jax.optimize.rule import EXACT, LOG_STRIDE, NewtonState
from mle_jax.optimize.transformation import Newton, newton
from mle_jax.optimize.watch import OutOfSteps, Progress, Watch

__all__ = [
    "EXACT",
    "HESSIAN_UP_TO",
    "LBFGS_ABOVE",
    "LOG_STRIDE",
    "NEAR",
    "Change",
    "Guess",
    "Listener",
    "Newton",
    "NewtonState",
    "OutOfSteps",
    "Progress",
    "Watch",
    "climb",
    "descend",
    "feasible",
    "finite_or_inf",
    "first_change",
    "grind",
    "is_stationary",
    "landing",
    "lbfgs",
    "minimize",
    "newton",
    "noise",
    "run_optimizer",
    "rungs",
    "sides",
    "take",
    "widths",
]
