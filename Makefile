PYTHON ?= python3
UV := .tools/bin/uv
RUN := $(UV) run --quiet --all-extras

# The tests start many processes, each of which would otherwise compile its imports anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint

demo: $(UV)
	@$(RUN) python examples/crash_demo.py $(MODEL)

test: $(UV)
	$(RUN) pytest -n auto -ra

lint: $(UV)
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) lint-imports

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet uv
