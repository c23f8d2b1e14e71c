# Each target sets up what it needs in .venv. All it takes is Python 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin
# The environment variable also reaches the build backend's own install; `-c` would not.
PINNED := PIP_CONSTRAINT="$(CURDIR)/constraints.txt"
# The tests' environment is large, and uv installs it in a fraction of pip's time.
INSTALL := $(BIN)/uv pip install -q --python $(BIN)/python --system-certs --compile-bytecode \
  -c constraints.txt -b constraints.txt

.PHONY: demo test test-slow lint bench schema pins bytecode

demo: .venv/.run
	$(BIN)/loadgen demo

# Most of a test's time is spent waiting on real processes, so there are more workers than cores.
test: .venv/.dev bytecode
	$(BIN)/pytest -q -n 3 -m "not slow"

# Needs Chromium and npm on PATH, and root for the network namespace.
test-slow: .venv/.slow bytecode
	$(PINNED) $(BIN)/pytest -q -n 3 --dist loadgroup -m "slow and not alone"
	$(BIN)/pytest -q -m alone

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# About a quarter of an hour. It installs k6, aiperf and wrk; ONLY="cpu ttft" picks benchmarks.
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
