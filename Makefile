PYTHON ?= python3
RUN := PATH="$(CURDIR)/.venv/bin:$$PATH"

.PHONY: setup demo lint quick test test-guest test-shared

setup:
	@$(PYTHON) scripts/setup.py

demo: setup
	@$(RUN) python scripts/demo.py

lint: setup
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) pytest -q tests/unit/test_imports.py

quick: setup
	$(RUN) pytest -q tests/unit

test: setup
	$(RUN) pytest -q tests/unit tests/integration

test-guest: setup
	$(RUN) pytest -q tests/guest

test-shared: setup
	$(RUN) pytest -q tests/shared
