PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

.PHONY: install demo test test-system lint benchmarks

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[test,lint]"
	touch $@

demo: install
	$(BIN)/csirig demo

# Each worker has one core, and BLAS threads would only fight over it.
test test-system: export OMP_NUM_THREADS = 1
test test-system: export OPENBLAS_NUM_THREADS = 1

test: install
	$(BIN)/pytest --numprocesses 2 --ignore tests/system

test-system: install
	$(BIN)/pytest --numprocesses 2 --dist worksteal tests/system

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright --pythonpath $(BIN)/python

benchmarks: install
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[benchmarks]"
	$(BIN)/python benchmarks/all.py $(OPTIONS)
