PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo lint test test-slow test-all recorded

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@

demo: setup
	@echo "A first report, on a recorded run, to read while the rest trains:"
	@$(BIN)/workbench report data/recorded -o reports/recorded.html
	@$(BIN)/workbench sweep reports/demo.yaml

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/pytest -q -m 'not slow'

test-slow: setup
	$(BIN)/pytest -q -m slow

test-all: test test-slow

# Record the run that the tour opens on. Its checkpoints are left out.
recorded: setup
	run=$$($(BIN)/workbench run grpo -p token_log_budget 20000 -p runs_dir runs -p fresh true) \
	&& rm -rf data/recorded/grpo && mkdir -p data/recorded/grpo \
	&& for part in run.json metrics episodes tokens evaluations; do cp -r "$$run/$$part" data/recorded/grpo/; done
