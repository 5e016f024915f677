PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

# Packages are installed uncompiled. With this set, every new process would compile torch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-oldest test-gpu lint docs bench

demo: $(VENV)/has-demo
	$(BIN)/python examples/demo.py $(if $(DATA),"$(DATA)")

test: $(VENV)/has-test
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile

# The tests again, in an environment of their own where every `>=` in pyproject.toml is read as `==`.
test-oldest:
	mkdir -p build
	grep -oE '[a-z0-9-]+>=[0-9.]+' pyproject.toml | sed 's/>=/==/' > build/oldest.txt
	$(MAKE) test VENV=build/oldest PIP_OPTIONS="--constraint build/oldest.txt"

test-gpu: $(VENV)/has-test $(VENV)/has-bench
	$(BIN)/python -m pytest tests/gpu
	$(BIN)/python -m benchmarks --jobs gpu $(if $(DATA),--photos "$(DATA)")

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/has-docs
	$(BIN)/python docs/build.py

bench: $(VENV)/has-bench
	$(BIN)/python -m benchmarks $(if $(DATA),--photos "$(DATA)") $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# Each extra is installed once, and again when pyproject.toml or the C source changes.
$(VENV)/has-%: pyproject.toml $(wildcard blocks/imaging/c/*) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile $(PIP_OPTIONS) --editable ".[$*]"
	touch $@
