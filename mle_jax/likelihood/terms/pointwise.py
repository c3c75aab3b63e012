"""What the terms share that are computed a point at a time, and not by `Term`'s own kernels."""

from collections.abc import Sequence

from mle_jax.likelihood.terms.by_blocks import Term
from mle_jax.results import Floats
from mle_jax.runtime import GradientMode


class PointwiseTerm(Term):
    """A subclass gives `value` and `_summed`."""

    def prepare(self, kernels: Sequence[str], mode: GradientMode) -> None:
        pass

    def values_on_lines(self, points: Floats) -> Floats:
        return self.value(points.reshape(-1, points.shape[-1])).reshape(points.shape[:-1])
