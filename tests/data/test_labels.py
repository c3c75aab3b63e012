import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mle_jax as mle
from mle_jax.data import Source, check_spellings, split

RNG = np.random.default_rng(0)
CODES = np.arange(120) % 40
NAMES = np.array(["aB3", "Ab3", *(f"firm {k}" for k in range(38))], object)
TABLE = pd.DataFrame({"x": RNG.normal(size=120), "y": RNG.normal(size=120), "other": CODES // 2})
TABLE = TABLE.assign(case=1.0 * (np.arange(120) < 40), row=np.arange(120))
MESSAGE = r"is 'Ab3' in row 1 \(see also rows 41 and 81\)\. Elsewhere it is 'aB3'.*Categorical"


def mean(p, row):
    return -0.5 * (row["y"] - p) ** 2


def of_group(p, rows, mask):
    return jnp.sum(mean(p, rows), where=mask)


def linear(formula="y ~ x", **options):
    return lambda frame: mle.models.linear(formula, frame, **options)


def fit(density=mean, **options):
    return lambda frame: mle.fit(density, frame, 0.0, **options)


ROLES = {
    "absorb": linear(absorb="g"),
    "random": linear("y ~ x + (1 | g)"),
    "nested": linear("y ~ x + (1 | other/g)"),
    "clusters": linear(clusters="g"),
    "second clusters": linear(clusters=["row", "g"]),
    "strata": linear(strata="g"),
    "sets": lambda frame: mle.models.conditional_logit("case ~ x", frame, by="g"),
    "effects by": lambda frame: linear()(frame).marginal_effects(by="g"),
    "fit": fit(clusters="g"),
    "array": lambda frame: fit(clusters=frame["g"].array)(frame),
    "grouped": fit(mle.grouped(of_group, by=["other", "g"])),
    "sequential": fit(mle.sequential(lambda p, s, row: (s, mean(p, row)), lambda p: 0.0, by="g")),
    "mixed": fit(mle.mixed(lambda p, u, row: mean(p + u["g"], row), {"g": ()})),
    "fit_many": lambda frame: mle.fit_many(mean, frame, 0.0, by="g"),
    "fit_many clusters": lambda frame: mle.fit_many(mean, frame, 0.0, by="case", clusters="g"),
}


@pytest.mark.parametrize("role", ROLES)
def test_misspelt_labels_are_refused_in_every_role(role):
    with pytest.raises(mle.InputError, match=MESSAGE):
        ROLES[role](TABLE.assign(g=NAMES[CODES]))


@pytest.mark.filterwarnings("ignore::mle_jax.FitWarning")
@pytest.mark.parametrize("role", ["absorb", "random", "clusters", "sets", "array", "grouped"])
def test_declared_labels_stay_apart(role):
    declared, coded = (
        ROLES[role](TABLE.assign(g=g)) for g in (pd.Categorical(NAMES[CODES]), CODES)
    )
    np.testing.assert_allclose(declared.values, coded.values, atol=1e-6)
    np.testing.assert_allclose(declared.errors, coded.errors, rtol=1e-4)


@pytest.mark.parametrize(
    ("labels", "is_declared"),
    [
        (NAMES[CODES].astype(str), False),
        (NAMES[CODES].tolist(), False),
        (pd.array(NAMES[CODES], "string"), False),
        (pd.arrays.SparseArray(NAMES[CODES], fill_value="aB3"), False),
        (pl.Series(NAMES[CODES].tolist()), False),
        (pa.array(NAMES[CODES]), False),
        (pd.Categorical(NAMES[CODES]), True),
        (pl.Series(NAMES[CODES].tolist(), dtype=pl.Categorical), True),
        (pa.array(NAMES[CODES]).dictionary_encode(), True),
    ],
)
def test_only_a_categorical_type_declares_labels(labels, is_declared):
    if is_declared:
        assert len(split({"y": CODES}, {"clusters": labels}, labels)[1].keys) == 40
    else:
        with pytest.raises(mle.InputError, match=MESSAGE):
            split({"y": CODES}, {}, labels)


def test_the_chunks_of_a_stream_are_checked_against_each_other(tmp_path):
    frame = TABLE.assign(g=NAMES[CODES])
    with pytest.raises(mle.InputError, match=r"g is 'Ab3' in row 1\. Elsewhere it is 'aB3'"):
        fit(clusters="g")(mle.stream(lambda: [frame[:1], frame[1:40]]))
    pq.write_table(pa.table(frame.astype({"g": "category"})), path := tmp_path / "rows.parquet")
    assert sum(map(len, Source(mle.stream(path), {"clusters": "g"}).tables())) == 120


@pytest.mark.parametrize(
    ("first", "second", "are_alike"),
    [
        ("Firm a", " FIRM\t A ", True),
        ("Inc", "Inc.", True),
        ("caf\u00e9", "cafe\u0301", True),
        ("Stra\u00dfe", "STRASSE", True),
        (b"north", b"north ", True),
        (7, "7", False),
        ("a\0b", "A\0b", True),
        ("a\0b", "a", False),
        ("a b", "ab", False),
        ("1.5", "15", False),
        ("e", "\u0301", False),
    ],
)
def test_which_spellings_are_alike(first, second, are_alike):
    labels = np.array([first, second, "other"], object)
    if are_alike:
        with pytest.raises(mle.InputError, match=r"row 1\. Elsewhere"):
            check_spellings("g", labels, np.arange(3))
    else:
        check_spellings("g", labels, np.arange(3))
