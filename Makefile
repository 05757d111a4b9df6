# Each target first does the set-up that it needs: a virtual environment with the tested versions.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/installed
	$(BIN)/chaml demo

# The example plug-in is installed in a folder of its own, so that only its tests see it.
# The tests start many processes, which would each compile the source where bytecode is not written.
test: .venv/installed
	$(BIN)/python -m compileall -q chaml_core flows tasks
	$(BIN)/pip install --quiet --no-build-isolation --upgrade --target .venv/example-plugin examples/plugin
	PYTHONPATH=.venv/example-plugin $(BIN)/pytest examples/plugin
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy examples/plugin/chaml_example
	PYTHONPATH=.typing $(BIN)/lint-imports --no-cache

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
