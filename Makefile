# Each target sets up what it needs in .venv. docs/development.md describes them.
PYTHON ?= $(if $(realpath .venv/bin/python),.venv/bin/python,python3)
TORCH := torch==2.13.0
TORCHVISION := torchvision==0.28.0
ULTRALYTICS := ultralytics==8.4.190 opencv-python-headless
PY := .venv/bin/python
PIP := $(PY) -m pip install --quiet
LIBRARIES_PY := .venv/libraries/bin/python
export CLANG ?= clang++-22
ON_ARM := $(filter aarch64 arm64,$(shell uname -m))

# Random cases in each C++ suite, and under QEMU in each Hypothesis test too. Empty means the program's own default.
CASES ?=
QEMU_CASES ?= 60
ARM_CORES ?= cortex-a53 cortex-a72 neoverse-n1 max
# ThreadSanitizer's memory map does not fit the address randomisation of recent kernels.
RUN_tsan := $(if $(filter Linux,$(shell uname)),setarch -R)
QEMU_ARM := qemu-aarch64 $(if $(ON_ARM),,-L /usr/aarch64-linux-gnu)
# Only these files are collected under QEMU, where importing the others would take minutes.
EMULATED_TESTS = $(shell grep -rlw emulated tests --include='test_*.py' | sort)
CPP_FILES = $(shell find csrc tests tools benchmarks -name '*.cpp' -o -name '*.h' -o -name '*.c')

.NOTPARALLEL:
.PHONY: always build build-arm wheel-arm lane cycle-model arm-peers demo demo-arm clang lint format clean \
	test test-python test-arm test-arm-python test-full test-cpp-aarch64 test-cpp-clang-aarch64 test-cpp-nehalem \
	test-libraries bench-libraries bench-decoding bench-token bench bench-arm baselines report

build: .venv/done/package
	$(PY) setup.py --quiet build_ext --inplace

build-arm: .venv/done/build $(if $(ON_ARM),,lane)
	$(PY) -m tools.build arm-package

wheel-arm: lane .venv/done/wheel
	$(PY) -m tools.wheel_arm

demo: build .venv/done/models
	$(PY) -m tools.demo $(if $(IMAGE),"$(IMAGE)")

demo-arm: build lane build-arm .venv/done/models
	$(PY) -m tools.demo_arm $(if $(IMAGE),"$(IMAGE)")

test: test-cpp-host test-python

test-python: build .venv/done/test
	$(PY) -m pytest $(ARGS)

test-arm: test-cpp-aarch64 test-arm-python

test-libraries: build .venv/done/libraries
	$(LIBRARIES_PY) -m pytest tests/libraries tests/test_torch_names.py tests/graph/test_accelerate*.py tests/graph/test_recording_*.py $(ARGS)

test-full: lint test test-arm test-libraries test-cpp-asan test-cpp-tsan clang test-cpp-clang .venv/done/release \
	$(if $(ON_ARM),,test-cpp-clang-aarch64 test-cpp-nehalem)
	$(PY) -m pytest -m slow $(ARGS)

# host, asan, tsan or clang.
test-cpp-%: .venv/done/build
	$(PY) -m tools.build $*
	$(RUN_$*) build/objects/$*/run_tests $(CASES)

test-cpp-nehalem: lane
	$(PY) -m tools.build host
	qemu-x86_64 -cpu Nehalem build/objects/host/run_tests $(QEMU_CASES)

test-cpp-clang-aarch64: clang lane
	$(PY) -m tools.build clang-aarch64
	$(QEMU_ARM) -cpu max build/objects/clang-aarch64/run_tests $(QEMU_CASES)

ifeq ($(ON_ARM),)
test-cpp-aarch64: lane
	$(PY) -m tools.build aarch64
	for core in $(ARM_CORES); do \
		echo $$core; $(QEMU_ARM) -cpu $$core build/objects/aarch64/run_tests $(QEMU_CASES) || exit; done

