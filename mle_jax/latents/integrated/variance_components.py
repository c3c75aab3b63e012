"""How the covariance of the means depends on variances that were estimated.

Near its modes, a model with random effects is a linear one whose rows have a covariance V.
Satterthwaite's degrees of freedom follow from REML's expected information on V, and the bias of
maximum likelihood is one step of Fisher scoring toward REML. Both are exact in a balanced Gaussian
design.

Both come from the Hessian in the effects, and from how the modes respond to the means. So they
need no knowledge of how the function scales its effects. With loadings Λ from standard normal
effects to the rows, the matrix Λ'V⁻¹Λ is called their reliability.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple, final

import numpy as np

from mle_jax.latents.integrated.cells import ByLevel
from mle_jax.latents.integrated.precision import Precision, times
from mle_jax.lazy import scipy_linalg
from mle_jax.results import Floats

# An effect whose mean reliability is below this is switched off.
NO_RELIABILITY = 1e-13
# An effect whose mean reliability is below this has its variance on the edge.
_ON_EDGE = 1e-5
# At least this share of an information is kept, so that it stays finite when terms use up all
# levels.
_LEAST_KEPT = 0.01
# Reliabilities are differenced by adding this share to the variance of a level's mean.
_STEP = 1e-5
# That difference cannot tell a smaller eigenvalue of a matrix with a unit diagonal from 0.
_UNRESOLVED = 1e-4


class FactorVariance(NamedTuple):
    """The ways in which the covariance of one factor's effects can vary.

    Attributes:
        axes: Combinations of its effects, in columns, each with a mean reliability of about 1.
        mixes: Sums of those axes, in rows. A component of V is the outer product of one.
        freedom: For each axis, 1 or, on an edge, the spread of the levels over that of their noise.
            An estimate that the edge holds back varies less, so its bias and its sampling variance
            are multiplied by this. Tests then stay near the exact ones, which ignore the edge.
        through_levels: The reliability that absorbed levels take from it, summed over its levels.
    """

    axes: Floats
    mixes: Floats
    freedom: Floats
    through_levels: Floats | float = 0.0

    @staticmethod
    def none(width: int) -> "FactorVariance":
        """An absorbed factor, which has no component to vary."""
        return FactorVariance(np.eye(width), np.zeros((0, width)), np.ones(width))

    @staticmethod
    def of(expected: Floats, modes: Floats, parameters: int) -> "FactorVariance":
        """Choose the axes. The outer products of the levels' modes should add up to `expected`."""
        sizes = expected.diagonal() / modes.shape[1]
        # With no more parameters than effects, there is none for a correlation.
        is_correlated, axes, is_on_edge = parameters > len(sizes), np.zeros((len(sizes), 0)), []
        for effect in np.argsort(-sizes)[: (sizes > NO_RELIABILITY).sum()]:
            axis = np.eye(len(sizes))[effect] / np.sqrt(expected[effect, effect])
            axis -= is_correlated * axes @ (axes.T @ expected @ axis)
            if (left := axis @ expected @ axis) > _UNRESOLVED**2:
                axes = np.column_stack([axes, axis / np.sqrt(left)])
                is_on_edge.append(sizes[effect] < _ON_EDGE)
        freedom = np.where(is_on_edge, ((axes.T @ modes) ** 2).sum(axis=1).clip(max=1), 1.0)
        eye = np.eye(len(freedom))
        mixes = np.vstack([eye, *(a + b for a, b in combinations(eye, 2) if is_correlated)])
        return FactorVariance(axes * np.sqrt(modes.shape[1]), mixes, freedom)


