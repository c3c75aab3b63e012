"""Grids of cells as text, HTML, Markdown and LaTeX. Whatever a cell holds stays text."""

import html
import re
import unicodedata
from collections.abc import Sequence
from typing import TypeAlias

Row: TypeAlias = Sequence[str]

# A grid is groups of rows, with a rule under each. The first group is the header, and the first
# cell of a row is its name.
Grid: TypeAlias = Sequence[Sequence[Row]]

_LATEX = {character: "\\" + character for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
}

_NUMBER = r"-?[\d.]+(e[-+]\d+)?"

# Colours are inherited or translucent, so that they suit a light page and a dark one.
_CELL = "padding:0.1em 0.7em;white-space:pre;background:none"
_RULE = "border-bottom:1px solid rgba(128,128,128,0.6)"


def printable(text: str) -> str:
    """Text with line breaks and control characters spelled out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def escape_html(text: str) -> str:
    return html.escape(printable(text))


def escape_markdown(text: str) -> str:
    text = re.sub(r"[\\`*_|$~]", r"\\\g<0>", html.escape(printable(text), quote=False))
    # Some renderers take an escaped bracket for mathematics, so break links another way.
    return text.replace("](", "]&#40;")


def escape_latex(text: str) -> str:
    text = printable(text).translate(str.maketrans(_LATEX))
    # Braces break the "--" ligature, and keep a leading [ or * from the \\ of the row above.
    return re.sub(r"^(?=[\[*])|(?<=-)(?=-)", "{}", text)


def align_points(cells: Sequence[str]) -> list[str]:
    """Numbers padded to one width, with their units in line. A word starts under the units."""
    whole = [len(re.findall(r"^[(<\[]?-?(?:\d+|.?)", cell)[0]) for cell in cells]
    left = max(whole, default=0)
    shifted = [" " * (left - size) + cell for size, cell in zip(whole, cells, strict=True)]
    width = max(map(len, shifted), default=0)
    return [cell.ljust(width) for cell in shifted]


def text_grid(grid: Grid) -> list[str]:
    """Lines of text, with a rule between groups."""
    groups = [[[printable(cell) for cell in row] for row in group] for group in grid]
    rows = [row for group in groups for row in group]
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]

    def line(row: Row) -> str:
        gaps = [" " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)]
        others = [gap + cell for gap, cell in zip(gaps[1:], row[1:], strict=True)]
        return "  ".join([row[0] + gaps[0], *others]).rstrip()

    rule = "-" * (sum(widths) + 2 * (len(widths) - 1))
    return [text for group in groups for text in [*map(line, group), rule]][:-1]


def _width(text: str) -> int:
    """How many columns of a terminal the text fills."""
    if text.isascii():
        return len(text)
    spacing = [c for c in text if not unicodedata.combining(c)]
    return len(spacing) + sum(unicodedata.east_asian_width(c) in "WF" for c in spacing)


def html_grid(grid: Grid) -> str:
    def line(row: Row, tag: str) -> str:
        sides = ["left", *["right"] * (len(row) - 1)]
        cells = [
            f'<{tag} style="text-align:{side};{_CELL}">{escape_html(cell)}</{tag}>'
            for side, cell in zip(sides, row, strict=True)
        ]
        return f"<tr>{''.join(cells)}</tr>"

    lines = ['<table style="border-collapse:collapse;margin:0.6em 0;font-family:monospace">']
    for position, group in enumerate(grid):
        part, tag = ("tbody", "td") if position else ("thead", "th")
        lines += [f'<{part} style="{_RULE}">', *(line(row, tag) for row in group), f"</{part}>"]
    return "\n".join([*lines, "</table>"])


def html_paragraph(text: str, accent: str | None = None) -> str:
    """A paragraph, which an accent such as "200,0,0" sets off with a bar and a tint."""
    style = "margin:0.3em 0;max-width:50em"
    if accent:
        style += f";padding:0.3em 0.7em;border-left:4px solid rgb({accent})"
        style += f";background:rgba({accent},0.15)"
    return f'<p style="{style}">{escape_html(text)}</p>'


def html_block(parts: Sequence[str]) -> str:
    """One element, whose classes keep a notebook from reading $...$ as mathematics."""
    return "\n".join(['<div class="tex2jax_ignore mathjax_ignore">', *parts, "</div>"])


def markdown_grid(grid: Grid) -> list[str]:
    header, *rows = [
        [escape_markdown(cell.strip()) for cell in row] for group in grid for row in group
    ]
    sides = [":--", *["--:"] * (len(header) - 1)]
    return [f"| {' | '.join(row)} |" for row in [header, sides, *rows]]


def latex_grid(grid: Grid, notes: Sequence[str]) -> list[str]:
    """A `tabular` that needs no package. Numbers outside the header are set as mathematics."""
    columns = len(grid[0][0])
    lines = [rf"\begin{{tabular}}{{l{'r' * (columns - 1)}}}", r"\hline"]
    for position, group in enumerate(grid):
        typeset = _latex_number if position else escape_latex
        for name, *cells in group:
            row = [escape_latex(name), *(typeset(cell.strip()) for cell in cells)]
            lines.append(" & ".join(row) + r" \\")
        lines.append(r"\hline")
    lines += [rf"\multicolumn{{{columns}}}{{l}}{{{escape_latex(note)}}} \\" for note in notes]
    return [*lines, r"\end{tabular}"]


def _latex_number(cell: str) -> str:
    if not re.fullmatch(rf"\(?{_NUMBER}\)?|\[{_NUMBER}, {_NUMBER}\]", cell):
        return escape_latex(cell)
    return "$" + re.sub(r"e([-+]\d+)", lambda m: rf"\times10^{{{int(m[1])}}}", cell) + "$"
