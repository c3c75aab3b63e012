"""A fit as the truth of a bound, a design or a study.

Studies make fits, so `efficiency` comes after this package. These methods are the one place that
calls a later package, and they import only its public functions, when they run.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from mle_jax import inference
from mle_jax.data import Roles
from mle_jax.fitting.handled import Handled
from mle_jax.parameters import Parameters
from mle_jax.results import InputError, listing
from mle_jax.runtime import with_progress
from mle_jax.solvers import Status

if TYPE_CHECKING:
    from mle_jax.efficiency import Bound, OptimalDesign, Study

# An estimate of one of these kinds is a value that the truth could well have.
_USABLE = Status.REGULAR, Status.SUPPORT, Status.KINK, Status.STEP


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Planning(Handled):
    """The part of a `Fit` that takes its estimates as the truth."""

    @with_progress
    def cramer_rao(self, frame: Any = None, n: int | None = None, **options: Any) -> "Bound":
        """Compute the Cramér-Rao bound of a design, with the estimates as the truth.

        Args:
            frame: The design: a table of covariates, or for a joint fit a dict with one for some of
                its terms. The default is the rows that were fitted.
            n: The number of examples, of independent groups, or else of repeats of the whole
                experiment. The default is that of the design.
            **options: The keywords of `mle.efficiency.cramer_rao`. A density of your own needs
                `sample` or `support`. `params` maps some names to other true values. A formula
                takes its own columns as `predict` does, and the times at which rows are censored
                as `censor`.

        Returns:
            The least covariance that an unbiased estimator can have.

        Examples:
            >>> fit = mle.models.poisson("y ~ 1", {"y": [3, 5]})
            >>> print(fit.cramer_rao(n=100).cov.round(5))  # 1 / (100 * 4)
            [[0.0025]]
        """
        from mle_jax.efficiency import cramer_rao

        plan = self._plan(frame, options, False)
        return cramer_rao(sample=plan.pop("sample", None), n=n, **plan)

    @with_progress
    def optimal_design(self, candidates: Any, **options: Any) -> "OptimalDesign":
        """Choose the most informative rows or groups to observe, with the estimates as the truth.

        Args:
            candidates: A table of the rows to choose among. For a joint fit it is `{name: table}`.
            **options: The keywords of `mle.efficiency.optimal_design`, and the others that
                `cramer_rao` takes.

        Returns:
            The design, which gives each candidate its share of the observations.

        Examples:
            >>> fit = mle.models.linear("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 4, 6]})
            >>> print(fit.optimal_design({"x": [0.0, 0.5, 1.0]}).weights.round(2))  # the two ends
            [0.5 0.  0.5]
        """
        from mle_jax.efficiency import optimal_design

        return optimal_design(candidates=candidates, **self._plan(candidates, options, False))

    @with_progress
    def study(
        self, sizes: Any = None, replicates: int = 2000, frame: Any = None, **options: Any
    ) -> "Study":
        """Simulate data from the fitted model, refit each set, and compare with the bound.

        Args:
            sizes: The size of a data set, or a list of such, counted as `n` is in `cramer_rao`. The
                default is the design's.
            replicates: The number of data sets of each size.
            frame: The design, as in `cramer_rao`.
            **options: The keywords of `mle.efficiency.study`, and the others that `cramer_rao`
                takes. A density of your own needs `sample`.

        Returns:
            The study, with the bias, efficiency and coverage of each estimate.

        Examples:
            >>> fit = mle.models.poisson("y ~ 1", {"y": [3, 5]})
            >>> table = fit.study(sizes=100, replicates=200).to_frame()
            >>> bool(table["coverage"].between(0.9, 1).all())
            True
        """
        from mle_jax.efficiency import study

        plan = self._plan(frame, options, True)
        return study(sample=plan.pop("sample", None), sizes=sizes, replicates=replicates, **plan)

    def _plan(self, frame: Any, options: dict[str, Any], draws: bool) -> dict[str, Any]:
        """The keywords that give this model and a design to the efficiency module."""
        handle = self._handle_for("A plan")
        model, terms = handle.model, {}
        if callable(frame) or not options.keys() & {"sample", "support", "truth"}:
            raise InputError(
                "A plan needs to know how the data arise. Give sample=, as in fit.bootstrap"
                + ", or support= and outcome=, as in fit.upper_limit" * (not draws)
                + "."
            )
        if frame is not None and self.latent:
            raise InputError(
                "Latent leaves have the size of the fit's own design. For another, give its terms "
                "and leaves to mle.efficiency."
            )
        if model.is_joint and not (frame is None or isinstance(frame, Mapping)):
            raise InputError(
                f"The design of a joint fit is a dict by term: {listing(map(repr, model.names))}."
            )
        designs = inference.by_term("frame", frame, model.names) if model.is_joint else [frame]
        for term, design in zip(model.terms, designs, strict=True):
            if design is None:
                self._check_own_rows()
            terms[term.name] = replace(
                term.spec, data=design, roles=Roles(), drops_missing=False, fitted=term
            )
        given = {"penalty": model.penalty} | options
        return given | {
            "log_density": terms.get(None, terms),
            "params": self._truth(options.get("params")),
        }

    def _check_own_rows(self) -> None:
        """Refuse the fitted rows as a design, unless they are independent and still at hand."""
        handle = self._handle_for("A plan")
        handle.require_independent_rows("A bound on the fit's own rows", "Pass a design as frame=.")
        if not handle.is_local:
            raise InputError(
                "The fit's rows are not in this process's memory. Pass a design as frame=."
            )
        handle.checked()

    def _truth(self, changed: Mapping[str, Any] | None) -> Parameters:
        """The parameters at the estimates, but for those to which `changed` gives other values."""
        handle = self._handle_for("A plan")
        parameters, solution = handle.model.parameters, handle.solution
        values, is_usable = parameters.values(solution.point), np.isin(solution.status, _USABLE)
        if not isinstance(changed, Mapping | None):
            raise InputError('params maps some names to their true values, as in {"mu": 1.0}.')
        for name, value in (changed or {}).items():
            if self.fixed[places := self.locate(name)].any():
                raise InputError(f"{name} is fixed in this fit, so it has no other value.")
            try:
                values[places], is_usable[places] = value, True
            except (TypeError, ValueError):
                raise InputError(f"The value of {name} must have shape {places.shape}.") from None
        if names := np.array(self.names)[~is_usable].tolist():
            raise InputError(
                f"A plan needs estimates at a regular maximum, and {listing(names)} has none; see "
                "print(fit). Give true values for the plan as params={name: value}."
            )
        with np.errstate(all="ignore"):
            point = parameters.free(values) if changed else solution.point
            if not np.allclose(parameters.values(point), values) or not np.isfinite(point).all():
                raise InputError("Each of params must lie strictly inside its constraint.")
        return parameters.starting_at(point)
