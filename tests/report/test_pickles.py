"""Released pickles open as they were, and new ones name nothing that could move."""

import copy
import json
import pickle
import pickletools
import re
import uuid
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mle_jax as mle
from mle_jax import released
from tests.report.released_objects import FRAME, MAKERS, X, normal, seen, start

STORED = Path(__file__).parent / "stored"
PICKLES = {v: pickle.loads((STORED / f"objects{v}.pickle").read_bytes()) for v in (1, 2)}
SEEN = {v: json.loads((STORED / f"objects{v}.json").read_text()) for v in (1, 2)}
# These print the same numbers as they did, but with more columns or in other words.
REWORDED = {(1, "bound"), (2, "absorbed"), (2, "random"), (2, "fits with clusters")}
IN_SAVED_FORMAT = [
    name for name in MAKERS if re.search("^fit|(joint|validated) fit|formula|design", name)
] + ["absorbed", "random", "derived"]


def repickled(value):
    return pickle.loads(pickle.dumps(value))


@cache
def made(name):
    with warnings.catch_warnings(action="ignore", category=mle.FitWarning):
        return MAKERS[name]()


def assert_looks_like(value, expected, is_reworded=False):
    with warnings.catch_warnings(action="ignore", category=mle.FitWarning):
        shown = seen(value)
    for key, old in expected.items():
        if not isinstance(old, str):
            assert_allclose(np.asarray(shown[key], float), old, rtol=1e-7, err_msg=key)
        elif is_reworded:
            numbers = iter(re.findall(r"-?[\d.,]*\d", shown[key]))
            assert all(number in numbers for number in re.findall(r"-?[\d.,]*\d", old)), key
        else:
            assert shown[key] == old


@pytest.mark.parametrize(("version", "name"), [(v, name) for v in PICKLES for name in PICKLES[v]])
def test_a_released_pickle_shows_what_it_showed_in_its_release(version, name):
    value = pickle.loads(PICKLES[version][name])
    for each in (value, repickled(value)) if name in IN_SAVED_FORMAT else (value,):
        assert_looks_like(each, SEEN[version][name], (version, name) in REWORDED)


def test_format_2_has_a_pickle_of_every_kind():
    assert PICKLES[2].keys() == MAKERS.keys()


def names_in(stored):
    """The modules and names that a pickle looks up, and those of the pickles inside it."""
    for opcode, argument, _ in pickletools.genops(stored):
        if opcode.name == "GLOBAL":
            yield argument
        elif isinstance(argument, bytes) and argument.startswith(b"\x80\x04"):
            yield from (text.decode() for text in re.findall(rb"mle_jax[\w.]*", argument))


@pytest.mark.parametrize("name", IN_SAVED_FORMAT)
def test_a_new_pickle_names_one_function_and_keeps_everything(name):
    stored = pickle.dumps(made(name), protocol=3)
    assert {each for each in names_in(stored) if "mle_jax" in each} == {"mle_jax.released unpickle"}
    assert_looks_like(pickle.loads(stored), seen(made(name)))
    assert type(pickle.loads(stored)) is type(made(name))


def test_a_pickle_of_a_fit_has_the_keys_of_its_file(tmp_path):
    made("formula").save(tmp_path / "fit.json")
    keys = json.loads((tmp_path / "fit.json").read_text()).keys() - {"format", "version"}
    assert made("formula").__reduce__()[1][2].keys() == keys | {"scopes", "functions"}


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("derived", "value factor wald"),
        ("design", "x y levels missing matrix scopes"),
        (
            "fits",
            "names estimates errors loglik n converged keys key_names dropped n_clusters factors "
            "healthy records problems maxima adjustments",
        ),
    ],
)
def test_other_pickles_keep_their_keys(name, keys):
    assert made(name).__reduce__()[1][2].keys() >= set(keys.split())


def test_a_pickle_keeps_labels_that_a_file_cannot():
    labels = [uuid.UUID(int=k) for k in range(6)]
    frame = FRAME.assign(g=np.tile(labels, 20))
    design = mle.design("0 + C(g)", frame)
    assert_array_equal(repickled(design).matrix(frame[:6]), np.eye(6))
    assert repickled(made("random")).random[0].levels == tuple(FRAME.day[:6])


def test_a_pickle_is_little_larger_than_its_arrays():
    fit = mle.fit(lambda p, x: -((p - x) ** 2).sum() / 2, np.eye(100), np.zeros(100))
    assert len(pickle.dumps(fit)) < 1.2 * fit.cov.nbytes


def test_a_pickle_of_a_later_format_asks_for_an_upgrade(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(released, "FORMAT", released.FORMAT + 1)
        stored = pickle.dumps(mle.fit(normal, X, start()))
    with pytest.raises(mle.InputError, match="Upgrade mle_jax"):
        pickle.loads(stored)


def test_a_deep_copy_of_a_design_has_arrays_of_its_own():
    assert not np.shares_memory(copy.deepcopy(made("design")).x, made("design").x)
