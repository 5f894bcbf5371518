PYTHON ?= python3
# Commands are named by path, because macOS's make ignores an exported PATH for simple commands.
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)
# A stored figure then carries no copy of plotly.js.
export PLOTLY_RENDERER := plotly_mimetype

.PHONY: lab test test-slow export bench gpu-check docs

lab: .venv/has-lab
	"$(BIN)/jupyter" lab --allow-root nbs/tutorials/00_quick_start.ipynb $(ARGS)

test: .venv/has-dev
	"$(BIN)/python" scripts/check_exports.py
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports" --no-cache
	"$(BIN)/python" -m compileall -q idsprites_nb
	OMP_NUM_THREADS=1 "$(BIN)/nbdev-test" --n-workers 2
	"$(BIN)/pytest" --numprocesses 2 --dist loadfile

test-slow: .venv/has-peers docs
	"$(BIN)/pytest" -m slow

export: .venv/has-dev
	"$(BIN)/ruff" format --quiet .
	"$(BIN)/nbdev-clean"
	"$(BIN)/nbdev-export"

bench: .venv/has-dev .venv/has-peers
	"$(BIN)/python" benchmarks/run_all.py

gpu-check: .venv/has-dev .venv/has-peers
	"$(BIN)/pytest" --numprocesses 4 tests/test_gpu.py
	"$(BIN)/python" benchmarks/run_all.py gpu

docs: .venv/has-dev
	"$(BIN)/python" scripts/build_docs.py

.venv/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is required, got %d.%d; try make PYTHON=python3.12" % sys.version_info[:2])'
	$(PYTHON) -m venv .venv

.venv/has-lab: settings.ini | .venv/pyvenv.cfg
	"$(BIN)/pip" install --editable .
	touch $@

.venv/has-%: settings.ini | .venv/pyvenv.cfg
	"$(BIN)/pip" install --editable ".[$*]"
	touch $@
