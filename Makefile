PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
SCRATCH := .scratch
PEERS := .venv-peers
LOWEST := .venv-lowest
UV := $(BIN)/python -m uv
MNIST ?= mnist
CIFAR ?= cifar100
DEVICE ?= auto

.PHONY: install demo test test-slow test-lowest peers bench gpu-check docs lint clean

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

# `make test TESTS=tests/sae` runs some of the tests, and `TESTS=--last-failed` those that failed.
PYTEST = -m pytest --numprocesses 2 --dist loadfile $(TESTS)
test test-slow test-lowest: export OMP_NUM_THREADS := 1

test: install
	$(BIN)/python $(PYTEST) -m 'not slow'

# These need real data, model downloads, Slurm, Chromium or a peer, and skip without.
test-slow: install
	$(BIN)/python $(PYTEST) -m slow

# The quick tests again, on exactly the minimums that pyproject.toml declares. Its venv takes about 6 GB.
test-lowest: $(LOWEST)/.installed
	$(LOWEST)/bin/python $(PYTEST) -m 'not slow' --disable-warnings

WITH_EXTRAS := --editable '.[test,energy,wandb,tensorboard,mlflow]' --editable examples/ridge

$(LOWEST)/.installed: pyproject.toml .ci/lowest.py | install
	$(UV) venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/python .ci/lowest.py > $(LOWEST)/pins.txt
	$(UV) pip install --quiet --python $(LOWEST) --constraint $(LOWEST)/pins.txt $(WITH_EXTRAS)
	touch $@

peers: $(PEERS)/.installed

# The peers' venv also sees ours, so that all sides run the same torch and none installs it again.
SITE := -c 'import sysconfig; print(sysconfig.get_path("purelib"))'
$(PEERS)/.installed: benchmarks/peers.txt benchmarks/peers-bare.txt | install
	$(PYTHON) -m venv $(PEERS)
	echo "import site; site.addsitedir('$$($(BIN)/python $(SITE))')" \
		> "$$($(PEERS)/bin/python $(SITE))/labbook-venv.pth"
	$(PEERS)/bin/python -m pip install --quiet --requirement benchmarks/peers.txt
	$(PEERS)/bin/python -m pip install --quiet --no-deps --ignore-requires-python --requirement benchmarks/peers-bare.txt
	touch $@

# Needs a quiet machine. `make bench ONLY=sae` runs one group.
bench: install peers
	LABBOOK_PEER_PYTHON=$(abspath $(PEERS))/bin/python $(BIN)/python -m benchmarks --mnist $(MNIST) --cifar $(CIFAR) $(ONLY)

# Tries labbook on a GPU, and prints a table for a bug report. `DEVICE=cuda:1` picks the GPU.
gpu-check: install
	LABBOOK_PEER_PYTHON=$(abspath $(PEERS))/bin/python $(BIN)/python -m benchmarks.gpu_check --device $(DEVICE)

# Rewrites docs/commands.md from the commands' own help.
docs: install
	$(BIN)/python docs/write_commands.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

clean:
	rm -rf $(SCRATCH) build dist
