PYTHON ?= python3
UV_VERSION := 0.14.0
UV := .tools/uv/bin/uv
BIN := .venv/bin
EVERYTHING_VERSION := 2026.8.31
EVERYTHING := .tools/mcp/.everything-$(EVERYTHING_VERSION)

# The tests start hundreds of processes, and each would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: docs demo test lint lock bench bench-lock vendor

demo: .venv/.ready
	@$(BIN)/headrace demo

test: .venv/.ready $(if $(shell command -v npm),$(EVERYTHING))
	$(BIN)/pytest -n 5 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: .venv/.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict -p headrace
	$(BIN)/mypy --strict benchmarks
	$(BIN)/lint-imports --no-logo

docs: .venv/.ready
	$(BIN)/python -m headrace.config.reference docs/configuration.md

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

# A public MCP server for the tests.
$(EVERYTHING):
	npm install --prefix $(@D) --ignore-scripts --no-audit --no-fund --no-save --no-package-lock --loglevel error \
		@modelcontextprotocol/server-everything@$(EVERYTHING_VERSION)
	@touch $@

# The console's two libraries, unchanged. They are committed, so that installing needs no npm.
VENDOR := bridges/http/console/static/vendor
vendor:
	npm install --prefix .tools/console --ignore-scripts --no-audit --no-fund --no-save --no-package-lock \
		--loglevel error preact@11.3.0 marked@18.4.5
	cd .tools/console/node_modules && cp preact/dist/preact.mjs preact/hooks/dist/hooks.mjs marked/lib/marked.esm.js \
		$(CURDIR)/$(VENDOR)
	for name in preact marked; do cp .tools/console/node_modules/$$name/LICENSE $(VENDOR)/$$name.LICENSE; done

# The benchmark's peers: a virtual environment for each, and Restate's server.
PEERS := $(basename $(notdir $(wildcard benchmarks/requirements/*.in)))
RESTATE_VERSION := 1.8.1

bench: .venv/.ready $(PEERS:%=benchmarks/.work/venvs/%/.ready) benchmarks/.work/npm/.restate-$(RESTATE_VERSION)
	@$(BIN)/python -m benchmarks $(ARGS)

bench-lock: $(UV)
	for peer in $(PEERS); do $(UV) pip compile --quiet --universal --python-version 3.11 --generate-hashes \
		--no-header --no-annotate benchmarks/requirements/$$peer.in -o benchmarks/requirements/$$peer.txt || exit; done

benchmarks/.work/venvs/%/.ready: benchmarks/requirements/%.txt | $(UV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) $(@D)
	$(UV) pip sync --quiet --python $(@D)/bin/python --require-hashes $<
	@touch $@

# Without install scripts, which would report the download.
benchmarks/.work/npm/.restate-$(RESTATE_VERSION):
	npm install --prefix $(@D) --ignore-scripts --no-audit --no-fund --no-save --loglevel error \
		@restatedev/restate-server@$(RESTATE_VERSION)
	@touch $@
