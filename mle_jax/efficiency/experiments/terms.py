"""The information in one row of each term, by its sampler or its support."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mle_jax.data import InputTable
from mle_jax.efficiency.exact.measure import measure_exactly
from mle_jax.efficiency.experiments.plan import Plan
from mle_jax.efficiency.reasons import Measurement
from mle_jax.efficiency.simulated.known_model import SimulationModel
from mle_jax.efficiency.simulated.measure import DrawBudget, measure
from mle_jax.inference import Experiment, Source, by_term
from mle_jax.likelihood import Likelihood, naming_term, no_data
from mle_jax.parameters import Parameters
from mle_jax.quadrature.exact import ExactModel, outcome_slot
from mle_jax.quadrature.supports import Support
from mle_jax.results import Array, Floats
from mle_jax.tracing import Density, with_short_forms


class TermInformation(NamedTuple):
    """What the rows of one source add to the information of a design.

    Attributes:
        measured: The information in one row.
        rows: How many rows the design has, or is expected to have.
        of_count: A vector whose outer product is the information in their number.
    """

    measured: Measurement
    rows: float
    of_count: Floats


def term_information(
    plan: Plan, source: Source, gradients: Floats, budget: DrawBudget
) -> TermInformation:
    """Measure one source, for bounds on quantities with these gradients."""
    rows, slope = plan.experiment.examples(source), _log_count_gradient(plan.experiment, source)
    with naming_term(source.term.name):
        if plan.support is None:
            measured = measure(simulation_model(plan.experiment, source), gradients, budget)
            return TermInformation(measured, rows, rows**0.5 * slope)
        # An intensity's own score has that gradient as its mean, and so includes the count's part.
        return TermInformation(measure_exactly(exact_model(plan, source), slope), rows, 0 * slope)


def simulation_model(experiment: Experiment, source: Source) -> SimulationModel:
    """The model of one row of a source. An intensity is divided by its expected count."""
    sample, covariates = experiment.sampler(source)
    design = np.zeros(1, int) if covariates is None else source.design
    density = _normalized(source, is_held=False)
    simulator = experiment.simulators[experiment.sources.index(source)]
    # The first draws show which scores are only rounding, so they must round as the rest do.
    placement = replace(experiment.placement, compiles=True)
    return SimulationModel(
        density,
        experiment.point,
        sample,
        simulator,
        covariates,
        design,
        source.row_bytes,
        placement,
    )


def exact_model(plan: Plan, source: Source) -> ExactModel:
    """The integrand of a source's rows. An intensity is scaled to integrate to 1 at the truth."""
    names, term = plan.experiment.model.names, source.term
    place = names.index(term.name)
    support = Support.of(by_term("support", plan.support, names)[place])
    outcome = by_term("outcome", plan.outcome, names)[place]
    slot, columns = outcome_slot(term, outcome), source.rows.on_host().columns
    design = source.design[: None if columns[1:] else 1]
    columns = tuple(np.asarray(column)[design] for column in columns)
    density = _normalized(source, is_held=True)
    return ExactModel(density, plan.experiment.point, support, columns, slot)


def _log_count_gradient(experiment: Experiment, source: Source) -> Floats:
    """The gradient of the log of a term's expected count, which is 0 if it has none."""
    if not source.term.spec.is_extended:
        return np.zeros(len(experiment.point))
    count = Likelihood.of(source.term.summands[-1].density, no_data(), experiment.placement)
    (value,), (gradient,) = count.value_and_grad(experiment.point[None])
    return gradient / value


def _normalized(source: Source, is_held: bool) -> Density:
    """The source's density, less the log of any expected count, which may have no derivative."""
    density, count = source.summand.density, source.term.summands[-1].density
    if not source.term.spec.is_extended:
        return density

    def log_density(point: Array, row: Any) -> Array:
        columns = [c.astype(f.dtype) for c, f in zip(row, density.fields, strict=True)]
        total = -count.program(count.constants, point, [], with_short_forms)
        total = jax.lax.stop_gradient(total) if is_held else total
        return density.program(density.constants, point, columns, with_short_forms) - jnp.log(total)

    # The programs take free coordinates, so the new one is traced for a plain vector.
    table = InputTable.read(tuple(np.zeros((1, *f.shape)) for f in density.fields), {})
    traced = Density.trace(log_density, Parameters(density.parameters.start), table)
    fields = tuple(field._replace(dtype=np.dtype(float)) for field in density.fields)
    return replace(density, program=traced.program, constants=traced.constants, fields=fields)
