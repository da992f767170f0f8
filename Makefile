# `make run` and `make test` need only Python 3.11 or 3.12: they build their own environment in .venv.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-slow test-faults test-compose test-install lint stubs

run: .venv/.installed
	$(BIN)/greenroom train CartPole-v1 --algo dqn --stop-at-return 475

test: .venv/.installed
	$(BIN)/pytest -q -n 2 --dist worksteal -m 'not slow'

test-slow: .venv/.installed
	$(BIN)/pip install -q -c constraints.txt -e '.[atari]'
	$(BIN)/pytest -q -n 2 --dist worksteal -m slow

test-faults: .venv/.installed
	$(BIN)/pytest -q -s --full-faults --timeout 3600 tests/faults

test-install: .venv/.installed
	tests/install.sh

test-compose:
	tests/compose.sh

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	PYTHON=$(PYTHON) proto/generate.sh --check

stubs:
	PYTHON=$(PYTHON) proto/generate.sh

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt -e '.[dev]'
	touch $@
