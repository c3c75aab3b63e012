"""From wherever the optimizer stopped to a verdict: a maximum, or why there is none."""

from mle_jax.inference.diagnosis.alike import alike
from mle_jax.inference.diagnosis.derivatives import finite_way, right_way
from mle_jax.inference.diagnosis.health import is_healthy, typical_weights
from mle_jax.inference.diagnosis.search import judge, maximize, scattered
from mle_jax.inference.diagnosis.signs import with_signs_of
from mle_jax.inference.diagnosis.verdict import Verdict, unconverged

__all__ = [
    "Verdict",
    "alike",
    "finite_way",
    "is_healthy",
    "judge",
    "maximize",
    "right_way",
    "scattered",
    "typical_weights",
    "unconverged",
    "with_signs_of",
]
