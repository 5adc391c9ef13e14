PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet
PYTEST := $(BIN)/python -m pytest --numprocesses 2 --dist loadgroup
EXTRAS := s3,gcs,torch,ray,images,audio,video,convert,codecs,parquet,hub,hf,lightning,transformers,query,text,viewer
FUZZ_SECONDS ?= 120
KERNEL := $(wildcard atdata-core/native/*) atdata-core/hatch_build.py

# Tests and benchmarks start hundreds of interpreters, and each would compile atdata anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all lint format docs bench fuzz

demo: $(VENV)/demo.stamp
	$(BIN)/python examples/digits.py

test: $(VENV)/test.stamp
	$(PYTEST) -m 'not slow' $(ARGS)

test-all: $(VENV)/test.stamp
	$(PYTEST) -m slow $(ARGS)

lint: $(VENV)/test.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	CFLAGS=-Werror $(BIN)/python atdata-core/hatch_build.py $(VENV)/kernel-check.so

format: $(VENV)/test.stamp
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

docs: $(VENV)/docs.stamp
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

bench: $(VENV)/peers.stamp
	$(BIN)/python -m benchmarks $(ARGS)

fuzz: $(VENV)/fuzz.stamp
	$(BIN)/python -m fuzz --seconds $(FUZZ_SECONDS) $(ARGS)

$(VENV)/pip.stamp:
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) 'pip>=25.1'
	touch $@

$(VENV)/demo.stamp: $(VENV)/pip.stamp pyproject.toml $(KERNEL)
	$(INSTALL) --editable . --group demo
	touch $@

$(VENV)/docs.stamp: $(VENV)/pip.stamp pyproject.toml
	$(INSTALL) --group docs
	touch $@

$(VENV)/fuzz.stamp: $(VENV)/test.stamp
	$(INSTALL) --group fuzz
	touch $@

$(VENV)/peers.stamp: $(VENV)/test.stamp
	$(INSTALL) --group peers
	$(INSTALL) --no-deps --group peers-alone
	touch $@

$(VENV)/test.stamp: $(VENV)/pip.stamp pyproject.toml $(KERNEL)
	$(INSTALL) --editable '.[$(EXTRAS)]' --group test --group lint --group bench
	touch $@
