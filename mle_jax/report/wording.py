"""Numbers and statuses as every report words them, in ASCII."""

import math

from mle_jax.results import Estimate, listing

# A share of an interval's length: a smaller change is lost in the three digits of its error.
_VISIBLE = 0.01


def significant(value: float, digits: int = 3) -> str:
    """A number with its trailing zeros, and with no exponent from 1e-4 to 1e6."""
    if value == 0:
        return "0"
    if not math.isfinite(value):
        return str(value)
    if (power := _exponent(value, digits)) < 6:
        digits = max(digits, power + 1)
    return f"{value:#.{digits}g}".removesuffix(".")


def measured(value: float, error: float) -> str:
    """A number down to the last digit that `significant(error)` shows."""
    if not (math.isfinite(value) and 0 < error < math.inf):
        return significant(value, 6)
    digits = _exponent(value, 17) - _exponent(error, 3) + 3
    return significant(value, min(max(digits, 3), 17))


def ratio(value: float, low: float, high: float) -> list[str]:
    """A ratio and its ends, with enough digits to show a tenth of the interval."""
    width = (high - low) / value if 0 < value < math.inf else math.nan
    digits = min(max(2 - _exponent(width, 1), 3), 17) if 0 < width < math.inf else 3
    return ["" if math.isnan(x) else significant(x, digits) for x in (value, low, high)]


def exact(value: float) -> str:
    """A number that the user chose, as they would have typed it."""
    return f"{value:.15g}"


def total(value: float) -> str:
    """A log-likelihood or criterion. Only differences matter, so the decimals are fixed."""
    return f"{value:.2f}" if abs(value) < 1e13 else f"{value:.6g}"


def _exponent(value: float, digits: int) -> int:
    """The power of 10 of a number, after rounding it to so many significant digits."""
    return int(f"{value:.{digits - 1}e}".partition("e")[2])


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def degrees(df: float) -> str:
    """Degrees of freedom, with a decimal where that matters."""
    return f"{df:.1f}" if df < 100 else f"{df:,.0f}" if df < 1e5 else "many"


def is_adjusted(estimate: Estimate, least: float = _VISIBLE) -> bool:
    """Whether the small-sample rule changes some 95 % interval by more than the share `least`."""
    if estimate.small_sample is None:
        return False
    return bool((abs(estimate._each_entry().lengthening() - 1) > least).any())


def is_doubtful(estimate: Estimate) -> bool:
    return bool(estimate.problems) or not estimate.converged


def status(estimate: Estimate) -> str:
    """Whether to trust the fit, in one line."""
    if estimate.is_trained:
        return "Trained: the optimizer's own result, without errors"
    outcome = "Converged" if estimate.converged else "NOT CONVERGED"
    if estimate.converged and not estimate.has_errors:
        outcome += " (first-order test only)"
    kinds = dict.fromkeys(p.kind for p in estimate.problems if p.kind != "not_converged")
    if not kinds:
        return outcome
    return f"{outcome}, with {'a problem' if len(kinds) == 1 else 'problems'}: {listing(kinds)}"


def error_kind(estimate: Estimate) -> str:
    """Where the standard errors come from."""
    if not estimate.has_errors or estimate.is_trained:
        return "none"
    details = []
    if estimate.cov_type == "cluster" and estimate.n_clusters is not None:
        details.append(f"G = {estimate.n_clusters:,}")
    if estimate.df_resid is not None and estimate.small_sample is None:
        details.append(f"t, {estimate.df_resid:,} df")
    return estimate.cov_type + (f" ({'; '.join(details)})" if details else "")
