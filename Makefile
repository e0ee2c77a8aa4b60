PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check $(PIP_OPTIONS) --constraint constraints.txt --editable

.PHONY: demo test bytecode test-install test-model lint bench

demo: $(VENV)/.base
	@$(BIN)/callsheet demo
	@echo "To put callsheet on your PATH first: . $(BIN)/activate"

# Tests wait on processes and servers, so there is one more worker than CI has cores.
test: lint bytecode
	$(BIN)/pytest -n 3

# Or else each worker, and each process that a test starts, would compile the same files.
# The run itself reports what cannot be collected.
bytecode: $(VENV)/.dev
	$(BIN)/python -m compileall -q src tests/support
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --collect-only >/dev/null || true

test-install: $(VENV)/.dev
	$(BIN)/pytest --timeout 900 tests/install/outside_the_checkout.py

test-model: $(VENV)/.dev
	$(BIN)/pytest --timeout 1800 tests/local_model/end_to_end.py

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

bench: $(VENV)/.dev
	$(BIN)/python -m bench.everything $(ARGS)

# pip is the target because a venv that failed half-way has a python and no pip.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Callsheet needs Python 3.11 or later. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) .
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[dev]'
	@touch $@ $(VENV)/.base
