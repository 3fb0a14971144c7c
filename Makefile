# Each target installs what it needs, and again after setup.cfg changes.
PYTHON ?= python3
# The release that the project is developed on. Where only a CPU build is wanted, install it into .venv first.
TORCH ?= torch==2.13.0
# For example: make test PYTEST_ARGS="-k resume", make bench BENCH_ARGS="race/ragged"
PYTEST_ARGS ?=
BENCH_ARGS ?=
FUZZ_SECONDS ?= 600

# Compiling every module would take half of the install. Python compiles those that are used, and must keep the result.
INSTALL := -m pip install --quiet --disable-pip-version-check --no-compile
unexport PYTHONDONTWRITEBYTECODE
PYTEST := -m pytest --numprocesses 2 --dist worksteal $(PYTEST_ARGS)
PEERS := 'tokenizers>=1' pylance litdata 'zephon[parquet]' nvidia-dali-cuda120 webdataset
# The tests that are run again without the native core, beside those that turn it off by themselves.
PLAIN_TESTS := tests/arrow tests/formats/test_corpus.py tests/flow/test_pack.py tests/flow/test_pad.py \
	tests/flow/test_shuffle.py tests/pipes/test_access.py tests/runtime/test_released_states.py
NATIVE := $(wildcard native/*.c native/*.h)
COMPILE = $(CC) -std=c11 -isystem "$$(.venv/bin/python -c 'import sysconfig; print(sysconfig.get_path("include"))')"
WARNINGS := -Wall -Wextra -Wpedantic -Wconversion -Wshadow -Wvla -Werror
# Python is built without the sanitizers, so their runtime is loaded first. It frees little at exit, which is no leak.
FUZZ = LD_PRELOAD="$$($(CC) -print-file-name=libasan.so)" PYTHONMALLOC=malloc \
	ASAN_OPTIONS=detect_leaks=0:hard_rss_limit_mb=3000 .venv/bin/python tests/fuzz_core.py build/sanitized.so

.PHONY: help demo test test-plain lint core brief-fuzz fuzz bench test-lowest test-extras
.DELETE_ON_ERROR:

help:
	@echo "make demo         train a small network from Parquet files"
	@echo "make test         run the linters, a brief fuzz, and pytest with the native core and without"
	@echo "make lint         run ruff, mypy and the C compiler's warnings"
	@echo "make fuzz         feed damaged input to the native core under sanitizers, for ten minutes"
	@echo "make bench        run the headline benchmarks and rewrite the tables of docs/performance.md"
	@echo "make test-lowest  run pytest on the lowest versions that setup.cfg allows"
	@echo "make test-extras  install each extra alone, and run its recipe"

demo: .venv/installed-demo
	.venv/bin/python examples/demo.py

# The install, mypy and the compiler use one core each, so other steps run beside them.
test:
	@$(MAKE) --no-print-directory --jobs 2 .venv/installed-test build/sanitized.so
	@$(MAKE) --no-print-directory --jobs 2 lint core brief-fuzz $(if $(PYTEST_ARGS),,test-plain)
	ARROWPIPES_NATIVE=1 .venv/bin/python $(PYTEST)

test-plain: .venv/installed-test
	ARROWPIPES_NATIVE=0 .venv/bin/python $(PYTEST) $(PLAIN_TESTS)

lint: .venv/installed-test
	.venv/bin/python -m ruff check .
	.venv/bin/python -m ruff format --check .
	.venv/bin/python -m mypy
	$(COMPILE) $(WARNINGS) -fsyntax-only native/*.c

brief-fuzz: .venv/installed-test build/sanitized.so
	$(FUZZ) 10

fuzz: .venv/installed-test build/sanitized.so
	$(FUZZ) $(FUZZ_SECONDS) $$(date +%s)

bench: .venv/installed-bench core .venv-peers/installed
	ARROWPIPES_NATIVE=1 .venv/bin/python -m benchmarks $(BENCH_ARGS)

test-lowest: .venv-lowest/installed
	.venv-lowest/bin/python $(PYTEST)

test-extras: .venv/installed-test
	.venv/bin/python tests/project/check_extras.py '$(TORCH)'

.venv/bin/python:
	$(PYTHON) -m venv .venv

.venv/installed-%: setup.cfg | .venv/bin/python
	@echo "Installing arrowpipes[$*] into .venv. The first time takes a few minutes."
	.venv/bin/python $(INSTALL) '$(TORCH)' --editable '.[$*]'
	@touch $@

# An install builds the core too, but goes on if that fails, and does not follow changes to its source.
core: | .venv/bin/python
	ARROWPIPES_NATIVE=1 .venv/bin/python setup.py --quiet build_ext --inplace

build/sanitized.so: $(NATIVE) | .venv/bin/python
	@mkdir -p build
	$(COMPILE) -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all -fPIC -shared native/*.c -o $@

# The peers see .venv's packages, so that all contenders run on the same torch, but they can't change them.
.venv-peers/installed: | .venv/installed-bench
	.venv/bin/python -m venv .venv-peers
	.venv/bin/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))' \
		> "$$(.venv-peers/bin/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/project.pth"
	@for peer in $(PEERS); do \
		echo "Installing $$peer into .venv-peers"; \
		.venv-peers/bin/python $(INSTALL) '$(TORCH)' "$$peer" || echo "$$peer did not install; the tables will say so."; \
	done
	@touch $@

# The transformers that the extra `trainer` needs can't be had beside the lowest pyarrow and huggingface_hub. So an older
# one is installed, and the tests that need the newer skip.
.venv-lowest/installed: setup.cfg
	$(PYTHON) -m venv .venv-lowest
	{ sed -n 's/^  *\([A-Za-z0-9_-]*\)>=/\1==/p' setup.cfg; sed -n '/^test =/,/^bench =/s/^  *//p' setup.cfg; } \
		| grep -v -e arrowpipes -e transformers -e '^trl' > .venv-lowest/lowest.txt
	.venv-lowest/bin/python $(INSTALL) -r .venv-lowest/lowest.txt 'transformers<5' mlxtend --editable '.[bench,demo]'
	@touch $@
