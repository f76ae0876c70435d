PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
SCRATCH := .scratch

.PHONY: install demo test test-slow lint clean

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]' --editable examples/ridge
	touch $@

# The main job on the built-in signs. Run it again after Ctrl-C, and it resumes.
demo: install
	mkdir -p $(SCRATCH)/demo
	$(BIN)/labbook sweep examples/demo.toml --jobs 2 --db $(SCRATCH)/demo/labbook.db
	$(BIN)/labbook stats mannwhitney --metric dead --by wd --db $(SCRATCH)/demo/labbook.db
	$(BIN)/labbook report --out $(SCRATCH)/demo/report.html --db $(SCRATCH)/demo/labbook.db

PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadfile

test: install
	$(PYTEST) -m 'not slow'

# These need real data, model downloads, Slurm, Chromium or a peer, and skip without.
test-slow: install
	$(PYTEST) -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

clean:
	rm -rf $(SCRATCH) build dist
