import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import mle_jax

LAYERS = (
    "results parameters data tracing runtime linalg likelihood solvers diagnostics inference "
    "report fitting efficiency dist models"
)
PACKAGE = Path(mle_jax.__file__).parent


def imports(path):
    nodes = ast.walk(ast.parse(path.read_text("utf-8")))
    found = (node for node in nodes if isinstance(node, ast.ImportFrom))
    names = (f"{node.module}.{alias.name}".split(".") for node in found for alias in node.names)
    return [parts[1:] for parts in names if parts[0] == "mle_jax"]


def test_imports_run_one_way():
    order = LAYERS.split()
    for path in PACKAGE.glob("*/*.py"):
        allowed = order[: order.index(path.parent.name) + 1]
        assert {parts[0] for parts in imports(path)} <= set(allowed), path


def test_no_package_has_a_circle_of_imports():
    graph = {
        (p.parent.name, p.stem): {tuple(x[:2]) for x in imports(p)} for p in PACKAGE.glob("*/*.py")
    }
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
