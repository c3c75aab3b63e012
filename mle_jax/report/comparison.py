"""Several fits side by side."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from mle_jax.report import markup, wording
from mle_jax.report.markup import Grid, Row
from mle_jax.results import Estimate, InputError, listing

_MOST_PARAMETERS = 200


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
        """Aligned columns for a terminal."""
        return "\n".join([*markup.text_grid(self.grid), "", *map(markup.printable, self.notes)])

    def to_markdown(self) -> str:
        """A pipe table in GitHub's dialect."""
        rows = "\n".join(markup.markdown_grid(self.grid))
        return "\n\n".join([rows, *map(markup.escape_markdown, self.notes)])

    def to_html(self) -> str:
        """A fragment that takes its colours from the page."""
        notes = map(markup.html_paragraph, self.notes)
        return markup.html_block([markup.html_grid(self.grid), *notes])

    def to_latex(self) -> str:
        """A `tabular` that needs no package. Names outside ASCII pass through as they are."""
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

    Returns:
        A `Table`, with `to_text`, `to_markdown`, `to_html` and `to_latex`.
    """
    headings, models = _headed(fits, names)
    notes = ["Standard errors are in parentheses."]
    if parameters is None:
        shown = list(dict.fromkeys(name for model in models for name in model.names))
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

    stubs = [stub for name in shown for stub in (name, "")]
    body = list(zip(stubs, *(_column(model, shown) for model in models), strict=True))
    return Table([[["", *headings]], body, _totals(models)], tuple(notes))


def _headed(
    fits: Estimate | Iterable[Estimate] | Mapping[str, Estimate], names: Iterable[str] | None
) -> tuple[list[str], list[Estimate]]:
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
    flat: list[str] = []
    for name in wanted:
        found: list[str] = []
        for model in models:
            with suppress(InputError):
                found += [model.names[i] for i in model.locate(name).flat]
        if not found:
            known = dict.fromkeys(name for model in models for name in model.names)
            raise InputError(f"No fit has a parameter {name!r}. The names are {listing(known)}.")
        flat += found
    return list(dict.fromkeys(flat))


def _column(model: Estimate, shown: list[str]) -> list[str]:
    """Two cells for each name: the estimate above its error."""
    positions = {name: position for position, name in enumerate(model.names)}
    values, errors, fixed = model.values, model.errors, model.fixed
    cells = []
    for name in shown:
        if (i := positions.get(name)) is None:
            cells += ["", ""]
        elif fixed[i]:
            cells += [wording.exact(values[i]), "(fixed)"]
        else:
            error = f"({wording.significant(errors[i])})" if model.has_errors else ""
            cells += [wording.measured(values[i], errors[i]), error]
    return markup.align_points(cells)


def _totals(models: list[Estimate]) -> list[Row]:
    aics = ["" if math.isnan(model.aic) else wording.total(model.aic) for model in models]
    return [
        ["n", *(f"{model.n:,}" for model in models)],
        ["loglik", *(wording.total(model.loglik) for model in models)],
        *([["AIC", *aics]] if any(aics) else []),
        ["errors", *map(wording.error_kind, models)],
    ]
