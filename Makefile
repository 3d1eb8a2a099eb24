VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin
READY := .venv/.ready
OLDEST := .venv/oldest
DEMO := runs/demo-$(shell date +%Y%m%d-%H%M%S)

.PHONY: demo test lint pytest test-oldest bench gpu

$(READY): pyproject.toml .python-version
	$(BIN)/python --version 2>&1 | grep -qF "Python $(VERSION)." || $(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet --editable '.[test]'
	touch $@

demo: $(READY)
	$(BIN)/python run_recbole.py --model=HCMKR --dataset=ml-100k --output=$(DEMO)
	$(BIN)/hcmkr recommend $(DEMO) --users=1 --k=5
	$(BIN)/hcmkr explain $(DEMO) --user=1

test: lint pytest

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

pytest: $(READY)
	$(BIN)/python -m pytest --numprocesses=2 --dist=loadgroup

# With every dependency of the package at its lower bound, and the newest test tools that go with those.
test-oldest:
	uv venv --seed --clear --python $(PYTHON) $(OLDEST)
	uv pip compile --quiet --python $(OLDEST) --resolution lowest-direct --extra serve pyproject.toml \
		--output-file $(OLDEST)/bounds.txt
	uv pip install --compile-bytecode --python $(OLDEST) --constraint $(OLDEST)/bounds.txt --editable '.[test]'
	$(OLDEST)/bin/python -m pytest --numprocesses=2 --dist=loadgroup

# The CUDA tests, then the step benchmark on the GPU.
gpu: $(READY)
	$(BIN)/python -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'torch finds no CUDA device.')"
	$(BIN)/python -m pytest --numprocesses=4 tests/training/test_cuda.py
	$(BIN)/python -m benchmarks.steps $(ARGS)

bench: $(READY)
	$(BIN)/python -m benchmarks.steps $(ARGS)
