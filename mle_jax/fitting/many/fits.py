"""`Fits`: the results of `fit_many`, as arrays and one at a time."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from mle_jax import report
from mle_jax.fitting.many.members import MemberResults, Members
from mle_jax.fitting.result import Fit
from mle_jax.linalg import norm
from mle_jax.parameters import Parameters
from mle_jax.released import Pickled
from mle_jax.results import (
    Bools,
    Covariance,
    Floats,
    Interval,
    Ints,
    Problem,
    SmallSample,
    listing,
    trees,
    wald_interval,
)
from mle_jax.runtime import in_parallel
from mle_jax.solvers import Solution, Status, take

if TYPE_CHECKING:
    import pandas as pd

    from mle_jax.report.storage.codec import Codec

_FITS_A_THREAD = 2**15
# The attribute that each of these keys of a pickle fills.
_PICKLED_AS_IS = {
    **{key: key for key in ("names", "estimates", "errors", "loglik", "n", "converged")},
    **{
        key: f"_{key}"
        for key in ("keys", "key_names", "dropped", "n_clusters", "factors", "healthy")
    },
}


class Fits(Mapping[Any, Fit], Pickled):
    """A mapping from each group's key to its `Fit`, with the main results as arrays.

    Every array has a leading axis of fits, in the order of `keys()`, and is read-only. Stacked data
    sets have the keys 0, 1, 2 and so on; several `by` columns give tuples. After pickling, each
    `Fit` is a record like a loaded one.

    Attributes:
        names: The flat names of the parameters.
        estimates: The flat estimates, with a column for each name.
        errors: Their standard errors.
        loglik: Each fit's total log-likelihood.
        n: Each fit's number of examples.
        converged: Whether each fit is at a maximum.
        problems: Each fit's problems.
    """

    _KIND = "fits"

    def __init__(self, members: Members, results: MemberResults) -> None:
        solutions, covariances = results.solutions, results.covariances
        self._members: Members | None = members
        self._solutions, self._covariances = solutions, covariances
        self._n_clusters, self._maxima = covariances.n_clusters, results.maxima
        self._keys, self._key_names = members.keys, members.key_names
        # These are the records of fits that the arrays do not describe in full.
        self._records: dict[int, Fit] = {}
        self._dropped = np.sum([stack.sizes for stack in members.dropped], axis=0)
        self.names: tuple[str, ...] = members.parameters.names
        self.estimates, self.errors = _natural(members.parameters, solutions, covariances.factors)
        self.loglik: Floats = members.logliks(solutions)
        self.n: Ints = members.examples().round().astype(np.int64)
        self.converged: Bools = np.ones(len(self), bool)
        problems: list[tuple[Problem, ...]] = [()] * len(self)
        # Fits of one status have the same problems, unless those name rows or come from scores.
        by_status: dict[bytes, Fit] = {}
        is_in_doubt = ~solutions.is_regular | np.isnan(covariances.factors[:, 0, 0])
        for group in np.flatnonzero(is_in_doubt).tolist():
            status = solutions.status[group]
            if (fit := by_status.get(status.tobytes())) is None:
                fit = self._records[group] = replace(self._opened(group), _handle=None)
                self.errors[group] = fit.errors
                if members.inference.cov_type == "observed" and Status.NO_START not in status:
                    by_status[status.tobytes()] = fit
            self.converged[group], problems[group] = fit.converged, fit.problems
        for group, problem in results.misspecified.items():
            problems[group] += (problem,)
        self.problems: tuple[tuple[Problem, ...], ...] = tuple(problems)
        self._freeze()

    @classmethod
    def _of_single(
        cls, keys: Sequence[Any], key_names: tuple[str, ...], single: list[Fit]
    ) -> "Fits":
        """Collect fits that were made one at a time."""
        fits, size = cls.__new__(cls), len(single[0].names)
        fits._members, fits._keys, fits._key_names = None, keys, key_names
        fits._records, fits.names = dict(enumerate(single)), single[0].names
        fits.estimates, fits.errors, fits.loglik, fits.n, fits.converged, fits._dropped = (
            np.array([getattr(fit, name) for fit in single])
            for name in ("values", "errors", "loglik", "n", "converged", "n_dropped")
        )
        fits.problems = tuple(fit.problems for fit in single)
        fits._maxima = {number: fit.maxima for number, fit in enumerate(single) if fit.maxima}
        # Every fit has a record of its own, so the arrays that stand in for records are empty.
        fits._n_clusters, fits._factors = np.zeros(0, int), np.zeros((0, size, size))
        fits._freeze()
        return fits

    def _freeze(self) -> None:
        for array in (self.estimates, self.errors, self.loglik, self.n, self.converged):
            array.setflags(write=False)

    @property
    def params(self) -> Any:
        """The estimates, as a tree like `init`."""
        return self._as_tree(self.estimates, "modes")

    @property
    def stderr(self) -> Any:
        """The standard errors, as a tree like `init`."""
        return self._as_tree(self.errors, "sds")

    def _as_tree(self, entries: Floats, of_leaves: str) -> Any:
        """Arrange entries like `init`, with that field of each fit's latent leaves."""
        leaves: dict[str, Floats] = {}
        for number, fit in self._records.items():
            for leaf in fit.latent:
                if leaf.name not in leaves:
                    leaves[leaf.name] = np.full((len(self), *leaf.modes.shape), np.nan)
                leaves[leaf.name][number] = getattr(leaf, of_leaves)
        return trees.filled(trees.unravel(self._layout.template, entries.copy()), "params", leaves)

    def wald(self, level: float = 0.95) -> Interval:
        """Wald intervals of every fit, which stay inside the constraints.

        Args:
            level: The coverage of the intervals.

        Returns:
            `(low, high)`, each shaped like `estimates`.

        Examples:
            >>> def normal(params, x):
            ...     return stats.norm.logpdf(x, params["mean"])
            >>> stacked = np.array([[2.0, 3.0, 3.0, 4.0], [6.0, 7.0, 7.0, 8.0]])
            >>> fits = mle.fit_many(normal, stacked, {"mean": 0.0})
            >>> fits.wald().low.round(2).tolist()  # each mean - 1.96 / √4
            [[2.02], [6.02]]
        """
        limits = self._layout.floor, self._layout.ceiling
        ends = np.array(wald_interval(self.estimates, self.errors, level, *limits))
        for groups, small_sample in self._adjustments:
            errors = self.errors[groups, :, None]
            covariance = Covariance(np.eye(len(self.names)), errors, None, small_sample)
            ends[:, groups] = covariance.interval(self.estimates[groups], level, *limits)
        for group, fit in self._all_records.items():
            if fit.df_resid or fit.small_sample:
                ends[:, group] = fit.wald(level)
        return Interval(*ends)

    def to_frame(self) -> "pd.DataFrame":
        """The main results as a table.

        Returns:
            A data frame with a row for each fit. Its columns are each estimate and its
            `<name>_stderr`, and then n, loglik, converged and problems.

        Examples:
            >>> def normal(params, x):
            ...     return stats.norm.logpdf(x, params["mean"])
            >>> stacked = np.array([[2.0, 3.0, 3.0, 4.0], [6.0, 7.0, 7.0, 8.0]])
            >>> fits = mle.fit_many(normal, stacked, {"mean": 0.0})
            >>> fits.to_frame()[["mean", "mean_stderr", "n"]].round(2)
                 mean  mean_stderr  n
            fit
            0     3.0          0.5  4
            1     7.0          0.5  4
        """
        import pandas as pd

        index = pd.Index(list(self._keys)).set_names(list(self._key_names))
        columns: dict[str, Any] = {}
        for position, name in enumerate(self.names):
            columns[name] = self.estimates[:, position]
            columns[f"{name}_stderr"] = self.errors[:, position]
        kinds = [", ".join(problem.kind for problem in each) for each in self.problems]
        whole = {"n": self.n, "loglik": self.loglik, "converged": self.converged, "problems": kinds}
        for name, values in whole.items():
            columns[f"fit_{name}" if name in self.names else name] = values
        return pd.DataFrame(columns, index)

    def trouble(self) -> str:
        """Say which fits have problems, and of what kinds.

        Returns:
            A sentence, or "" if no fit has a problem.

        Examples:
            >>> def normal(params, x):
            ...     return stats.norm.logpdf(x, params["mean"])
            >>> stacked = np.array([[2.0, 3.0, 3.0, 4.0], [6.0, 7.0, 7.0, 8.0]])
            >>> fits = mle.fit_many(normal, stacked, {"mean": 0.0})
            >>> fits.trouble()
            ''
        """
        troubled = list(compress(range(len(self)), self.problems))
        if not troubled:
            return ""
        kinds = Counter(kind for g in troubled for kind in {p.kind for p in self.problems[g]})
        counts = listing(f"{count:,} {kind}" for kind, count in sorted(kinds.items()))
        keys = listing((repr(self._keys[group]) for group in troubled), most=5)
        return (
            f"{len(troubled):,} of {len(self):,} fits have problems ({counts}): "
            f"{keys}. See fits.to_frame(), or fits[key] for one."
        )

    def __getitem__(self, key: Any) -> Fit:
        group = self._positions[key]
        fit = self._opened(group)
        # Errors are compared with the sandwich for all fits together, and not again for one.
        compared = (p for p in self.problems[group] if p not in fit.problems)
        problems = (*fit.problems, *(p for p in compared if p.kind == "misspecified"))
        return replace(fit, problems=problems, maxima=self._maxima.get(group, ()))

    def _opened(self, group: int) -> Fit:
        """The fit at a position: a live one, or after pickling a record built from the arrays."""
        if self._members is not None:
            return self._members.open(group, take(self._solutions, group))
        if group in self._all_records:
            return self._all_records[group]
        factor = self._factors[group]
        places = ((np.searchsorted(run, group), run, rule) for run, rule in self._adjustments)
        rules = (rule.of_fit(int(k)) for k, run, rule in places if group in run[k : k + 1])
        return replace(
            self._healthy,
            small_sample=next(rules, None),
            converged=bool(self.converged[group]),
            problems=self.problems[group],
            values=self.estimates[group],
            cov=factor @ factor.T,
            loglik=float(self.loglik[group]),
            n=int(self.n[group]),
            n_dropped=int(self._dropped[group]),
            n_clusters=int(self._n_clusters[group]) or None,
        )

    def _packed(self) -> dict[str, Any]:
        records = {group: replace(fit, _handle=None) for group, fit in self._all_records.items()}
        model = self._members and self._members.model
        if model and (
            model.is_joint or any(t.spec.is_extended for t in model.terms) or model.penalty
        ):
            # The arrays do not hold each fit's terms, expected count or penalty.
            records = dict(enumerate(replace(f, _handle=None) for f in self.values()))
        problems, maxima, rule = _codecs()
        return {key: getattr(self, name) for key, name in _PICKLED_AS_IS.items()} | {
            "records": records,
            "problems": {g: problems.write(each) for g, each in enumerate(self.problems) if each},
            "maxima": {group: maxima.write(each) for group, each in self._maxima.items()},
            "adjustments": [(run, rule.write(each)) for run, each in self._adjustments],
        }

    @classmethod
    def _unpacked(cls, stored: dict[str, Any]) -> "Fits":
        fits, (problems, maxima, rule) = cls.__new__(cls), _codecs()
        vars(fits).update({name: stored[key] for key, name in _PICKLED_AS_IS.items()})
        troubled = {group: problems.read(each) for group, each in stored["problems"].items()}
        fits._members, fits._records = None, stored["records"]
        fits.problems = tuple(troubled.get(group, ()) for group in range(len(fits)))
        fits._maxima = {group: maxima.read(each) for group, each in stored["maxima"].items()}
        fits._adjustments = [(run, rule.read(each)) for run, each in stored["adjustments"]]
        return fits

    def __contains__(self, key: object) -> bool:
        return key in self._positions

    def __iter__(self) -> Iterator[Any]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def __repr__(self) -> str:
        return f"{len(self):,} fits. {self.trouble() or 'None has a problem.'}\n{self.to_frame()!r}"

    def _repr_html_(self) -> str:
        return self.to_frame().to_html(max_rows=20)

    @property
    def _layout(self) -> Parameters | Fit:
        """The object that has the parameters' template and limits."""
        return self._members.parameters if self._members else self._healthy

    @cached_property
    def _factors(self) -> Floats:
        """A factor of each fit's covariance, which a pickle holds in place of the solutions."""
        assert self._members is not None
        return factors_of_entries(
            self._members.parameters, self._solutions, self._covariances.factors
        )

    @cached_property
    def _positions(self) -> dict[Any, int]:
        return {key: position for position, key in enumerate(self)}

    @cached_property
    def _adjustments(self) -> list[tuple[Ints, SmallSample]]:
        """The small-sample rule of each batch of fits, with their positions. Intervals need it."""
        if self._members is None or not self._members.is_adjusted:
            return []
        plain = np.setdiff1d(np.arange(len(self)), list(self._records)).astype(int)
        return self._members.adjustments(self._solutions, plain)

    @cached_property
    def _all_records(self) -> dict[int, Fit]:
        """`_records`, plus the records of fits that are too large to be adjusted in a batch."""
        if self._members is None or not self._members.is_adjusted:
            return self._records
        known = np.concatenate([list(self._records), *(run for run, _ in self._adjustments)])
        alone = np.setdiff1d(np.arange(len(self)), known).tolist()
        return self._records | {g: replace(self._opened(g), _handle=None) for g in alone}

    @cached_property
    def _healthy(self) -> Fit:
        """The record of one regular fit. After pickling, the others are copies with new numbers."""
        key = next(
            (key for group, key in enumerate(self) if group not in self._records), self._keys[0]
        )
        return replace(self[key], _handle=None)


def _codecs() -> tuple["Codec", "Codec", "Codec"]:
    """The codecs of problems, maxima and small-sample rules in a pickle."""
    return report.PROBLEMS.in_pickle, report.MAXIMA.in_pickle, report.SMALL_SAMPLE.in_pickle


def factors_of_entries(parameters: Parameters, solutions: Solution, factors: Floats) -> Floats:
    """Carry factors of covariances from free coordinates to entries. Irregular ones get NaN."""
    with np.errstate(all="ignore"):
        carried = parameters.jacobian(solutions.point, factors)
    carried[solutions.status > 0] = np.nan
    return carried


def _natural(parameters: Parameters, solutions: Solution, factors: Floats) -> tuple[Floats, Floats]:
    """The estimates and errors of the entries."""
    estimates, errors = np.empty((2, *solutions.status.shape))

    def fill(fits: slice) -> None:
        part = take(solutions, fits)
        with np.errstate(all="ignore"):
            errors[fits] = norm(factors_of_entries(parameters, part, factors[fits]))
        estimates[fits] = parameters.values(part.point)

    starts = range(0, len(errors), _FITS_A_THREAD)
    in_parallel([partial(fill, slice(start, start + _FITS_A_THREAD)) for start in starts])
    return estimates, errors
