# Every target makes the virtual environment that it needs. Pass options on with ARGS="--replicates 200".
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --only-final :all: --editable
ARGS ?=

CONFIGS := $(basename $(notdir $(wildcard configs/*.yaml)))

.PHONY: run test lint bench stress configs macular-hole-analysis penguins $(CONFIGS)

run: macular_hole

# An environment from an older Python is made anew. Only a folder with a pyvenv.cfg is ever cleared.
NEW_ENOUGH := -c 'import sys; sys.exit(sys.version_info < (3, 15))'
ifneq ($(shell test -x $(BIN)/pip && $(BIN)/python $(NEW_ENOUGH) && echo usable),usable)
.PHONY: $(VENV)/pyvenv.cfg
endif

$(VENV)/pyvenv.cfg:
	@$(PYTHON) $(NEW_ENOUGH) || { \
		echo "simkit needs Python 3.15 or later, and $(PYTHON) is $$($(PYTHON) --version 2>&1)." \
			"Name another with: make PYTHON=python3.15" >&2; exit 2; }
	$(PYTHON) -m venv $(if $(wildcard $@),--clear) $(VENV)

$(VENV)/installed: pyproject.toml $(VENV)/pyvenv.cfg
	$(INSTALL) .
	touch $@

# With an extra: installed-test or installed-dev.
$(VENV)/installed-%: pyproject.toml $(VENV)/pyvenv.cfg
	$(INSTALL) '.[$*]'
	touch $@ $(VENV)/installed

# One target for each ready-made study, such as `make sparsity`.
$(CONFIGS): $(VENV)/installed
	$(BIN)/simkit run configs/$@.yaml $(ARGS)

configs: $(CONFIGS)

macular-hole-analysis: $(VENV)/installed
	$(BIN)/python studies/macular_hole/analysis.py results/macular_hole_analysis

penguins: $(VENV)/installed
	$(BIN)/python studies/penguins/analysis.py results/penguins_analysis

include studies/targets.mk

test: $(VENV)/installed-test
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal $(ARGS)

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/installed-dev
	$(BIN)/python benchmarks/workloads.py $(ARGS)
	$(BIN)/python benchmarks/own_estimator.py

stress: $(VENV)/installed
	$(BIN)/python benchmarks/stress.py $(ARGS)
