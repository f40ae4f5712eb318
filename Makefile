PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
DATA ?= $(or $(GECNN_DATA),data)

.PHONY: demo test test-tools lint gpu-check containers docker-image apptainer-image

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[mpich,dev]'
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
gpu-check: $(if $(GPU_PYTHON),,$(VENV)/installed)
	$(if $(GPU_PYTHON),,PATH="$(CURDIR)/$(BIN):$$PATH") $(or $(GPU_PYTHON),$(BIN)/python) -m benchmarks.gpu_check --data-dir '$(DATA)'

# BASE and TORCH choose what goes in; see docs/cluster.md.
containers: docker-image apptainer-image

docker-image apptainer-image: %-image:
	containers/build.sh $*
