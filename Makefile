# Every target sets up what it needs in .venv. Only make and the Python in .python-version must be there already.
PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test check bench wheel-check setup

demo: $(VENV)/.installed
	$(BIN)/sar2map demo

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -q -n auto --dist loadgroup --doctest-modules --doctest-glob="*.md" tests sar2map docs/frameville.md $(TEST_ARGS)

check: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# For example: make bench BENCH_ARGS="lines large --cache /data/bench"
bench: $(VENV)/.installed-dev
	$(BIN)/python -m sar2map.workflows.benchmark $(BENCH_ARGS)

wheel-check: $(VENV)/.installed-dev
	.ci/check-wheel $(BIN)/python

setup: $(VENV)/.installed-dev

$(BIN)/pip:
	@command -v $(PYTHON) >/dev/null || { echo "There is no $(PYTHON): install it, or give make PYTHON=/path/to/it" >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	@echo "Installing sar2map and its dependencies in $(VENV)"
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	@echo "Installing sar2map and its development tools in $(VENV)"
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@ $(VENV)/.installed
