"""Errors, problems, and the plain record of an estimate."""

from mle_jax.results import trees
from mle_jax.results.arrays import Array, Bools, Floats, Ints, any_in_row
from mle_jax.results.estimate import CovType, Estimate, Maximum
from mle_jax.results.intervals import Interval, check_level, wald_interval
from mle_jax.results.problems import FitWarning, InputError, Kind, Problem, listing, warn

__all__ = [
    "Array",
    "Bools",
    "CovType",
    "Estimate",
    "FitWarning",
    "Floats",
    "InputError",
    "Interval",
    "Ints",
    "Kind",
    "Maximum",
    "Problem",
    "any_in_row",
    "check_level",
    "listing",
    "trees",
    "wald_interval",
    "warn",
]
