"""Reading the arguments of a bound, a design or a study as an experiment."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from mle_jax.data import InputTable
from mle_jax.efficiency.experiments.outcomes import completed, zeros_for
from mle_jax.fitting import check_terms
from mle_jax.inference import (
    Experiment,
    Sampler,
)
from mle_jax.likelihood import Model, TermSpec, Tracing, naming_term, per_example
from mle_jax.parameters import Parameters
from mle_jax.results import InputError
from mle_jax.runtime import Placement
from mle_jax.tracing import takes, unjitted


@dataclass(frozen=True, eq=False)
class Plan:
    """An experiment, whose outcomes are described by its sampler, by `support`, or by both.

    Attributes:
        reread: A call that traces the model for other parameters, unless it came from a fit.
    """

    experiment: Experiment
    support: Any
    outcome: Any
    reread: Callable[[Parameters], Model] | None = None

    @staticmethod
    def of(
        log_density: Any,
        sample: Any,
        params: Any,
        covariates: Any = None,
        support: Any = None,
        outcome: Any = None,
        labels: Mapping[str, Any] | None = None,
        devices: Any = None,
        expected_count: Any = None,
        penalty: Any = None,
    ) -> "Plan":
        """Read the arguments of `cramer_rao`."""
        placement = Placement.of(devices).with_float64()
        if sample is None and support is None:
            raise InputError(
                "Give either a sampler, or None in its place and support=, such as (0, np.inf)."
            )
        if support is None and outcome is not None:
            raise InputError("Give either a sampler or support=. outcome= goes with support=.")
        parameters = params if isinstance(params, Parameters) else Parameters(params, labels, True)
        specs, sample = _specs(log_density, sample, covariates, expected_count)
        new = {k: spec for k, spec in specs.items() if spec.data is not None or not spec.fitted}
        tables = {name: _table(name, spec) for name, spec in new.items()}
        outcomes = zeros_for(specs, tables, sample, support, outcome, parameters) if new else {}
        specs |= {k: completed(spec, tables[k], outcomes.get(k)) for k, spec in new.items()}

        def read(parameters: Parameters) -> Model:
            model = Model.read(specs, penalty, Tracing(parameters), np.random.default_rng(0))
            for term in model.terms:
                if fitted := term.name in new and term.spec.fitted:
                    fitted.check_unchanged(term, parameters.start)
            return model.with_parameters(parameters)

        given = {name: table for name, table in tables.items() if table is not None}
        experiment = Experiment(read(parameters), placement, parameters.start, sample, given)
        return Plan(experiment, support, outcome, None if params is parameters else read)

    @property
    def parameters(self) -> Parameters:
        return self.experiment.parameters

    def of_terms(self, names: list[str | None]) -> "Plan":
        """The plan of some of its terms, without any penalty."""
        model = self.experiment.model
        terms = tuple(term for term in model.terms if term.name in names)

        def kept(given: Any) -> Any:
            return (
                {k: v for k, v in given.items() if k in names}
                if isinstance(given, Mapping)
                else given
            )

        model = replace(model, terms=terms, penalty=None, prior=None)
        experiment = replace(self.experiment, model=model, sample=kept(self.experiment.sample))
        return Plan(experiment, kept(self.support), kept(self.outcome))


def _specs(
    log_density: Any, sample: Any, covariates: Any, expected_count: Any
) -> tuple[dict[str | None, TermSpec], Any]:
    """The terms by name, and their sampler in the form that `Fit.bootstrap` takes."""
    if isinstance(log_density, TermSpec | Mapping):
        specs: dict[Any, Any] = {None: log_density}
        if isinstance(log_density, Mapping):
            check_terms(specs := dict(log_density))
        if covariates is not None or expected_count is not None:
            raise InputError("Give each term its own design and expected_count, in mle.term.")
        if any(spec.roles.weighting or spec.roles.is_clustered for spec in specs.values()):
            raise InputError(
                "A plan is for independent rows, so only freq_weights can weight them."
            )
        return specs, sample
    spec = TermSpec(log_density, covariates, expected_count=expected_count)
    if (
        not callable(sample)
        or spec.mixed
        or (spec.wrapper and not takes(sample, 3) and takes(sample, 4))
    ):
        return {None: spec}, sample
    # The sampler of a group may also draw a whole one as a single example, without a mask.
    spec, sample = replace(spec, log_density=per_example(log_density)), unjitted(sample)
    return {None: spec}, sample if covariates is None else partial(_given_a_row, sample)


def _given_a_row(sample: Sampler, key: Any, params: Any, row: Any) -> Any:
    return sample(key, params, row)


def _table(name: str | None, spec: TermSpec) -> InputTable | None:
    """A term's design. The data of `whole` has no rows, and is taken as it is."""
    if spec.whole or spec.data is None:
        with naming_term(name):
            if spec.has_groups:
                raise InputError("Groups and random effects need a design, with their labels.")
        return None
    with naming_term(name):
        if not len(table := InputTable.read(spec.data, {})):
            raise InputError("covariates has no rows.")
    return table
