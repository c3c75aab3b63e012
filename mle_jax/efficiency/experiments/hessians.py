"""The information as a mean of simulated Hessians, for models whose data sets are costly to draw.

A Hessian varies far less than a squared score does, if the data set is long. The scores have a
mean of 0, and explain most of that noise. So the Hessians are regressed on them, and the intercept
is the estimate. In a balanced normal model no noise is left.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mle_jax import latents
from mle_jax.efficiency.reasons import Measurement
from mle_jax.efficiency.score_sums import FALSE_ALARM, ScoreSums, square_root
from mle_jax.efficiency.simulated.measure import DrawBudget, warn_if_rough
from mle_jax.inference import Experiment
from mle_jax.lazy import scipy_special
from mle_jax.likelihood import Likelihood, Model
from mle_jax.results import Floats
from mle_jax.runtime import Progress, host_algebra
from mle_jax.solvers import widths

# Each draw is costly, so the default tolerance is wider than that of plain rows.
_TOLERANCE = 0.02
# A data set repeats independent groups up to about this many rows, and counts as so many draws.
ROWS_A_DATA_SET = 2**13
_FEWEST_DATA_SETS = 6
# With more parameters, the regression on their scores begins only once the data sets allow it.
_MOST_AT_FIRST = 12
# A direction is flat if it has less than this share of the curvature of each parameter alone.
_FLAT = 1e-10
# Laplace's method may bias a right model by this many of the design's standard errors, and exact
# integration by the second number.
_BIAS_OF_LAPLACE, _BIAS_OF_ROUNDING = 1.0, 0.02

_OFF_CENTRE = (
    "The score does not have mean zero, so the estimates would be off by {bias:.2g} standard "
    "errors. Check that the sampler and the density use the parameters alike{other}."
)
_FAILED = (
    "The likelihood cannot be evaluated on data that the sampler draws. Check that the two "
    "describe one model, and that the parameters are valid."
)


def suits_hessians(model: Model) -> bool:
    """Whether a model has long examples, and no kink or moving edge that only scores would show."""
    is_long = any(summand.kind in ("series", "whole") for summand in model.summands)
    return model.integrates or (is_long and not any(each.has_switches for each in model.summands))


def integrated(experiment: Experiment, model: Model) -> Likelihood:
    """The likelihood of a drawn data set, as exactly as it can be had and without any penalty."""
    likelihood = latents.for_information(model.likelihood(experiment.placement), model)
    # A penalty on latent leaves is their prior, and has become a part of their term.
    return likelihood.with_terms(
        t for t in likelihood.terms if t not in likelihood.of_kind("penalty").terms
    )


def measure_by_hessians(
    experiment: Experiment, gradients: Floats, budget: DrawBudget
) -> Measurement:
    """Measure the information in one unit, for bounds on quantities with these gradients."""
    point, rng = experiment.point, np.random.default_rng(budget.seed)
    size, tolerance = data_set_size(experiment), budget.tolerance or _TOLERANCE
    most = max(_FEWEST_DATA_SETS, budget.max_draws // (2 * ROWS_A_DATA_SET))
    fewest = min(most, _FEWEST_DATA_SETS + min(len(point), _MOST_AT_FIRST))
    chunks = experiment.in_chunks(rng, most + 1, size)
    drawn: Iterator[Likelihood] = (integrated(experiment, m) for c in chunks for m in c.models())
    scores: list[Floats] = []
    hessians: list[Floats] = []
    with host_algebra(len(point)), Progress(budget.progress, "data sets") as bar:
        if (basis := _whitening(first := next(drawn), point)) is None:
            return Measurement(size, _FAILED, is_contradicted=True)
        for likelihood in drawn:
            _, (score,), (hessian,) = likelihood.value_grad_hessian(point[None], basis[None])
            if not np.isfinite(hessian).all():
                return Measurement(size * len(scores), _FAILED, is_contradicted=True)
            scores.append(score)
            hessians.append((hessian + hessian.T) / 2)
            bar.advance()
            if len(scores) < fewest:
                continue
            draws = size * len(scores)
            inverse = _sums(np.array(scores), np.array(hessians) / size, basis).inverse()
            if reason := _off_centre(np.array(scores), first, len(experiment) / size):
                return Measurement(draws, reason, is_contradicted=True)
            if 2 * (error := float(inverse.relative_errors(gradients).max())) <= tolerance:
                break
    warn_if_rough(error, tolerance, draws)
    return Measurement.of(draws, inverse, experiment.parameters, None)


def data_set_size(experiment: Experiment, rows: int = ROWS_A_DATA_SET) -> int:
    """The units of a data set: copies of a design of independent groups, or the one design."""
    if experiment.unit != "group":
        return 1
    each = sum(len(s.design) * s.summand.examples_a_row for s in experiment.sources)
    return len(experiment) * max(1, int(rows / each))


def _whitening(likelihood: Likelihood, point: Floats) -> Floats | None:
    """A basis in which one data set's Hessian is about the identity, or None if it has none."""
    if not np.isfinite(likelihood.at(point)):
        return None
    basis = np.diag(widths(likelihood, point))
    if not np.isfinite(hessian := likelihood.hessian(point, basis)).all():
        return None
    sizes, axes = np.linalg.eigh(hessian + hessian.T)
    return basis @ axes / np.sqrt(abs(sizes / 2).clip(_FLAT))


def _sums(scores: Floats, hessians: Floats, basis: Floats) -> ScoreSums:
    """The mean Hessian where the scores are 0, from both in a basis, carried to the coordinates."""
    count, size = scores.shape
    controls = scores if count >= size + _FEWEST_DATA_SETS else scores[:, :0]
    design = np.column_stack([np.ones(count), controls])
    projection = np.linalg.pinv(design, rcond=1e-6)
    fitted = projection @ hessians.reshape(count, -1)
    residuals = hessians - (design @ fitted).reshape(hessians.shape)
    noise = residuals * np.linalg.norm(projection[0]) / np.sqrt(count - design.shape[1])
    sizes, axes = np.linalg.eigh(fitted[0].reshape(size, size))
    errors = np.linalg.norm(np.einsum("ia,kij,ja->ka", axes, noise, axes), axis=0)
    sizes = np.where(sizes > 3 * errors + 1e-3 * np.median(abs(sizes)), sizes, 0.0)
    inverse = np.linalg.inv(basis)
    root = square_root(axes * sizes @ axes.T) @ inverse
    return replace(ScoreSums.exact(root, _FLAT), noise=inverse.T @ noise @ inverse)


def _off_centre(scores: Floats, likelihood: Likelihood, share: float) -> str:
    """Any reason to doubt the sampler, from whitened scores. A design is `share` of a data set."""
    count = len(scores)
    ratios = scores.mean(axis=0) / scores.std(axis=0, ddof=1).clip(1e-3) * count**0.5
    # The spread is about 1 in this basis, which a test on few data sets may rely on.
    ratios = np.minimum(abs(ratios), abs(scores.mean(axis=0)) * count**0.5)
    is_laplace = latents.is_laplace(likelihood)
    bias = float(np.linalg.norm(scores.mean(axis=0))) * share**0.5
    is_significant = scipy_special.chdtrc(len(ratios), np.sum(ratios**2)) < FALSE_ALARM
    if not (is_significant and bias > (_BIAS_OF_LAPLACE if is_laplace else _BIAS_OF_ROUNDING)):
        return ""
    other = ". If they do, Laplace's method is too rough for this model" * is_laplace
    return _OFF_CENTRE.format(bias=bias, other=other)
