PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

.PHONY: demo test lint bench faults install-check image-check

demo: .venv/.demo
	@$(BIN)/fraudgate demo $(ARGS)

# Many tests wait on services, so four files run at a time. Idle OpenMP threads would spin.
test: .venv/.dev
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 4 --dist loadfile $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/.dev
	$(BIN)/python -m benchmarks.streaming $(ARGS)

faults: .venv/.dev
	$(BIN)/python -m faults $(ARGS)

install-check: .venv/.dev
	$(BIN)/python -m testbed.install $(ARGS)

image-check: .venv/.dev
	$(BIN)/python -m testbed.image $(ARGS)

.venv/.demo .venv/.dev: .venv/.%: pyproject.toml constraints.txt
	@echo "Installing fraudgate[$*] into .venv"
	@test -x $(BIN)/python || $(PYTHON) -m venv .venv
	@$(INSTALL) -e '.[$*]'
	@touch $@
