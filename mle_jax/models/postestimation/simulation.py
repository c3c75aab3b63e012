"""New responses from a fitted formula, and the bootstrap that refits them."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import jax
import numpy as np

from mle_jax import comparison, inference
from mle_jax.data import Frame
from mle_jax.inference import Handle
from mle_jax.models.evaluation import evaluated, predicted, values_at, where_defined
from mle_jax.models.families.base import of_row
from mle_jax.models.families.linking import Tree
from mle_jax.models.formula_fit import FormulaFit
from mle_jax.models.formula_model import FormulaModel
from mle_jax.models.postestimation.random_predictions import roots_of, with_modes
from mle_jax.models.postestimation.responses import Response, sampler_of
from mle_jax.models.postestimation.samples import Sample
from mle_jax.models.postestimation.targets import quantity_of
from mle_jax.results import Array, FitWarning, Floats, InputError, Ints

if TYPE_CHECKING:
    from mle_jax.inference import Bootstrap

WhichEffects: TypeAlias = Literal["new", "fitted"]

_SEED = "drawn from"
_MOST_DRAWS = 10**9
# Replicates of a small frame are stacked up to this many rows, and drawn in one call.
_ROWS_AT_ONCE = 2**16


@dataclass(frozen=True, eq=False)
class Simulation:
    """The rows to draw responses for.

    Attributes:
        groups: For each random factor whose effects are drawn, each row's level.
    """

    model: FormulaModel
    params: Tree
    sample: Sample
    groups: list[Ints]

    @staticmethod
    def of(
        fit: FormulaFit, frame: Any, given: Mapping[str, Any], effects: WhichEffects
    ) -> "Simulation":
        model = fit._formula_model("A simulation")
        if frame is None:
            sample = fit._own_sample(given, with_response=True)
        else:
            table = Frame(frame)
            rows, data = model.read(table, given, model.missing, False, also=("trials", "entry"))
            sample = Sample(table, rows, data)
        rows, groups = sample.rows, []
        data = fit._with_absorbed(rows, sample.data)
        if effects == "fitted":
            data = with_modes(model.random, fit, rows, data)
        else:
            groups = [each.codes[rows.positions] for each in model.random.groupings(rows)]
        return Simulation(model, fit.params, replace(sample, data=data), groups)

    def draw(self, rng: np.random.Generator, count: int) -> Floats:
        """`count` draws of a response for each row of the frame, with NaN in those left out."""
        rows = self.sample.rows
        if count * rows.total > _MOST_DRAWS:
            raise InputError(f"That is over {_MOST_DRAWS:,} draws. Ask for fewer replicates.")
        step = 1 if self.model.family.set_keys else max(1, _ROWS_AT_ONCE // len(rows))
        stacks = (self._stacked(rng, min(step, count - done)) for done in range(0, count, step))
        drawn = np.concatenate([self._responses(rng, data) for data in stacks])
        return rows.expanded(drawn.reshape(count, -1).T).T

    def draw_used(self, rng: np.random.Generator) -> Floats:
        """One response for each row that is in use."""
        if (self.sample.weights > 1).any():
            raise InputError(
                "Rows that freq_weights count together each need a draw. Repeat them in the frame."
            )
        return self._responses(rng, self._stacked(rng, 1))

    def _stacked(self, rng: np.random.Generator, count: int) -> Tree:
        """The rows `count` times over, each time with effects of their own."""
        terms, again = self.model.random, np.tile(np.arange(len(self.sample.rows)), count)
        data = {key: each[again] if count > 1 else each for key, each in self.sample.data.items()}
        if not self.groups:
            return data
        for factor, covariance, codes in zip(
            terms.factors, terms.covariances(self.params), self.groups, strict=True
        ):
            effects = (
                rng.normal(size=(count, codes.max() + 1, len(covariance))) @ roots_of(covariance).T
            )
            of_rows = effects[:, codes].reshape(len(again), -1, 1)
            data = terms.added(data, (terms.design(factor.effects, data) @ of_rows)[..., 0])
        return data

    def _responses(self, rng: np.random.Generator, data: Tree) -> Floats:
        family, params, count = self.model.family, self.params, len(data["x"])
        at = values_at(family, params, data)
        if family.sample_sets:
            return family.sample_sets(rng, at)
        response, seeds = (
            Response.of(family, params, data),
            {_SEED: rng.integers(2**63, size=count)},
        )
        drawn = evaluated(
            of_row(family, _Seeded(response)), params, data | seeds, response.family.nodes
        )
        if family.kind == "binary" or "trials" in data:
            chances = predicted(family, quantity_of(family, "mean", params, data), params, data)
            drawn = np.where(np.isnan(chances), np.nan, drawn)
        return where_defined(family, at, drawn)


@dataclass(frozen=True)
class _Seeded:
    sample: Callable[[Array, Tree], Array]

    def __call__(self, at: Tree) -> Array:
        return self.sample(jax.random.key(at[_SEED]), at)


def parametric_bootstrap(
    fit: FormulaFit, replicates: int, seed: int | None, progress: bool | None
) -> "Bootstrap":
    """Refit drawn responses."""
    model, handle = _drawn_from(fit, "Leave out parametric=True.")
    simulation = Simulation.of(fit, None, {}, "new")
    if not (model.absorbed or fit.smooths):
        sampler = sampler_of(model, fit.params, simulation.sample.data)
        return inference.run_bootstrap(handle, replicates, sampler, seed, progress)

    def refits(rng: np.random.Generator) -> Iterator[Handle | None]:
        return (_refitted(fit, simulation.draw_used(rng)) for _ in range(replicates))

    return inference.bootstrap_of_refits(handle, refits, replicates, seed, progress)


def simulated_gains(null: FormulaFit, full: Any, replicates: int, seed: int) -> Iterator[Floats]:
    """Yield how much better a larger model fits each set of responses that the null draws."""
    model, handle = _drawn_from(null, "Give a sampler of your own as sample=.")
    simulation, larger = Simulation.of(null, None, {}, "new"), full._handle_for("A simulated test")
    if not (model.absorbed or full.absorbed):
        sampler = sampler_of(model, null.params, simulation.sample.data)
        return comparison.gains_by_sampler(handle, larger, sampler, replicates, seed)
    if not np.array_equal(simulation.sample.data["y"], full._own_sample({}, True).data["y"]):
        raise InputError("Both models get the same draws, so fit them to rows in the same order.")
    rng = np.random.default_rng([seed, *b"ratio"])
    draws = (simulation.draw_used(rng) for _ in range(replicates))
    return (comparison.gain(_refitted(null, each), _refitted(full, each)) for each in draws)


def _drawn_from(fit: FormulaFit, remedy: str) -> tuple[FormulaModel, Handle]:
    """The model and the handle of a fit whose own data can be drawn again."""
    model, handle = fit._formula_model("This"), fit._handle_for("A simulation")
    handle.require_independent_rows("Simulating from the model", remedy)
    if model.roles.keys() & {"event", "upper"}:
        raise InputError(
            "The model does not say how its responses come to be censored, so it cannot draw data "
            f"like these. {remedy}"
        )
    return model, handle


def _refitted(fit: FormulaFit, responses: Floats) -> Handle | None:
    """Fit a formula to other responses, with a new choice of absorbed levels and of smoothness."""
    assert fit._refit is not None and fit._fitted is not None
    with suppress(InputError), warnings.catch_warnings(action="ignore", category=FitWarning):
        return fit._refit(fit._fitted[1].expanded(responses))._handle
    return None
