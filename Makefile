PYTHON ?= python3
BIN := .venv/bin
AT_ONCE ?= 2
# These folders start no Ray cluster, so their tests can share servers and a model.
TOGETHER := tests/console tests/gallery
SYSTEM_TESTS ?= $(TOGETHER) $(shell $(BIN)/pytest -m system $(TOGETHER:%=--ignore=%) --collect-only -q | grep :: | cut -d: -f1 | uniq)

.PHONY: demo console test test-system lint install

demo: install
	$(BIN)/cityguard demo

console: install
	$(BIN)/cityguard demo --keep-running

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest -m "not system" -n $(AT_ONCE) --dist loadfile --no-loadscope-reorder

# Ray keeps state from one cluster to the next, so each other file gets a process of its own.
# A cluster mostly waits while it starts, so two files run at a time.
test-system: install
	@files="$(SYSTEM_TESTS)"; test -n "$$files" || exit 1; \
	echo $$files | OMP_NUM_THREADS=1 xargs -n 1 -P $(AT_ONCE) sh -c \
	'report=$$($(BIN)/pytest -m system "$$0" 2>&1); status=$$?; printf "%s\n" "$$report"; exit $$status'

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
