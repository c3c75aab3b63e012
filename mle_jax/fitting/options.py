"""Checking the keywords of `fit` and `fit_many`."""

from collections.abc import Sequence
from typing import Any, get_args

import numpy as np

from mle_jax.data import Roles
from mle_jax.likelihood import MixedTerm
from mle_jax.results import CovType, InputError, listing


def check_choice(keyword: str, value: Any, choices: Sequence[Any]) -> None:
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        raise InputError(f"{keyword} must be one of {listing(map(repr, choices))}; got {value!r}.")


def check_count(keyword: str, value: Any, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise InputError(f"{keyword} must be a whole number of at least {least}; got {value!r}.")


def drops_missing(missing: str) -> bool:
    check_choice("missing", missing, ["raise", "drop"])
    return missing == "drop"


def wants_float32(dtype: Any) -> bool:
    name = getattr(dtype, "__name__", str(dtype))
    check_choice("dtype", name, ["float64", "float32"])
    return name == "float32"


def roles(freq_weights: Any, sampling_weights: Any, clusters: Any, weights: Any) -> Roles:
    if weights is not None:
        raise InputError(
            "Say which kind of weights these are. Pass freq_weights= if they count identical "
            "examples, or sampling_weights= for survey, importance or inverse-variance weights."
        )
    return Roles(freq_weights, sampling_weights, clusters)


def covariance_for(cov_type: CovType | None, *roles: Roles) -> CovType:
    """The kind of covariance asked for, or the one that the roles imply."""
    is_weighted = any(each.sampling_weights is not None for each in roles)
    is_clustered = any(each.clusters is not None for each in roles)
    if cov_type is None:
        return "cluster" if is_clustered else "robust" if is_weighted else "observed"
    check_choice("cov_type", cov_type, get_args(CovType))
    if cov_type == "cluster" and not is_clustered:
        raise InputError('cov_type="cluster" needs clusters=, an array or the name of a column.')
    if is_weighted and cov_type in ("observed", "opg"):
        raise InputError(
            f"cov_type={cov_type!r} is not valid with sampling_weights. Leave it out to get robust "
            "errors, or use freq_weights if the weights count identical examples."
        )
    return cov_type


def check_mixed(terms: int, **keywords: Any) -> None:
    """Refuse what a fit with random effects cannot do."""
    if terms > 1:
        raise InputError("Only one term may have random effects. Stack the rows of those that do.")
    for keyword, given in keywords.items():
        if given is not None and given is not False:
            raise InputError(f"Random effects have a solver of their own. Leave out {keyword}=.")


def check_independent_groups(term: MixedTerm, cov_type: CovType) -> None:
    if term.independent_units().max() == 0 and cov_type != "observed":
        raise InputError(
            f"{cov_type.capitalize()} errors need independent groups, and these random effects "
            "link all rows, as crossed ones do. Leave out cov_type and clusters."
        )
