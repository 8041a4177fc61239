PYTHON ?= $(shell command -v python3 || echo python)
BIN := .venv/bin
# pip shows its progress on standard error, which leaves standard output to the results.
INSTALL := >&2 $(BIN)/python -m pip install --constraint constraints.txt
NEW_ENOUGH := import sys; sys.exit(sys.version_info < (3, 11))
TORCH := $(shell grep '^torch==' constraints.txt)
CPU_INDEX := https://download.pytorch.org/whl/cpu
BIOME := @biomejs/biome@2.3.8

.PHONY: run test lint

run: .venv/.installed
	@$(BIN)/aggsim run $(ARGS)

test: .venv/.installed-dev
	$(BIN)/pytest --quiet -rfEs --numprocesses auto --maxprocesses 4 $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npx --yes $(BIOME) ci --error-on-warnings

# An environment that is too old, or half made, is made anew.
.venv/.python:
	@$(BIN)/python -c 'import pip; $(NEW_ENOUGH)' 2>/dev/null || { \
	  $(PYTHON) -c '$(NEW_ENOUGH)' || { \
	    echo "aggsim needs Python 3.11 or later. Name one: make run PYTHON=python3.11" >&2; exit 1; }; \
	  $(PYTHON) -m venv --clear .venv; }
	@touch $@

# On Linux, plain torch brings 3 GB of CUDA, which aggsim does not use. Elsewhere it is the CPU build.
.venv/.torch: constraints.txt | .venv/.python
ifeq ($(shell uname),Linux)
	@echo "Installing the CPU build of torch" >&2
	@$(INSTALL) --no-deps '$(TORCH)+cpu' 2>/dev/null \
	  || $(INSTALL) --no-deps --index-url $(CPU_INDEX) '$(TORCH)+cpu' \
	  || echo "No CPU build could be had. Taking plain torch, a download of about 3 GB." >&2
endif
	@touch $@

.venv/.installed: pyproject.toml .venv/.torch
	@$(INSTALL) --editable .
	@touch $@

.venv/.installed-dev: pyproject.toml .venv/.torch
	@$(INSTALL) --editable '.[dev]'
	@touch $@ .venv/.installed
