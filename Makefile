PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
DATA ?= $(or $(GECNN_DATA),data)

.PHONY: demo test test-tools lint bench arena gpu-check gpu-figures containers docker-image apptainer-image

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[mpich,dev]'
	touch $@

$(VENV)/peers: $(VENV)/installed
	$(BIN)/pip install --quiet --editable '.[bench]'
	touch $@

# mpirun hides the terminal from its ranks, so they are told of it.
demo: $(VENV)/installed
	if [ -t 1 ]; then export TTY_COMPATIBLE=1; fi; \
	$(BIN)/mpirun -n 3 $(BIN)/gecnn evolve quick --checkpoint runs/demo/checkpoint.h5

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-tools:
	scripts/install-test-tools.sh

test: test-tools lint
	$(BIN)/pytest -n 2 --dist worksteal

# GPU_PYTHON names an environment that already has gecnn's dependencies, and then mpirun comes from the PATH.
MEASURE = $(or $(GPU_PYTHON),PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python) -m

# BENCH holds options, such as --quick or --help. On a GPU, first: .venv/bin/pip install 'jax[cuda13]'
bench: $(if $(GPU_PYTHON),,$(VENV)/peers)
	@$(MEASURE) benchmarks.speed $(BENCH)

# About 90 minutes. ARENA is a folder of data sets, and BENCH holds options. A script above it may unpack CIFAR-10.
ARENA ?= ../shared/data/arena
arena: $(if $(GPU_PYTHON),,$(VENV)/installed)
	if [ -f '$(ARENA)/../unpack.py' ]; then $(or $(GPU_PYTHON),$(BIN)/python) '$(ARENA)/../unpack.py' '$(DATA)'; fi
	$(MEASURE) benchmarks.arena '$(ARENA)' --data-dir '$(DATA)' $(BENCH)

gpu-check: $(if $(GPU_PYTHON),,$(VENV)/installed)
	$(MEASURE) benchmarks.gpu_check --data-dir '$(DATA)'

# Over half an hour. FIGURES chooses among the searches: first-step, tree, modern, modern-random and paper.
gpu-figures: $(if $(GPU_PYTHON),,$(VENV)/installed)
	$(MEASURE) benchmarks.speed.searches --data-dir '$(DATA)' $(FIGURES)

# BASE and TORCH choose what goes in; see docs/cluster.md.
containers: docker-image apptainer-image

docker-image apptainer-image: %-image:
	containers/build.sh $*
