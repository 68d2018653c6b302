PYTHON ?= python3
# Most tests spend their time waiting for other processes, so two cores can run six tests at once.
PYTEST_FLAGS ?= -n 6 --dist worksteal
MATRIX := redis-6.2 redis-7 redis-8 valkey
# The release that writes format 2. A benchmark migrates its queue.
RELEASED := 3f8c869
# What `make test-peers` installs, in two environments of its own.
PEERS := 'celery[redis]==5.7.0' rq==3.1.0 dramatiq==2.2.1 bullmq==3.4.4
OLD_PEERS := rq==1.15.1 arq==0.28.0 huey==3.6.0
# The lowest and highest dependency versions that pyproject.toml allows, for `make test-versions`.
# Celery, arq and SAQ are listed to check that they can be installed together with the lowest.
lowest := redis==5.2.0 hiredis==3.0.0 typer==0.19.2 rich==13.8.0 prometheus-client==0.20.0 \
	cronsim==2.9 psutil==6.0.0 textual==5.3.0 watchfiles==1.0.0 'celery[redis]==5.5.*' arq 'saq[redis]'
highest := 'typer>=0.29'
# What `make test-frameworks` installs, in an environment of its own.
frameworks := django fastapi opentelemetry-sdk sentry-sdk uvicorn
VERSION_TESTS ?= tests/api tests/cli tests/connection tests/faults tests/health/test_presenters.py tests/release \
	tests/worker/children/test_replacing.py

export PATH := $(CURDIR)/.venv/bin:$(PATH):$(CURDIR)/.servers/default/bin:$(CURDIR)/.servers/tools
export QCTL_BENCH_RELEASED := $(CURDIR)/.scratch/$(RELEASED)/bin/qctl
# The tests start qctl a thousand times. Without cached bytecode, each start would compile it again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo sandbox test lint test-matrix test-versions test-peers test-docker test-frameworks
.PHONY: test-long test-install test-plants test-writes chaos fuzz bench bench-quick completions server programs

demo: .venv/base server
	.venv/bin/qctl sandbox -- sh examples/demo.sh

sandbox: .venv/base server
	@.venv/bin/qctl sandbox

test: .venv/dev server programs
	.venv/bin/pytest $(PYTEST_FLAGS) -m 'not long'

test-long: .venv/dev server
	.venv/bin/pytest $(PYTEST_FLAGS) -m long

lint: .venv/dev
	scripts/install.sh luacheck shellcheck
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports
	luacheck --quiet lua bench/floor.lua tests/chaos/actors/check_index.lua
	shellcheck .ci/run */*.sh examples/children/child.sh tests/chaos/actors/job.sh completions/qctl.bash

test-matrix: $(MATRIX:%=test-on-%)

test-on-%: .venv/dev programs
	scripts/install.sh --server $*
	PATH="$(CURDIR)/.servers/$*/bin:$$PATH" .venv/bin/pytest $(PYTEST_FLAGS)

test-versions: test-with-lowest test-with-highest

test-with-%: .scratch/%/ready server programs
	.scratch/$*/bin/pytest $(PYTEST_FLAGS) $(VERSION_TESTS)

.PRECIOUS: .scratch/%/ready
.scratch/%/ready: pyproject.toml Makefile
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check --editable '.[test]' $($*)
	@touch $@

test-frameworks: .scratch/frameworks/ready server
	.scratch/frameworks/bin/pytest $(PYTEST_FLAGS) tests/project/frameworks.py

test-install: .venv/dev server
	.venv/bin/pytest $(PYTEST_FLAGS) tests/project/installs.py

.scratch/$(RELEASED)/bin/qctl:
	$(PYTHON) -m venv --clear .scratch/$(RELEASED)
	git archive --prefix=qctl/ --output=.scratch/$(RELEASED).tar.gz $(RELEASED)
	.scratch/$(RELEASED)/bin/pip install --quiet --disable-pip-version-check '.scratch/$(RELEASED).tar.gz[fast]'

test-peers: .venv/dev server .scratch/peers/ready .scratch/old-peers/ready bench/node_modules
	scripts/install.sh --peers
	QCTL_TEST_PEERS=$(CURDIR)/.scratch/peers/bin/python NODE_PATH=$(CURDIR)/bench/node_modules \
		QCTL_TEST_OLD_PEERS=$(CURDIR)/.scratch/old-peers/bin/python \
		.venv/bin/pytest $(PYTEST_FLAGS) tests/peers/real_*.py

.scratch/peers/ready: packages = $(PEERS)
.scratch/old-peers/ready: packages = $(OLD_PEERS)
.scratch/peers/ready .scratch/old-peers/ready: Makefile
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check $(packages)
	@touch $@

test-docker: .venv/dev server programs
	QCTL_TEST_DOCKER=1 .venv/bin/pytest $(PYTEST_FLAGS)

test-plants: .venv/dev server
	.venv/bin/pytest -n 2 tests/chaos/planted.py

test-writes: .venv/dev server programs
	.venv/bin/python -m tests.mutation $(WRITES_FLAGS)

fuzz: .venv/fuzz server
	for target in $$(.venv/bin/python -m tests.fuzz); do \
		.venv/bin/python -m tests.fuzz $$target $(FUZZ_FLAGS) || exit; \
	done

chaos: .venv/dev server
	.venv/bin/python -m tests.chaos $(CHAOS_FLAGS)

bench: .venv/bench .scratch/highest/ready .scratch/$(RELEASED)/bin/qctl bench/node_modules server
	scripts/install.sh --peers
	.venv/bin/python -m bench $(BENCH_FLAGS)

bench-quick:
	$(MAKE) bench BENCH_FLAGS='--quick $(BENCH_FLAGS)'

completions: .venv/base
	.venv/bin/qctl completion bash >completions/qctl.bash
	.venv/bin/qctl completion zsh >completions/_qctl
	.venv/bin/qctl completion fish >completions/qctl.fish

server:
	@scripts/install.sh redis-server

programs:
	@scripts/install.sh jq node php zsh fish openssl promtool $(if $(filter Linux,$(shell uname)),systemd-analyze)

.venv/base: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --disable-pip-version-check --editable '.[fast]'
	@touch $@

.venv/dev .venv/bench .venv/fuzz: .venv/base
	.venv/bin/pip install --quiet --disable-pip-version-check --editable '.[fast,$(@F)]'
	@touch $@

bench/node_modules: bench/package.json
	@scripts/install.sh node npm
	cd bench && npm install --no-package-lock --no-audit --no-fund
	@touch $@
