PYTHON ?= python3
VENV ?= .venv
LITELLM := $(VENV)/litellm
BIN := $(VENV)/bin
# Most of what is installed is never imported, so modules are compiled on first use, and kept.
unexport PYTHONDONTWRITEBYTECODE
PIP := -m pip install --quiet --no-compile --disable-pip-version-check
INSTALL := $(BIN)/python $(PIP) --constraint constraints.txt

# Two workers run side by side, so each model keeps to one thread.
PYTEST := PATH="$(abspath $(BIN)):$$PATH" OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=2 --dist=loadfile

.PHONY: run test test-all lint test-quick test-slow test-litellm

run: $(VENV)/.core
	$(BIN)/python examples/quick_start.py

test: lint test-quick

# All of `test`, and the rest. The two environments are installed side by side.
test-all:
	$(MAKE) --jobs=2 lint test-litellm $(VENV)/.programs
	$(MAKE) test-quick test-slow

test-quick: $(VENV)/.dev $(VENV)/.programs
	$(PYTEST) -m 'not (slow or hub)'

test-slow: $(VENV)/.dev $(VENV)/.programs
	$(PYTEST) -m 'slow or hub'

test-litellm: $(LITELLM)/.ready
	$(LITELLM)/bin/pytest tests/with_litellm

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) torch==2.13.0 --editable '.[dev]'
	touch $@ $(VENV)/.core

$(LITELLM)/.ready: pyproject.toml | $(BIN)/python
	$(PYTHON) -m venv $(LITELLM)
	$(LITELLM)/bin/python $(PIP) --editable '.[litellm]' \
		'litellm[proxy]==1.108.22' anthropic hypothesis pytest
	touch $@

$(VENV)/.programs: | $(BIN)/python
	sh .ci/link-program "$(abspath $(VENV))" redis-server
	sh .ci/link-program "$(abspath $(VENV))" chromium
	touch $@
