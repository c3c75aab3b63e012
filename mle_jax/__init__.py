"""Maximum likelihood on JAX: write one example's log-density, and get the estimate or the reason
that there is none."""

from typing import TYPE_CHECKING

# JAX's modules import one another in circles, which two threads must not enter at once.
import jax  # noqa: F401

from mle_jax.lazy import export_lazily
from mle_jax.released import add_former_modules

if TYPE_CHECKING:
    from mle_jax import dist, efficiency, models
    from mle_jax.data import stream
    from mle_jax.fitting import (
        Derived,
        Fit,
        Fits,
        Interrupted,
        PureFit,
        UpperLimit,
        compare,
        fit,
        fit_joint,
        fit_many,
        lr_test,
        solve,
        term,
    )
    from mle_jax.formula import design
    from mle_jax.inference import Bootstrap, TestResult
    from mle_jax.likelihood import grouped, mixed, sequential, whole
    from mle_jax.models import load
    from mle_jax.parameters import (
        bounded,
        fixed,
        latent,
        ordered,
        positive,
        positive_definite,
        simplex,
    )
    from mle_jax.report import Table, table
    from mle_jax.results import Estimate, FitWarning, InputError, Interval, Problem
    from mle_jax.solvers.optax.transformation import newton

__version__ = "0.1.0"

__all__ = [
    "Bootstrap",
    "Derived",
    "Estimate",
    "Fit",
    "FitWarning",
    "Fits",
    "InputError",
    "Interrupted",
    "Interval",
    "Problem",
    "PureFit",
    "Table",
    "TestResult",
    "UpperLimit",
    "bounded",
    "compare",
    "design",
    "dist",
    "efficiency",
    "fit",
    "fit_joint",
    "fit_many",
    "fixed",
    "grouped",
    "latent",
    "load",
    "lr_test",
    "mixed",
    "models",
    "newton",
    "ordered",
    "positive",
    "positive_definite",
    "sequential",
    "simplex",
    "solve",
    "stream",
    "table",
    "term",
    "whole",
]

export_lazily(__name__)
add_former_modules()
