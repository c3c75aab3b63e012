"""Arrays, tables and streams, read into checked rows."""

from mle_jax.data.columns import Column
from mle_jax.data.dataset import Census, Dataset, thinned
from mle_jax.data.groups import Groups, split
from mle_jax.data.rounding import check_differences, check_rounding
from mle_jax.data.rows import Field, Recipe, Roles, Rows, checked_rows
from mle_jax.data.shuffled import Shuffled
from mle_jax.data.sources import Source, stream
from mle_jax.data.table import Table

__all__ = [
    "Census",
    "Column",
    "Dataset",
    "Field",
    "Groups",
    "Recipe",
    "Roles",
    "Rows",
    "Shuffled",
    "Source",
    "Table",
    "check_differences",
    "check_rounding",
    "checked_rows",
    "split",
    "stream",
    "thinned",
]
