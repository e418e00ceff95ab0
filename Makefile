PYTHON ?= python3
BIN := .venv/bin
AT_ONCE ?= 2
# The machine may forbid bytecode, and then every process that a test starts compiles all anew.
unexport PYTHONDONTWRITEBYTECODE
# Ray keeps state from one cluster to the next, so these each get a process. The longest are first.
OWN_CLUSTER := tests/nodes/test_jobs.py tests/serving/test_faults.py \
	 tests/federated/test_actors.py tests/jobs/test_specs.py \
	tests/training/test_gpu.py
SYSTEM_TESTS ?= "-m 'system and not shared_cluster' --ignore=tests/console --ignore=tests/hosts $(OWN_CLUSTER:%=--ignore=%)" \
	"-m shared_cluster" tests/console $(OWN_CLUSTER)

.PHONY: demo console test test-system test-hosts lint install

demo: install
	$(BIN)/cityguard demo

console: install
	$(BIN)/cityguard demo --keep-running

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest -m "not system" -n $(AT_ONCE) --dist loadfile --no-loadscope-reorder

# A cluster mostly waits while it starts, so two processes run at a time.
test-system: install
	@printf '%s\0' $(SYSTEM_TESTS) | OMP_NUM_THREADS=1 xargs -0 -n 1 -P $(AT_ONCE) sh -c \
	'report=$$(eval $(BIN)/pytest -m system "$$0" 2>&1); status=$$?; printf "%s\n" "$$report"; exit $$status'

# In namespaces of its own, from which nothing can be reached and which end with it. It needs root.
# With ROUNDS=3 it is a benchmark.
ROUNDS ?= 1
test-hosts: install
	OMP_NUM_THREADS=1 CITYGUARD_ROUNDS=$(ROUNDS) unshare --net --pid --fork --mount-proc --kill-child \
	sh -c '$(BIN)/pytest tests/hosts; exit $$?'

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
