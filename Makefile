PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The tests' live faults were recorded on this release. For another, give JAX and a VENV of its own.
JAX ?= jax==0.10.2
EXTRA ?= dev
# Importing that release takes half a second longer, in each of the many processes that a campaign or the tests start.
# JAX 0.12.2 needs it, and pip would quietly take an older JAX.
PINS = "$(JAX)" $(if $(findstring ==0.10.,$(JAX)),"ml_dtypes!=0.7.0")
# Without its cache of bytecode, each of those processes would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: fuzz test lint

# Exit status 1 means that the campaign found something, which is its job. What it finds goes where git does not look,
# since corpus/ holds the audited findings.
fuzz: $(VENV)/.core
	$(BIN)/python -m fuzzer run --time 60s --corpus build/corpus || test $$? -eq 1

test: $(VENV)/.dev
	$(BIN)/python -m pytest -n auto $(TESTS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/.core: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable . $(PINS)
	touch $@

$(VENV)/.dev: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[$(EXTRA)]" $(PINS)
	touch $@ $(VENV)/.core
