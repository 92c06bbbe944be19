# What the service scripts share. Each defines install_it and start_it, then calls main.
#
#   MEMTRIAL_LIVE_HOME  where programs are installed (default ~/.cache/memtrial-live)
#   STATE               a folder for this server's process id and log
#   PORT                the loopback port to listen on
set -euo pipefail

NAME=$(basename "$0" .sh)
HERE=$(cd "$(dirname "$0")" && pwd)
LIVE=${MEMTRIAL_LIVE_HOME:-$HOME/.cache/memtrial-live}
STATE=${STATE:-$LIVE/run/$NAME}

install_uv() {
    if [ ! -x "$LIVE/uv/bin/uv" ]; then
        "${PYTHON:-python3}" -m venv "$LIVE/uv"
        "$LIVE/uv/bin/pip" install -q uv==0.13.15
    fi
    export UV_SYSTEM_CERTS=1 UV_PYTHON_DOWNLOADS=never
}

# install_packages LOCK: a virtual environment of the server's own, since their pins clash.
install_packages() {
    cmp -s "$1" "$LIVE/$NAME/installed" && return
    install_uv
    "$LIVE/uv/bin/uv" venv -q --clear -p "$LIVE/uv/bin/python" "$LIVE/$NAME"
    "$LIVE/uv/bin/uv" pip sync -q --compile-bytecode -p "$LIVE/$NAME" "$1"
    cp "$1" "$LIVE/$NAME/installed"
}

# The start time tells our server from a later process that was given the same id.
running() {
    [ -f "$STATE/pid" ] && [ "$(started "$(cat "$STATE/pid")")" = "$(cat "$STATE/started")" ]
}

started() {
    ps -o stat= -o lstart= -p "$1" | sed -n 's/^ *[^Z ][^ ]* *//p' | grep . || echo never
}

# launch [VARIABLE=VALUE]... COMMAND...: without the caller's keys, home folder or .env.
launch() {
    cd "$STATE"
    env -i PATH="$PATH" HOME="$STATE" LANG=C.UTF-8 DO_NOT_TRACK=1 "$@" </dev/null >log 2>&1 &
    echo $! >pid
    started $! | sed 's/never/gone/' >started
}

# wait_until COMMAND...
wait_until() {
    local deadline=$((SECONDS + 240))
    until "$@" >/dev/null 2>&1; do
        if ! running || [ $SECONDS -gt $deadline ]; then
            echo "$NAME did not start. The end of $STATE/log:" >&2
            tail -n 30 "$STATE/log" >&2
            stop_it
            exit 1
        fi
        sleep 0.3
    done
}

answers() {
    "$LIVE/$NAME/bin/python" -IS -c '
import http.client, sys
connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]), timeout=5)
connection.request("GET", sys.argv[2])
sys.exit(connection.getresponse().status != 200)' "$PORT" "$1"
}

stop_it() {
    for signal in "${STOP_SIGNAL:-TERM}" KILL; do
        if running; then kill -s "$signal" "$(cat "$STATE/pid")" || true; fi
        for _ in $(seq 50); do
            if running; then sleep 0.1; fi
        done
    done
    rm -f "$STATE/pid" "$STATE/started"
    # PostgreSQL's data, which cannot be in STATE: another user may have to own it.
    if [ -L "$STATE/data" ]; then rm -rf "$(readlink "$STATE/data")" "$STATE/data"; fi
}

install_once() {
    mkdir -p "$LIVE"
    (
        flock 9
        install_it
    ) 9>"$LIVE/install.lock"
}

main() {
    case "${1:-}" in
    install) install_once ;;
    start)
        running && return
        install_once
        mkdir -p "$STATE"
        STATE=$(cd "$STATE" && pwd)
        start_it
        ;;
    stop) stop_it ;;
    *) echo "usage: $0 install|start|stop" >&2 && exit 2 ;;
    esac
}
