ifeq ($(OS),Windows_NT)
PYTHON ?= python
SCRIPTS := Scripts
EXE := .exe
else
PYTHON ?= python3
SCRIPTS := bin
endif
BIN := .venv/$(SCRIPTS)

.PHONY: bench bytecode docs demo test test-slow

demo: .venv/base-installed
	$(BIN)/evalgate run --cwd examples $(ARGS)

test: .venv/dev-installed bytecode
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n auto -m "not slow"

test-slow: .venv/frameworks-installed bytecode
	$(BIN)/pytest -n auto -m slow

# Under PYTHONDONTWRITEBYTECODE, every process that a test starts would compile the source again.
bytecode: | $(BIN)/pip$(EXE)
	$(BIN)/python -m compileall -q src

docs: .venv/base-installed
	$(BIN)/python scripts/command_reference.py

$(BIN)/pip$(EXE):
	$(PYTHON) -m venv .venv

.venv/base-installed: pyproject.toml | $(BIN)/pip$(EXE)
	$(BIN)/pip install --quiet --disable-pip-version-check -e .
	touch $@

.venv/dev-installed: pyproject.toml | $(BIN)/pip$(EXE)
	$(BIN)/pip install --quiet --disable-pip-version-check -e '.[dev]'
	touch $@ .venv/base-installed

.venv/frameworks-installed: pyproject.toml | $(BIN)/pip$(EXE)
	$(BIN)/pip install --quiet --disable-pip-version-check -e '.[dev,frameworks]'
	touch $@ .venv/dev-installed .venv/base-installed

bench: .venv/dev-installed .venv/peer/installed
	$(BIN)/python benchmarks/run.py --peer .venv/peer/$(SCRIPTS)/python $(ARGS)

# The peer gets an environment of its own, so that neither side imports the other's packages.
.venv/peer/installed: | $(BIN)/pip$(EXE)
	$(PYTHON) -m venv .venv/peer
	.venv/peer/$(SCRIPTS)/pip install --quiet --disable-pip-version-check pydantic-evals
	touch $@
