#!/usr/bin/env bash
# The presets of `mcp`, installed as their first use does. memtrial starts them, so only `install` works.
source "$(dirname "$0")/service.sh"

# basic-memory needs this version, and a SQLite that loads extensions.
PREFIX=$LIVE/mcp-python

install_it() {
    [ -x "$PREFIX/bin/python" ] ||
        micromamba create -q -y -p "$PREFIX" --override-channels -c conda-forge python=3.12
    PATH=$PATH:$PREFIX/bin UV_PYTHON_DOWNLOADS=never "${MEMTRIAL_PYTHON:-$HERE/../../../.venv/bin/python}" -P - <<'PYTHON'
from memtrial.adapters.memory.loader import SystemLoader

for name in ("mcp-memory", "mempalace", "mcp-memory-service", "basic-memory"):
    SystemLoader().load(name).system.Options().install.ensure()
PYTHON
}

start_it() {
    echo "mcp has no server to start" >&2 && exit 2
}

main "$@"
