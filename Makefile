PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
SERVERS := build/servers
export PATH := $(PATH):$(CURDIR)/$(SERVERS)/bin

# Packages are installed uncompiled. With this set, every new process would compile torch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: servers demo test test-oldest test-gpu sanitize fuzz lint docs pictures bench

demo: $(VENV)/has-demo
	$(BIN)/python examples/demo.py $(if $(DATA),"$(DATA)")

test: $(VENV)/has-test servers
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile

# The S3 and HTTP server that the tests start and stop on loopback. Without it they skip, or fail if CI is set.
servers:
	if ! command -v weed >/dev/null && command -v micromamba >/dev/null; then \
		micromamba create --yes --quiet --prefix "$(CURDIR)/$(SERVERS)" --channel conda-forge "seaweedfs>=4.18"; fi

# The tests again, in an environment of their own where every `>=` in pyproject.toml is read as `==`.
test-oldest:
	mkdir -p build
	grep -oE '[a-z0-9-]+>=[0-9.]+' pyproject.toml | sed 's/>=/==/' > build/oldest.txt
	$(MAKE) test VENV=build/oldest PIP_OPTIONS="--constraint build/oldest.txt"

test-gpu: $(VENV)/has-test $(VENV)/has-bench
	$(BIN)/python -m pytest tests/gpu
	$(BIN)/python -m benchmarks --jobs gpu $(if $(DATA),--photos "$(DATA)")

# The compiled loops' tests, on a second build that stops at any access out of bounds or undefined behaviour.
# This needs gcc on Linux. Python is not built with the sanitisers, so their library has to be loaded first, and
# libstdc++ with it for torch's exceptions. Python keeps memory at exit, which is no leak of ours.
sanitize: $(VENV)/has-test
	mkdir -p build/sanitized
	gcc -shared -fPIC -O1 -g -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all \
		-I"$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("include"))')" \
		blocks/kinds/vision/imaging/c/*.c -o build/sanitized/_avx2.so
	LD_PRELOAD="$$(gcc -print-file-name=libasan.so) $$(gcc -print-file-name=libstdc++.so.6)" \
		ASAN_OPTIONS=detect_leaks=0 PYTHONMALLOC=malloc OMP_NUM_THREADS=1 BLOCKS_NATIVE=1 \
		$(BIN)/python -m pytest -p tests.kinds.vision.imaging.sanitized --capture=sys tests/kinds/vision/imaging/test_native*.py

# The JPEG decoder reads users' files in C. This needs clang, and starts from the JPEGs in DATA.
fuzz: SECONDS ?= 300
fuzz:
	mkdir -p build/fuzz/found
	clang -O2 -g -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all -Iblocks/kinds/vision/imaging/c \
		tests/kinds/vision/imaging/fuzz_jpeg.c blocks/kinds/vision/imaging/c/jpeg*.c -o build/fuzz/jpeg
	build/fuzz/jpeg -max_total_time=$(SECONDS) -max_len=40000 -artifact_prefix=build/fuzz/ \
		build/fuzz/found "$(or $(DATA),$(error Name a folder of small JPEGs: make fuzz DATA=folder))"

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/has-docs
	$(BIN)/python docs/build.py

# Each picture that follows an example is drawn again, by running that example.
pictures: $(VENV)/has-test
	BLOCKS_REDRAW=1 $(BIN)/python -m pytest tests/test_docs.py

bench: $(VENV)/has-bench
	$(BIN)/python -m benchmarks $(if $(DATA),--photos "$(DATA)") $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# Each extra is installed once, and again when pyproject.toml or the C source changes.
$(VENV)/has-%: pyproject.toml $(wildcard blocks/kinds/vision/imaging/c/*) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile $(PIP_OPTIONS) --editable ".[$*]"
	touch $@
