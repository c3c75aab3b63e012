"""The information that one run at each candidate gives: a row, or an independent group of rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mle_jax import latents
from mle_jax.efficiency.exact.measure import row_informations
from mle_jax.efficiency.experiments.hessians import data_set_size, integrated
from mle_jax.efficiency.experiments.plan import Plan
from mle_jax.efficiency.experiments.terms import exact_model, simulation_model
from mle_jax.efficiency.experiments.total import Total, penalty_root
from mle_jax.efficiency.reasons import Measurement, entry_gradients
from mle_jax.efficiency.score_sums import square_root
from mle_jax.efficiency.simulated.measure import DrawBudget
from mle_jax.efficiency.simulated.scorer import Scorer
from mle_jax.fitting import check_count
from mle_jax.inference import Experiment, Source
from mle_jax.likelihood import TermSpec
from mle_jax.results import Floats, InputError, Ints, listing

# Each candidate is drawn this often, which gives its information to about 1%, unless that would
# take more draws in all than the second number. It is never drawn less often than the third.
_DRAWS, _MOST_DRAWS, _FEWEST_DRAWS = 2**14, 2**22, 2**9
# The Hessians of groups vary far less than squared scores, so about this many rows are drawn.
_ROWS_OF_GROUPS, _FEWEST_COPIES = 2**17, 64
# This is the step of a second difference of a group's values, in standard errors of one group.
_STEP = 1e-2


@dataclass(frozen=True, eq=False)
class Candidates:
    """The candidates of a design.

    Attributes:
        plan: The experiment that has one run at each candidate.
        planned: A call that gives that plan for other candidates.
        known: A matrix R such that R'R is each run's share of the information in any penalty and
            other terms.
    """

    table: Any
    plan: Plan
    planned: Callable[[Any], Plan]
    known: Floats
    budget: DrawBudget

    @staticmethod
    def of(
        planned: Callable[[Any, Any], Plan],
        log_density: Any,
        candidates: Any,
        n: int | None,
        budget: DrawBudget,
    ) -> "Candidates":
        """Read the candidates. `planned(log_density, design)` gives the plan of a design."""
        name = None
        if isinstance(log_density, Mapping):
            if not (
                isinstance(candidates, Mapping)
                and len(candidates) == 1
                and candidates.keys() <= log_density.keys()
            ):
                raise InputError(
                    "With terms, candidates is {name: table} for one of "
                    f"{listing(map(repr, log_density))}."
                )
            ((name, candidates),) = candidates.items()

        def whole(design: Any) -> Plan:
            if name is not None:
                return planned({**log_density, name: replace(log_density[name], data=design)}, None)
            if isinstance(log_density, TermSpec):
                return planned(replace(log_density, data=design), None)
            return planned(log_density, design)

        plan = whole(candidates)
        if (own := plan.of_terms([name])).experiment.unit == "experiment":
            raise InputError(
                "A design shares runs among independent rows or groups, and crossed effects, "
                "latent leaves or an expected count leave none. Compare designs by cramer_rao."
            )
        known = _known(plan, name, n, budget)
        return Candidates(candidates, own, lambda d: whole(d).of_terms([name]), known, budget)

    def on(self, design: Any) -> "Candidates":
        """Other candidates for the same model."""
        return replace(self, table=design, plan=self.planned(design))

    def __len__(self) -> int:
        return len(self.plan.experiment)

    def evenly(self, gradients: Floats) -> Measurement:
        """The information of one run in the design of equal weights."""
        total = Total.of(self.plan, gradients, self.budget)
        return replace(total, penalty=self.known if self.known.any() else None).of_size(1)

    def informations(self, basis: Floats) -> Floats:
        """The information of a run at each candidate, along the columns of `basis`."""
        experiment, rng = self.plan.experiment, np.random.default_rng(self.budget.seed)
        if self.plan.support is not None:
            model = exact_model(self.plan, experiment.sources[0])
            rows = np.resize(row_informations(model, basis), (len(self), *[basis.shape[1]] * 2))
        elif experiment.model.integrates:
            rows = _of_groups(experiment, basis, rng)
        else:
            rows = np.vstack([_of_rows(experiment, s, basis, rng) for s in experiment.sources])
        known = self.known @ basis
        return rows[np.argsort(self._first_rows, kind="stable")] + known.T @ known

    @property
    def members(self) -> tuple[Ints, Ints, Ints]:
        """Places in the table: of each candidate's first row, of all rows, and of their first."""
        places, units = self._rows
        return np.sort(self._first_rows), places, self._first_rows[units]

    @cached_property
    def _first_rows(self) -> Ints:
        """The place of each unit's first row in the table. Candidates come in that order."""
        (places, units), firsts = self._rows, np.full(len(self), np.iinfo(int).max)
        np.minimum.at(firsts, units, places)
        return firsts

    @cached_property
    def _rows(self) -> tuple[Ints, Ints]:
        """The place in the table of each row that is in use, and its unit."""
        experiment, parts = self.plan.experiment, []
        for source, units in zip(experiment.sources, experiment.units, strict=True):
            places = source.rows.positions[source.design]
            if sets := source.term.units:
                padded, is_real = sets.positions_from(places, sets.sizes.max())
                places, units = padded[is_real], units.repeat(is_real.sum(axis=1))
            parts.append((places, units))
        places, units = map(np.concatenate, zip(*parts, strict=True))
        return places, units


