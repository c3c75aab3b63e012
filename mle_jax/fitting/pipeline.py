"""What `fit` and `fit_joint` share: from the user's terms and keywords to a `Fit`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mle_jax import fitting, solvers
from mle_jax.data import check_total
from mle_jax.diagnostics import misspecified
from mle_jax.fitting import evaluating, options
from mle_jax.fitting.assembly import assemble
from mle_jax.fitting.remedies import remedies_for_errors
from mle_jax.fitting.result import Fit
from mle_jax.fitting.route import Route
from mle_jax.inference import disagreement, is_compared
from mle_jax.latent import Elimination, absorb, integrate, mixed_term, profiled_maximum
from mle_jax.lazy import optax
from mle_jax.likelihood import (
    Likelihood,
    Model,
    TermSpec,
    Tracing,
    check_functions,
    is_as_written,
    merged,
    naming_term,
    no_rows,
    with_firth,
)
from mle_jax.linalg import norm
from mle_jax.parameters import Parameters
from mle_jax.results import CovType, Floats, InputError, Maximum, trees
from mle_jax.runtime import Placement, ProcessGroup, host_algebra
from mle_jax.solvers import EarlyStopping, Monitor, Progress, Solution


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a fit.

    Attributes:
        params: The best parameters so far.
        init: The same with their constraints attached, to pass to `fit` and carry on.
    """

    def __init__(self, parameters: Parameters, point: Floats) -> None:
        super().__init__(
            "The fit was interrupted. This exception's .init is the best point so far; in an "
            "interactive session, pass sys.last_value.init to mle.fit to carry on."
        )
        self.params = trees.unravel(parameters.template, parameters.values(point))
        self.init = parameters.init_at(point)
        self._origin = parameters, point

    def __reduce__(self) -> tuple[Any, ...]:
        return Interrupted, self._origin


class Search(NamedTuple):
    """The keywords that choose the route to the maximum."""

    optimizer: Any
    batch_size: int | None
    max_steps: int | None
    polish: bool
    starts: int
    seed: int


def fit_terms(
    specs: Mapping[Any, TermSpec],
    init: Any,
    penalty: Any,
    search: Search,
    cov_type: CovType | None,
    small_sample: bool,
    labels: Mapping[str, Any] | None,
    devices: Any,
    dtype: Any,
    distributed: bool,
    progress: bool | None,
    validation: Any = None,
    patience: int | None = None,
) -> Fit:
    optimizer, batch_size, max_steps, polish, starts, seed = search
    cov_type = options.covariance_for(cov_type, *specs.values())
    inference = options.checked_inference(cov_type, small_sample, seed)
    optimizer = _checked_optimizer(optimizer, batch_size, max_steps)
    options.check_count("starts", starts, 1)
    if validation is not None and (optimizer is None or starts > 1 or distributed):
        raise InputError(
            "validation stops an optimizer early, so it needs one, such as optax.adam(0.01), and "
            "one start in one process. To score any other fit, use fit.cross_entropy(data)."
        )
    if distributed and any(spec.wrapper for spec in specs.values()):
        raise InputError(
            "Groups and series cannot be distributed, since one could span two processes. Pad them "
            "yourself, and give each a row."
        )
    if count := sum(spec.mixed is not None for spec in specs.values()):
        options.check_mixed(
            count, optimizer=optimizer, max_steps=max_steps, distributed=distributed
        )
    placement = Placement.of(devices)
    parameters = init if isinstance(init, Parameters) else Parameters(init, labels)
    in_float32 = options.wants_float32(dtype) or not placement.has_float64

    sampling, searching = np.random.default_rng(seed).spawn(2)
    tracing = Tracing(parameters, in_float32, with_steps=cov_type != "observed")
    model, processes = Model.read(specs, penalty, tracing, sampling), ProcessGroup(distributed)
    if optimizer is None and not distributed:
        placement = placement.for_data(model.pass_bytes)
    roles = [list(spec.roles.given()) for spec in specs.values()]
    settings = (inference, roles, search[1:], in_float32, [each.kind for each in model.summands])
    if processes.size > 1:
        processes.agree("init and keywords", repr((parameters.names, parameters.digest, settings)))

    def fitted(model: Model) -> Fit:
        """Fit the model, and again without rewrites if those have changed what it computes."""
        plain = model.likelihood(placement.with_float64(), processes)
        _check_has_rows(model, plain)
        check_functions(plain)
        try:
            likelihood, exact, searcher = _objectives(
                model, plain, penalty, cov_type, placement, optimizer
            )
            stopping = _stopping(model, likelihood, validation, patience)
            steps = optimizer, batch_size, max_steps, polish
            route = Route(exact, searcher, *steps, searching, model.needs_scan, stopping)
            result = _searched(model, likelihood, route, search, inference, progress)
        except InputError:
            if is_as_written(plain, parameters.start):
                raise
            return fitted(model.as_written)
        solution = result._handle_for("A fit").solution
        errors = 0.0 if solution.basis is None else norm(solution.basis)
        mode = solution.mode.gradient if likelihood is plain else None
        if not is_as_written(plain, solution.point, errors, mode):
            return fitted(model.as_written)
        return _with_errors_compared(result, exact)

    return fitted(model)


