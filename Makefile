PYTHON ?= python3
BIN := .venv/bin
UV := $(shell sed -n 's/.*"\(uv==.*\)".*/\1/p' pyproject.toml)
PROTOS := $(shell find protos -name '*.proto')
ASYNC_SDK := client/moorage/sdk/aio/__init__.py
GOOGLE_PROTOS := build/googleapis/google/api
# Where Debian keeps Go's libraries.
GO_LIBRARIES ?= /usr/share/gocode
# Only the CPU build has this version, so pip cannot take the gigabytes of a CUDA build in its place.
TORCH := torch==2.13.0+cpu
DOWNLOAD := $(BIN)/python -m pip download --quiet --no-deps --only-binary :all: --dest build/example-wheels

.PHONY: setup demo test soak lint lint-js format bench stubs stubs-go stubs-typescript openapi go-example wheels breaking
.PHONY: example-wheels torch-wheel

setup: .venv/installed $(ASYNC_SDK) $(GOOGLE_PROTOS)

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Moorage needs Python 3.11 or newer. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet '$(UV)'

.venv/installed: pyproject.toml scripts/generate_stubs.py $(PROTOS) | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python .venv --compile-bytecode --reinstall-package moorage --editable . --group dev
	$(BIN)/python -m compileall -q client gateway services
	@touch $@

$(ASYNC_SDK): $(wildcard client/moorage/sdk/*.py) scripts/write_async_sdk.py scripts/sdk_waits.py | .venv/installed
	$(BIN)/python scripts/write_async_sdk.py

$(GOOGLE_PROTOS): | .venv/installed
	@mkdir -p $@
	@for name in annotations http httpbody; do cp .venv/lib/python*/site-packages/google/api/$$name.proto $@; done

node_modules/.installed: package.json examples/typescript/package.json
	npm install --no-package-lock --no-audit --no-fund --ignore-scripts --loglevel error
	@touch $@

stubs: stubs-go stubs-typescript openapi

stubs-go: setup
	$(BIN)/python -m scripts.write_stubs go

stubs-typescript: setup node_modules/.installed
	$(BIN)/python -m scripts.write_stubs typescript

openapi: setup
	$(BIN)/python -m scripts.write_stubs openapi

# Without Go's modules, so that it needs no network.
go-example: stubs-go
	@mkdir -p build/gopath/src && ln -sfn ../../stubs/go build/gopath/src/moorage-stubs
	cd examples/go && GO111MODULE=off CGO_ENABLED=0 GOPATH="$(CURDIR)/build/gopath:$(GO_LIBRARIES)" \
		go build -o "$(CURDIR)/build/go-example"

wheels: setup
	$(BIN)/python scripts/fetch_wheels.py

example-wheels: build/example-wheels/complete

build/example-wheels/complete: tests/support/example-wheels.txt | .venv/installed
	rm -rf $(@D)
	$(DOWNLOAD) --requirement $<
	@touch $@

torch-wheel: example-wheels
	$(DOWNLOAD) '$(TORCH)'

breaking: setup
	@BUF="$(BIN)/buf" sh scripts/check_breaking.sh "$(AGAINST)"

demo: setup
	@PATH="$(CURDIR)/$(BIN):$$PATH" sh scripts/demo.sh

test: setup
	$(BIN)/pytest --numprocesses 3 --dist loadgroup

soak: setup wheels
	$(BIN)/pytest -m soak

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/buf lint protos
	$(BIN)/buf format --diff --exit-code protos

lint-js: stubs-typescript
	node_modules/.bin/tsc --project examples/typescript
	$(if $(wildcard gateway/moorage_console),node_modules/.bin/tsc --project tsconfig.console.json)

format: setup
	$(BIN)/ruff check --fix-only --quiet
	$(BIN)/ruff format --quiet
	$(BIN)/buf format --write protos

bench: setup
	$(BIN)/uv pip install --quiet --python .venv --group bench
	$(BIN)/python -m bench $(ONLY) $(addprefix --database=,$(DATABASE))
