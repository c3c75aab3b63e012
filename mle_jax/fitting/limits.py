"""`Fit.upper_limit`, and its result."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from mle_jax import inference, report
from mle_jax.fitting.handled import Handled
from mle_jax.fitting.options import check_count
from mle_jax.inference import BANDS, Crossings, Handle, SignalProfile
from mle_jax.lazy import scipy_special
from mle_jax.results import Floats, InputError, check_level, critical_value, warn
from mle_jax.runtime import host_algebra

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from mle_jax.inference import Toys

# A limit is interpolated from a size that was tried within this share of it.
_NEAR_BY_FORMULAE, _NEAR_BY_TOYS = 0.002, 0.15
_FEWEST_TOYS = 100
_CURVE_POINTS = 201


@dataclass(frozen=True, eq=False, repr=False)
class UpperLimit:
    """A CLs upper limit.

    Attributes:
        name: The entry that scales the signal.
        level: The confidence level.
        observed: The limit from the data.
        expected: The limits that data without a signal would give, at -2, -1, 0, 1 and 2 standard
            deviations.
        observed_se: The Monte Carlo error of `observed`. It is 0 without toys.
        expected_se: The Monte Carlo errors of `expected`.
        replicates: The number of toys of each kind at each size, or 0.
        doubt: Why the limits may be inaccurate, or "".
        sizes: A grid of sizes of the signal.
        curves: CLs on that grid, observed in column 0 and then as in `expected`.
    """

    name: str
    level: float
    observed: float
    expected: Floats
    observed_se: float
    expected_se: Floats
    replicates: int
    doubt: str
    sizes: Floats
    curves: Floats

    def __repr__(self) -> str:
        method = f"from {self.replicates:,} toys" if self.replicates else "asymptotic"
        names = ["observed", *(f"expected {band:+g} sd" if band else "expected" for band in BANDS)]
        limits, errors = [self.observed, *self.expected], [self.observed_se, *self.expected_se]
        columns = [["", *names], ["limit", *(f"{each:.4g}" for each in limits)]]
        if self.replicates:
            columns.append(["Monte Carlo error", *(f"{each:.2g}" for each in errors)])
        header, *rows = map(list, zip(*columns, strict=True))
        title = f"{100 * self.level:g}% CLs upper limit on {self.name}, {method}"
        return "\n".join([title, *report.text_grid([[header], rows]), self.doubt]).rstrip()

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot CLs against the size of the signal, with the bands expected without a signal.

        Args:
            ax: Where to draw. The default is a new figure.

        Returns:
            The axes.

        Examples:
            >>> def normal(params, x):
            ...     return stats.norm.logpdf(x, params["mu"])
            >>> fit = mle.fit(normal, np.array([-1.0, 1.0, -2.0, 2.0]), {"mu": 0.0})
            >>> fit.upper_limit("mu", support=(-np.inf, np.inf)).plot().get_ylabel()
            'CLs'
        """
        return report.plot_limit(self.sizes, self.curves, self.observed, self.level, self.name, ax)


def upper_limit(
    fit: Handled, name: str, level: float, support: Any, outcome: Any, toys: "Toys | None"
) -> UpperLimit:
    """Find where the observed CLs and each expected one fall to `1 - level`."""
    check_level(level)
    handle, entries = _checked_handle(fit), fit.locate(name).ravel()
    if len(entries) != 1:
        raise InputError(f"A limit is on one number, such as {fit.names[entries[0]]}.")
    if (support is None) == (toys is None):
        raise InputError(
            "Give either support=, such as mle.efficiency.integers(0), for the asymptotic "
            "formulae, or sample= for toys."
        )
    with np.errstate(all="ignore"), host_algebra(fit.n_free):
        profile = SignalProfile.of(handle, int(entries[0]))
        if toys is None:
            crossings, errors, doubts = _by_formulae(handle, profile, level, support, outcome)
        else:
            crossings, errors, doubts = _by_toys(handle, profile, level, toys)
    name, limits = profile.signal.name, crossings.limits
    if (limits >= crossings.ceiling).any():
        doubts.append(f"A limit of {crossings.ceiling:g} excludes no value that {name} may take.")
    if doubt := " ".join(doubts):
        warn(doubt)
    sizes = np.linspace(0, min(crossings.sizes[-1], 1.2 * limits.max()), _CURVE_POINTS)
    curves = 2 * scipy_special.ndtr(-crossings.interpolated(sizes))
    replicates, observed = 0 if toys is None else toys.replicates, float(limits[0])
    values = observed, limits[1:], float(errors[0]), errors[1:]
    return UpperLimit(name, level, *values, replicates, doubt, sizes, curves)


