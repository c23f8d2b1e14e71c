# Each target sets up what it needs in .venv. All it takes is Python 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow lint bench schema bytecode

demo: .venv/.run
	$(BIN)/loadgen demo

# Most of a test's time is spent waiting on real processes, so there are more workers than cores.
test: .venv/.dev bytecode
	$(BIN)/pytest -q -n 3 -m "not slow"

# Needs Chromium on PATH, and root for the network namespace.
test-slow: .venv/.slow bytecode
	$(BIN)/pytest -q -n 2 -m "slow and not alone"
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

# Under PYTHONDONTWRITEBYTECODE, each of the tests' processes would compile the package again.
bytecode: | $(BIN)/python
	@$(BIN)/python -m compileall -q loadgen

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "loadgen needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	@touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[dev]'
	@touch $@ .venv/.run

.venv/.slow: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[dev,slow]'
	@touch $@ .venv/.dev .venv/.run