@final
@dataclass(frozen=True, eq=False)
class VarianceComponents:
    """A linear model, in a basis of the means in which their covariance is the identity.

    Attributes:
        responses: For each factor, how its modes move along each axis of that basis.
        n: The number of examples less the absorbed levels, if a residual variance is estimated too.
            The scale of all of V is then the last component.
        added: How much of each factor's components a step toward REML has added to V.
    """

    precision: Precision
    responses: list[Floats]
    factors: list[FactorVariance]
    n: float | None
    added: Floats | float = 0.0

    @property
    def deviations(self) -> Floats:
        """How the covariance changes along independent errors of the variances, each over √2."""
        return np.tensordot(self._errors.T, self._changes(0.5), 1)

    def toward_reml(self, levels: int) -> tuple["VarianceComponents", Floats]:
        """The model after one step from maximum likelihood, and the means' covariance there.

        `levels` counts the absorbed levels, which add to REML's score as the other means do.
        """
        of_levels = [
            np.dot(axis, self.factors[k].through_levels) @ axis for k, axis in self._components
        ]
        scores = np.einsum("kii->k", self._changes(0)) + np.append(of_levels, levels)
        step = self._errors @ self._errors.T @ scores
        scale, cells = max(1 + step[-1], _LEAST_KEPT), self.precision.cells
        added = step[:-1] / scale
        parts = np.split(added, np.cumsum([len(each.mixes) for each in self.factors])[:-1])
        roots, gains = zip(*map(_grown, self.factors, parts), strict=True)
        # The new effects are on the old axes times a root, and any others are switched off.
        stretches = [
            each.axes @ root @ np.eye(len(root), len(each.axes))
            for each, root in zip(self.factors, roots, strict=True)
        ]
        precision = Precision(
            cells, _between(scipy_linalg.block_diag(*stretches).T, self.precision.hessians)
        )
        responses = [np.zeros_like(each) for each in self.responses]
        for mean, moves in enumerate(zip(*self.responses, strict=True)):
            pulls = zip(stretches, moves, _times_hessian(self.precision, list(moves)), strict=True)
            solved = precision.solve([stretch.T @ (move + more) for stretch, move, more in pulls])
            for response, move in zip(responses, solved, strict=True):
                response[mean] = move
        factors = [
            each._replace(axes=np.eye(len(each.axes), len(root)) @ np.linalg.inv(root))
            for each, root in zip(self.factors, roots, strict=True)
        ]
        # This is Woodbury's identity, in a form in which nothing large cancels.
        information = np.eye(len(responses[0]))
        for k, gain in enumerate(gains):
            old, new = self.factors[k].axes.T @ self.responses[k], factors[k].axes.T @ responses[k]
            information -= np.tensordot(old, gain @ new, ((1, 2), (1, 2)))
        sizes, axes = np.linalg.eigh((information + information.T) / 2)
        root = axes / np.sqrt(sizes.clip(_LEAST_KEPT)) @ axes.T
        responses = [np.tensordot(root, each, 1) for each in responses]
        there = VarianceComponents(precision, responses, factors, self.n, added)
        return there, scale * root @ there._changes(1)[-1] @ root

    @cached_property
    def _components(self) -> list[tuple[int, Floats]]:
        """Each component's factor, and its combination of that factor's effects."""
        return [(k, each.axes @ mix) for k, each in enumerate(self.factors) for mix in each.mixes]

    def _changes(self, power: float) -> Floats:
        """The derivatives of the covariance in the components, times a power of their freedom."""
        size = len(self.responses[0])
        free, damped = np.zeros((2, len(self._components), size, size))
        for changes, exponent in ((free, 0), (damped, power / 2)):
            along = (
                (factor.axes @ (mix * factor.freedom**exponent)) @ response
                for factor, response in zip(self.factors, self.responses, strict=True)
                for mix in factor.mixes
            )
            for k, each in enumerate(along):
                changes[k] = each @ each.T
        scale = np.eye(size) - ((free - damped).T * self.added).sum(axis=-1)
        return np.concatenate([damped, [scale]])

    @cached_property
    def _errors(self) -> Floats:
        """Columns whose outer products add up to half the covariance of REML's components."""
        precision, components, changes = self.precision, self._components, self._changes(0)
        # Each information here is twice Fisher's.
        ml, through_means = np.zeros((2, len(changes), len(changes)))
        before = [each.sum(axis=-1) for each in reliabilities(precision)]
        along = [axis @ self.responses[factor] for factor, axis in components]
        for k, (factor, axis) in enumerate(components):
            after = _reliabilities_after(precision, factor, axis)
            ml[k, :-1] = [other @ (before[f] - after[f]) @ other / _STEP for f, other in components]
            for mean, response in enumerate(along[k]):
                moves = precision.cells.zeros()
                moves[factor] = np.outer(axis, response)
                moves = precision.solve(_times_hessian(precision, moves))
                for j, (owner, other) in enumerate(components):
                    through_means[k, j] += other @ moves[owner] @ along[j][mean]
        if self.n is not None:
            ml[-1] = ml[:, -1] = [*(axis @ before[f] @ axis for f, axis in components), self.n]
            through_means[-1] = through_means[:, -1] = np.einsum("kii->k", changes)
        reml = ml - 2 * through_means + np.tensordot(changes, changes, ((1, 2), (1, 2)))
        whitening = _whitening(ml)
        kept, axes = np.linalg.eigh(whitening.T @ (reml + reml.T) / 2 @ whitening)
        return whitening @ axes / np.sqrt(kept.clip(_LEAST_KEPT))


