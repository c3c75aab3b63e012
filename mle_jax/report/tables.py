"""Several fits side by side."""

import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from mle_jax.report import markup, wording
from mle_jax.report.markup import Grid, Row
from mle_jax.report.ratios import ratios as ratios_of
from mle_jax.results import Estimate, InputError, listing

if TYPE_CHECKING:
    import pandas as pd

_MOST_PARAMETERS = 200
# Readers double an error to get an interval. If the small-sample rule changes an interval by more
# than this share of its length, the table adds a line of adjusted errors.
_MISLEADING = 0.1


@dataclass(frozen=True, repr=False)
class Table:
    """Models side by side, as `mle.table` makes them. It prints, and shows in a notebook.

    Attributes:
        grid: The header, the parameters and the totals, each a group of rows of text.
        notes: The lines under the table.
    """

    grid: Grid
    notes: tuple[str, ...]

    def to_text(self) -> str:
        """Write the table for a terminal.

        Returns:
            Aligned columns, and then the notes.

        Examples:
            >>> def normal(params, x):
            ...     return stats.norm.logpdf(x, params["mean"])
            >>> fit = mle.fit(normal, np.array([2.0, 3.0, 3.0, 4.0]), {"mean": 0.0})
            >>> table = mle.table({"A": fit}, digits=2)
            >>> table.to_text().splitlines()[2].split()
            ['mean', '3.00']
        """
        return "\n".join([*markup.text_grid(self.grid), "", *map(markup.printable, self.notes)])

    def to_markdown(self) -> str:
        """Write the table in Markdown.

        Returns:
            A pipe table in GitHub's dialect, and then the notes.

        Examples:
            >>> def normal(params, x):
            ...     return stats.norm.logpdf(x, params["mean"])
            >>> fit = mle.fit(normal, np.array([2.0, 3.0, 3.0, 4.0]), {"mean": 0.0})
            >>> table = mle.table({"A": fit}, digits=2)
            >>> print(table.to_markdown())
            |  | A |
            | :-- | --: |
            | mean | 3.00 |
            |  | (0.50) |
            ...
        """
        rows = "\n".join(markup.markdown_grid(self.grid))
        return "\n\n".join([rows, *map(markup.escape_markdown, self.notes)])

    def to_html(self) -> str:
        """Write the table in HTML, as a notebook shows it.

        Returns:
            A fragment that takes its colours from the page.

        Examples:
            >>> def normal(params, x):
            ...     return stats.norm.logpdf(x, params["mean"])
            >>> fit = mle.fit(normal, np.array([2.0, 3.0, 3.0, 4.0]), {"mean": 0.0})
            >>> table = mle.table({"A": fit}, digits=2)
            >>> print(table.to_html())
            <div ...>mean</td>...3.00...</div>
        """
        notes = map(markup.html_paragraph, self.notes)
        return markup.html_block([markup.html_grid(self.grid), *notes])

    def to_latex(self) -> str:
        """Write the table in LaTeX. Names outside ASCII pass through as they are.

        Returns:
            A `tabular` that needs no package.

        Examples:
            >>> def normal(params, x):
            ...     return stats.norm.logpdf(x, params["mean"])
            >>> fit = mle.fit(normal, np.array([2.0, 3.0, 3.0, 4.0]), {"mean": 0.0})
            >>> table = mle.table({"A": fit}, digits=2)
            >>> table.to_latex().splitlines()[4].split()[:3]
            ['mean', '&', '$3.00$']
        """
        return "\n".join(markup.latex_grid(self.grid, self.notes))

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        return self.to_html()


