"""One fit at a glance: its status, the totals, the parameters, and what went wrong."""

import textwrap
from types import SimpleNamespace

import numpy as np

from mle_jax.report import markup, wording
from mle_jax.report.markup import Grid
from mle_jax.report.ratios import ratio_columns
from mle_jax.results import Estimate, Ints, Problem, listing

_MOST_ROWS = 60
_HEAD_ROWS, _TAIL_ROWS = 15, 5
_MOST_MAXIMA = 8
_MAXIMA_COLUMNS = 4
_LINE_WIDTH = 88
_GREEN, _AMBER, _RED = "46,160,67", "219,148,0", "229,57,53"


def summary_text(estimate: Estimate) -> str:
    """The summary for a terminal. It is ASCII, apart from the user's own names."""
    blocks = [
        [wording.status(estimate), *_totals(estimate)],
        *map(markup.text_grid, _grids(estimate)),
        *(_wrap(_describe(problem)) for problem in estimate.problems),
    ]
    if len(estimate.maxima) > 1:
        blocks.append([_maxima_title(estimate), *markup.text_grid(_maxima(estimate))])
    blocks.append([line for note in _notes(estimate) for line in _wrap(note)])
    return "\n\n".join("\n".join(block) for block in blocks if block)


def summary_html(estimate: Estimate) -> str:
    """The summary for a notebook, light or dark."""
    accent = _RED if not estimate.converged else _AMBER if estimate.problems else _GREEN
    parts = [
        markup.html_paragraph(wording.status(estimate), accent),
        *map(markup.html_paragraph, _totals(estimate)),
        *map(markup.html_grid, _grids(estimate)),
        *(markup.html_paragraph(_describe(problem), accent) for problem in estimate.problems),
    ]
    if len(estimate.maxima) > 1:
        parts.append(markup.html_paragraph(_maxima_title(estimate)))
        parts.append(markup.html_grid(_maxima(estimate)))
    return markup.html_block([*parts, *map(markup.html_paragraph, _notes(estimate))])


def _wrap(text: str) -> list[str]:
    lines = textwrap.wrap(
        text, _LINE_WIDTH, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )
    return [markup.printable(line) for line in lines]


def _totals(estimate: Estimate) -> list[str]:
    """The two lines under the status: the sizes, and the log-likelihood with its criteria."""
    size = f"n = {estimate.n:,}"
    if estimate.n_dropped:
        size += f" ({wording.counted(estimate.n_dropped, 'incomplete row')} dropped)"
    free = wording.counted(estimate.n_free, "free parameter")
    if estimate.n_effective is not None and np.isfinite(estimate.k):
        free += f" ({estimate.n_effective:.2f} effective)"
    shown = {"loglik": estimate.loglik}
    others = {"penalty": estimate.penalty, "expected count": estimate.expected_count}
    others |= {"AIC": estimate.aic, "BIC": estimate.bic}
    shown |= {k: v for k, v in others.items() if v is not None and not np.isnan(v)}
    return [
        f"{size}, {free}, errors: {wording.error_kind(estimate)}",
        ", ".join(f"{name} = {wording.total(value)}" for name, value in shown.items()),
    ]


def _grids(estimate: Estimate) -> list[Grid]:
    parameters = [_parameters(estimate)] if len(_listed(estimate)) else []
    return [*_terms(estimate), *parameters, *_smooths(estimate), *_ratios(estimate)]


def _terms(estimate: Estimate) -> list[Grid]:
    """A table of the terms, if there are any."""
    width = 4 if estimate.n_dropped else 3
    rows = [
        [term.name, f"{term.n:,}", wording.total(term.loglik), f"{term.n_dropped:,}"][:width]
        for term in estimate.terms
    ]
    return [[[["term", "n", "loglik", "dropped"][:width]], rows]] if rows else []


def _listed(estimate: Estimate) -> Ints:
    """The entries that have a row. The coefficients of a curve mean little one by one."""
    curved = [position for each in estimate.smooths for position in each.positions]
    return np.delete(np.arange(len(estimate.names)), np.array(curved, int))


def _smooths(estimate: Estimate) -> list[Grid]:
    """The table of curves, if there are any."""
    rows = [[each.name, f"{each.edf:.2f}", str(len(each.positions))] for each in estimate.smooths]
    return [[[["smooth", "effective df", "coefficients"]], rows]] if rows else []


