PYTHON ?= python3
BIN := .venv/bin
# These folders start no Ray cluster, so their tests can share servers and a model.
TOGETHER := tests/console tests/gallery
SYSTEM_TESTS ?= $(TOGETHER) $(shell $(BIN)/pytest -m system $(TOGETHER:%=--ignore=%) --collect-only -q | grep :: | cut -d: -f1 | uniq)

.PHONY: demo console test test-system lint install

demo: install
	$(BIN)/cityguard demo

console: install
	$(BIN)/cityguard demo --keep-running

test: install
	$(BIN)/pytest -m "not system"

# Ray keeps state from one cluster to the next, so each other file gets a process of its own.
test-system: install
	@status=0; files="$(SYSTEM_TESTS)"; test -n "$$files" || exit 1; \
	for file in $$files; do $(BIN)/pytest -m system $$file || status=1; done; exit $$status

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
