PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
# mypy and import-linter need the package's folder to be called memtrial.
LINKED = d=$$(mktemp -d) && trap 'rm -r "$$d"' EXIT && ln -s "$(CURDIR)" "$$d/memtrial" && cd "$$d"

.PHONY: demo test test-slow test-long lint types imports check lock

demo: .venv/installed
	"$(BIN)/memtrial" run

test: .venv/installed
	"$(BIN)/python" -m pytest -q -n 2 --dist loadfile

test-slow: .venv/installed
	"$(BIN)/python" -m pytest -q -n 2 --dist loadfile -m "(slow or live) and not long"

test-long: .venv/installed
	"$(BIN)/python" -m pytest -q -n 2 --dist loadfile -m long

check: lint types imports

lint: .venv/installed
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .

types: .venv/installed
	$(LINKED) && "$(BIN)/mypy" --config-file memtrial/pyproject.toml --cache-dir "$(CURDIR)/.mypy_cache" -p memtrial

imports: .venv/installed
	$(LINKED) && PYTHONPATH=. "$(BIN)/lint-imports" memtrial/pyproject.toml --no-cache

# Needs uv.
lock:
	uv pip compile -q pyproject.toml --extra dev --universal --python-version 3.11 --no-header --no-annotate -o requirements.lock

.venv/installed: requirements.lock
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "memtrial needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	"$(BIN)/pip" install -q --no-deps --no-compile -r requirements.lock
	"$(BIN)/pip" install -q --no-deps -e .
# On every core, which pip would not use. Some packages ship files that are not meant to compile.
	"$(BIN)/python" -W ignore -m compileall -qq -j0 -x "/tests/" .venv/lib || true
	"$(BIN)/python" -m compileall -q -x "/(\.venv|tests)/" .
	touch $@
