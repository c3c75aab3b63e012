"""What every plot needs: axes, and text that matplotlib leaves alone."""

from typing import TYPE_CHECKING, Any

from mle_jax.report.markup import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def get_axes(ax: "Axes | None" = None, height: float | None = None) -> "Axes":
    """The axes given, or those of a new figure that is `height` inches tall."""
    return new_axes(height=height) if ax is None else ax


def new_axes(
    rows: int = 1, columns: int = 1, width: float | None = None, height: float | None = None
) -> Any:
    """The axes of a new figure, as `pyplot.subplots` gives them. Its size is in inches."""
    try:
        from matplotlib import pyplot
    except ModuleNotFoundError as error:
        raise ImportError("Plots need matplotlib: pip install matplotlib") from error
    usual_width, usual_height = pyplot.rcParams["figure.figsize"]
    size = width or usual_width, height or usual_height
    return pyplot.subplots(rows, columns, figsize=size, layout="constrained")[1]


def literal(text: object) -> str:
    """A label that is drawn as written: never as mathtext, and never left out of a legend."""
    label = printable(str(text)).replace("$", r"\$")
    return f" {label}" if label.startswith("_") else label
