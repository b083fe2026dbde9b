PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable

.PHONY: run demo test lint client faults bench

run: .venv/.run  ## Serve on http://127.0.0.1:8000. Options go in ARGS.
	$(BIN)/aftercast serve $(ARGS)

demo: .venv/.run  ## Serve a throwaway database of made-up data.
	$(BIN)/aftercast demo $(ARGS)

# A file's tests stay together, as they share servers. Tests start many processes, and bytecode saves each compiling.
# BLAS's idle threads would spin on the other workers' cores.
test: .venv/.test  ## The quick tests, or with SLOW=1 all. Those that need Postgres or Chromium run where it is installed.
	PYTHONDONTWRITEBYTECODE= OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n logical --maxprocesses 4 --dist loadfile \
		$(if $(SLOW),,-m 'not slow') $(ARGS)

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

client: .venv/.lint  ## Write the client's types anew, after a change to a route or a schema.
	$(BIN)/python scripts/generate-client-types

faults: .venv/.test  ## The long form of the fault tests.
	LONG=1 $(BIN)/pytest tests/faults -s $(ARGS)

bench: .venv/.test  ## Needs wrk and Postgres.
	scripts/with-postgres $(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -c 'import sys; sys.exit("Aftercast needs Python 3.11 or later: set PYTHON." if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/.test: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[test]'
	touch $@

.venv/.lint: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[test,lint]'
	touch $@
