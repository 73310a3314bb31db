PYTHON ?= python3
# SERVERS=1 adds the tests that start PostgreSQL and Temporal, and fails if those are not installed.
SERVERS ?= 0
UV := .tools/bin/uv
RUN := $(UV) run --quiet --all-extras

# The tests start many processes, each of which would otherwise compile its imports anew.
unexport PYTHONDONTWRITEBYTECODE

# No test needs its files to outlast the machine, so spare them the disk's syncs where 2 GiB of tmpfs are free.
TMPFS = $(shell df -Pk /dev/shm 2>/dev/null | awk '$$4 + 0 > 2097152 { print "/dev/shm" }')

.PHONY: demo test lint bench

demo: $(UV)
	@$(RUN) python examples/crash_demo.py $(MODEL)

test: $(UV)
	folder=$$(mktemp -d "$(or $(TMPFS),$(TMPDIR),/tmp)/lanework.XXXXXX") && chmod 1777 "$$folder" && \
	trap 'rm -rf "$$folder"' EXIT && trap 'exit 130' INT TERM && \
	TMPDIR="$$folder" LANEWORK_REQUIRE_SERVERS=$(SERVERS) $(RUN) pytest -n auto --dist worksteal -ra

lint: $(UV)
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) lint-imports

# Needs Python 3.13 (on PATH, or BENCH_PYTHON) and, for one peer, Node 22.19 (on PATH, or BENCH_NODE).
bench: $(UV)
	@UV=$(UV) $(PYTHON) -m benchmarks $(ARGS)

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet uv
