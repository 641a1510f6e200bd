PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready
READY_DEV := .venv/ready-dev

.PHONY: demo test test-slow lint bench bench-all collection notebooks study calibration delayed-entry curves held-out \
	drift drift-calibration verdict censoring evaluation calculator imputation shrinkage recovery intervals laplace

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

calibration: $(READY_DEV)
	$(BIN)/python studies/calibration.py

delayed-entry: $(READY_DEV)
	$(BIN)/python studies/delayed_entry.py

curves: $(READY_DEV)
	$(BIN)/python studies/curves.py

held-out: $(READY_DEV)
	$(BIN)/python studies/held_out.py

drift-calibration: $(READY_DEV)
	$(BIN)/python studies/drift_calibration.py

verdict: $(READY_DEV)
	$(BIN)/python -m studies.verdict

censoring: $(READY_DEV)
	$(BIN)/python -m studies.censoring

imputation: $(READY_DEV)
	$(BIN)/python studies/imputation.py

shrinkage: $(READY_DEV)
	$(BIN)/python studies/shrinkage.py

recovery: $(READY_DEV)
	$(BIN)/python -m studies.recovery

intervals: $(READY_DEV)
	$(BIN)/python -m studies.intervals

laplace: $(READY_DEV)
	$(BIN)/python -m benchmarks.laplace

drift: $(READY_DEV)
	$(BIN)/python studies/drift.py

evaluation: $(READY_DEV)
	$(BIN)/python -m benchmarks.evaluation

calculator: $(READY_DEV)
	$(BIN)/python -m benchmarks.calculator

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "jmstan needs Python 3.11 or later; try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

$(READY): pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[serve]"
	touch $@

$(READY_DEV): pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@ $(READY)
