PYTHON ?= python3
BIN := .venv/bin
PIP_INSTALL := $(BIN)/pip install --quiet -c constraints.txt
RUN_TOOL := PYTHONPATH=fuzz/tools $(BIN)/python -m
# The adapter to check, for instance: make run CMD="node examples/node/adapter.mjs"
CMD ?= $(BIN)/onceward adapter
SECONDS_TO_FUZZ ?= 600
# Container images often set this. Each process that a test starts would then recompile the project.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-slow lint spec mutants mutation variants detection scenario-numbers detection-machines fuzz bench

run: .venv/installed
	$(BIN)/onceward check -- $(CMD)

test: .venv/installed-dev
	$(BIN)/pytest -n auto --dist worksteal -m 'not slow'

test-slow: .venv/installed-dev .venv/opencode
	$(BIN)/pytest -n auto --dist worksteal -m slow

lint: .venv/installed-dev .venv/installed-mutation
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

spec: .venv/installed-dev
	$(RUN_TOOL) docgen.spec_pages spec
	$(RUN_TOOL) docgen.edge_case_pages docs
	$(RUN_TOOL) cogapp -r --verbosity=1 README.md docs/*.md spec/*.md

mutants: .venv/installed
	for seed in 1 2 3 4 5; do \
		$(BIN)/onceward mutants --seed $$seed && $(BIN)/onceward mutants --seed $$seed --stdio || exit 1; \
	done

mutation: .venv/installed-mutation
	ONCEWARD_CONTRACTS=0 $(RUN_TOOL) mutation $(ARGS)

variants: .venv/installed
	$(RUN_TOOL) variants $(ARGS)

detection: .venv/installed
	$(RUN_TOOL) detection $(ARGS)

scenario-numbers: .venv/installed
	$(RUN_TOOL) detection.scenario_numbers

detection-machines: .venv/installed-dev
	$(RUN_TOOL) detection.machines $(ARGS)

# For instance: make fuzz SECONDS_TO_FUZZ=60 ARGS="-- node examples/node/adapter.mjs"
fuzz: .venv/installed-dev
	$(BIN)/python -m onceward_fuzz.testing.fuzz --seconds $(SECONDS_TO_FUZZ) $(ARGS)

bench: .venv/installed-dev
	$(BIN)/pytest fuzz/tools/benchmarks -q $(ARGS)

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP_INSTALL) -e .
	touch $@

.venv/installed-dev: .venv/installed
	$(PIP_INSTALL) -e '.[all]' --group dev
	touch $@

.venv/installed-mutation: .venv/installed
	$(PIP_INSTALL) --group mutation
	touch $@

.venv/opencode: | .venv/installed
	npm install --prefix $@ --ignore-scripts --no-package-lock --no-audit --no-fund --silent \
		@opencode/cli-linux-x64@2.2.5
