PYTHON ?= python3
PYTHON313 ?= python3.13
# SERVERS=1 adds the tests that start PostgreSQL and Temporal, which must then be installed, and the browser suites.
SERVERS ?= 0
UV := .tools/bin/uv
RUN := $(UV) run --quiet --all-extras

# The tests start many processes, each of which would otherwise compile its imports anew.
unexport PYTHONDONTWRITEBYTECODE

# No test needs its files to outlast the machine, so spare them the disk's syncs where 2 GiB of tmpfs are free.
TMPFS = $(shell df -Pk /dev/shm 2>/dev/null | awk '$$4 + 0 > 2097152 { print "/dev/shm" }')

# $(call suite,PYTHON) runs the tests that ARGS names, or all, in a temporary folder that is then removed.
suite = folder=$$(mktemp -d "$(or $(TMPFS),$(TMPDIR),/tmp)/lanework.XXXXXX") && chmod 1777 "$$folder" && \
	trap 'rm -rf "$$folder"' EXIT && trap 'exit 130' INT TERM && \
	TMPDIR="$$folder" LANEWORK_REQUIRE_SERVERS=$(SERVERS) $(1) -m pytest -n auto --dist worksteal $(ARGS)

# $(call environment,FOLDER,PYTHON,RESOLUTION) makes an environment that leaves .venv and uv.lock alone.
# It is made anew each time, since uv would keep an installed version that still meets its bound.
environment = $(UV) venv --quiet --clear --python $(2) $(1) && \
	$(UV) pip install --quiet --python $(1) --resolution $(3) --editable ".[all]" --group test

.PHONY: demo test test-3.13 test-lowest coverage lint docs bench

demo: $(UV)
	@$(RUN) python examples/crash_demo.py $(MODEL) $(if $(DB),--db '$(DB)')
	@echo
	@$(RUN) python examples/trip.py

test: $(UV)
	$(call suite,$(RUN) python)

test-3.13: $(UV)
	$(call environment,.venv-3.13,$(PYTHON313),highest)
	$(call suite,.venv-3.13/bin/python)

# The lowest versions of some dependencies have wheels for the oldest supported Python only.
test-lowest: $(UV)
	$(call environment,.venv-lowest,3.11,lowest-direct)
	$(call suite,.venv-lowest/bin/python)

coverage: $(UV)
	rm -rf .coverage-report
	$(call suite,$(RUN) coverage run)
	$(RUN) coverage combine --quiet
	$(RUN) coverage report
	$(RUN) coverage html

lint: $(UV)
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) lint-imports

# Any warning, such as a broken link or a public name that the reference lacks, fails the build.
docs: $(UV)
	rm -rf build/site
	$(RUN) python -m docs.site.pages build/site/source
	$(RUN) --group docs python -m sphinx --quiet --fail-on-warning --conf-dir docs/site \
		--doctree-dir build/site/doctrees build/site/source build/site/html
	$(RUN) --group docs python -m docs.site.search build/site/html
	@echo "To read it: $(PYTHON) -m http.server --bind 127.0.0.1 --directory build/site/html"

# Needs Python 3.13 (on PATH, or BENCH_PYTHON) and, for one peer, Node 22.19 (on PATH, or BENCH_NODE).
bench: $(UV)
	@UV=$(UV) $(PYTHON) -m benchmarks $(ARGS)

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet uv
