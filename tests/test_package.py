import ast
import os
import pickle
import subprocess
import sys
from functools import cache
from graphlib import TopologicalSorter
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest

import mle_jax

LAYERS = (
    "lazy results parameters special data tracing runtime linalg likelihood solvers diagnostics "
    "latents quadrature inference comparison report fitting efficiency dist formula models"
)
PACKAGE = Path(mle_jax.__file__).parent
PACKAGES = [
    "mle_jax",
    *(f"mle_jax.{path.parent.name}" for path in sorted(PACKAGE.glob("*/__init__.py"))),
]

# No fit without an optimizer, a plot or a file has a use for these.
NEVER_NEEDED = {
    *("optax", "matplotlib", "tqdm", "jax.extend", "scipy.optimize", "scipy.stats"),
    *(
        "mle_jax.data.readers.parquet",
        "mle_jax.solvers.optax.stepper",
        "mle_jax.latents.integrated.search.marginal_maximum",
    ),
    *(
        "mle_jax.inference.small_sample.adjustment",
        "mle_jax.inference.bootstrap.refits",
        "mle_jax.inference.intervals.profile",
    ),
    *("mle_jax.report.tables", "mle_jax.report.storage.saving", "mle_jax.models.stored.loading"),
    *("mle_jax.fitting.many.batched_fit", "mle_jax.fitting.pure", "mle_jax.efficiency.bounds"),
}
FOR_FORMULAS = {
    *("scipy", "narwhals", "formulaic"),
    *("mle_jax.dist", "mle_jax.efficiency", "mle_jax.models"),
}

PLAIN_FIT = """
import jax.numpy as jnp, numpy as np
import mle_jax as mle

def log_density(params, row):
    return -((row["y"] - params["mean"]) / params["sd"]) ** 2 / 2 - jnp.log(params["sd"])

data = {"y": np.random.default_rng(0).normal(size=200)}
init = {"mean": 0.0, "sd": mle.positive(1.0)}
"""


def run(script, **environment):
    """What a fresh process prints."""
    command, environment = [sys.executable, "-W", "error", "-c", script], os.environ | environment
    return subprocess.run(
        command, check=True, env=environment, stdout=subprocess.PIPE, text=True
    ).stdout


def loaded_by(script):
    return set(run(f"{script}\nimport sys; print(*sys.modules)").splitlines()[-1].split())


def imports(path):
    """The modules that a file uses, each as a tuple of names.

    Every fit has `cramer_rao` and `study`, and a study makes fits. So the file of those methods
    alone may call the public functions of `efficiency`.
    """
    names = names_in(path)
    if path == PACKAGE / "fitting" / "planning.py":
        names -= {f"mle_jax.efficiency.{name}" for name in mle_jax.efficiency.__all__}
    return set(map(defining_module, names))


@cache
def used_names():
    paths = (path for top in (PACKAGE, Path(__file__).parent) for path in top.rglob("*.py"))
    return set().union(*map(names_in, paths))


def names_in(path):
    """The package's names that a file imports, or reaches as `package.name`."""
    nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
    found = (node for node in nodes if isinstance(node, ast.ImportFrom))
    names = [f"{node.module}.{alias.name}" for node in found for alias in node.names]
    names += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [
        f"mle_jax.{node.value.id}.{node.attr}"
        for node in nodes
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name)
        if f"mle_jax.{node.value.id}" in names
    ]
    return {name for name in names if name.startswith("mle_jax.")}


def defining_module(name):
    """A name's own module, through the lazy names of its package."""
    package, _, last = name.rpartition(".")
    origin = getattr(import_module(package), "_origins", {}).get(last)
    if origin is None:
        is_module = hasattr(import_module(package), "__path__") and find_spec(name)
        return tuple((name if is_module else package).split(".")[1:])
    return defining_module(f"{origin}.{last}") if origin != package else (*name.split(".")[1:],)


def test_imports_run_one_way():
    # Any package may use `released`, which imports the others only while a pickle is opened.
    order = ["released", *LAYERS.split()]
    for path in PACKAGE.glob("*/**/*.py"):
        allowed = order[: order.index(path.relative_to(PACKAGE).parts[0]) + 1]
        assert {parts[0] for parts in imports(path)} <= set(allowed), path


def test_no_package_has_a_circle_of_imports():
    paths = (path for path in PACKAGE.glob("*/**/*.py") if path.stem != "__init__")
    graph = {path.relative_to(PACKAGE).with_suffix("").parts: imports(path) for path in paths}
    # This import is seen only through the package's lazy names.
    assert ("solvers", "optax", "training") in graph["fitting", "route"]
    assert len(list(TopologicalSorter(graph).static_order())) >= len(graph)


