PYTHON ?= python3
PYTEST_FLAGS ?= -n 3
MATRIX := redis-6.2 redis-7 redis-8 valkey

export PATH := $(CURDIR)/.venv/bin:$(PATH):$(CURDIR)/.servers/default/bin
# The tests start qctl a thousand times, and each start would compile it anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo sandbox test lint test-matrix test-docker chaos bench completions server shells

demo: .venv/base server
	.venv/bin/qctl sandbox -- sh examples/demo.sh

sandbox: .venv/base server
	@.venv/bin/qctl sandbox

test: .venv/dev server shells
	.venv/bin/pytest $(PYTEST_FLAGS)

lint: .venv/dev
	scripts/install.sh luacheck shellcheck
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	luacheck --quiet lua
	shellcheck .ci/run */*.sh completions/qctl.bash

test-matrix: $(MATRIX:%=test-on-%)

test-on-%: .venv/dev shells
	scripts/install.sh --server $*
	PATH="$(CURDIR)/.servers/$*/bin:$$PATH" .venv/bin/pytest $(PYTEST_FLAGS)

test-docker: .venv/dev server shells
	QCTL_TEST_DOCKER=1 .venv/bin/pytest $(PYTEST_FLAGS)

chaos: .venv/dev server
	.venv/bin/python -m tests.chaos $(CHAOS_FLAGS)

bench: .venv/bench bench/node_modules server
	.venv/bin/python -m bench $(BENCH_FLAGS)

completions: .venv/base
	.venv/bin/qctl completion bash >completions/qctl.bash
	.venv/bin/qctl completion zsh >completions/_qctl
	.venv/bin/qctl completion fish >completions/qctl.fish

server:
	@scripts/install.sh redis-server

shells:
	@scripts/install.sh zsh fish

.venv/base: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/dev .venv/bench: .venv/base
	.venv/bin/pip install --quiet --disable-pip-version-check --editable '.[$(@F)]'
	@touch $@

bench/node_modules: bench/package.json
	cd bench && npm install --no-package-lock --no-audit --no-fund
	@touch $@
