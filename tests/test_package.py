import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib import import_module
from pathlib import Path

import mle_jax

LAYERS = (
    "lazy results parameters data tracing runtime linalg likelihood solvers diagnostics inference "
    "report fitting efficiency dist models"
)
PACKAGE = Path(mle_jax.__file__).parent


def imports(path):
    """The modules that a file imports, or reaches as `package.name`, each as a tuple of names."""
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
    return {defining_module(name) for name in names if name.startswith("mle_jax.")}


def defining_module(name):
    package, _, last = name.rpartition(".")
    origin = getattr(import_module(package), "_origins", {}).get(last, package)
    return tuple((name if origin == package else origin).split(".")[1:3])


def test_imports_run_one_way():
    order = LAYERS.split()
    for path in PACKAGE.glob("*/**/*.py"):
        allowed = order[: order.index(path.relative_to(PACKAGE).parts[0]) + 1]
        assert {parts[0] for parts in imports(path)} <= set(allowed), path


def test_no_package_has_a_circle_of_imports():
    graph = {(path.parent.name, path.stem): imports(path) for path in PACKAGE.glob("*/*.py")}
    # These imports are seen only through the packages' lazy names.
    assert ("inference", "adjustment") in graph["inference", "covariance"]
    assert ("solvers", "external") in graph["fitting", "route"]
    assert len(list(TopologicalSorter(graph).static_order())) >= len(graph)


def test_importing_is_light_and_changes_no_setting():
    script = """
import sys, jax
before = dict(jax.config.values)
import mle_jax
assert not {"pandas", "matplotlib", "formulaic", "scipy.stats"} & set(sys.modules)
assert all(jax.config.values[name] == value for name, value in before.items())
"""
    subprocess.run([sys.executable, "-c", script], check=True)
