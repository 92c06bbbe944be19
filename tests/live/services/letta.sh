#!/usr/bin/env bash
# A Letta server. `start` needs postgres.sh on POSTGRES_PORT, and MODEL_URL: an
# OpenAI-compatible address that ends in /v1.
source "$(dirname "$0")/service.sh"

PORT=${PORT:-8283}

install_it() {
    install_packages "$HERE/letta.lock"
}

start_it() {
    launch LETTA_DISABLE_TRACING=true \
        LETTA_PG_URI="postgresql://memtrial@127.0.0.1:${POSTGRES_PORT:-55432}/letta?sslmode=disable" \
        OPENAI_BASE_URL="${MODEL_URL:?}" \
        OPENAI_API_KEY=unused \
        "$LIVE/letta/bin/python" -P "$HERE/serve_letta.py" server --host 127.0.0.1 --port "$PORT"
    wait_until answers /v1/health/
}

main "$@"
