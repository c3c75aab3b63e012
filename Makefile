# Each target but one makes the virtual environment and installs what it needs.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint bench wide growth first_calls accelerator sweep calibration scale docs notebooks clean

demo: $(VENV)/.with-base
	$(BIN)/python examples/quickstart.py

test: $(VENV)/.with-test
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist loadfile $(ARGS)

lint: $(VENV)/.with-test $(VENV)/.with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Both tables are printed even if the first has a failure.
bench: $(VENV)/.with-bench
	$(BIN)/python -m benchmarks $(ARGS); status=$$?; \
	$(BIN)/python -m benchmarks.wide $(filter --quick --skip-peers,$(ARGS)) && exit $$status

# In the environment as it is, whose JAX is built for the device.
accelerator:
	$(PYTHON) -m benchmarks.accelerator $(ARGS)

wide growth first_calls sweep calibration scale: $(VENV)/.with-bench
	$(BIN)/python -m benchmarks.$@ $(ARGS)

docs: $(VENV)/.with-docs
	$(BIN)/mkdocs build --strict

notebooks: $(VENV)/.with-docs
	$(BIN)/python notebooks/run.py

clean:
	rm -rf $(VENV) site benchmarks/results

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".$(if $(filter base,$*),,[$*])"
	touch $@
