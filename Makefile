PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow

demo: .venv/base-installed
	$(BIN)/evalgate run --cwd examples $(ARGS)

test: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n auto -m "not slow"

test-slow: .venv/frameworks-installed
	$(BIN)/pytest -n auto -m slow

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/base-installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -e .
	touch $@

.venv/dev-installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -e '.[dev]'
	touch $@ .venv/base-installed

.venv/frameworks-installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -e '.[dev,frameworks]'
	touch $@ .venv/dev-installed .venv/base-installed
