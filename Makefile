# `make run` and `make test` need only Python 3.11 or later: they build their own environment in .venv.
PYTHON ?= python3
# The Python that `make test-install` takes from conda-forge.
CONDA_PYTHON ?= 3.14
BIN := .venv/bin
WITH_TOOLS := PATH="$(CURDIR)/.tools/bin:$$PATH"

.PHONY: run bench bench-gpu test test-slow test-faults test-deploy test-cluster test-install lint stubs

run: .venv/.installed
	$(BIN)/greenroom train CartPole-v1 --algo dqn --stop-at-return 475

test: .venv/.installed
	$(BIN)/pytest -q -n 2 --dist worksteal -m 'not slow and not deploy'

test-slow: .venv/.installed
	$(BIN)/pip install -q -c constraints.txt -e '.[atari]'
	$(BIN)/pytest -q -n 2 --dist worksteal -m slow

test-faults: .venv/.installed
	$(BIN)/pytest -q -s --full-faults --timeout 3600 tests/faults

test-install: .venv/.installed
	CONDA_PYTHON=$(CONDA_PYTHON) tests/install.sh

test-deploy: .venv/.installed .tools/.installed
	$(WITH_TOOLS) $(BIN)/pytest -q tests/deploy/test_compose.py tests/deploy/test_kubernetes.py

test-cluster: .venv/.installed .tools/.installed
	$(WITH_TOOLS) $(BIN)/pytest -q tests/deploy/test_slurm.py tests/deploy/test_prometheus.py

bench: .venv/.installed
	$(BIN)/pip install -q -c constraints.txt -e '.[atari,bench,box2d]'
	$(BIN)/python -m benchmarks.speed $(if $(RESUME),,--again)

bench-gpu: .venv/.installed
	$(BIN)/pip install -q -c constraints.txt stable-baselines3
	$(BIN)/pytest -q -m gpu
	$(BIN)/python -m benchmarks.speed.updates cuda
	$(BIN)/python -m benchmarks.speed.page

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

# conda-forge's Prometheus comes without promtool, so that is taken from Debian's.
.tools/.installed:
	micromamba create -y -q -p "$(CURDIR)/.tools" -c conda-forge \
	    etcd kubernetes-client kubernetes-helm kubernetes-server prometheus
	cd .tools && apt-get download -qq prometheus && dpkg -x prometheus_*.deb debian && cp debian/usr/bin/promtool bin/
	touch $@
