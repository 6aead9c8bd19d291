PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test check docs bench

demo: $(VENV)/has-plot
	$(BIN)/python examples/quickstart.py

test: $(VENV)/has-test
	$(BIN)/python -m pytest -q -n auto --dist worksteal

check: $(VENV)/has-test $(VENV)/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy examples
	$(BIN)/lint-imports --no-cache

docs: $(VENV)/has-test $(VENV)/has-dev
	$(BIN)/mkdocs build --strict

bench: $(VENV)/has-bench
	$(BIN)/python benchmarks/speed.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra of pyproject.toml.
$(VENV)/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
