"""What every plot needs: axes, and text that matplotlib leaves alone."""

from typing import TYPE_CHECKING

from mle_jax.report.markup import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def get_axes(ax: "Axes | None" = None, height: float | None = None) -> "Axes":
    """The axes given, or those of a new figure that is `height` inches tall."""
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ModuleNotFoundError as error:
        raise ImportError("Plots need matplotlib: pip install matplotlib") from error
    width, usual_height = pyplot.rcParams["figure.figsize"]
    return pyplot.subplots(figsize=(width, height or usual_height), layout="constrained")[1]


def literal(text: object) -> str:
    """A label that is drawn as written: never as mathtext, and never left out of a legend."""
    label = printable(str(text)).replace("$", r"\$")
    return f" {label}" if label.startswith("_") else label
