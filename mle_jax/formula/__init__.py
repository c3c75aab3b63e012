"""From a formula and a frame to a response and design matrices. It knows no family."""

from typing import TYPE_CHECKING

from mle_jax.lazy import export_lazily

if TYPE_CHECKING:
    from mle_jax.formula.designs import Design, design

export_lazily(__name__)
