"""A formula's fit as a source of new data: simulations, bounds, designs and studies."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from mle_jax import efficiency
from mle_jax.fitting import check_choice, check_count
from mle_jax.models.families import quasi
from mle_jax.models.formula_fit import FormulaFit
from mle_jax.models.formula_model import FormulaModel
from mle_jax.models.options import Column
from mle_jax.models.postestimation import planning
from mle_jax.models.postestimation.simulation import (
    Simulation,
    WhichEffects,
    parametric_bootstrap,
    simulated_gains,
)
from mle_jax.results import Floats
from mle_jax.runtime import with_progress

if TYPE_CHECKING:
    import pandas as pd

    from mle_jax.efficiency import OptimalDesign
    from mle_jax.inference import Bootstrap


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GenerativeFit(FormulaFit):
    """The part of `ModelFit` that takes the estimates as the truth."""

    @with_progress
    def simulate(
        self,
        frame: Any = None,
        replicates: int | None = None,
        *,
        effects: WhichEffects = "new",
        seed: int = 0,
        **columns: Column,
    ) -> "pd.Series | pd.DataFrame":
        """Draw new responses from the fitted model.

        They are not censored by `event` or `upper`, and lie beyond any `entry`.

        Args:
            frame: The columns of the formula's right side. The default is the fit's own rows.
            replicates: The number of draws for each row, if you want several.
            effects: With random terms, "new" draws an effect for each level, and "fitted" takes
                their modes. Absorbed levels always keep their estimates.
            seed: The source of the draws.
            **columns: `offset`, `trials` or another of the model's columns, in place of the fit's.

        Returns:
            A series with the frame's index, or a data frame with a column for each replicate. A
            row that the fit left out, or where a link leaves its range, is missing.

        Examples:
            >>> fit = mle.models.poisson("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]})
            >>> fit.simulate({"x": [0, 1]}, 5000).mean(axis=1).round().tolist()
            [2.0, 6.0]
        """
        import pandas as pd

        model = self._with_distribution("A simulation needs")
        model.check_keywords(columns, "simulate")
        check_choice("effects", effects, ["new", "fitted"])
        check_count("seed", seed, 0)
        check_count("replicates", count := 1 if replicates is None else replicates, 1)
        simulation = Simulation.of(self, frame, columns, effects)
        # Data that the user simulated may have come from `default_rng(seed)`.
        drawn = simulation.draw(np.random.default_rng([seed, *b"simulate"]), count)
        table = pd.DataFrame(drawn.T, simulation.sample.frame.index)
        if (levels := model.response.levels) is not None:
            table = table.apply(lambda codes: codes.map(dict(enumerate(levels))))
        return table[0].rename(model.response.name) if replicates is None else table

    def bootstrap(
        self,
        replicates: int = 1000,
        sample: Callable[..., Any] | Mapping[str, Callable[..., Any]] | None = None,
        seed: int | None = None,
        progress: bool | None = None,
        *,
        parametric: bool = False,
    ) -> "Bootstrap":
        """Refit resampled rows, sets, groups or clusters, or responses drawn from the model.

        Args:
            replicates: The number of refits.
            sample: A sampler of your own, as in `Fit.bootstrap`.
            seed: The seed of the draws. The default is the fit's own.
            progress: Whether to show a progress bar, as in `mle.fit`.
            parametric: Whether to draw the responses as `simulate` does, with new random effects.

        Returns:
            A `Bootstrap`, whose `values` has a row of estimates for each refit.

        Examples:
            >>> fit = mle.models.poisson("y ~ x", {"x": [0, 0, 1, 1], "y": [11, 13, 25, 27]})
            >>> fit.bootstrap(50, parametric=True).values.shape
            (50, 2)
        """
        if not parametric or sample is not None:
            return super().bootstrap(replicates, sample, seed, progress)
        self._with_distribution("The parametric bootstrap needs")
        return parametric_bootstrap(self, replicates, seed, progress)

    def _refits(self, **options: Any) -> "Bootstrap":
        return self.bootstrap(**options) if "parametric" in options else super()._refits(**options)

    def _simulated_gains(
        self, full: Any, sample: Any, replicates: int, seed: int
    ) -> Iterator[Floats]:
        if sample is not None:
            return super()._simulated_gains(full, sample, replicates, seed)
        self._with_distribution("A simulated test needs")
        return simulated_gains(self, full, replicates, seed)

    def optimal_design(self, candidates: Any, **options: Any) -> "OptimalDesign":
        def read(frame: Any) -> Any:
            return self._plan(frame, options, False)["log_density"].data

        plan = self._plan(candidates, options, False)
        best = efficiency.optimal_design(candidates=plan["log_density"].data, **plan)
        return replace(
            best, candidates=candidates, _informations=lambda frame: best._informations(read(frame))
        )

    def _plan(self, frame: Any, options: dict[str, Any], draws: bool) -> dict[str, Any]:
        model = self._with_distribution("A plan needs")
        options, truth = dict(options), self._truth(options.get("params"))
        columns = {k: options.pop(k) for k in (*model.roles, "offset", "censor") if k in options}
        if frame is None:
            self._check_own_rows()
        return planning.keywords(self, truth, frame, columns, draws) | options | {"params": truth}

    def _with_distribution(self, what_needs: str) -> FormulaModel:
        """The model, unless it is a pseudo-likelihood. `what_needs` begins the refusal."""
        if self.is_quasi:
            raise quasi.no_distribution(what_needs)
        return self._formula_model("This")
