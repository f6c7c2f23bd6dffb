PYTHON ?= python3
BIN := .venv/bin
UV := $(shell sed -n 's/.*"\(uv==.*\)".*/\1/p' pyproject.toml)
PROTOS := $(shell find protos -name '*.proto')

.PHONY: setup demo test lint format bench

setup: .venv/installed

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Moorage needs Python 3.11 or newer. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet '$(UV)'

.venv/installed: pyproject.toml scripts/generate_stubs.py $(PROTOS) | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python .venv --compile-bytecode --reinstall-package moorage --editable . --group dev
	$(BIN)/python -m compileall -q client gateway services
	@touch $@

demo: setup
	@PATH="$(CURDIR)/$(BIN):$$PATH" sh scripts/demo.sh

test: setup
	$(BIN)/pytest --numprocesses 3 --dist loadgroup

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	@mkdir -p build/googleapis/google/api
	@cp .venv/lib/python*/site-packages/google/api/annotations.proto .venv/lib/python*/site-packages/google/api/http.proto \
		.venv/lib/python*/site-packages/google/api/httpbody.proto build/googleapis/google/api
	$(BIN)/buf lint protos
	$(BIN)/buf format --diff --exit-code protos

format: setup
	$(BIN)/ruff check --fix-only --quiet
	$(BIN)/ruff format --quiet
	$(BIN)/buf format --write protos

bench: setup
	$(BIN)/python -m bench $(ONLY)
