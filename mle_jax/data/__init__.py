"""Arrays, tables and streams, read into checked rows."""

from typing import TYPE_CHECKING

from mle_jax.lazy import export_lazily

if TYPE_CHECKING:
    from mle_jax.data.columns import LARGEST_EXACT, Column, as_parts, from_parts, integer_type
    from mle_jax.data.data import Counts, Data, thinned
    from mle_jax.data.designs import Factor, SparseDesign
    from mle_jax.data.formula_rows import FormulaRows
    from mle_jax.data.groups import Groups, grouped_by, split
    from mle_jax.data.labels import check_spellings
    from mle_jax.data.readers.device import DeviceColumn, is_accelerator
    from mle_jax.data.readers.frames import Frame, absent, is_number, plain
    from mle_jax.data.readers.parquet import Parquet
    from mle_jax.data.readers.series import Index, Series
    from mle_jax.data.readers.sources import Source, Stream, stream
    from mle_jax.data.readers.table import InputTable, one_row
    from mle_jax.data.refusals import name_rows
    from mle_jax.data.rounding import check_rounding
    from mle_jax.data.rows import Field, Roles, Rows, Schema, checked_rows, drops_missing, ones
    from mle_jax.data.sampling import Sampling, combinations, lies_within
    from mle_jax.data.shuffled import Shuffled
    from mle_jax.data.stack import Stack
    from mle_jax.data.units import Units, padded_lengths, unit_numbers
    from mle_jax.data.weights import WEIGHTS, check_total, is_positive_total, no_total

export_lazily(__name__)