def _checked_handle(fit: Handled) -> Handle:
    handle = fit._handle_for("An upper limit")
    handle.require_independent_rows("An upper limit", "Use one end of fit.confint.")
    if fit.penalty is not None:
        raise InputError(
            "An upper limit cannot simulate a penalty. Write each constraint as a measurement, in "
            "a term of mle.fit_joint."
        )
    if fit.is_robust or fit.family or not (handle.can_simulate and handle.is_local):
        raise InputError(
            "An upper limit needs a density of your own and rows in memory, with no robust errors "
            "and nothing integrated out. Use one end of fit.confint."
        )
    return handle


def _by_formulae(
    handle: Handle, profile: SignalProfile, level: float, support: Any, outcome: Any
) -> tuple[Crossings, Floats, list[str]]:
    formulae = inference.Asymptotic.of(handle, profile, support, outcome)
    crossings = _crossings(formulae.log_cls, profile, level, _NEAR_BY_FORMULAE)
    nearest = abs(crossings.sizes - crossings.limits[[1, -1], None].clip(max=crossings.sizes[-1]))
    if doubts := formulae.doubts(crossings.sizes[nearest.argmin(axis=1)]):
        doubts.append("The asymptotic formulae may not hold, so check them with toys: sample=.")
    return crossings, np.zeros(len(crossings.limits)), doubts


def _by_toys(
    handle: Handle, profile: SignalProfile, level: float, toys: "Toys"
) -> tuple[Crossings, Floats, list[str]]:
    check_count("replicates", count := toys.replicates, _FEWEST_TOYS)
    check_count("seed", toys.seed or 0, 0)
    without_signal: dict[float, Floats] = {}

    def log_cls(sizes: Floats) -> Floats:
        above, of_null = toys.tails(handle, profile, sizes)
        without_signal.update(zip(sizes.tolist(), of_null, strict=True))
        # A tail that holds no toy counts as half of one, or as far past the level.
        least = np.minimum(0.5 / count / of_null, (1 - level) / 10)
        return np.log(np.where(above > 0, above / of_null, least))

    crossings = _crossings(log_cls, profile, level, _NEAR_BY_TOYS)
    sizes, tails = crossings.sizes[1:], np.array([without_signal[s] for s in crossings.sizes[1:]])
    limits = crossings.limits
    of_null = np.array([np.interp(at, sizes, of) for at, of in zip(limits, tails.T, strict=True)])
    in_tail = count * (1 - level) * of_null
    # The relative error of CLs moves its score, whose slope is taken over a fifth each way.
    relative = np.sqrt(1 / in_tail + (1 / of_null - 2) / count)
    density = np.exp(-(crossings.target**2) / 2) / np.sqrt(2 * np.pi)
    around = [crossings.interpolated((limits * each).clip(max=sizes[-1])) for each in (0.8, 1.2)]
    slopes = np.diag(around[1] - around[0]) / ((1.2 * limits).clip(max=sizes[-1]) - 0.8 * limits)
    errors = relative * (1 - level) / (2 * density) / slopes
    doubts = []
    if in_tail[0] < 10:
        doubts.append(
            f"Only about {in_tail[0]:.0f} toys decide the observed limit. Raise replicates."
        )
    return crossings, np.where(limits < crossings.ceiling, errors, np.nan), doubts


def _crossings(
    log_cls: Callable[[Floats], Floats], profile: SignalProfile, level: float, near: float
) -> Crossings:
    """Find the limits on the scale of normal scores, where each curve of CLs is almost straight."""
    spread = profile.spread
    return Crossings.of(
        lambda sizes: -scipy_special.ndtri_exp(log_cls(sizes).clip(-1e6, 0) - np.log(2)),
        critical_value(level),
        np.array([2 * spread, 4 * spread, profile.estimate + 2 * spread]),
        profile.signal.ceiling,
        lambda size: near * min(size, abs(size - profile.estimate) + spread),
    )