def _known(plan: Plan, name: str | None, n: int | None, budget: DrawBudget) -> Floats:
    """A root of the information in a penalty and in the other terms, divided among the runs."""
    size, others = (
        plan.parameters.size,
        [each for each in plan.experiment.model.names if each != name],
    )
    roots = [root for root in [penalty_root(plan.experiment)] if root is not None]
    if others:
        rest = plan.of_terms(others)
        measured = Total.of(rest, entry_gradients(plan.parameters), budget).of_unit
        if measured.inverse is None:
            raise InputError(f"No design of these candidates has a bound. {measured.reason}")
        information = measured.inverse.sums.information(np.eye(size))[0]
        roots.append(square_root(len(rest.experiment) * information))
    if not roots:
        return np.zeros((1, size))
    if n is None:
        raise InputError(
            "Beside a penalty or other terms, the best design depends on its size. Give the total "
            "number of runs as n=."
        )
    check_count("n", n, 1)
    return np.vstack(roots) / n**0.5


def _of_rows(
    experiment: Experiment, source: Source, basis: Floats, rng: np.random.Generator
) -> Floats:
    """The mean outer product of the scores that are drawn for each row of a source."""
    model, design = simulation_model(experiment, source), source.design
    repeats = int(np.clip(_MOST_DRAWS // len(experiment), _FEWEST_DRAWS, _DRAWS))
    scorer, means = Scorer.of(model.draw(rng, next(model.sweep(rng))), model.point), []
    for rows in np.array_split(design, min(len(design), -(-len(design) * repeats // model.batch))):
        scores = np.nan_to_num(scorer(model.draw(rng, rows.repeat(repeats)))) @ basis
        scores = scores.reshape(len(rows), repeats, -1)
        means.append(scores.mT @ scores / repeats)
    return np.concatenate(means)


def _of_groups(experiment: Experiment, basis: Floats, rng: np.random.Generator) -> Floats:
    """The mean Hessian of each independent group of a model with random effects."""
    size = max(data_set_size(experiment, _ROWS_OF_GROUPS), _FEWEST_COPIES * len(experiment))
    (model,), (source,) = (drawn := experiment.draw(rng, 1, size)).models(), experiment.sources
    term = latents.integrated_term_of(integrated(experiment, model))
    hessians = term.group_hessians(experiment.point, basis, _STEP)
    owners = np.zeros(len(hessians), int)
    owners[term.unit_codes(term.data.held)] = source.groups[
        drawn.drawn[source.term.name][0].origins
    ]
    sums = np.zeros((len(experiment), *hessians.shape[1:]))
    np.add.at(sums, owners, hessians)
    # Noise may leave a group a slightly negative curvature where it has none.
    roots = square_root(sums * len(experiment) / size)
    return roots.mT @ roots
