"""Errors, problems, and the plain record of an estimate."""

from mle_jax.results import trees
from mle_jax.results.arrays import Array, Bools, Floats, Ints, any_in_row
from mle_jax.results.comparable import ColumnSums, Edge, Signature, Sketch
from mle_jax.results.covariance import Covariance, picks
from mle_jax.results.estimate import (
    ConstraintKind,
    CovType,
    Estimate,
    JointLeaf,
    Maximum,
    TermTotal,
    Validation,
)
from mle_jax.results.formula_terms import FormulaTerm, RatioKind, Smooth
from mle_jax.results.intervals import (
    Interval,
    check_level,
    critical_value,
    normal_quantile,
    shifted,
    wald_interval,
)
from mle_jax.results.latent import LatentLeaf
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
