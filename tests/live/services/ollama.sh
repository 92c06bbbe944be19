#!/usr/bin/env bash
# Ollama on the CPU, serving SmolLM2-135M-Instruct as `smollm2` with a window of 1,024 tokens.
# PYTHON must have huggingface_hub, which the `local` extra brings.
source "$(dirname "$0")/service.sh"

PACKAGE="ollama=0.24.0=cpu*"
WEIGHTS=HuggingFaceTB/SmolLM2-135M-Instruct
PORT=${PORT:-11434}
PREFIX=$LIVE/ollama
RECIPE=$(cksum <"$0")
PYTHON=${PYTHON:-$HERE/../../../.venv/bin/python}

install_it() {
    [ "$(cat "$PREFIX/installed" 2>/dev/null)" = "$RECIPE" ] && return
    rm -rf "$PREFIX"
    micromamba create -q -y -p "$PREFIX" --override-channels -c conda-forge "$PACKAGE"
    HF_HUB_DISABLE_TELEMETRY=1 "$PYTHON" -c '
import shutil, sys
from pathlib import Path
from huggingface_hub import hf_hub_download
folder = Path(sys.argv[2])
folder.mkdir()
for name in ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"):
    shutil.copy(hf_hub_download(sys.argv[1], name), folder / name)' "$WEIGHTS" "$PREFIX/weights"
    cat >"$PREFIX/weights/Modelfile" <<'MODELFILE'
FROM .
TEMPLATE """{{- range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}<|im_end|>
{{ end }}<|im_start|>assistant
"""
PARAMETER stop <|im_end|>
# Threads wait for each other by spinning, so on a busy machine one is far quicker than two.
PARAMETER num_thread 1
MODELFILE
    echo "$RECIPE" >"$PREFIX/installed"
}

client() {
    env -i HOME="$STATE" OLLAMA_HOST="127.0.0.1:$PORT" "$PREFIX/bin/ollama" "$@"
}

start_it() {
    launch OLLAMA_HOST="127.0.0.1:$PORT" OLLAMA_NO_CLOUD=1 OLLAMA_MODELS="$PREFIX/models" \
        OLLAMA_CONTEXT_LENGTH=1024 "$PREFIX/bin/ollama" serve
    wait_until client list
    # Only a running server can convert the weights. It is done once.
    if ! client show smollm2 >/dev/null 2>&1; then
        cd "$PREFIX/weights"
        client create smollm2 >"$STATE/create.log" 2>&1 || {
            tail -n 5 "$STATE/create.log" >&2
            stop_it
            exit 1
        }
    fi
}

main "$@"
