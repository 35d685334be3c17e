PYTHON ?= python3
PYTHON_313 ?= python3.13
VENV ?= .venv
BIN := $(VENV)/bin
PIP_INSTALL := -m pip install --quiet --disable-pip-version-check
NPM_INSTALL := npm install --no-package-lock --ignore-scripts --no-audit --no-fund --loglevel error
PYTEST := -m pytest --numprocesses auto --dist worksteal
# Without cached bytecode, every subprocess of a test compiles its imports again.
unexport PYTHONDONTWRITEBYTECODE

ifdef CI
PYTEST += --fail-on-skip
COVERAGE := --cov
endif

.PHONY: demo test test-py313 test-backends test-installed environments collector servers node-agent axe lint bench constraints

REPLAY_EXAMPLE := $(BIN)/otel-agent-diff replay examples/refund.recording.jsonl --live-tools \
	-- $(BIN)/python examples/http_agent.py

# The second diff and the second replay are expected to exit with status 1, because the runs differ.
demo: $(VENV)/.installed
	$(BIN)/otel-agent-diff examples/base.jsonl examples/rerun.jsonl --no-pager
	@echo
	$(BIN)/otel-agent-diff examples/base.jsonl examples/drift.jsonl --no-pager; test $$? -eq 1
	@echo
	$(REPLAY_EXAMPLE)
	@echo
	$(REPLAY_EXAMPLE) --with-tax; test $$? -eq 1

test: $(VENV)/.installed-dev
	$(BIN)/python $(PYTEST) $(COVERAGE)

# All tests on the oldest supported Python, including tests/frameworks.
test-py313: $(VENV)/py313/.installed
	$(VENV)/py313/bin/python $(PYTEST)

# The tests against real trace backends, which other runs do not collect. One process starts each server once.
test-backends: $(VENV)/.installed-dev servers
	$(BIN)/python -m pytest tests/backends/servers

# The tests that use the OpenTelemetry SDK, on an older release of it: make test-sdk-1.39.0
# The agent frameworks require a newer release.
test-sdk-%:
	$(PYTHON) -m venv $(VENV)/sdk
	$(VENV)/sdk/bin/python $(PIP_INSTALL) --no-compile --editable . --group test opentelemetry-sdk==$*
	$(VENV)/sdk/bin/python $(PYTEST) tests/export tests/sdk --ignore tests/sdk/test_frameworks.py

# Clean installs: a wheel with the lowest declared dependencies on Python 3.13, and the last commit with the newest.
test-installed: test-installed-lowest test-installed-git

test-installed-lowest:
	$(PYTHON_313) tests/installed/check.py --lowest

test-installed-git:
	$(PYTHON) tests/installed/check.py --git

environments: $(VENV)/.installed-dev $(VENV)/py313/.installed

# Requires Go. The tests that use a real Collector are skipped until it is built.
collector:
	$(PYTHON) tests/collector/build.py

# Requires Go for Jaeger, and Java and Maven for Zipkin, which receives its spans from the Collector.
servers: collector server-jaeger server-zipkin server-phoenix server-mlflow

server-%:
	PYTHONPATH=tests nice -n 19 $(PYTHON) -m backends.servers.install $*

# Requires Node. The tests of `record` and `replay` on Node agents are skipped until they are installed.
node-agent:
	cd tests/service/node_agent && $(NPM_INSTALL)
	cd tests/replay/harness && $(NPM_INSTALL)

# Requires Node. The accessibility tests of the HTML report are skipped until it is installed.
axe:
	cd tests/html && $(NPM_INSTALL)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.installed-dev
	$(BIN)/python benchmarks/run.py

SERVER_PIN_OPTIONS := --quiet --upgrade --universal --python-version 3.15 --no-annotate \
	--custom-compile-command "make constraints"

# Pin the latest release of every dependency, for all supported Python versions.
constraints:
	$(PYTHON) -m venv $(VENV)/uv
	$(VENV)/uv/bin/python $(PIP_INSTALL) --upgrade uv
	$(VENV)/uv/bin/uv pip compile pyproject.toml --group test --group frameworks --group lint --quiet --upgrade \
		--universal --python-version 3.13 --no-annotate --custom-compile-command "make constraints" -o constraints.txt
	echo arize-phoenix | $(VENV)/uv/bin/uv pip compile - $(SERVER_PIN_OPTIONS) -o tests/backends/servers/phoenix.txt
	echo mlflow | $(VENV)/uv/bin/uv pip compile - $(SERVER_PIN_OPTIONS) -o tests/backends/servers/mlflow.txt

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python $(PIP_INSTALL) --constraint constraints.txt --editable .
	@touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/python $(PIP_INSTALL) --no-compile --constraint constraints.txt --group test --group frameworks --group lint
	@touch $@

# Early 3.13 releases bundle a pip without --group.
$(VENV)/py313/.installed: pyproject.toml constraints.txt
	$(PYTHON_313) -m venv $(VENV)/py313
	$(VENV)/py313/bin/python $(PIP_INSTALL) 'pip>=25.1'
	$(VENV)/py313/bin/python $(PIP_INSTALL) --no-compile --constraint constraints.txt --editable . \
		--group test --group frameworks
	@touch $@
