"""An edited file runs no code, does bounded work, and is refused if it contradicts itself."""

import builtins
import json
import pickle
import random
import tracemalloc
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mle_jax as mle
from mle_jax import models
from tests.models.edits import at, edited, is_beyond_structure, outcome
from tests.models.families import FRAME, fitted

NEW = FRAME[:60:2]
FITS = {
    "transforms": lambda: models.linear(
        "y ~ bs(dose, df=4) + cr(x, df=3) + poly(entry, 2) + C(site, Sum):center(g)", FRAME
    ),
    "absorbed": lambda: models.linear("y ~ x + site", FRAME, absorb="grade", offset="dose"),
    "random": lambda: models.linear("I(y + g % 5 + g % 3 * x) ~ x + (1 + x | g)", FRAME[:300]),
}
VARIABLES = "matrices", "x", "variables"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("edited") / "fit.json"


@pytest.fixture(scope="module")
def saved(path):
    """By name, the text of a file without its digest, which is how an attacker can leave it."""

    @cache
    def text(name):
        (FITS[name]() if name in FITS else fitted(name)).save(path)
        document = json.loads(path.read_text())
        del document["recipe"]["digest"]
        return json.dumps(document)

    return text


@pytest.fixture
def with_code(saved, path):
    """Load a linear fit with other code wherever it had np.log(dose)."""

    def load(code, functions=None, **stored):
        document = json.loads(saved("linear").replace("np.log(dose)", json.dumps(code)[1:-1]))
        at(document["recipe"], VARIABLES)[-1].update(stored)
        path.write_text(json.dumps(document))
        return mle.load(path, functions)

    return load


@pytest.mark.parametrize(
    "code",
    [
        "I(dose + len(open(PATH, 'w').name))",
        "I(dose.to_csv(PATH))",
        "I(dose.values.tofile(PATH))",
        "np.save(PATH, dose)",
        "I(dose.__class__.to_csv(dose, PATH))",
        "I((lambda d: d.to_csv(PATH))(dose))",
        'I(f"{dose.to_csv(PATH)}")',
        "I([d.to_csv(PATH) for d in [dose]])",
        "I([np.log][0](dose))",
        "I(I(np.log)(dose))",
        "I(dose + np.log.values)",
        "I(dose + np.where(True, np, 0))",
        "I(dose.clip([np.log]))",
        "I(dose.clip(0, 1, inplace=True))",
        "np.log(dose, out=dose.values)",
        "np.log(dose, dose.values)",
        "np.log(*[dose])",
        "np.log(dose, **{'out': dose})",
        "I(dose + str(dose.values, 'idna'))",
        "I(dose.astype('U100000000'))",
        "I(dose.astype('datetime64[ns, dateutil/UTC]'))",
        "np.array(dose, [('a', 'f8', 100000000)])",
    ],
)
def test_code_that_is_not_listed_is_not_run(code, with_code, path):
    fit = with_code(code.replace("PATH", repr(str(path.with_name("written.npy")))))
    for each in (fit, pickle.loads(pickle.dumps(fit))):
        with pytest.raises(mle.InputError, match="fixed list of operators"):
            each.predict(NEW)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("key", ["from_numpy", "constants"])
def test_a_dotted_name_in_the_file_reaches_no_attribute(key, with_code, path):
    get = "dose.mean.__func__.__builtins__.get"
    code = f"np.log(dose + 0 * bool({get}('open')({str(path.with_name('written'))!r}, 'w')))"
    with pytest.raises(mle.InputError, match="is damaged"):
        with_code(code, **{key: {get: "abs"}})
    assert list(path.parent.iterdir()) == [path]


def test_text_does_not_reach_pandas_as_a_dtype(with_code):
    with pytest.raises(mle.InputError, match="Text can only"):
        with_code("I((dose > 3) / 'datetime64[ns, dateutil/UTC]')").predict(NEW)


