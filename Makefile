PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo console test test-system lint install

demo: install
	$(BIN)/cityguard demo

console: install
	$(BIN)/cityguard demo --keep-running

test: install
	$(BIN)/pytest -m "not system"

test-system: install
	$(BIN)/pytest -m system

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --upgrade pip
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[dev]'
	touch $@
