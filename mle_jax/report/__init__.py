"""An estimate for people to read and keep: text, HTML, tables, plots and the saved format."""

from typing import TYPE_CHECKING

from mle_jax.lazy import export_lazily

if TYPE_CHECKING:
    from mle_jax.report.markup import html_block, html_paragraph, text_grid
    from mle_jax.report.plots.axes import get_axes, literal, new_axes
    from mle_jax.report.plots.fitted_density import plot_density
    from mle_jax.report.plots.formula_plots import Frequencies, plot_diagnostics, plot_effect
    from mle_jax.report.plots.profile_plots import plot_contour, plot_limit, plot_profile
    from mle_jax.report.plots.record_plots import (
        plot_caterpillar,
        plot_convergence,
        plot_estimates,
        plot_latent,
    )
    from mle_jax.report.ratios import ratios
    from mle_jax.report.storage.estimates import ESTIMATE, MAXIMA, PROBLEMS, SMALL_SAMPLE
    from mle_jax.report.storage.saving import load, save
    from mle_jax.report.summary import summary_html, summary_text
    from mle_jax.report.tables import Table, table
    from mle_jax.report.wording import counted, significant

export_lazily(__name__)
