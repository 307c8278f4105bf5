PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test gpu

demo: .venv/core
	$(BIN)/qphead demo

test: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=auto --maxprocesses=4

# The timings come first: they fail without a GPU, where the tests would only be skipped.
gpu: .venv/dev
	$(BIN)/python -m benchmarks.scaling --device cuda
	$(BIN)/pytest -k cuda

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/core: setup.cfg | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/%: setup.cfg | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
