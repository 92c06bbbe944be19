#!/usr/bin/env bash
# A Hindsight server. `start` needs postgres.sh on POSTGRES_PORT, and MODEL_URL: an
# OpenAI-compatible address that ends in /v1. It has no reranking model, so it is for tests only.
source "$(dirname "$0")/service.sh"

PORT=${PORT:-8888}

install_it() {
    install_packages "$HERE/hindsight.lock"
}

start_it() {
    launch LITELLM_LOCAL_MODEL_COST_MAP=True HF_HUB_OFFLINE=1 \
        HINDSIGHT_API_HOST=127.0.0.1 \
        HINDSIGHT_API_PORT="$PORT" \
        HINDSIGHT_API_DATABASE_URL="postgresql://memtrial@127.0.0.1:${POSTGRES_PORT:-55432}/hindsight" \
        HINDSIGHT_API_LLM_PROVIDER=openai \
        HINDSIGHT_API_LLM_BASE_URL="${MODEL_URL:?}" \
        HINDSIGHT_API_LLM_API_KEY=unused \
        HINDSIGHT_API_LLM_MODEL="${MODEL:-gpt-4o-mini}" \
        HINDSIGHT_API_EMBEDDINGS_PROVIDER=openai \
        HINDSIGHT_API_EMBEDDINGS_OPENAI_BASE_URL="$MODEL_URL" \
        HINDSIGHT_API_EMBEDDINGS_OPENAI_API_KEY=unused \
        HINDSIGHT_API_RERANKER_PROVIDER=rrf \
        "$LIVE/hindsight/bin/hindsight-api"
    wait_until answers /health
}

main "$@"
