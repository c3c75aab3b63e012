import ast
import subprocess
import sys
from pathlib import Path

import mle_jax

LAYERS = (
    "results parameters data likelihood optimize inference report fitting efficiency dist models"
)


def test_imports_run_one_way():
    order, package = LAYERS.split(), Path(mle_jax.__file__).parent
    for path in package.glob("*/**/*.py"):
        allowed = order[: order.index(path.relative_to(package).parts[0]) + 1]
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("mle_jax"):
                imported = node.module.split(".")[1:2] or [alias.name for alias in node.names]
                assert set(imported) <= set(allowed), path


def test_importing_is_light_and_changes_no_setting():
    script = """
import sys, jax
before = dict(jax.config.values)
import mle_jax
assert not {"pandas", "matplotlib", "formulaic", "scipy.stats"} & set(sys.modules)
assert all(jax.config.values[name] == value for name, value in before.items())
"""
    subprocess.run([sys.executable, "-c", script], check=True)
