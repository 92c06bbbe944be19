PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
# uv installs in seconds where pip takes minutes. It uses the system's certificates and pip's index.
export UV_SYSTEM_CERTS ?= 1
# uv leaves compiling to the first import. With no cache, each command compiles Prefect again.
unexport PYTHONDONTWRITEBYTECODE
INDEX = $(or $(PIP_INDEX_URL),$(shell "$(BIN)/pip" config get global.index-url 2>/dev/null))
INSTALL = "$(BIN)/uv" pip install -q -p .venv $(addprefix --default-index ,$(INDEX)) -c requirements.lock
# mypy and import-linter need the package's folder to be called memtrial.
LINKED = d=$$(mktemp -d) && trap 'rm -r "$$d"' EXIT && ln -s "$(CURDIR)" "$$d/memtrial" && cd "$$d"

.PHONY: demo test test-slow test-install services lint types imports check lock

demo: .venv/core
	"$(BIN)/memtrial" run

test: .venv/installed
	"$(BIN)/python" -m pytest -q -n 2 --dist loadfile

test-slow: services
	"$(BIN)/python" -m pytest -q -n 2 --dist loadfile -m "slow or live"

test-install: .venv/bin/uv
	bash tests/install.sh

# All that the slow tests need, since no test may download.
services: .venv/installed
	for name in ollama postgres hindsight letta memu mcp models; do \
		bash tests/live/services/$$name.sh install || exit; done

check: lint types imports

lint: .venv/installed
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .

types: .venv/installed
	$(LINKED) && "$(BIN)/mypy" --config-file memtrial/pyproject.toml --cache-dir "$(CURDIR)/.mypy_cache" -p memtrial

imports: .venv/installed
	$(LINKED) && PYTHONPATH=. "$(BIN)/lint-imports" memtrial/pyproject.toml --no-cache

lock: .venv/bin/uv
	"$(BIN)/uv" pip compile -q pyproject.toml --extra dev --universal --python-version 3.11 --no-header --no-annotate -o requirements.lock

.venv/bin/uv:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "memtrial needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	"$(BIN)/pip" install -q --no-compile uv==0.13.15

.venv/core: requirements.lock | .venv/bin/uv
	$(INSTALL) -e .
	touch $@

# With every extra and the development tools.
.venv/installed: requirements.lock | .venv/bin/uv
	$(INSTALL) -e ".[dev]"
	touch $@ .venv/core
