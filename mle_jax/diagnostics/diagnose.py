"""The diagnosis turns the end of a search into a solution whose statuses name its problems."""

import numpy as np

from mle_jax.diagnostics.examine import examine, unbounded
from mle_jax.diagnostics.inert import Without, inert, level_in, marked_flat, without_true_gradient
from mle_jax.likelihood import LOG_STRIDE, Likelihood, rounding
from mle_jax.results import Bools, Floats
from mle_jax.solvers import (
    LEVEL,
    MOST_ROUNDING,
    Monitor,
    NewtonState,
    Solution,
    Stalled,
    Status,
    Switches,
    WarmStart,
    collapse,
    correct_mode,
    hidden_switches,
    holding,
    if_at_switches,
    if_regular,
    infinite_rows,
    lost_to_rounding,
    maximize,
    minimize,
    minimize_nonsmooth,
    out_of_rounding,
    poles,
    take,
    worst_values,
    write,
)

# A stalled fit is examined this often, with a nonsmooth search before each but the first.
_ROUNDS = 3
# Fits of a batch that are still running are checked again after so many more Newton steps.
_STEPS_OF_A_BATCH = (12, 50, 250)


def diagnose(end: Solution | Stalled, monitor: Monitor) -> Solution:
    """Examine a stalled search. If no cause shows, search without curvature and look again.

    A `Solution` is returned as it is.
    """
    if isinstance(end, Solution):
        return end
    likelihood, start, state, steps = end
    if np.isinf(state.value[0]):
        return Solution.unconverged(likelihood, start, likelihood.at(start), Status.LOST)
    if steps is None and (solution := _without_inert(likelihood, start, monitor)):
        return solution
    steps = np.zeros(len(start), bool) if steps is None else steps
    point, switches, is_settled, in_rounding = state.point[0], None, True, None
    if state.running[0] and not monitor.is_over:
        further = minimize(likelihood, state.point, steps=1000, monitor=monitor)
        point = _higher(likelihood, point, further.point[0])
    for round_ in range(_ROUNDS):
        if round_ and not monitor.is_over:
            likelihood = likelihood.with_mode(correct_mode(likelihood, point))
            reached, is_settled = minimize_nonsmooth(likelihood, point, start, monitor)
            point = _higher(likelihood, point, reached)
            switches = hidden_switches(likelihood, point, ~steps)
        if monitor.is_over:
            break
        solution = _explained(likelihood, point, start, steps, switches)
        # A collapse ends in rounding too, and only the nonsmooth search tells the two apart.
        if in_rounding and not solution.is_unbounded:
            break
        if not solution.stopped_short and (is_settled or not solution.converged):
            monitor.step(solution.point, solution.value)
            return solution
        in_rounding = solution if solution.has(Status.ROUNDING) else None
    return in_rounding or Solution.unconverged(likelihood, point, likelihood.at(point), Status.LOST)


def _higher(likelihood: Likelihood, before: Floats, after: Floats) -> Floats:
    """The later point, unless it has gained less than it has lost to rounding."""
    worst = worst_values(likelihood, np.array([before, after]))
    return before if worst[0] + MOST_ROUNDING < worst[1] else after


def _without_inert(likelihood: Likelihood, start: Floats, monitor: Monitor) -> Solution | None:
    """The result of a new search with the inert coordinates held, or None if there are none."""
    if monitor.is_over or isinstance(likelihood, Without):
        return None
    if not (held := inert(likelihood, start)).any():
        return None
    rest = Without(likelihood.terms, likelihood.mode, likelihood.share, held=held, start=start)
    solution = diagnose(maximize(rest, start, WarmStart(start), monitor), monitor)
    is_still_inert = solution.is_unbounded or level_in(likelihood, solution.point, held)[held].all()
    return marked_flat(likelihood, solution, held) if is_still_inert else None


def _explained(
    likelihood: Likelihood, point: Floats, start: Floats, steps: Bools, switches: Switches | None
) -> Solution:
    """The solution with the first cause that explains the point, or `LOST` if none does."""
    if infinite_rows(likelihood, point):
        return Solution.unconverged(likelihood, point, likelihood.at(point), Status.INFINITE_ROWS)
    culprits = collapse(likelihood, point[None], start[None]) & ~steps
    if switches is not None:
        culprits |= poles(likelihood, point, switches.is_on_edge[0])
    solution = unbounded(likelihood, point[None], culprits)
    if solution.stopped_short[0]:
        held = steps if switches is None else steps | switches.held[0]
        solution = examine(likelihood, point[None], start[None], held, lenient=True)
        solution = solution if switches is None else switches.marked(likelihood, solution)
        is_step = (solution.status == 0) & likelihood.parameters.entries_of(steps)
        solution.status[is_step] = Status.STEP
    return take(solution, 0)


def diagnose_batch(likelihood: Likelihood, points: Floats, starts: Floats) -> Solution:
    """Diagnose many fits at once, from where Newton's method ended. Unexplained ones are `LOST`."""
    # Newton's method creeps into a collapse, unless the rest is first fitted exactly to its scale.
    travel = abs(points - starts) * likelihood.logarithmic
    is_furthest = (travel == travel.max(axis=1, keepdims=True)) & (travel > LOG_STRIDE)
    points = holding(likelihood, points, is_furthest).point if is_furthest.any() else points.copy()
    solutions = Solution.unconverged(likelihood, points, np.zeros(len(points)), Status.LOST)
    fits = np.arange(len(points))
    for steps in _STEPS_OF_A_BATCH:
        batch = likelihood.only(fits)
        trusted = out_of_rounding(batch, starts[fits], solutions.point[fits])
        state = minimize(batch, trusted, steps=steps)
        write(solutions, fits, if_regular(batch, state))
        for method in (_if_collapsed, if_at_switches):
            fits, state = take((fits, state), solutions.stopped_short[fits])
            if len(fits):
                write(solutions, fits, method(likelihood.only(fits), starts[fits], state))
        if not len(fits := fits[solutions.stopped_short[fits] & state.running]):
            break
    if len(fits := np.flatnonzero(solutions.stopped_short)):
        batch, none_held = likelihood.only(fits), np.zeros(points.shape[1], bool)
        write(solutions, fits, examine(batch, solutions.point[fits], starts[fits], none_held))
    # Only the full search gets past a gradient that is rounding, or that is 0 between two steps.
    is_noise, is_zero = without_true_gradient(likelihood, starts)
    may_step = any(term.summand.has_switches for term in likelihood.terms)
    is_misled = (is_noise | (is_zero & may_step)).any(axis=1)
    solutions.status[is_misled & ~solutions.is_regular] = Status.LOST
    return solutions


def _if_collapsed(likelihood: Likelihood, starts: Floats, state: NewtonState) -> Solution:
    """The solutions of the fits whose likelihood is unbounded. The others are `LOST`."""
    at = likelihood, state.point, starts
    return unbounded(likelihood, state.point, collapse(*at) | lost_to_rounding(*at))


def judge(likelihood: Likelihood, point: Floats, otherwise: Status) -> Solution:
    """The solution at a point that is to be reported as it is.

    If a search from there finds a higher likelihood, every entry gets the status `otherwise`.
    """
    value, monitor = likelihood.at(point), Monitor(point)
    if np.isfinite(value):
        floor = value - LEVEL - 10 * rounding(value)
        monitor.begin(point, goal=floor)
        solution = diagnose(maximize(likelihood, point, WarmStart(point), monitor), monitor)
        if solution.value >= floor and not monitor.is_over:
            return solution._replace(point=point, value=value)
    return Solution.unconverged(likelihood, point, value, otherwise)