def _with_errors_compared(fit: Fit, exact: Likelihood) -> Fit:
    """The fit, with a problem if the sandwich contradicts its observed errors. They are kept."""
    if fit.cov_type != "observed" or not is_compared():
        return fit
    handle = fit._handle_for("A fit")
    with host_algebra(fit.n_free):
        # The search for random effects chooses its own quadrature.
        found = disagreement(handle, handle.likelihood if handle.model.mixed else exact)
    if found is None:
        return fit
    remedies = remedies_for_errors(handle.model, exact.processes, handle.solution.basis is not None)
    names = [fit.names[entry] for entry in found.entries]
    problem = misspecified(names, found.ratios, found.is_curvature, remedies)
    return replace(fit, problems=(*fit.problems, problem))


def _objectives(
    model: Model,
    likelihood: Likelihood,
    penalty: Any,
    cov_type: CovType,
    placement: Placement,
    optimizer: Any,
) -> tuple[Likelihood, Likelihood, Likelihood]:
    """The likelihood that the fit reports, and those of the last steps and of the search."""
    if model.terms[0].spec.absorbed:
        likelihood = absorb(likelihood, model.terms[0])
    elif model.mixed:
        likelihood = integrate(likelihood, model.mixed)
        options.check_independent_groups(mixed_term(likelihood), cov_type)
    elif model.is_firth:
        likelihood = with_firth(likelihood, penalty)
    elif model.summands[0].float32:
        twins = (each.with_density(each.summand.float32, placement) for each in likelihood.terms)
        return likelihood, likelihood, likelihood.with_terms(twins)
    elif optimizer is None:
        return likelihood, (searcher := merged(likelihood)), searcher
    return likelihood, likelihood, likelihood


def _searched(
    model: Model,
    likelihood: Likelihood,
    route: Route,
    search: Search,
    inference: options.Inference,
    progress: bool | None,
) -> Fit:
    parameters = likelihood.parameters
    with host_algebra(parameters.size), Progress(progress, "steps", search.max_steps) as bar:
        monitor = Monitor(parameters.start, bar, likelihood.unit)
        try:
            if model.mixed:
                mixed = fitting.random_effects
                found, maxima = mixed.best_marginal(likelihood, search.starts, route.rng, monitor)
                result = mixed.assemble_mixed(model, found, inference)
            else:
                solution, maxima, elimination = _solved(model, route, search.starts, monitor)
                result = assemble(model, likelihood, solution, inference, elimination)
        except KeyboardInterrupt:
            raise Interrupted(parameters, monitor.best) from None
    checks = route.stopping.history if route.stopping else None
    if checks and not np.isfinite(checks.cross_entropy[checks.best]):
        raise InputError(
            "In validation: the log-density of some row was never finite. Fit without validation, "
            "and find such rows with fit.log_density(data)."
        )
    history = -np.array(monitor.history) / likelihood.unit
    return replace(result, history=history, validation=checks, maxima=maxima)


def _solved(
    model: Model, route: Route, starts: int, monitor: Monitor
) -> tuple[Solution, tuple[Maximum, ...], Elimination | None]:
    first, elimination, size = None, None, route.likelihood.parameters.size
    if model.terms[0].spec.absorbed:
        first = profiled_maximum(route.likelihood, lambda x, f: monitor.step(x[-size:], f))
    elif route.optimizer is None and route.max_steps is None:
        elimination = Elimination.of(route.likelihood, monitor)
    solution, maxima = route.best_of(
        starts, monitor, elimination.solution if elimination else first
    )
    is_beaten = elimination and solution.value != elimination.solution.value
    return solution, maxima, None if is_beaten else elimination


def _stopping(
    model: Model, likelihood: Likelihood, validation: Any, patience: int | None
) -> EarlyStopping | None:
    if validation is None:
        return None
    if patience is not None:
        options.check_count("patience", patience, 1)
    term, start = model.terms[0], likelihood.parameters.start
    try:
        source = evaluating.weighted_source(term, validation)
        return EarlyStopping(*evaluating.held_out(likelihood, start, term, source), patience)
    except InputError as error:
        raise InputError(f"In validation: {error}") from error


def _checked_optimizer(
    optimizer: Any, batch_size: int | None, max_steps: int | None
) -> "optax.GradientTransformation | None":
    """The user's optimizer, or None for the default."""
    for keyword, count, least in (("batch_size", batch_size, 1), ("max_steps", max_steps, 0)):
        if count is not None:
            options.check_count(keyword, count, least)
    if optimizer is None or isinstance(optimizer, solvers.Newton):
        if batch_size is not None:
            raise InputError(
                "batch_size needs an optimizer such as optax.adam(0.01). The default optimizer "
                "chooses its own subsamples."
            )
        return None
    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise InputError(
            f"optimizer must be an optax optimizer, like optax.adam(0.01); got {optimizer!r:.60}."
        )
    return optimizer


def _check_has_rows(model: Model, likelihood: Likelihood) -> None:
    for each in model.terms:
        counts = likelihood.named(each.name).counts
        # In a joint fit, a channel that saw no events still bounds its expected count.
        is_informative = each.spec.expected_count is not None and likelihood.counts.rows
        with naming_term(each.name):
            if counts.rows:
                check_total(counts.weight, counts.squares)
            elif not is_informative:
                raise no_rows(counts.dropped or each.data.counts.dropped)
