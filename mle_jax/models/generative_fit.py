"""A formula's fit as a source of new data: simulations, bounds, designs and studies."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from mle_jax import efficiency
from mle_jax.data import Frame
from mle_jax.fitting import check_choice, check_count
from mle_jax.models.families import quasi
from mle_jax.models.families.linking import Tree
from mle_jax.models.formula_fit import FormulaFit
from mle_jax.models.formula_model import FormulaModel
from mle_jax.models.options import Column
from mle_jax.models.postestimation import planning
from mle_jax.models.postestimation.simulation import Simulation, WhichEffects, parametric_bootstrap

if TYPE_CHECKING:
    import pandas as pd

    from mle_jax.efficiency import Bound, OptimalDesign, Study
    from mle_jax.inference import Bootstrap


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GenerativeFit(FormulaFit):
    """The part of `ModelFit` that takes the estimates as the truth."""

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

    def cramer_rao(self, frame: Any = None, n: int | None = None, **options: Any) -> "Bound":
        """Compute the Cramér-Rao bound of a design, with the estimates as the truth.

        Args:
            frame: The design, with the columns of the formula's right side. The default is the
                rows that were fitted.
            n: The number of examples. The default is that of the design's rows.
            **options: `function`, as in `mle.efficiency.cramer_rao`; and `offset`, `exposure`,
                `trials`, `left` or `right`, as in `predict`.

        Returns:
            The least covariance that an unbiased estimator can have.

        Examples:
            >>> fit = mle.models.poisson("y ~ 1", {"y": [3, 5]})
            >>> print(fit.cramer_rao(n=100).cov.round(5))  # 1 / (100 * 4)
            [[0.0025]]
        """
        design, options = self._design(frame, options)
        truth = self._truth() | planning.integrand_of(self._formula_model("A bound"))
        return efficiency.cramer_rao(sample=None, n=n, covariates=design, **truth, **options)

    def optimal_design(self, candidates: Any, **options: Any) -> "OptimalDesign":
        """Choose the most informative rows to observe, with the estimates as the truth.

        Args:
            candidates: A frame of the rows to choose among, with the formula's right side.
            **options: The keywords of `mle.efficiency.optimal_design`; and `offset`, `exposure`,
                `trials`, `left` or `right`, as in `predict`.

        Returns:
            The design, which gives each candidate its share of the observations.

        Examples:
            >>> fit = mle.models.linear("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 4, 6]})
            >>> print(fit.optimal_design({"x": [0.0, 0.5, 1.0]}).weights.round(2))  # the two ends
            [0.5 0.  0.5]
        """
        design, rest = self._design(candidates, options)
        truth = self._truth() | planning.integrand_of(self._formula_model("A design"))
        best = efficiency.optimal_design(candidates=design, **truth, **rest)
        return replace(
            best,
            candidates=candidates,
            _informations=lambda frame: best._informations(self._design(frame, options)[0]),
        )

    def study(
        self,
        sizes: Any = None,
        replicates: int = 2000,
        frame: Any = None,
        **options: Any,
    ) -> "Study":
        """Simulate responses from the fitted model, refit each, and compare with the bound.

        Args:
            sizes: The number of rows in a data set, or a list of such. The default is the design's.
            replicates: The number of data sets of each size.
            frame: The design, with the columns of the formula's right side. The default is the
                rows that were fitted.
            **options: The keywords of `mle.efficiency.study`; and `offset`, `exposure`, `trials`,
                `left` or `right`, as in `predict`.

        Returns:
            The study, with the bias, efficiency and coverage of each estimate.

        Examples:
            >>> fit = mle.models.poisson("y ~ 1", {"y": [3, 5]})
            >>> table = fit.study(sizes=100, replicates=200).to_frame()
            >>> bool(table["coverage"].between(0.9, 1).all())
            True
        """
        model, (design, options) = self._formula_model("A study"), self._design(frame, options)
        truth = self._truth() | planning.simulation_of(model, self.params, design)
        sizes = len(design["x"]) if sizes is None else sizes
        return efficiency.study(
            sizes=sizes, replicates=replicates, covariates=design, **truth, **options
        )

    def _truth(self) -> dict[str, Any]:
        """The keywords that give the efficiency module this model at its estimates."""
        return planning.model_of(
            self._with_distribution("A plan needs"), self._handle_for("A plan")
        )

    def _with_distribution(self, what_needs: str) -> FormulaModel:
        """The model, unless it is a pseudo-likelihood. `what_needs` begins the refusal."""
        if self.is_quasi:
            raise quasi.no_distribution(what_needs)
        return self._formula_model("This")

    def _design(self, frame: Any, options: Mapping[str, Any]) -> tuple[Tree, dict[str, Any]]:
        """The arrays of a design, and the options that are not its columns."""
        self._truth()
        model = self._formula_model("A plan")
        columns = {key: given for key, given in options.items() if key in (*model.roles, "offset")}
        rest = {key: given for key, given in options.items() if key not in columns}
        if frame is None and not columns:
            return planning.own_design(model.family, self._handle_for("A plan")), rest
        data = model.read(Frame(frame), columns, "raise", with_response=False, also=["trials"])[1]
        return planning.as_design(model.family, data), rest
