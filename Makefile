# The tests need the version in .python-version, since some of their libraries have no newer build.
PYTHON ?= $(or $(shell command -v python$$(cat .python-version)),python3)
BIN := .venv/bin
# mypy and import-linter cannot follow the editable install, so they read a tree of symlinks.
TREE := build/tree
PYTEST := pytest -q -n 2 --dist loadfile
# Most tests expect the CPU's exact results, and device="auto" would take a GPU.
test coverage: export CUDA_VISIBLE_DEVICES =
LAYERS := core envs representations agents scripts

.PHONY: install dev demo lint test coverage test-wheel test-gpu bench bench-gpu

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -e .
	touch $@

dev: .venv/dev

.venv/dev: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -e ".[dev]"
	touch $@ .venv/installed

demo: install
	$(BIN)/egoview demo

lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf $(TREE) && mkdir -p $(TREE)/egoview
	for part in api/*.py $(LAYERS); do ln -s "$(CURDIR)/$$part" $(TREE)/egoview/; done
	MYPYPATH=$(TREE) $(BIN)/mypy -n 2 -p egoview
	PYTHONPATH=$(TREE) $(BIN)/lint-imports --no-cache

test: lint
	$(BIN)/$(PYTEST)
	NUMBA_ENABLE_CUDASIM=1 $(BIN)/$(PYTEST) --dist load tests/gpu

coverage: dev
	$(BIN)/$(PYTEST) --cov --cov-report=
	NUMBA_ENABLE_CUDASIM=1 $(BIN)/$(PYTEST) --dist load tests/gpu --cov --cov-append --cov-fail-under=90

test-wheel: install
	$(BIN)/python tests/smoke_test_wheel.py $(FROM)

test-gpu: dev
	$(BIN)/pytest -q tests/gpu

bench: dev
	$(BIN)/python -m pip install -e ".[bench]"
	xvfb-run -a $(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/startup_time.py

bench-gpu: dev
	$(BIN)/python benchmarks/gpu_speed.py
