PYTHON ?= python3
UV := .tools/bin/uv
RUN := $(UV) run --quiet --all-extras

# The tests start many processes, each of which would otherwise compile its imports anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint bench

demo: $(UV)
	@$(RUN) python examples/crash_demo.py $(MODEL)

test: $(UV)
	$(RUN) pytest -n auto -ra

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
