"""The examples in the README and the manual, and what the pages show of them.

A `text` block right after an example shows what it prints, and a picture right after either shows
the figure that it draws. This command writes both afresh from the pages' own code:

    python -m tests.pages README.md docs/tutorial.md
"""

import io
import re
import sys
from contextlib import chdir, redirect_stdout
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib.pyplot as plt

EXAMPLE = re.compile(
    r"^```python\n(?P<code>.*?)^```\n"
    r"(?:\n*```text\n(?P<output>.*?)^```$\n?)?"
    r"(?:\n*!\[[^\]]*\]\((?P<picture>[^)]+)\))?",
    re.MULTILINE | re.DOTALL,
)
_DECIMAL = r"-?\d+\.\d+(?:e[-+]?\d+)?"
_TOKEN = re.compile(rf"{_DECIMAL}|\w+|\S")
# These can differ between machines: the width of a table's rule, a count of passes, and the value
# at which the search left a parameter that has no maximum.
_VARIABLE = re.compile(
    rf"^-{{3,}}$|\d[\d,]*(?= pass(?:es)?\b)|{_DECIMAL}(?= +nan +no_maximum$)", re.MULTILINE
)
_STYLE = {"figure.figsize": (6.4, 2.8), "savefig.dpi": 100}


def run(example, namespace):
    """Run an example after those before it, with no figure open, and return what it prints."""
    plt.switch_backend("agg")
    plt.close("all")
    with redirect_stdout(io.StringIO()) as printed:
        exec(compile(example["code"], "<example>", "exec"), namespace)
    return printed.getvalue()


def agrees(shown, printed):
    """Whether two outputs are the same, apart from spacing, last decimals and `_VARIABLE`."""
    first, second = (_TOKEN.findall(_VARIABLE.sub("", text)) for text in (shown, printed))
    return len(first) == len(second) and all(map(_tokens_agree, first, second))


def _tokens_agree(shown, printed):
    if not (re.fullmatch(_DECIMAL, shown) and re.fullmatch(_DECIMAL, printed)):
        return shown == printed
    first, second = Decimal(shown), Decimal(printed)
    # Python drops trailing zeros, so the longer number shows which place is the last.
    last_place = min(first.as_tuple().exponent, second.as_tuple().exponent)
    return abs(first - second) <= Decimal(10) ** last_place


def refresh(page):
    """Rewrite the outputs and redraw the pictures of a page."""
    namespace = {"__name__": "__main__"}

    def refreshed(example):
        printed = run(example, namespace)
        if example["picture"]:
            plt.savefig(page.parent / example["picture"], metadata={"Software": None})
        if example["output"] is None:
            return example[0]
        start, end = (place - example.start() for place in example.span("output"))
        lines = "".join(f"{line.rstrip()}\n" for line in printed.splitlines())
        return example[0][:start] + lines + example[0][end:]

    with TemporaryDirectory() as folder, chdir(folder), plt.rc_context(_STYLE):
        page.write_text(EXAMPLE.sub(refreshed, page.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        refresh(Path(name).resolve())
