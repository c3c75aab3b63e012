"""The pipeline that every call of `fit` and `fit_joint` takes, from its terms to a `Fit`.

It reads and checks the terms, takes out any latent parameters, follows a `Route` to the maximum,
assembles the record, verifies it against the function as written, and compares its errors.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mle_jax import latents
from mle_jax.data import check_total
from mle_jax.diagnostics import misspecified
from mle_jax.fitting import evaluating, options
from mle_jax.fitting.assembly import assemble
from mle_jax.fitting.options import ErrorOptions, SearchOptions
from mle_jax.fitting.remedies import remedies_for_errors
from mle_jax.fitting.result import Fit
from mle_jax.fitting.route import Route
from mle_jax.inference import Handle, disagreement, is_compared, without_comparison
from mle_jax.latents import End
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
)
from mle_jax.linalg import norm
from mle_jax.parameters import Parameters
from mle_jax.results import Floats, InputError, trees
from mle_jax.runtime import Placement, ProcessGroup, Progress, host_algebra
from mle_jax.solvers import EarlyStopping, Monitor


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


def fit_terms(
    specs: Mapping[Any, TermSpec],
    init: Any,
    penalty: Callable[[Any], Any] | None,
    search: SearchOptions,
    errors: ErrorOptions,
    labels: Mapping[str, Any] | None,
    devices: Any,
    dtype: Any,
    distributed: bool = False,
) -> Fit:
    """Fit the sum of some terms. That of a plain `fit` is alone, and has the name None."""
    search = search.checked()
    optimizer = search.optimizer
    if search.validation is not None and (optimizer is None or search.starts > 1 or distributed):
        raise InputError(
            "validation stops an optimizer early, so it needs one, such as optax.adam(0.01), and "
            "one start in one process. To score any other fit, use fit.cross_entropy(data)."
        )
    if distributed and any(spec.wrapper for spec in specs.values()):
        raise InputError(
            "Groups and series cannot be distributed, since one could span two processes. Pad them "
            "yourself, and give each a row."
        )
    placement = Placement.of(devices)
    parameters = init if isinstance(init, Parameters) else Parameters(init, labels, True)
    solver = {"optimizer": optimizer, "max_steps": search.max_steps, "distributed": distributed}
    latents.check_keywords(specs.values(), parameters, **solver)
    in_float32 = options.wants_float32(dtype) or not placement.has_float64

    sampling, searching = np.random.default_rng(errors.seed).spawn(2)
    tracing = Tracing(parameters, in_float32, with_steps=errors.cov_type != "observed")
    model, processes = Model.read(specs, penalty, tracing, sampling), ProcessGroup(distributed)
    if errors.cov_type != "observed":
        model.require_examples(f"cov_type={errors.cov_type!r}, which weights and clusters imply,")
    if search.batch_size or search.validation is not None or distributed:
        model.require_examples("batch_size, validation or distributed")
    if optimizer is None and not distributed:
        placement = placement.for_data(model.pass_bytes)
    if processes.size > 1:
        roles = [list(spec.roles.given()) for spec in specs.values()]
        keywords = search.batch_size, search.max_steps, search.polish, search.starts, in_float32
        settings = errors, keywords, roles, [each.kind for each in model.summands]
        processes.agree("init and keywords", repr((parameters.names, parameters.digest, settings)))

    return _fitted(model, placement, processes, search, errors, searching)


def refitted(
    model: Model, placement: Placement, errors: ErrorOptions, starts: int = 1
) -> Fit | InputError:
    """Fit simulated data by the default search and without warnings, or return why that fails."""
    search = SearchOptions(None, None, None, True, starts, False)
    try:
        with without_comparison():
            rng = np.random.default_rng(errors.seed)
            return _fitted(model, placement, ProcessGroup(), search, errors, rng)
    except InputError as error:
        return error


def _fitted(
    model: Model,
    placement: Placement,
    processes: ProcessGroup,
    search: SearchOptions,
    errors: ErrorOptions,
    rng: np.random.Generator,
) -> Fit:
    """Take the model through the pipeline, and again as written if rewrites changed it."""
    plain = _checked(model, placement, processes)
    try:
        likelihood = latents.without_latent(plain, model, errors.cov_type)
        stopping = _stopping(model, likelihood, search)
        has_others = likelihood.is_sum_over_rows and not model.is_unimodal
        exact, searcher = _searched_on(likelihood, placement, search.optimizer)
        route = Route(exact, searcher, search, rng, has_others, stopping)
        end, result = _searched(model, likelihood, route, errors)
    except InputError:
        if is_as_written(plain, model.parameters.start):
            raise
        return _fitted(model.as_written, placement, processes, search, errors, rng)
    solution = end.solution
    widths = 0.0 if solution.basis is None else norm(solution.basis)
    mode = solution.mode.gradient if likelihood.is_sum_over_rows else None
    if not is_as_written(plain, solution.point, widths, mode):
        return _fitted(model.as_written, placement, processes, search, errors, rng)
    return _with_errors_compared(with_refit(result, placement, search.starts), end.likelihood)


def with_refit(fit: Fit, placement: Placement, starts: int = 1) -> Fit:
    """The fit with a handle that can send simulated data through the pipeline."""
    handle = fit._handle_for("A fit")
    refit = partial(_handle_of, placement, handle.seed, starts)
    return replace(fit, _handle=replace(handle, starts=starts, refit=refit))


def _handle_of(placement: Placement, seed: int, starts: int, model: Model) -> Handle | None:
    fit = refitted(model, placement, ErrorOptions("observed", False, seed), starts)
    return fit._handle if isinstance(fit, Fit) else None


def _checked(model: Model, placement: Placement, processes: ProcessGroup) -> Likelihood:
    """Return the model's likelihood in float64, once its rows and functions pass the checks."""
    likelihood = latents.with_indexed_terms(model.likelihood(placement.with_float64(), processes))
    _check_has_rows(model, likelihood)
    check_functions(likelihood)
    latents.check_levels(likelihood)
    return likelihood