# -p and -o import the AArch64 package before pytest can put the checkout on the path.
test-arm-python: build-arm
	ARMOPS_TEST_CASES=$(QEMU_CASES) ARM_CPU=max PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 tools/aarch64/python \
		-m pytest -p torch_armops -o pythonpath= -m 'emulated and not slow' $(or $(ARGS),$(EMULATED_TESTS))
else
test-cpp-aarch64: test-cpp-host

test-arm-python: build .venv/done/test
	$(PY) -m pytest -m 'emulated and not slow' $(ARGS)
endif

lint: .venv/done/lint
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	@.venv/bin/clang-format --dry-run --Werror $(CPP_FILES)
	.venv/bin/mypy

format: .venv/done/lint
	.venv/bin/ruff check --fix-only
	.venv/bin/ruff format
	@.venv/bin/clang-format -i $(CPP_FILES)

bench: build .venv/done/bench .venv/done/torchvision
	$(PY) -m benchmarks.host $(ARGS)

bench-libraries: build .venv/done/libraries
	$(LIBRARIES_PY) -m benchmarks.libraries $(ARGS)

bench-decoding: build .venv/done/decoding
	@command -v espeak-ng >/dev/null || tools/apt-install espeak-ng
	$(PY) -m benchmarks.decoding $(ARGS)

bench-token: cycle-model build-arm
	$(PY) -m benchmarks.decoding.pi5

bench-arm: build cycle-model build-arm .venv/done/models .venv/done/torchvision
	$(PY) -m benchmarks.arm $(ARGS)

baselines: build arm-peers build-arm .venv/done/baselines .venv/done/torchvision
	$(PY) -m benchmarks.arm --peers $(ARGS)

report: .venv/done/package .venv/done/bench
	$(PY) -m benchmarks.report

lane: .venv/done/build
	@PYTHON=$(PY) tools/aarch64/setup

cycle-model: .venv/done/build
	@PYTHON=$(PY) tools/aarch64/setup --cycle-model

arm-peers: .venv/done/build
	@PYTHON=$(PY) tools/aarch64/setup --peers

clang:
	@command -v $(CLANG) >/dev/null || tools/apt-install clang-22

clean:
	rm -rf build dist torch_armops/*.so

# Runs every time, since PYTHON may have changed. It first checks Python and the compiler.
.venv/done/python: always
	@$(PYTHON) -m tools.environment

# PyPI's torch for Linux brings gigabytes of CUDA. Take a wheel from pip's local directories, else the CPU index's.
.venv/done/torch: .venv/done/python
	$(PIP) 'pip>=25.1'
	$(PIP) --no-deps --no-index $(TORCH) 2>/dev/null || \
		$(PIP) --no-deps --index-url https://download.pytorch.org/whl/cpu $(TORCH)
	$(PIP) $(TORCH)
	@touch $@

# Beside the CPU torch, PyPI's torchvision fails to import, and transformers with it. So it gets a folder off the path,
# with Ultralytics, which needs it.
.venv/done/torchvision: .venv/done/models
	$(PIP) --no-deps --upgrade --target .venv/torchvision $(TORCHVISION) $(ULTRALYTICS)
	@touch $@

# Ultralytics and torchvision's detectors need the torch that torchvision was built for: about 6 GB, with its CUDA.
.venv/done/libraries: .venv/done/python pyproject.toml
	$(PY) -m venv .venv/libraries
	$(LIBRARIES_PY) -m pip install --quiet 'pip>=25.1'
	$(LIBRARIES_PY) -m pip install --quiet --group libraries
	@touch $@

.venv/done/package: .venv/done/build
	$(PY) setup.py --quiet build_ext --inplace  # pip would hide the compiler's progress.
	$(PIP) --no-build-isolation --editable '.[quantize]'
	@touch $@

# A dependency group of pyproject.toml.
.PRECIOUS: .venv/done/%
.venv/done/%: .venv/done/torch pyproject.toml
	$(PIP) --group $*
	@touch $@
