PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready
READY_DEV := .venv/ready-dev

STUDIES := calibration censoring curves delayed-entry drift drift-calibration held-out imputation intervals recovery \
	shrinkage verdict
BENCHMARKS := calculator evaluation laplace

.PHONY: demo test test-slow lint bench bench-all collection notebooks study $(STUDIES) $(BENCHMARKS)

demo: $(READY)
	$(BIN)/jmstan demo

test: $(READY_DEV)
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --dist worksteal

test-slow: $(READY_DEV)
	OMP_NUM_THREADS=1 $(BIN)/pytest -m slow

lint: $(READY_DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# BENCH names the parts; docs/performance.md lists them.
BENCH ?= prototype
bench: $(READY_DEV)
	$(BIN)/python -m benchmarks $(BENCH)

bench-all: $(READY_DEV)
	$(BIN)/python -m benchmarks

# The plain Stan programs beside the fast one, on both engines. PROGRAMS names some, such as "cox robust".
collection: $(READY_DEV)
	$(BIN)/python -m benchmarks.collection $(PROGRAMS)

notebooks: $(READY_DEV)
	$(BIN)/python notebooks/run.py

study: $(READY_DEV)
	$(BIN)/python notebooks/run.py 5-murawska-simulation

$(STUDIES): $(READY_DEV)
	$(BIN)/python -m studies.$(subst -,_,$@)

$(BENCHMARKS): $(READY_DEV)
	$(BIN)/python -m benchmarks.$@

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "jmstan needs Python 3.11 or later; try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

$(READY): pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[serve]"
	touch $@

$(READY_DEV): pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@ $(READY)
