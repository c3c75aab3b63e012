"""Errors, problems, and the plain record of an estimate."""

from mle_jax.results import trees
from mle_jax.results.arrays import Array, Bools, Floats, Ints, any_in_row
from mle_jax.results.comparable import ColumnSums, Edge, Signature, Sketch
from mle_jax.results.covariance import Covariance, factor_of, picks, propagated
from mle_jax.results.estimate import (
    ConstraintKind,
    CovType,
    Estimate,
    JointLeaf,
    Maximum,
    TermTotal,
    Validation,
)
from mle_jax.results.formula_terms import FormulaTerm
from mle_jax.results.intervals import (
    Interval,
    check_level,
    critical_value,
    normal_quantile,
    shifted,
    two_sided,
    wald_interval,
)
from mle_jax.results.problems import (
    FitWarning,
    InputError,
    Kind,
    Problem,
    listing,
    refuse_traced,
    warn,
)
from mle_jax.results.random import FewGroups, Integration, RandomEffects
from mle_jax.results.small_sample import Noise, SmallSample
from mle_jax.results.trees import Path

__all__ = [
    "Array",
    "Bools",
    "ColumnSums",
    "ConstraintKind",
    "CovType",
    "Covariance",
    "Edge",
    "Estimate",
    "FewGroups",
    "FitWarning",
    "Floats",
    "FormulaTerm",
    "InputError",
    "Integration",
    "Interval",
    "Ints",
    "JointLeaf",
    "Kind",
    "Maximum",
    "Noise",
    "Path",
    "Problem",
    "RandomEffects",
    "Signature",
    "Sketch",
    "SmallSample",
    "TermTotal",
    "Validation",
    "any_in_row",
    "check_level",
    "critical_value",
    "factor_of",
    "listing",
    "normal_quantile",
    "picks",
    "propagated",
    "refuse_traced",
    "shifted",
    "trees",
    "two_sided",
    "wald_interval",
    "warn",
]