def _with_errors_compared(fit: Fit, searched: Likelihood) -> Fit:
    """Add a problem to the fit if the sandwich contradicts its observed errors, which it keeps."""
    if fit.cov_type != "observed" or not is_compared():
        return fit
    handle = fit._handle_for("A fit")
    with host_algebra(fit.n_free):
        mismatch = disagreement(handle, searched)
    if mismatch is None:
        return fit
    has_basis = handle.solution.basis is not None
    remedies = remedies_for_errors(handle.model, searched.processes, has_basis)
    problem = misspecified(handle.likelihood.parameters, mismatch, remedies)
    return replace(fit, problems=(*fit.problems, problem))


def _searched_on(
    likelihood: Likelihood, placement: Placement, optimizer: "optax.GradientTransformation | None"
) -> tuple[Likelihood, Likelihood]:
    """Return the forms of the likelihood that the last steps and the earlier ones run on.

    Either may have its repeated rows merged, and the second may be in float32.
    """
    if not likelihood.is_sum_over_rows:
        return likelihood, likelihood
    if likelihood.terms[0].summand.float32:
        return likelihood, likelihood.in_float32(placement)
    shorter = merged(likelihood) if optimizer is None else likelihood
    return shorter, shorter


def _searched(
    model: Model, likelihood: Likelihood, route: Route, errors: ErrorOptions
) -> tuple[End, Fit]:
    """Follow the route, and return where it ends with the `Fit` that reports it."""
    parameters, search = likelihood.parameters, route.search
    with host_algebra(parameters.size), Progress(search.progress, "steps", search.max_steps) as bar:
        monitor = Monitor(parameters.start, bar, likelihood.unit)
        try:
            end, maxima = route.best_of(monitor)
            # Merged rows serve only the search. Scores and refits need the user's own.
            is_merged = route.likelihood is not likelihood
            unmerged = replace(end, likelihood=likelihood) if is_merged else end
            result = assemble(model, unmerged, errors)
        except KeyboardInterrupt:
            raise Interrupted(parameters, monitor.best) from None
    checks = route.stopping.history if route.stopping else None
    if checks and not np.isfinite(checks.cross_entropy[checks.best]):
        raise InputError(
            "In validation: the log-density of some row was never finite. Fit without validation, "
            "and find such rows with fit.log_density(data)."
        )
    history = -np.array(monitor.history) / likelihood.unit
    return end, replace(result, history=history, validation=checks, maxima=maxima)


def _stopping(model: Model, likelihood: Likelihood, search: SearchOptions) -> EarlyStopping | None:
    """Return the rule that stops an optimizer early, if there are validation rows."""
    validation, patience = search.validation, search.patience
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


def _check_has_rows(model: Model, likelihood: Likelihood) -> None:
    """Refuse a term that has no rows, or whose weights do not add up to more than 0."""
    for each in model.terms:
        counts = likelihood.named(each.name).counts
        # In a joint fit, a channel that saw no events still bounds its expected count.
        is_informative = each.spec.expected_count is not None and likelihood.counts.rows
        with naming_term(each.name):
            if counts.rows:
                check_total(counts.weight, counts.squares)
            elif not is_informative:
                raise no_rows(counts.dropped or each.data.counts.dropped)