def reliabilities(precision: Precision) -> ByLevel:
    """Each level's block of the reliability. Taking I minus its covariance would lose digits."""
    cells, by_cell = precision.cells, times(precision.covariances, precision.hessians)
    return [cells.to_levels(factor, by_cell[span, span]) for factor, span in enumerate(cells.spans)]


def _reliabilities_after(precision: Precision, factor: int, axis: Floats) -> list[Floats]:
    """Each factor's summed reliability, for the same loadings, once a component has grown."""
    cells = precision.cells
    stretch, span = np.eye(sum(cells.widths)), cells.spans[factor]
    stretch[span, span] += np.outer(axis, axis) * _STEP / (1 + np.sqrt(1 + _STEP * axis @ axis))
    stretched = Precision(cells, _between(stretch, precision.hessians))
    sums = [each.sum(axis=-1) for each in reliabilities(stretched)]
    back = np.linalg.inv(stretch[span, span])
    sums[factor] = back @ sums[factor] @ back
    return sums


def _grown(factor: FactorVariance, amounts: Floats) -> tuple[Floats, Floats]:
    """A root of a factor's covariance on its axes once components are added, and the gain."""
    old = (inverse := np.linalg.pinv(factor.axes)) @ inverse.T
    sizes, axes = np.linalg.eigh(old + factor.mixes.T * amounts @ factor.mixes)
    root = axes * np.sqrt(sizes.clip(_ON_EDGE**2)) @ axes.T
    return root, root @ root - old


def _between(outer: Floats, matrices: Floats) -> Floats:
    """The product `outer @ matrix @ outer.T`, for each place on the last axis."""
    return np.tensordot(outer, outer @ matrices, 1)


def _times_hessian(precision: Precision, vectors: ByLevel) -> ByLevel:
    """The product with the Hessian of the rows, which leaves out the prior's."""
    cells = precision.cells
    return cells.summed(times(precision.hessians, cells.gathered(vectors)))


def _whitening(matrix: Floats) -> Floats:
    """Columns that are orthonormal under a symmetric matrix, and span what it resolves."""
    is_on = matrix.diagonal() > 0
    units = np.eye(len(matrix))[:, is_on] / np.sqrt(matrix.diagonal()[is_on])
    sizes, axes = np.linalg.eigh(units.T @ (matrix + matrix.T) / 2 @ units)
    return units @ axes[:, sizes > _UNRESOLVED] / np.sqrt(sizes[sizes > _UNRESOLVED])
