#!/usr/bin/env bash
# The Hub's models that tests load, since a test may not download. Only `install` works.
source "$(dirname "$0")/service.sh"

install_it() {
    HF_HUB_DISABLE_TELEMETRY=1 "${MEMTRIAL_PYTHON:-$HERE/../../../.venv/bin/python}" -P - <<'PYTHON'
from huggingface_hub import hf_hub_download

from memtrial.adapters.memory.loader import SystemLoader

dense = SystemLoader().load("dense").system
dense.check_setup(dense.Options())
for file in ("model.safetensors", "tokenizer.json"):
    hf_hub_download("cross-encoder/ms-marco-MiniLM-L6-v2", file)
for name in ("mempalace", "mcp-memory-service", "basic-memory"):
    install = SystemLoader().load(name).system.Options().install
    (install.stand_in or install.model).fetch()
PYTHON
}

start_it() {
    echo "models has no server to start" >&2 && exit 2
}

main "$@"