def table(
    fits: Estimate | Iterable[Estimate] | Mapping[str, Estimate],
    names: Iterable[str] | None = None,
    *,
    parameters: str | Iterable[str] | None = None,
    labels: Mapping[str, str] | None = None,
    digits: int | None = None,
    ratios: bool | Literal["profile"] = False,
) -> Table:
    """Set models side by side, with n, loglik, AIC and the kind of error.

    Rows are matched by name, so give a vector `labels` if its entries differ between models:
    `coef[1]` of one model shares a row with `coef[1]` of another. A model that has a problem
    is marked `[!]`.

    Args:
        fits: The fits, or a mapping from a heading to each.
        names: A heading for each fit. The default is the mapping's keys, or (1), (2), ...
        parameters: The rows to show, as flat names or names of whole leaves. The default is
            every parameter, up to 200.
        labels: A label for some rows, by their names. The label of a term with several rows
            replaces the term's name in each.
        digits: The number of decimals. By default each error decides it.
        ratios: Whether to show formulas' coefficients as odds, rate or hazard ratios, with their
            95% Wald intervals. "profile" gives profile intervals. Only the ratios are then shown by
            default.

    Returns:
        A `Table`, with `to_text`, `to_markdown`, `to_html` and `to_latex`.

    Examples:
        >>> frame = {"treated": [0, 0, 1, 1], "visits": [1, 3, 5, 7]}
        >>> fit = mle.models.poisson("visits ~ treated", frame)
        >>> null = mle.models.poisson("visits ~ 1", frame)
        >>> print(mle.table({"null": null, "full": fit}, parameters="treated", digits=2))
                           null      full
        ---------------------------------
        coef[treated]               1.10
                                   (0.58)
        ---------------------------------
        n                     4         4
        loglik            -8.92     -6.83
        AIC               19.85     17.66
        errors         observed  observed
        <BLANKLINE>
        Standard errors are in parentheses.
    """
    headings, models = _headed(fits, names)
    if digits is not None and not (isinstance(digits, int | np.integer) and 0 <= digits <= 17):
        raise InputError(f"digits must be a whole number from 0 to 17; got {digits!r}.")
    frames = _ratios(models, ratios)
    has_errors = parameters is not None or any(frame is None for frame in frames)
    notes = ["Standard errors are in parentheses."] * has_errors
    if ratios:
        notes.append(
            f"Ratios have 95% {'profile' if ratios == 'profile' else 'Wald'} intervals in brackets."
        )
    if parameters is None:
        rows = (m.names if f is None else f.index for m, f in zip(models, frames, strict=True))
        shown = list(dict.fromkeys(name for names in rows for name in names))
        if (hidden := len(shown) - _MOST_PARAMETERS) > 0:
            notes.append(f"Not shown: {hidden:,} more. Choose rows with parameters=.")
            del shown[_MOST_PARAMETERS:]
    else:
        shown = _flat_names(models, [parameters] if isinstance(parameters, str) else parameters)
    if len({model.n for model in models}) > 1:
        notes.append("Where n differs, loglik and AIC cannot be compared.")
    for position, model in enumerate(models):
        if wording.is_doubtful(model):
            notes.append(f"[!] {headings[position]}: {wording.status(model)}.")
            headings[position] += " [!]"

    titles = _titles(models, labels or {})
    lines = 2 + (has_errors and any(wording.is_adjusted(model, _MISLEADING) for model in models))
    if lines == 3:
        notes.append("Intervals and tests take the adjusted errors and df in brackets.")
    stubs = [stub for name in shown for stub in (titles.get(name, name), "", "")[:lines]]
    columns = (_column(*each, shown, digits, lines) for each in zip(models, frames, strict=True))
    totals = _totals(models)
    if ratios:
        kinds = ("none" if f is None else ", ".join(f["kind"].unique()) for f in frames)
        totals.insert(0, ["ratio", *kinds])
    return Table([[["", *headings]], list(zip(stubs, *columns, strict=True)), totals], tuple(notes))


def _ratios(models: list[Any], wanted: bool | str) -> "list[pd.DataFrame | None]":
    """The ratios of each model, or None where its estimates are shown as they are."""
    if wanted not in (True, False, "profile"):
        raise InputError(f'ratios must be True, False or "profile"; got {wanted!r}.')
    frames = [ratios_of(model) if wanted else None for model in models]
    if wanted and all(each is None for each in frames):
        raise InputError("Only a formula whose predictor is a logarithm has ratios.")
    if wanted != "profile":
        return frames
    pairs = zip(models, frames, strict=True)
    return [None if frame is None else model.ratios(method="profile") for model, frame in pairs]


