PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
SCRATCH := .scratch
PEERS := .venv-peers
MNIST ?= mnist

.PHONY: install demo test test-slow peers bench lint clean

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

peers: $(PEERS)/.installed

# The peers' venv also sees ours, so that all sides run the same torch and none installs it again.
SITE := -c 'import sysconfig; print(sysconfig.get_path("purelib"))'
$(PEERS)/.installed: benchmarks/peers.txt benchmarks/peers-bare.txt | install
	$(PYTHON) -m venv $(PEERS)
	echo "import site; site.addsitedir('$$($(BIN)/python $(SITE))')" \
		> "$$($(PEERS)/bin/python $(SITE))/labbook-venv.pth"
	$(PEERS)/bin/python -m pip install --quiet --requirement benchmarks/peers.txt
	$(PEERS)/bin/python -m pip install --quiet --no-deps --requirement benchmarks/peers-bare.txt
	touch $@

# Needs a quiet machine. `make bench ONLY=sae` runs one group.
bench: install peers
	LABBOOK_PEER_PYTHON=$(abspath $(PEERS))/bin/python $(BIN)/python -m benchmarks --mnist $(MNIST) $(ONLY)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

clean:
	rm -rf $(SCRATCH) build dist
