"""Checking the keywords of `fit` and `fit_many`."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self, get_args

import numpy as np

from mle_jax import solvers
from mle_jax.data import Roles
from mle_jax.lazy import optax
from mle_jax.likelihood import TermSpec
from mle_jax.results import CovType, InputError, listing

# A list of `clusters` with at least this many items is a label for each row, not a list of columns.
_FEWEST_LABELS = 4


class ErrorOptions(NamedTuple):
    """The keywords that decide how errors and intervals are computed."""

    cov_type: CovType
    small_sample: bool
    seed: int


class SearchOptions(NamedTuple):
    """The keywords of `fit` that choose the route to the maximum, and when it stops."""

    optimizer: "optax.GradientTransformation | None"
    batch_size: int | None
    max_steps: int | None
    polish: bool
    starts: int
    progress: bool | None
    validation: Any = None
    patience: int | None = None

    def checked(self) -> Self:
        """Return the checked options, in which the default optimizer, Newton's method, is None."""
        if self.batch_size is not None:
            check_count("batch_size", self.batch_size, 1)
        if self.max_steps is not None:
            check_count("max_steps", self.max_steps, 0)
        check_count("starts", self.starts, 1)
        optimizer = self.optimizer
        if optimizer is None or isinstance(optimizer, solvers.Newton):
            if self.batch_size is not None:
                raise InputError(
                    "batch_size needs an optimizer such as optax.adam(0.01). The default optimizer "
                    "chooses its own subsamples."
                )
            return self._replace(optimizer=None)
        if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
            raise InputError(
                "optimizer must be an optax optimizer, like optax.adam(0.01); got "
                f"{optimizer!r:.60}."
            )
        return self


def checked_errors(
    cov_type: CovType | None, small_sample: Any, seed: int, *specs: TermSpec
) -> ErrorOptions:
    """Check the keywords of the errors, and choose the covariance if none is asked for."""
    cov_type = covariance_for(cov_type, *specs)
    if not isinstance(small_sample, bool | np.bool_):
        raise InputError(f"small_sample must be True or False; got {small_sample!r}.")
    check_count("seed", seed, 0)
    return ErrorOptions(cov_type, bool(small_sample), seed)


def check_terms(terms: Any) -> None:
    pairs = terms.items() if isinstance(terms, Mapping) else ()
    if not (pairs and all(isinstance(k, str) and isinstance(v, TermSpec) for k, v in pairs)):
        raise InputError('terms must map text to terms: {"name": mle.term(log_density, data)}.')


def check_choice(keyword: str, value: Any, choices: Sequence[Any]) -> None:
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        raise InputError(f"{keyword} must be one of {listing(map(repr, choices))}; got {value!r}.")


def check_count(keyword: str, value: Any, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise InputError(f"{keyword} must be a whole number of at least {least}; got {value!r}.")


def wants_float32(dtype: Any) -> bool:
    name = getattr(dtype, "__name__", str(dtype))
    check_choice("dtype", name, ["float64", "float32"])
    return name == "float32"


def checked_roles(roles: Roles, weights: Any = None) -> Roles:
    """Check the weights and clusters, and split a list of `clusters` into its two ways."""
    if weights is not None:
        raise InputError(
            "Say which kind of weights these are. Pass freq_weights= if they count identical "
            "examples, or sampling_weights= for survey, importance or inverse-variance weights."
        )
    if roles.sampling_weights is not None and roles.signed_weights is not None:
        raise InputError(
            "Pass sampling_weights or signed_weights, not both. Give their product as "
            "signed_weights."
        )
    clusters = roles.clusters
    are_ways = isinstance(clusters, list | tuple) and 0 < len(clusters) < _FEWEST_LABELS
    if not (are_ways and all(isinstance(each, str) or np.ndim(each) for each in clusters)):
        return roles
    if len(clusters) > (2 if roles.strata is None else 1):
        raise InputError(
            "clusters takes two ways at most, and one beside strata. Of nested stages, give the "
            "largest units alone."
        )
    first, second = [*clusters, None][:2]
    return roles._replace(clusters=first, second_clusters=second)


def covariance_for(cov_type: CovType | None, *specs: TermSpec) -> CovType:
    """Return the kind of covariance asked for, or the one that the other keywords imply."""
    weighting = next(filter(None, (each.roles.weighting for each in specs)), None)
    is_clustered = any(each.roles.is_clustered for each in specs)
    has_lags = any(each.lags is not None for each in specs)
    implied: CovType = "cluster" if is_clustered else "robust" if weighting else "observed"
    cov_type = ("hac" if has_lags else implied) if cov_type is None else cov_type
    check_choice("cov_type", cov_type, get_args(CovType))
    if cov_type == "cluster" and not is_clustered:
        raise InputError('cov_type="cluster" needs clusters=, an array or the name of a column.')
    if has_lags and cov_type != "hac":
        raise InputError('lags applies to cov_type="hac".')
    if cov_type != "observed" and any(each.is_series and each.is_extended for each in specs):
        raise InputError(
            "A series with an expected_count has observed errors only, since its steps do not "
            "share that count. For others, subtract each step's expected count in the step."
        )
    if cov_type == "hac" and (is_clustered or any(each.expected_count for each in specs)):
        raise InputError(
            "HAC errors are for rows in the order of time, without clusters, strata or an "
            "expected_count. For a panel, cluster by unit, or by unit and time."
        )
    if weighting and cov_type in ("observed", "opg"):
        raise InputError(
            f"cov_type={cov_type!r} is not valid with {weighting}. Leave it out to get robust "
            "errors. Weights that count identical examples are freq_weights."
        )
    return cov_type