@pytest.mark.parametrize("name", PACKAGES)
def test_every_export_is_what_its_import_line_says(name):
    # Importing a submodule must not hide a function of the same name, such as `solvers.lbfgs`.
    package = import_module(name)
    nodes = ast.walk(ast.parse(Path(package.__file__).read_text("utf-8")))
    lines = [node for node in nodes if isinstance(node, ast.ImportFrom)]
    origins = {alias.name: import_module(line.module) for line in lines for alias in line.names}
    exports = {key for key, origin in origins.items() if origin.__name__.startswith(name)}
    exports.discard("export_lazily")
    assert exports <= set(dir(package))
    for export in exports:
        assert getattr(package, export) is getattr(origins[export], export)
    assert not hasattr(package, "nothing")
    if hasattr(package, "__all__"):
        names = {}
        exec(f"from {name} import *", names)
        assert set(package.__all__) <= names.keys()
    else:
        assert {f"{name}.{export}" for export in exports} <= used_names()


def test_a_lazy_package_is_pickled_by_name():
    assert pickle.loads(pickle.dumps(mle_jax.dist)) is mle_jax.dist


def test_importing_the_package_loads_nothing_else():
    script = """
import sys, mle_jax
dir(mle_jax)
print(*(name for name, module in sys.modules.items() if hasattr(module, "__file__")))
"""
    loaded = {
        name for name in run(script).split() if name.startswith(("mle_jax.", "scipy", "pandas"))
    }
    assert loaded == {"mle_jax.lazy", "mle_jax.released"}


def test_a_plain_fit_and_its_table_load_little():
    loaded = loaded_by(f"{PLAIN_FIT}print(mle.fit(log_density, data, init))")
    assert "mle_jax.report.summary" in loaded
    assert not loaded & {"pandas", *NEVER_NEEDED, *FOR_FORMULAS}


def test_a_plain_fit_of_a_data_frame_loads_only_pandas_more():
    script = """
import pandas as pd
frame = pd.DataFrame(data).assign(name=pd.array(["a", "b"] * 100, "string"), kind="c")
print(mle.fit(log_density, frame, init))
"""
    assert not loaded_by(PLAIN_FIT + script) & {*NEVER_NEEDED, *FOR_FORMULAS}


def test_formula_fits_and_their_tables_load_little():
    script = """
import numpy as np, pandas as pd
import mle_jax as mle

rng = np.random.default_rng(0)
frame = pd.DataFrame({"y": rng.integers(2, size=200), "x": rng.random(200), "g": ["a", "b"] * 100})
print(mle.models.logistic("y ~ x + g", frame))
print(mle.models.poisson("y ~ x + g", frame.assign(y=rng.poisson(2, 200))))
print(mle.models.linear("y ~ x + g", frame.assign(y=rng.normal(size=200))))
"""
    assert not loaded_by(script) & NEVER_NEEDED


def test_the_modules_said_to_stay_unloaded_exist():
    assert all(
        find_spec(name) for name in NEVER_NEEDED | FOR_FORMULAS if name.startswith("mle_jax")
    )


def test_every_module_may_first_be_imported_inside_a_trace():
    # An array made on import would be a tracer there, and would keep that moment's precision.
    script = """
import importlib, pkgutil, jax
before = dict(jax.config.values)

def import_all():
    import mle_jax
    for module in pkgutil.walk_packages(mle_jax.__path__, "mle_jax."):
        importlib.import_module(module.name)

with jax.checking_leaks():
    assert not jax.make_jaxpr(import_all)().eqns
assert all(jax.config.values[name] == value for name, value in before.items())
# This is refused once a backend has started.
jax.config.update("jax_num_cpu_devices", 3)
"""
    run(script)


def test_first_uses_may_come_from_many_threads_at_once():
    script = """
import sys
from concurrent.futures import ThreadPoolExecutor
import mle_jax as mle
from mle_jax import lazy

uses = [(lazy.scipy_special, "ndtr"), (lazy.sparse, "csr_array"), (lazy.scipy_linalg, "qr")]
uses += [(mle, name) for name in mle.__all__] + [(mle.dist, "weibull"), (mle.models, "gamma")]
sys.setswitchinterval(1e-5)
with ThreadPoolExecutor(len(uses)) as pool:
    found = list(pool.map(getattr, *zip(*uses)))
assert all(each is getattr(*use) for each, use in zip(found, uses))
"""
    run(script)


@pytest.mark.parametrize(
    "loading",
    [
        "lazy.scipy_linalg.qr",
        "lazy.scipy_special.ndtr",
        # JAX imports SciPy by itself for its LAPACK, which the next pass over the rows notices.
        "import scipy.linalg; in_parallel([int, int])",
    ],
)
def test_scipys_blas_is_held_to_one_thread_when_it_is_loaded_during_a_fit(loading):
    script = f"""
from threadpoolctl import threadpool_info
from mle_jax import lazy
from mle_jax.runtime import host_algebra, in_parallel

def threads():
    return {{each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}}

before = threads()
with host_algebra(1):
    {loading}
    assert threads() <= {{1}}
assert threads() == before
with host_algebra(1):
    assert threads() <= {{1}}
"""
    run(script, OPENBLAS_NUM_THREADS="2")


def test_the_classes_of_a_jaxpr_are_jaxs_own():
    from jax.extend import core

    from mle_jax.tracing import JaxprEqn, Literal, Var

    assert (JaxprEqn, Literal, Var) == (core.JaxprEqn, core.Literal, core.Var)
