"""Arrays, tables and streams, read into checked rows."""

from mle_jax.data.columns import Column
from mle_jax.data.data import Counts, Data, thinned
from mle_jax.data.groups import Groups, split
from mle_jax.data.rounding import check_differences, check_rounding
from mle_jax.data.rows import Field, Roles, Rows, Schema, checked_rows
from mle_jax.data.shuffled import Shuffled
from mle_jax.data.sources import Source, stream
from mle_jax.data.table import InputTable

__all__ = [
    "Column",
    "Counts",
    "Data",
    "Field",
    "Groups",
    "InputTable",
    "Roles",
    "Rows",
    "Schema",
    "Shuffled",
    "Source",
    "check_differences",
    "check_rounding",
    "checked_rows",
    "split",
    "stream",
    "thinned",
]