def test_python_evaluates_no_text_of_a_file(saved, path, monkeypatch):
    path.write_text(saved("transforms"))
    expected = mle.load(path).predict(NEW)
    with monkeypatch.context() as patch:
        for name in ("eval", "exec"):
            patch.setattr(builtins, name, None)
        found = mle.load(path).predict(NEW)
    assert_allclose(found, expected)


@pytest.mark.parametrize(
    ("code", "function"),
    [
        ("I(-dose // 2 % 3 + 2 ** -1)", lambda d: -d // 2 % 3 + 0.5),
        ("I(~(dose > 3) & (1 < 2 <= 2) | (dose == 0))", lambda d: d <= 3),
        ("np.where(dose.between(2, 4), np.pi, round(dose, 0))", None),
        ("np.interp(dose, fp=(0, 8), xp=[1, 9])", lambda d: d - 1),
        ("I(dose.astype('int64').astype(str).str.startswith('2'))", lambda d: d // 1 == 2),
        ("I(dose.astype(int).values.astype('datetime64[D]') > np.array('1970-01-04', 'M8'))", None),
        ("np.sinc(Q('dose'))", np.sinc),
    ],
)
def test_listed_code_has_its_usual_value(code, function, with_code):
    function = function or (lambda d: eval(code, {"np": np, "I": np.asarray, "dose": d}))
    fit = with_code(code, {"np.sinc": np.sinc})
    change = fit.predict(NEW) - fitted("linear").predict(NEW)
    slope = fit.values[fit.locate(f"coef[{code}]")]
    assert_allclose(change, slope * (function(NEW.dose) - np.log(NEW.dose)))


@pytest.mark.parametrize(
    "code",
    [
        "I(dose + 9 ** 9 ** 9)",
        "I(dose + np.power(10 ** 30, 10 ** 9))",
        "I(dose + np.power(10 ** 30, [10 ** 9]))",
        "I(dose + np.array([10 ** 30]) ** 10 ** 9)",
        "I(dose.astype(int).astype(object) ** 10 ** 9)",
        "I(dose + round(5, -10 ** 9))",
        "I(dose == 'a' * 10 ** 9)",
        "I(dose.astype(str) * 10 ** 9)",
        "I(dose.isin([0] * 10 ** 9))",
        "I(dose.isin(np.array([[[0] * 100] * 1000] * 1000)))",
        "I(dose == '%1000000000d' % 1)",
        "I(dose + np.hypot([[0]] * 10 ** 4, [0] * 10 ** 4))",
        "I(dose + (np.array([[0]] * 10 ** 4) > np.array([0] * 10 ** 4)))",
        "I(dose + np.array([0] * 10 ** 4).clip([[0]] * 10 ** 4))",
        "I(dose + np.array(['a' * 10 ** 5] + ['b'] * 10 ** 4))",
        "bs(dose, df=10 ** 7)",
        "poly(dose, 10 ** 7, raw=True)",
        pytest.param("I(" + "-" * 5000 + "dose)", id="signs"),
        pytest.param("I(" * 5000 + "dose" + ")" * 5000, id="brackets"),
        "I([[dose], 1])",
        "np.where(dose > 3, {1: 2}, 0)",
    ],
)
def test_the_work_is_bounded(code, with_code):
    state = {
        "dict": [["poly(dose, __compute__('power', 10, 7), raw=True)", {"dict": [["origin", 0]]}]]
    }
    with_code("I(dose)")  # The fit and the imports are not part of the work.
    tracemalloc.start()
    try:
        with pytest.raises(mle.InputError):
            with_code(code, state=state).predict(NEW)
        assert tracemalloc.get_traced_memory()[1] < 30_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("name", "place", "value"),
    [
        ("linear", ["family"], "lognormal"),
        ("linear", ["missing"], "keep"),
        ("linear", ["keywords"], {"offset": 1}),
        ("linear", ["weights"], {"offset": "x"}),
        ("linear", ["matrices", "x", "terms", 0, 0], ["2", "literal"]),
        ("linear", ["matrices", "x", "terms", 0, 0], ["1", "python"]),
        ("linear", ["matrices", "x", "names", 1], "dose"),
        ("linear", [*VARIABLES, 0, "is_bare"], 3),
        ("linear", [*VARIABLES, 0, "width"], 10**7),
        ("linear", [*VARIABLES, 1, "levels"], ["b", "a", "c"]),
        ("linear", [*VARIABLES, 1, "levels"], None),
        ("linear", [*VARIABLES, 2, "columns"], ["x"]),
        ("linear", [*VARIABLES, 2, "spans_intercept"], True),
        ("poisson", ["family"], "negative_binomial"),
        ("poisson", ["keywords"], {}),
        ("poisson", ["keywords", "exposure"], "x"),
        ("binomial", ["family"], "logistic"),
        ("binomial", ["keywords", "trials"], 8),
        ("multinomial", ["response", "levels"], [0, 2, 1]),
        ("ordinal", ["response", "levels"], [2, 1, 0]),
        ("transforms", [*VARIABLES, 0, "state"], {"dict": []}),
        ("transforms", [*VARIABLES, 0, "state", "dict", 0, 1, "dict", 2, 1], [1, 9]),
        ("transforms", [*VARIABLES, 1, "state", "dict", 0, 1, "dict", 3, 1], True),
        ("transforms", [*VARIABLES, 2, "state", "dict", 0, 1, "dict", 1, 1], None),
        ("transforms", [*VARIABLES, 4, "state", "dict", 0, 1, "dict", 2, 1], None),
        ("absorbed", ["absorbed"], []),
        ("absorbed", ["absorbed", 0, "name"], "choice"),
        ("absorbed", ["absorbed", 0, "labels"], [0, 1, 1]),
        ("absorbed", ["absorbed", 0, "values"], {"array": [[0.0]]}),
        ("random", ["random"], None),
        ("random", ["random", "factors", 0, "by"], ["grade"]),
        ("random", ["random", "factors", 0, "labels"], list(range(60))[::-1]),
        ("random", ["random", "factors", 0, "blocks", 0, 1], ["x", None, 0]),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_damaged_recipe_is_refused_at_loading(name, place, value, saved, path):
    document = json.loads(saved(name))
    at(document["recipe"], place[:-1])[place[-1]] = value
    assert outcome(document, path, NEW) == "refused"


@pytest.mark.parametrize("name", [*FITS, "zero_inflated", "multinomial", "weibull"])
def test_random_edits_are_refused_or_change_only_values(name, saved, path):
    path.write_text(saved(name))
    document, expected, rng = json.loads(saved(name)), mle.load(path).predict(NEW), random.Random(0)
    for _ in range(80):
        recipe, place, kind = edited(document["recipe"], rng)
        if outcome(document | {"recipe": recipe}, path, NEW, expected) not in ("refused", "same"):
            assert is_beyond_structure(document["recipe"], recipe, place), (place, kind)


def test_the_digest_shows_an_edit_that_structure_cannot(path):
    fitted("linear").save(path)
    document, expected = json.loads(path.read_text()), fitted("linear").predict(NEW)
    reordered = json.loads(json.dumps(document, sort_keys=True))
    assert outcome(reordered, path, NEW, expected) == "same"
    at(document["recipe"], VARIABLES)[1]["levels"][0] = "reference"
    assert outcome(document, path, NEW) == "refused"


def test_the_users_own_labels_are_no_damage(path):
    frame = FRAME.assign(site=pd.Categorical(FRAME.site, ["c", "a", "b"]))
    labels = {"coef": [*list("uvwxyz"), "dose"]}
    fit = models.linear("y ~ x * site + np.log(dose)", frame, labels=labels)
    fit.save(path)
    assert_allclose(mle.load(path).predict(NEW), fitted("linear").predict(NEW))
