# Each target sets up what it needs. pip builds the core, and the first import the rest.
PYTHON ?= python3
TORCH ?= torch==2.13.0
SANITIZER_CXX ?= c++
BIN := .venv/bin
NPU_BIN := .venv-npu/bin
PYTEST := -m pytest -q -n auto --maxprocesses 8 --dist worksteal
WHEELS := .venv-npu/torch_npu
export PYPTO_EXT_TORCH_NPU_WHEELS := $(WHEELS)

.PHONY: demo test test-long test-toolchains test-lowering test-install test-sanitizers test-all
.PHONY: lint bench

demo: .venv/has-test
	$(BIN)/python examples/demo.py

# Triton-Ascend installs as `triton`, as CUDA's does, so it has an environment of its own.
define with_simulator
	@if [ -e .venv-npu/has-sim ]; then \
	  PYPTO_EXT_REQUIRE_SIM=1 $(NPU_BIN)/python $(PYTEST) -m "$(1)"; \
	else \
	  echo "!!! SKIPPED: the simulated NPU and the Ascend compiler."; \
	  echo "!!! There are no wheels for this platform; see .venv-npu/install.log."; \
	fi
endef

test: .venv/has-test .venv-npu/ready
	$(BIN)/python $(PYTEST) -m "not long and not sim"
	$(call with_simulator,not long and sim)

test-long: .venv/has-test .venv-npu/ready
	$(BIN)/python $(PYTEST) -m "long and not (sim or toolchain or install)"
	$(call with_simulator,long and sim and not lowering)

test-toolchains: .venv/has-test
	$(BIN)/python $(PYTEST) -m toolchain

test-lowering: .venv-npu/ready
	$(call with_simulator,lowering)

test-install: .venv/has-test
	$(BIN)/python -m pytest -q -m install tests/install/test_install.py
	$(BIN)/python tools/check_install.py

test-sanitizers: .venv/has-test
	CXX=$(SANITIZER_CXX) $(BIN)/python tools/sanitize.py

test-all: lint test test-long test-toolchains test-lowering test-install test-sanitizers

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $$(git ls-files '*.cpp' '*.h' '*.hpp')
	PYPTO_EXT_CXXFLAGS=-Werror $(BIN)/python -c "import pypto_ext; pypto_ext._runtime.native.load_simulator()"

bench: .venv/has-bench
	$(BIN)/python tools/benchmark.py

.PRECIOUS: .venv/has-%
.venv/has-%: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet "$(TORCH)" -e ".[$*]"
	touch $@

.venv-npu/has-torch:
	$(PYTHON) -m venv .venv-npu
	$(NPU_BIN)/pip install --quiet "$(TORCH)"
	touch $@

# Only a platform with no wheels is skipped. Any other failure stops here.
.venv-npu/ready: .venv-npu/has-torch pyproject.toml
	$(NPU_BIN)/pip install --quiet "$(TORCH)" -e ".[test]"
	rm -f .venv-npu/has-sim
	if ( $(NPU_BIN)/pip install --only-binary :all: -e ".[sim]" ascendnpu-ir==1.2.0 && \
	     $(NPU_BIN)/pip download --no-deps -d $(WHEELS) torch_npu==2.7.1 && \
	     $(NPU_BIN)/pip download --no-deps -d $(WHEELS) torch_npu==2.13.0 \
	   ) > .venv-npu/install.log 2>&1; then touch .venv-npu/has-sim; \
	elif [ -n "$$CI" ] || ! grep -q "No matching distribution" .venv-npu/install.log; then \
	  cat .venv-npu/install.log; exit 1; \
	fi
	touch $@
