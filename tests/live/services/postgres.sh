#!/usr/bin/env bash
# PostgreSQL with pgvector, holding an empty database each for Hindsight and Letta.
# `stop` deletes its data.
source "$(dirname "$0")/service.sh"

PACKAGES="postgresql=18.6 pgvector=0.8.1"
PORT=${PORT:-55432}
STOP_SIGNAL=INT
PREFIX=$LIVE/postgres
AS_OWNER=()
if [ "$(id -u)" = 0 ]; then
    # PostgreSQL refuses to run as root, and no other user can enter root's home folder.
    AS_OWNER=(setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups)
    mkdir -p "$LIVE"
    "${AS_OWNER[@]}" test -x "$LIVE" || PREFIX=/var/cache/memtrial-live/postgres
fi

install_it() {
    [ "$(cat "$PREFIX/installed" 2>/dev/null)" = "$PACKAGES" ] && return
    rm -rf "$PREFIX"
    umask 022
    micromamba create -q -y -p "$PREFIX" --override-channels -c conda-forge $PACKAGES
    echo "$PACKAGES" >"$PREFIX/installed"
}

start_it() {
    stop_it
    local data
    data=$(mktemp -d /tmp/memtrial-postgres.XXXXXX)
    ln -s "$data" "$STATE/data"
    if [ "$(id -u)" = 0 ]; then chown nobody "$data"; fi
    cd /
    "${AS_OWNER[@]}" "$PREFIX/bin/initdb" -D "$data" -U memtrial -A trust -E UTF8 --no-locale \
        --no-sync >/dev/null
    launch "${AS_OWNER[@]}" env -C / "$PREFIX/bin/postgres" -D "$data" -h 127.0.0.1 -p "$PORT" \
        -k "" -c fsync=off -c max_connections=300
    local server=(-h 127.0.0.1 -p "$PORT" -U memtrial)
    wait_until "$PREFIX/bin/pg_isready" "${server[@]}"
    for database in hindsight letta; do
        "$PREFIX/bin/createdb" "${server[@]}" "$database"
        "$PREFIX/bin/psql" -qX "${server[@]}" -c "CREATE EXTENSION vector" "$database"
    done
}

main "$@"
