"""Execute the notebooks with this Python, and fail at the first cell that raises.

python notebooks/run.py [notebook ...] [--output FOLDER]
"""

import argparse
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient


def main():
    parser = argparse.ArgumentParser(description="Execute the notebooks.")
    parser.add_argument("notebooks", nargs="*", type=Path, help="the default is all of them")
    parser.add_argument("--output", type=Path, help="a folder for copies with their outputs")
    arguments = parser.parse_args()
    for path in arguments.notebooks or sorted(Path(__file__).parent.glob("*.ipynb")):
        print(path.name, flush=True)
        notebook = nbformat.read(path, as_version=4)
        with tempfile.TemporaryDirectory() as folder:
            client = NotebookClient(notebook, timeout=600, resources={"metadata": {"path": folder}})
            # With no installed kernels to choose from, Jupyter uses the running interpreter.
            client.create_kernel_manager().kernel_spec_manager.kernel_dirs = []
            client.execute()
        if arguments.output:
            arguments.output.mkdir(parents=True, exist_ok=True)
            nbformat.write(notebook, arguments.output / path.name)


if __name__ == "__main__":
    main()
