"""Refits to resampled or simulated data."""

from typing import TYPE_CHECKING

from mle_jax.lazy import export_lazily

if TYPE_CHECKING:
    from mle_jax.inference.bootstrap.refits import Bootstrap

# Released pickles name this package as the module of the class.
__all__ = ["Bootstrap"]

export_lazily(__name__)
