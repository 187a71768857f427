PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: run test quick lint chaos bench

run: $(VENV)/.run
	$(BIN)/somgate up --demo $(ARGS)

# Tests start hundreds of processes, which should not each compile the source.
# Reordering would leave the files with few, long tests to the end.
test: $(VENV)/.dev
	$(BIN)/python -m compileall -q somgate ingress streams schemas
	$(BIN)/pytest --numprocesses 4 --no-loadscope-reorder $(ARGS)

quick: $(VENV)/.dev
	$(BIN)/python -m compileall -q somgate ingress streams schemas
	$(BIN)/pytest -m "not broker" --numprocesses 2 $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

chaos: $(VENV)/.dev
	$(BIN)/python -m tests.chaos $(ARGS)

bench: $(VENV)/.dev
	$(BIN)/python -m bench $(ARGS)

$(BIN)/pip:
	@$(PYTHON) install_check.py
	$(PYTHON) -m venv $(VENV)

$(VENV)/.run: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@ $(VENV)/.run
