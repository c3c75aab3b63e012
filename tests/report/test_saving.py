import collections
import dataclasses
import datetime
import json
import os
import pickle
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mle_jax.report import load, save, summary_text
from mle_jax.report.storage.estimates import ESTIMATE
from mle_jax.results import Estimate, InputError

FORMAT_1 = Path(__file__).parent / "stored" / "format1.json"

Pair = collections.namedtuple("Pair", "z a")


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Layer:
    weight: object
    bias: object


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.json"


def through_json(estimate):
    return Estimate(**ESTIMATE.read(json.loads(json.dumps(ESTIMATE.write(estimate)))))


def assert_same(loaded, original):
    found, expected = (dataclasses.asdict(e) for e in (Estimate(**loaded), original))
    np.testing.assert_equal(found | {"template": None}, expected | {"template": None})
    assert repr(Estimate(**loaded).params) == repr(original.params)


@pytest.mark.parametrize("name", ["healthy", "failed"])
def test_every_field_comes_back_from_strict_json(name, request, path):
    original = request.getfixturevalue(name)
    save(original, str(path))
    json.loads(path.read_text(), parse_constant=pytest.fail)
    assert_same(load(path), original)
    assert load(path).keys() == {field.name for field in dataclasses.fields(Estimate)}


def test_format_1_stays_readable(failed, stored):
    assert_same(load(FORMAT_1), failed)
    assert summary_text(Estimate(**load(FORMAT_1))) == stored("failed.txt")


def test_a_pickle_of_format_1_stays_readable():
    fit = pickle.loads(FORMAT_1.with_suffix(".pickle").read_bytes())
    y = np.array([1, 3, 2, 5, 4, 7])
    slope, level = np.polyfit(np.arange(6), y, 1)
    sigma = np.std(y - slope * np.arange(6))
    np.testing.assert_allclose(fit.values, [level, slope, sigma])
    reach = 1.959964 * sigma / np.sqrt(17.5)
    np.testing.assert_allclose(fit.confint("coef[x]"), [slope - reach, slope + reach], 1e-6)
    assert "Linear regression: y ~ x" in str(pickle.loads(pickle.dumps(fit)))


def test_no_covariance_numpy_scalars_and_any_text(make, path):
    original = make({"größe\n\ud800": 1.0}, n=np.int64(5), converged=np.True_, history=np.zeros(0))
    save(original, path)
    assert_same(load(path), original)


@given(st.lists(st.floats(allow_nan=False)))
def test_floats_are_exact(make, values):
    history = np.array([*values, -0.0, 5e-324, 0.1 + 0.2, np.inf, np.nan])
    assert through_json(make(1.0, history=history)).history.tobytes() == history.tobytes()


keys = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=3),
    lambda key: st.tuples(key, key),
    max_leaves=2,
)
nodes = st.recursive(
    st.sampled_from([None, 1.5, np.arange(2.0), np.eye(2), np.zeros((0, 3))]),
    lambda node: st.lists(node) | st.tuples(node, node) | st.dictionaries(keys, node),
    max_leaves=6,
)


@given(nodes)
def test_trees_keep_their_structure_and_order(make, tree):
    original = make([tree, 1.0])
    assert repr(through_json(original).params) == repr(original.params)


@pytest.mark.parametrize(
    ("tree", "expected"),
    [
        (2.5, 2.5),
        ({"z": 1.0, 3: (2.0, None), (1, "a"): [], 0.5: {}, None: 3.0},) * 2,
        (Pair(1.0, Layer(2.0, None)), {"z": 1.0, "a": {"weight": 2.0, "bias": None}}),
        (collections.OrderedDict(z=1.0, a=2.0), {"z": 1.0, "a": 2.0}),
        ({np.int64(3): 1.0, datetime.date(2020, 1, 2): 2.0}, {3: 1.0, "2020-01-02": 2.0}),
    ],
)
def test_other_nodes_come_back_as_dicts(tree, expected, make):
    assert repr(through_json(make(tree)).params) == repr(make(expected).params)


def test_keys_that_would_merge_are_refused(make, path):
    with pytest.raises(InputError, match="print alike"):
        save(make({datetime.date(2020, 1, 2): 1.0, "2020-01-02": 2.0}), path)


def test_a_failed_save_leaves_the_old_file_whole(healthy, failed, path, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    save(healthy, path)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        save(failed, path)
    assert_same(load(path), healthy)
    assert list(path.parent.iterdir()) == [path]


def test_permissions_and_links_behave_as_for_any_file(healthy, failed, path):
    (ordinary := path.with_name("ordinary")).write_text("")
    save(healthy, path)
    assert path.stat().st_mode == ordinary.stat().st_mode
    path.chmod(0o600)
    (link := path.with_name("latest.json")).symlink_to(path)
    save(failed, link)
    assert path.stat().st_mode & 0o777 == 0o600
    assert_same(load(path), failed)


def test_bad_places_to_save(healthy, tmp_path):
    with pytest.raises(InputError, match="no folder"):
        save(healthy, tmp_path / "absent" / "fit.json")
    with pytest.raises(InputError, match="not a regular file"):
        save(healthy, tmp_path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "cut short"),
        (FORMAT_1.read_bytes()[:-10], "cut short"),
        (b"\x80\x04\x95", "not a saved fit"),
        (b"[" * 100_000, "not a saved fit"),
        (b"[1, 2]", "not a fit"),
        (b'{"format": "other", "version": 1}', "not a fit"),
        (b'{"format": "mle_jax.fit", "version": 4}', "format 4.*Upgrade"),
        (b'{"format": "mle_jax.fit", "version": 1}', "converged is missing"),
    ],
    ids=range(8),
)
def test_other_files_are_refused(content, message, path):
    path.write_bytes(content)
    with pytest.raises(InputError, match=message):
        load(path)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("converged", "false"),
        ("n", -1),
        ("n", 2.5),
        ("loglik", None),
        ("loglik", 10**400),
        ("names", "abc"),
        ("values", [1, 2]),
        ("values", [1, 2, "3"]),
        ("values", [1, 2, True]),
        ("cov", [[1, 0, 0], [0, 1], [0, 0, 1]]),
        ("cov", [[1, 0, 0]]),
        ("cov_type", "exact"),
        ("problems", [{"kind": "boundary"}]),
        ("maxima", [{"loglik": 0, "values": [1], "count": 1}]),
        ("template", {"shape": [10**6, 10**6]}),
        ("template", {"dict": [[["a"], {"shape": [3]}]]}),
        ("df_resid", 0),
        ("bias_factors", [1, 1]),
        ("constraints", [{"name": "dose", "kind": "sphere"}]),
        ("signature", {"columns": [], "kept": [1]}),
        ("edges", [{"name": "share"}]),
        ("template", {"class": "collections.OrderedDict"}),
    ],
    ids=lambda value: str(value)[:20],
)
def test_damage_is_reported_with_its_field(field, value, path):
    path.write_text(json.dumps(json.loads(FORMAT_1.read_text()) | {field: value}))
    with pytest.raises(InputError, match=rf"damaged \({field}"):
        load(path)
