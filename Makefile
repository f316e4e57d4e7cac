PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
BIN := .venv/bin

.PHONY: demo test lint docs peer

demo: .venv/.installed
	$(BIN)/slamtune demo

test: .venv/.installed-dev
	$(BIN)/pytest -n 2 --dist worksteal

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The manual and the API reference, in build/docs. A warning is an error.
docs: .venv/.installed-dev
	rm -rf docs/generated
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs . build/docs

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q --no-compile -e ".[dev]"
	touch $@ .venv/.installed

# semilearn, for the speed benchmarks, in a separate virtual environment and without its experiment logger, aim.
peer:
	$(PYTHON) -m venv .venv-peer
	.venv-peer/bin/pip install -q --no-deps semilearn==0.3.2
	.venv-peer/bin/pip install -q --no-warn-conflicts . progress ruamel.yaml scikit-image tensorboard timm torchaudio transformers wandb
