PYTHON ?= python3
SOURCES := $(shell find src -type f -not -path '*/__pycache__/*')

.PHONY: demo test docs benchmarks

# The demo installs as a user would. Tests and benchmarks run on the checkout itself.
demo: .venv-demo/installed
	.venv-demo/bin/texturekit demo

test: .venv/installed docs
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports
	.venv/bin/pytest -n auto --maxprocesses 4 --dist loadfile

docs: .venv/installed
	.venv/bin/sphinx-build --quiet --fail-on-warning --fresh-env --jobs auto --doctree-dir build/doctrees docs build/site

benchmarks: .venv/installed
	.venv/bin/pip install --quiet -e '.[benchmarks]'
	.venv/bin/python benchmarks/run.py $(PARTS)

.venv-demo/installed: pyproject.toml $(SOURCES)
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install --quiet .
	touch $@

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet -e '.[dev]'
	touch $@