def _titles(models: list[Estimate], labels: Mapping[str, str]) -> dict[str, str]:
    """The title of each labelled row. A label for a single row overrides one for its term."""
    named = [(_flat_names(models, [key]), key, str(label)) for key, label in labels.items()]
    titles = {}
    for names, key, label in sorted(named, key=lambda each: -len(each[0])):
        for name in names:
            inner = name.partition("[")[2].removesuffix("]")
            # "race[T.b]" is cut down to its level. An entry of any other vector keeps its name.
            level = re.sub(r"[^\[]*\[(?:T\.)?(.*?)\](?=[:,]|$)", r"\1 ", inner).replace(" ,", ",")
            is_level = "[" in inner and not name.endswith(f"[{key}]") and name != key
            titles[name] = f"{label}: {level.strip()}" if len(names) > 1 or is_level else label
    return titles


def _headed(
    fits: Estimate | Iterable[Estimate] | Mapping[str, Estimate], names: Iterable[str] | None
) -> tuple[list[str], list[Estimate]]:
    """The headings and the fits, from any form that `table` takes."""
    if isinstance(fits, Mapping):
        return _headed(fits.values(), fits.keys() if names is None else names)
    models = list(fits) if isinstance(fits, Iterable) else [fits]
    if not models:
        raise InputError("table needs at least one fit.")
    for position, model in enumerate(models):
        if not isinstance(model, Estimate):
            raise InputError(
                f"table takes fits, but item {position} is of type {type(model).__name__}."
            )
    if names is None:
        names = [f"({position + 1})" for position in range(len(models))]
    headings = [names] if isinstance(names, str) else [str(name) for name in names]
    if len(headings) != len(models):
        raise InputError(
            f"names has {wording.counted(len(headings), 'heading')} for "
            f"{wording.counted(len(models), 'fit')}. Give one for each."
        )
    return headings, models


def _flat_names(models: list[Estimate], wanted: Iterable[str]) -> list[str]:
    """The flat names that some names stand for in any of the models."""
    flat: list[str] = []
    for name in wanted:
        matches: list[str] = []
        for model in models:
            with suppress(InputError):
                matches += [model.names[i] for i in model.locate(name).flat]
        if not matches:
            known = dict.fromkeys(name for model in models for name in model.names)
            raise InputError(f"No fit has a parameter {name!r}. The names are {listing(known)}.")
        flat += matches
    return list(dict.fromkeys(flat))


def _column(
    model: Estimate, ratios: "pd.DataFrame | None", shown: list[str], digits: int | None, lines: int
) -> list[str]:
    """For each name, the estimate above its error, and on any third line the adjusted error."""

    def rounded(number: float, usual: str | None = None) -> str:
        """A number with the user's `digits`, or else as `usual` or to three significant digits."""
        if digits is not None:
            return f"{number:z.{digits}f}"
        return wording.significant(number) if usual is None else usual

    positions = {name: position for position, name in enumerate(model.names)}
    values, errors, fixed = model.values, model.errors, model.fixed
    cells, each = [], model._each_entry()
    for name in shown:
        adjusted = ""
        if (i := positions.get(name)) is None:
            cells += ["", ""]
        elif ratios is not None and name in ratios.index:
            numbers = ratios.loc[name, ["ratio", "low", "high"]].tolist()
            value, low, high = map(rounded, numbers, wording.ratio(*numbers))
            cells += [value, "(fixed)" if fixed[i] else f"[{low or 'nan'}, {high or 'nan'}]"]
        elif fixed[i]:
            cells += [wording.exact(values[i]), "(fixed)"]
        else:
            value = rounded(values[i], wording.measured(values[i], errors[i]))
            cells += [value, f"({rounded(errors[i])})" if model.has_errors else ""]
            if model.small_sample and errors[i] > 0:
                adjusted = f"[{rounded(each.adjusted[i])}, {wording.degrees(each.df[i])} df]"
        cells += [adjusted] * (lines - 2)
    return markup.align_points(cells)


def _totals(models: list[Estimate]) -> list[Row]:
    aics = ["" if math.isnan(model.aic) else wording.total(model.aic) for model in models]
    return [
        ["n", *(f"{model.n:,}" for model in models)],
        ["loglik", *(wording.total(model.loglik) for model in models)],
        *([["AIC", *aics]] if any(aics) else []),
        ["errors", *map(wording.error_kind, models)],
    ]
