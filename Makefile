PYTHON ?= python3
UV_VERSION := 0.14.0
UV := .tools/uv/bin/uv
BIN := .venv/bin

.PHONY: demo test lint lock

demo: .venv/.ready
	@$(BIN)/headrace demo

test: .venv/.ready
	$(BIN)/pytest -n 3 $(ARGS)

lint: .venv/.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict -p headrace
	$(BIN)/lint-imports --no-logo

# Versions and hashes only, so the file works with any package index.
lock: $(UV)
	$(UV) pip compile --quiet --universal --python-version 3.11 --generate-hashes --no-header --no-annotate \
		pyproject.toml --group dev --output-file requirements.txt

.venv/.ready: requirements.txt pyproject.toml | $(UV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) .venv
	$(UV) pip sync --quiet --python $(BIN)/python --require-hashes requirements.txt
	$(UV) pip install --quiet --python $(BIN)/python --no-deps --no-build-isolation --editable .
	@touch $@

$(UV):
	$(PYTHON) -m venv .tools/uv
	.tools/uv/bin/pip install --quiet --disable-pip-version-check uv==$(UV_VERSION)
