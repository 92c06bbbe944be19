#!/usr/bin/env bash
# Install the last commit as a user would, as a wheel and from a git URL, on the oldest and the newest
# Python. Each install runs the demo and an MCP preset. It downloads, so it is no part of pytest's tests.
set -euo pipefail
ROOT=$(cd "$(dirname "$0")/.." && pwd)
UV=${UV:-$ROOT/.venv/bin/uv}
export UV_SYSTEM_CERTS=1
unset PYTHONDONTWRITEBYTECODE PYTHONPATH PREFECT_API_URL
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

git clone -q "$ROOT" clone
"$UV" build -q --wheel -o . clone
for version in ${VERSIONS:-3.11 3.14}; do
    micromamba create -q -y -p "$work/$version" --override-channels -c conda-forge "python=$version"
    for source in ./*.whl "git+file://$work/clone"; do
        "$UV" venv -q --clear -p "$version/bin/python" venv
        "$UV" pip install -q -p venv -c clone/requirements.lock "$source"
        export PREFECT_HOME=$work/prefect
        venv/bin/memtrial run | grep -w VERIFIED
        venv/bin/memtrial run -s mcp-memory --limit 1 | grep -w VERIFIED
        echo "Python $version, $source: $(venv/bin/memtrial --version)"
    done
done
