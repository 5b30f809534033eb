PYTHON ?= python3
BIN := .venv/bin

.PHONY: chromium demo docs test

demo: .venv/installed
	$(BIN)/keras-ovary run recipes/abus_ii3.py

docs: .venv/installed
	$(BIN)/sphinx-build --quiet --fail-on-warning docs build/docs

test: .venv/installed chromium
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

# The web page's tests drive it. Where it is missing, this says how to install it.
chromium: .venv/installed
	@$(BIN)/python -c "import runpy; runpy.run_path('tests/web/screenshot.py')['require_chromium']()"

.venv/installed: setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[test]"
	touch $@
