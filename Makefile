# Every target sets up what it needs in a virtual environment, and runs against a built wheel.
PYTHON ?= python3
VENV ?= .venv
BUILD ?= build

export PATH := $(abspath $(VENV))/bin:$(PATH)
RUN := $(abspath $(VENV))/bin/python -m
# Two test files run at a time, because many tests start their own threads and processes.
PYTEST_OPTIONS := -q -n 2 --dist loadfile
# Idle OpenMP and BLAS threads of the reference libraries would otherwise spin, and take a core from the other file.
TEST_TARGETS := test test-baseline sanitize-address sanitize-thread
$(TEST_TARGETS): export OMP_WAIT_POLICY := passive
$(TEST_TARGETS): export OPENBLAS_NUM_THREADS := 1
# test-baseline runs these on the baseline kernels. tests/common/test_determinism.py compares whole fits on both.
KERNEL_TESTS := $(addprefix tests/core/,data exact loss forest/test_forest_grower.py) tests/inspection/test_shap.py \
	$(wildcard tests/core/api/test_*_kernels.py tests/core/histogram/test_histogram_*.py) \
	$(addprefix tests/core/predict/test_,layouts.py predictor.py)
SOURCES := pyproject.toml meson.build meson.options $(shell find treecore python -type f -not -name '*.pyc')
PRINT_BUILD_REQUIREMENTS := import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["build-system"]["requires"])

SANITIZER_OPTIONS := -Doptimization=1 -Db_lundef=false
ASAN_SETUP := $(SANITIZER_OPTIONS) -Db_sanitize=address,undefined -Dbounds_checks=true
TSAN_SETUP := $(SANITIZER_OPTIONS) -Db_sanitize=thread -Davx2=false
# Python is not linked to the sanitizer runtime. It must be preloaded, with libstdc++ so that it can intercept exceptions.
preload = LD_PRELOAD="$$($(CXX) -print-file-name=$1) $$($(CXX) -print-file-name=libstdc++.so)"
# The excluded tests limit or measure process memory, which the sanitizer's shadow memory dominates.
ASAN_TEST_FILTER := not (address_space_limit or memory_is_bounded)
TSAN_TEST_FILTER := (thread or ctrl_c or leak or determinism or test_histogram_grower or test_concurrent_grower) \
	and not (address_space_limit or instruction_set or dask)
# Under ThreadSanitizer, importing polars crashes, and onnxruntime's own threads are reported.
TSAN_IGNORED_PATHS = tests/export $(shell grep -rl --include='*.py' '^import polars' tests)

.PHONY: demo test test-baseline lint sanitize sanitize-address sanitize-thread dist reference bench compare clean
.PRECIOUS: $(VENV)/extra-%

demo: $(VENV)/extra-demo
	$(VENV)/bin/python examples/flights.py

test: $(VENV)/extra-test
	$(VENV)/bin/pytest $(PYTEST_OPTIONS)

test-baseline: $(VENV)/extra-test
	TREECORE_INSTRUCTION_SET=baseline $(VENV)/bin/pytest $(PYTEST_OPTIONS) $(KERNEL_TESTS)

lint: $(VENV)/extra-lint
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(VENV)/bin/cython-lint treecore examples tests asv_benchmarks
	$(RUN) mypy
	cd python && lint-imports --no-cache --no-logo ../pyproject.toml

sanitize: sanitize-address sanitize-thread

sanitize-address:
	CXXFLAGS="-g1 -fsanitize=float-cast-overflow" \
		$(MAKE) VENV=$(BUILD)/address/venv BUILD=$(BUILD)/address SETUP="$(ASAN_SETUP)" $(BUILD)/address/venv/extra-test
	$(call preload,libasan.so) PYTHONPATH=$(CURDIR)/tests/sanitized \
		ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1 \
		$(BUILD)/address/venv/bin/pytest $(PYTEST_OPTIONS) --capture=sys -k "$(ASAN_TEST_FILTER)" $(PYTEST)

# Deadlock detection is off: the thread pool has one mutex, and pyarrow's allocator holds more at fork than TSan can track.
sanitize-thread:
	CXXFLAGS=-g1 $(MAKE) VENV=$(BUILD)/thread/venv BUILD=$(BUILD)/thread SETUP="$(TSAN_SETUP)" $(BUILD)/thread/venv/extra-test
	$(call preload,libtsan.so) TSAN_OPTIONS=halt_on_error=1:detect_deadlocks=0 \
		$(BUILD)/thread/venv/bin/pytest -q --capture=sys -k "$(TSAN_TEST_FILTER)" $(TSAN_IGNORED_PATHS:%=--ignore=%) $(PYTEST)

# `build` creates the sdist from the last commit, and then the wheel from the sdist.
dist:
	rm -rf dist $(BUILD)/dist
	$(PYTHON) -m venv $(BUILD)/dist/tools
	$(BUILD)/dist/tools/bin/pip install --quiet build auditwheel patchelf
	$(BUILD)/dist/tools/bin/python -m build --outdir $(BUILD)/dist
	PATH=$(abspath $(BUILD))/dist/tools/bin:$$PATH auditwheel repair -w dist $(BUILD)/dist/*.whl
	cp $(BUILD)/dist/*.tar.gz dist
	test $$(cat dist/*.whl | wc -c) -lt 5000000
	$(PYTHON) -m venv $(BUILD)/dist/clean
	$(BUILD)/dist/clean/bin/pip install --quiet dist/*.whl
	$(BUILD)/dist/clean/bin/python -I tests/check_install.py

reference: $(VENV)/extra-test
	$(VENV)/bin/python docs/build_reference.py

bench: $(VENV)/extra-bench
	cd asv_benchmarks && $(RUN) asv machine --yes
	cd asv_benchmarks && $(RUN) asv run --python=same --set-commit-hash $$(git rev-parse HEAD) $(ASV)

compare: $(VENV)/extra-compare
	$(VENV)/bin/python asv_benchmarks/compare.py

clean:
	rm -rf $(VENV) $(BUILD)

$(VENV)/tools: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(RUN) pip install --quiet ninja $$($(VENV)/bin/python -c '$(PRINT_BUILD_REQUIREMENTS)')
	touch $@

$(VENV)/installed: $(VENV)/tools $(SOURCES)
	rm -rf $(BUILD)/wheel
	$(RUN) pip wheel --quiet --no-deps --no-build-isolation -Cbuild-dir=$(BUILD)/meson $(SETUP:%=-Csetup-args=%) \
		-w $(BUILD)/wheel .
	$(RUN) pip install --quiet --no-deps --force-reinstall $(BUILD)/wheel/*.whl
	touch $@

$(VENV)/extra-%: $(VENV)/installed
	$(RUN) pip install --quiet --no-compile "$$(echo $(BUILD)/wheel/*.whl)[$*]"
	touch $@
