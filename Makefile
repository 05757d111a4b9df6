# Each target first does the set-up that it needs: a virtual environment with the tested versions.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/installed
	$(BIN)/chaml demo

# The example plug-in is installed in a folder of its own, so that only its tests see it.
# The tests start many processes, which would each compile the source where bytecode is not written.
test: .venv/installed .venv/minio
	$(BIN)/python -m compileall -q chaml_core flows tasks
	$(BIN)/pip install --quiet --no-build-isolation --upgrade --target .venv/example-plugin examples/plugin
	PYTHONPATH=.venv/example-plugin $(BIN)/pytest examples/plugin
	PATH="$(CURDIR)/.venv/minio/bin:$$PATH" $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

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

# An S3 server for the tests of object storage. With neither micromamba nor a minio on the PATH, they are skipped.
.venv/minio: | .venv/installed
	if command -v micromamba; then micromamba create --quiet --yes --prefix "$(CURDIR)/$@" --channel conda-forge minio-server; fi
