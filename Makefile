# Needs only make and Python 3.11 or later. Everything else is installed into .venv/.

PYTHON ?= python3
BIN := .venv/bin

.DEFAULT_GOAL := help
.PHONY: help install run test lint format docs surface bench soak constraints

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / { printf "  make %-12s %s\n", $$1, $$2 }' Makefile

install: ## Install the project and its development tools; EXTRAS=bench adds ClickHouse
	@$(PYTHON) scripts/install.py $(EXTRAS)

run: install ## Start Postgres, the server and Dagster, with demo traces
	$(BIN)/trace-platform up --demo $(ARGS)

test: lint ## Lint, then run the tests; ARGS goes to pytest
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal $(ARGS)

lint: install ## Check style, formatting, types and the layers of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: install ## Format the code, and fix what ruff can
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

docs: install ## Write the reference pages that come from the declarations
	$(BIN)/python scripts/reference.py

surface: install ## Add new routes, commands, settings and names to the record of what is public
	$(BIN)/python -m trace_platform_tests.compatibility.surface

bench: ## Run the benchmark beside its peers; for instance ARGS="--scale standard"
	@$(PYTHON) scripts/install.py bench $(EXTRAS)
	$(BIN)/trace-platform bench $(ARGS)

soak: install ## Run real processes through 200 faults; for instance ARGS="--seed 7"
	$(BIN)/python -m trace_platform_tests.soak $(ARGS)

constraints: ## Bring constraints.txt in line with pyproject.toml; ARGS=--upgrade moves every pin
	@test -x $(BIN)/uv || $(PYTHON) scripts/install.py
	echo uv | $(BIN)/uv pip compile --quiet pyproject.toml - --all-extras --universal \
		--python-version 3.11 --no-annotate --custom-compile-command "make constraints" \
		--output-file constraints.txt $(ARGS)
