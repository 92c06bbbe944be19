"""Keys from Prefect's Secret blocks: the block `openai-api-key` stands for OPENAI_API_KEY."""

import os

from prefect.blocks.system import Secret
from prefect.client.orchestration import get_client

from ...adapters.memory.registry import entries
from ...core.settings import variable
from ...core.spec import PROVIDERS


def load_secret_blocks() -> None:
    """The worker's own environment and `.env` win. Blocks of other projects are left alone."""
    owners = tuple(f"{name}-" for name in ("memtrial", "aws-bearer", *PROVIDERS, *entries()))
    with get_client(sync_client=True) as client:
        blocks = client.read_block_documents_by_type(Secret.get_block_type_slug())
    for block in blocks:
        if (name := block.name or "").startswith(owners) and name.endswith(
            ("-key", "-token", "-token-bedrock")
        ):
            name = name.upper().replace("-", "_")
            os.environ[name] = variable(name) or str(block.data["value"])
