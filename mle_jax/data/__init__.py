"""Arrays, tables and streams, read into checked rows."""

from typing import TYPE_CHECKING

from mle_jax.lazy import export_lazily

if TYPE_CHECKING:
    from mle_jax.data.columns import LARGEST_EXACT, Column, as_parts, from_parts, integer_type
    from mle_jax.data.data import Counts, Data, thinned
    from mle_jax.data.designs import Factor, SparseDesign
    from mle_jax.data.groups import Groups, grouped_by, split
    from mle_jax.data.labels import check_spellings
    from mle_jax.data.readers.device import DeviceColumn, is_accelerator
    from mle_jax.data.readers.parquet import Parquet
    from mle_jax.data.readers.series import as_series, is_pandas, read_for_pandas
    from mle_jax.data.readers.sources import Source, stream
    from mle_jax.data.readers.table import InputTable, check_same_order
    from mle_jax.data.rounding import check_differences, check_rounding
    from mle_jax.data.rows import (
        WEIGHTS,
        Field,
        Roles,
        Rows,
        Schema,
        checked_rows,
        describe_gaps,
        kept_rows,
        name_rows,
        ones,
    )
    from mle_jax.data.sampling import Sampling, combinations, lies_within
    from mle_jax.data.shuffled import Shuffled
    from mle_jax.data.stack import Stack
    from mle_jax.data.totals import check_total, is_positive_total, no_total
    from mle_jax.data.units import Units, padded_lengths, unit_numbers

__all__ = [
    "LARGEST_EXACT",
    "WEIGHTS",
    "Column",
    "Counts",
    "Data",
    "DeviceColumn",
    "Factor",
    "Field",
    "Groups",
    "InputTable",
    "Parquet",
    "Roles",
    "Rows",
    "Sampling",
    "Schema",
    "Shuffled",
    "Source",
    "SparseDesign",
    "Stack",
    "Units",
    "as_parts",
    "as_series",
    "check_differences",
    "check_rounding",
    "check_same_order",
    "check_spellings",
    "check_total",
    "checked_rows",
    "combinations",
    "describe_gaps",
    "from_parts",
    "grouped_by",
    "integer_type",
    "is_accelerator",
    "is_pandas",
    "is_positive_total",
    "kept_rows",
    "lies_within",
    "name_rows",
    "no_total",
    "ones",
    "padded_lengths",
    "read_for_pandas",
    "split",
    "stream",
    "thinned",
    "unit_numbers",
]

export_lazily(__name__)
