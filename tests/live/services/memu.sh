#!/usr/bin/env bash
# Python 3.13 with MemU, memtrial's dependencies and pytest. It is no server, so only `install` works.
source "$(dirname "$0")/service.sh"

PYTHON_PACKAGE=python=3.13
MEMU=memu-py==1.5.1
ROOT=$HERE/../../..
PREFIX=$LIVE/memu

install_it() {
    local wanted
    wanted=$(cat "$HERE/memu.sh" "$HERE/memu.lock" "$ROOT/requirements.lock" | cksum)
    [ "$(cat "$PREFIX/installed" 2>/dev/null)" = "$wanted" ] && return
    rm -rf "$PREFIX"
    micromamba create -q -y -p "$PREFIX" --override-channels -c conda-forge "$PYTHON_PACKAGE"
    install_uv
    local install=("$LIVE/uv/bin/uv" pip install -q -p "$PREFIX/bin/python")
    "${install[@]}" -c "$ROOT/requirements.lock" -r "$ROOT/pyproject.toml" -r "$HERE/memu.lock" \
        hypothesis pytest pytest-timeout
    # Its only Linux wheel is tagged for glibc 2.39, but runs on Debian 12's 2.36.
    "${install[@]}" --no-deps --python-platform "$(uname -m)-manylinux_2_39" "$MEMU"
    echo "$wanted" >"$PREFIX/installed"
}

start_it() {
    echo "memu has no server to start" >&2 && exit 2
}

main "$@"
