PYTHON ?= python3
VENV ?= .venv
LITELLM := $(VENV)/litellm
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: run test lint

run: $(VENV)/.core
	$(BIN)/python examples/quick_start.py

test: lint $(LITELLM)/.ready $(BIN)/redis-server
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/pytest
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
	$(LITELLM)/bin/python -m pip install --quiet --editable '.[litellm]' \
		'litellm[proxy]==1.108.22' anthropic hypothesis pytest
	touch $@

$(BIN)/redis-server: | $(BIN)/python
	sh .ci/install-redis "$(abspath $(VENV))"
