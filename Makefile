PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test test-full test-cuda lint bench dropin learning

demo: .venv/.base
	$(BIN)/agilerl train configs/cartpole.yaml

test: .venv/.dev
	$(BIN)/pytest -n 2 -m "not full"

test-full: .venv/.all
	$(BIN)/pytest -n 2 -m full

test-cuda: .venv/.dev
	$(BIN)/pytest -m cuda

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.all
	$(BIN)/python -m benchmarking.speed $(ARGS)

dropin: .venv/.all
	$(BIN)/python -m benchmarking.dropin $(ARGS)

learning: .venv/.all
	$(BIN)/python -m benchmarking.learning $(ARGS)

.venv/.base: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

.venv/.dev: .venv/.base
	$(INSTALL) --editable ".[dev]"
	touch $@

.venv/.all: .venv/.dev
	$(INSTALL) --editable ".[all]"
	touch $@