def _parameters(estimate: Estimate) -> Grid:
    """The table of estimates. A column that is empty throughout is left out."""
    listed = _listed(estimate)
    count, is_cut = len(listed), len(listed) > _MOST_ROWS
    shown = listed[np.r_[:_HEAD_ROWS, count - _TAIL_ROWS : count]] if is_cut else listed
    numbers = {title: column[shown].tolist() for title, column in estimate._wald_columns().items()}
    touched = [(problem.kind, set(problem.parameters)) for problem in estimate.problems]

    header = ["parameter", "estimate", "stderr", "adjusted", "df"]
    header += ["95% low", "95% high", "p-value", "remark"]
    is_adjusted = wording.is_adjusted(estimate)
    rows = []
    for at, is_fixed, *values in zip(shown, estimate.fixed[shown], *numbers.values(), strict=True):
        name, row = estimate.names[at], SimpleNamespace(**dict(zip(numbers, values, strict=True)))
        kinds = dict.fromkeys(kind for kind, names in touched if name in names)
        if is_fixed:
            cells = [wording.exact(row.estimate), *[""] * 6, "fixed"]
        else:
            value, low, high = (
                wording.measured(x, row.stderr) for x in (row.estimate, row.low, row.high)
            )
            error = wording.significant(row.stderr) if estimate.has_errors else ""
            ends = ["", ""] if np.isnan(row.stderr) else [low, high]
            adjusted = ["", ""]
            if is_adjusted and row.stderr > 0:
                adjusted = [wording.significant(row.adjusted_stderr), wording.degrees(row.df)]
            cells = [value, error, *adjusted, *ends, _pvalue(row.pvalue), ", ".join(kinds)]
        rows.append([name, *cells])
    if is_cut:
        rows.insert(_HEAD_ROWS, [f"... {count - len(shown):,} more", *[""] * (len(header) - 1)])

    names, *figures, remarks = zip(*rows, strict=True)
    columns = zip(header, [names, *map(markup.align_points, figures), remarks], strict=True)
    used = {title: cells for title, cells in columns if any(map(str.strip, cells))}
    return [[list(used)], list(zip(*used.values(), strict=True))]


def _ratios(estimate: Estimate) -> list[Grid]:
    """A table for each kind of ratio."""
    if len(_listed(estimate)) > _MOST_ROWS or (columns := ratio_columns(estimate)) is None:
        return []
    grids: list[Grid] = []
    numbers = np.column_stack([columns["ratio"], columns["low"], columns["high"]])
    for kind in dict.fromkeys(columns["kind"]):
        is_of_kind = np.array(columns["kind"]) == kind
        cells = zip(*(wording.ratio(*row) for row in numbers[is_of_kind]), strict=True)
        names = columns["parameter"][is_of_kind].tolist()
        rows = list(zip(names, *map(markup.align_points, cells), strict=True))
        grids.append([[["parameter", f"{kind} ratio", "95% low", "95% high"]], rows])
    return grids


def _pvalue(pvalue: float) -> str:
    if np.isnan(pvalue):
        return ""
    return "<0.001" if pvalue < 0.001 else f"{pvalue:.3f}"


def _describe(problem: Problem) -> str:
    where = f" ({listing(problem.parameters)})" if problem.parameters else ""
    return f"{problem.kind}{where}: {' '.join(problem.message.split())}"


def _maxima_title(estimate: Estimate) -> str:
    count = len(estimate.maxima)
    shown = f"the best {_MOST_MAXIMA} are" if count > _MOST_MAXIMA else "best first"
    return f"The starts ended at {count:,} distinct maxima; {shown}:"


def _maxima(estimate: Estimate) -> Grid:
    maxima = estimate.maxima[:_MOST_MAXIMA]
    values = np.array([maximum.values for maximum in maxima])
    with np.errstate(all="ignore"):
        spread = np.ptp(values, axis=0) / abs(values).max(axis=0)
    # There is room for few parameters, so show those that tell the maxima apart.
    ranked = np.argsort(-spread, kind="stable")
    shown = np.sort(ranked[~estimate.fixed[ranked]][:_MAXIMA_COLUMNS])
    columns = [
        [f"{maximum.count:,}" for maximum in maxima],
        [wording.total(maximum.loglik) for maximum in maxima],
        *(markup.align_points([wording.significant(x, 4) for x in values[:, i]]) for i in shown),
    ]
    header = ["starts", "loglik", *(estimate.names[i] for i in shown)]
    return [[header], list(zip(*columns, strict=True))]


def _notes(estimate: Estimate) -> list[str]:
    notes = list(estimate.notes)
    if (checks := estimate.validation) is not None:
        notes.append(
            f"These are the values after step {checks.steps[checks.best]:,} of "
            f"{checks.steps[-1]:,}, where the held-out cross-entropy was lowest: "
            f"{wording.significant(checks.cross_entropy[checks.best], 5)}."
        )
        if np.isinf(checks.cross_entropy[-1]):
            notes.append("At the end the loss was not finite. Lower the learning rate.")
    if estimate.n_effective is not None:
        note = "Errors come from the penalized curvature, and do not allow for the penalty's bias."
        if estimate.smooths:
            note = "Errors allow for the bias of smoothing, and take the smoothness as known."
        notes.append(
            note + " AIC and BIC count the effective parameters." * bool(np.isfinite(estimate.aic))
        )
    if wording.is_adjusted(estimate):
        units = "groups" if estimate.integration else "clusters" if estimate.n_clusters else "rows"
        notes.append(
            "Intervals and p-values take the adjusted error, and t with its df. Those allow for "
            f"how many {units} decide each estimate. small_sample=False turns that off."
        )
    if len(_listed(estimate)) > _MOST_ROWS:
        notes.append(f"to_frame() lists all {len(estimate.names):,} parameters.")
    return [f"Note: {note}" for note in notes]
