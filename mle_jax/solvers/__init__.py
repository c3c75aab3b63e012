"""The searches from a start to a maximum: Newton's method, quasi-Newton methods and optax."""

from typing import TYPE_CHECKING

from mle_jax.lazy import export_lazily

if TYPE_CHECKING:
    from mle_jax.solvers.collapse import collapse, lost_to_rounding, poles, rises_without_end
    from mle_jax.solvers.derivatives import correct_mode, finite_mode
    from mle_jax.solvers.feasible import feasible, impossible, infinite_rows
    from mle_jax.solvers.lines import noise, noises, widths
    from mle_jax.solvers.monitor import Monitor
    from mle_jax.solvers.newton.driver import batch_of, final_newton_step, minimize, take, write
    from mle_jax.solvers.newton.health import typical_weights
    from mle_jax.solvers.newton.regular import attempt, holding, if_regular
    from mle_jax.solvers.newton.rule import NewtonState
    from mle_jax.solvers.newton.search import Stalled, maximize, restarted, scattered
    from mle_jax.solvers.newton.valleys import minimize_along_valley
    from mle_jax.solvers.nonsmooth.kinks import hidden_switches, minimize_nonsmooth
    from mle_jax.solvers.nonsmooth.smoothing import (
        KINKED,
        Switches,
        if_at_switches,
        kinked,
        with_kinks,
    )
    from mle_jax.solvers.nonsmooth.splits import profile_over_splits
    from mle_jax.solvers.optax.polishing import is_worth_polishing, polished
    from mle_jax.solvers.optax.stopping import EarlyStopping
    from mle_jax.solvers.optax.training import run_optimizer
    from mle_jax.solvers.optax.transformation import Newton
    from mle_jax.solvers.quasi_newton.descent import Forecast, minimize_by_descent
    from mle_jax.solvers.quasi_newton.lbfgs import (
        LBFGS_ABOVE,
        equilibrated,
        is_stationary,
        lbfgs,
        runs_away,
    )
    from mle_jax.solvers.quasi_newton.subsamples import (
        WarmStart,
        scan_sample,
        subsample_likelihoods,
        warm_start,
    )
    from mle_jax.solvers.rounding import MOST_ROUNDING, out_of_rounding, worst_values
    from mle_jax.solvers.scan import Scan, conditional_errors, scan
    from mle_jax.solvers.signs import with_signs_of
    from mle_jax.solvers.solution import LEVEL, SAME_MAXIMUM, Solution, Status, marks

export_lazily(__name__)
