# Each target sets up what it needs in .venv. All it takes is Python 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin
# The environment variable also reaches the build backend's own install; `-c` would not.
PINNED := PIP_CONSTRAINT="$(CURDIR)/constraints.txt"
# The tests' environment is large, and uv installs it in a fraction of pip's time.
INSTALL := $(BIN)/uv pip install -q --python $(BIN)/python --system-certs --compile-bytecode \
  -c constraints.txt -b constraints.txt
# An environment with the oldest version of each dependency.
OLDEST := .venv/oldest
# Only the modules that the tests import are compiled, and each of them once.
OLDEST_PYTEST := PYTHONDONTWRITEBYTECODE= $(OLDEST)/bin/pytest -q
TEST_TOOLS := hypercorn hypothesis pytest pytest-xdist trustme
# These use every dependency but two (see test-oldest). Those in tests/runs are whole runs.
OLDEST_TESTS := $(addprefix tests/, runs/test_run.py runs/test_inside.py runs/test_metrics.py \
  test_formats.py test_api.py cli/test_compare.py analysis/data analysis/stats analysis/calls \
  report/test_html.py discovery/test_starter.py gateway/proxy sandbox/test_agent.py swarm/http \
  swarm/web/test_access.py targets/core targets/kinds/test_http.py targets/kinds/test_python.py \
  wire workload profile/files profile/test_load.py)

.PHONY: demo test test-slow test-oldest lint bench schema pins pins-oldest bytecode

demo: .venv/.run
	$(BIN)/loadgen demo

# Most of a test's time is spent waiting on real processes, so there are more workers than cores.
test: .venv/.dev bytecode
	$(BIN)/pytest -q -n 3 -m "not slow"

# Needs Chromium and npm on PATH, and root for the network namespace.
test-slow: .venv/.slow bytecode
	$(PINNED) $(BIN)/pytest -q -n 3 --dist loadgroup -m "slow and not alone"
	$(BIN)/pytest -q -m alone

# The second line has the tests of pyarrow and geventhttpclient, which are marked slow.
test-oldest: $(OLDEST)/.installed
	$(OLDEST_PYTEST) -n 3 -m "not slow" $(OLDEST_TESTS)
	$(OLDEST_PYTEST) -k "parquet or each_task_once" tests/profile/files tests/swarm/ordinary

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# About 25 minutes. It installs k6, aiperf, wrk and nginx; ONLY="cpu ttft" picks benchmarks.
bench: .venv/.dev
	$(BIN)/python -m benchmarks $(ONLY)

schema: .venv/.run
	$(BIN)/python -m loadgen.profile.schema > profiles/profile.schema.json
	$(BIN)/python -m docs.keys > docs/reference/keys.md

# Pins the newest releases that pyproject.toml allows. Run every test before committing the result.
pins:
	$(PYTHON) -m venv --clear .venv/pins
	.venv/pins/bin/pip install -q -e '.[dev,slow]' hatchling editables
	{ echo '# The test environment, exactly. `make pins` rewrites this file.'; \
	  .venv/pins/bin/pip freeze --exclude-editable; } > constraints.txt
	rm -r .venv/pins

# Pins each dependency at its floor in pyproject.toml, and what they need at the newest release.
pins-oldest: | $(BIN)/uv
	for tool in $(TEST_TOOLS); do grep -i "^$$tool==" constraints.txt; done | \
	  $(BIN)/uv pip compile -q --python $(BIN)/python --system-certs --resolution lowest-direct \
	  --upgrade --no-annotate --custom-compile-command 'make pins-oldest' --extra parquet \
	  -o constraints-oldest.txt pyproject.toml -

# Under PYTHONDONTWRITEBYTECODE, each of the tests' processes would compile the package again.
bytecode: | $(BIN)/python
	@$(BIN)/python -m compileall -q loadgen

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "loadgen needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml constraints.txt | $(BIN)/python
	$(PINNED) $(BIN)/pip install -q -e .
	@touch $@

$(BIN)/uv: | $(BIN)/python
	$(PINNED) $(BIN)/pip install -q uv

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) -e '.[dev]'
	@touch $@ .venv/.run

.venv/.slow: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) -e '.[dev,slow]'
	@touch $@ .venv/.dev .venv/.run

$(OLDEST)/.installed: pyproject.toml constraints-oldest.txt | $(BIN)/uv
	$(BIN)/uv venv -q --clear --no-project --python $(BIN)/python $(OLDEST)
	$(BIN)/uv pip install -q --python $(OLDEST)/bin/python --system-certs \
	  -c constraints-oldest.txt -b constraints.txt -e '.[parquet]' $(TEST_TOOLS)
	@touch $@
