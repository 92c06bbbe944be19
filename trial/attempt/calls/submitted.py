"""The record of a batch, which is saved before it is submitted and removed once it is collected."""

import json
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, Field

from ....core.errors import InputError
from ....core.spec import ModelSpec
from ...folder.layout import Folder
from ...folder.shards import write_atomically
from .outbox import Posted, as_json


class Request(Posted):
    body: dict[str, Any]


class Batch(BaseModel):
    """`id` is the provider's. Without it, nobody saw whether the submission arrived."""

    name: str = Field(default_factory=lambda: uuid.uuid4().hex[:12], pattern=r"^\w+$")
    created: float = Field(default_factory=time.time)
    id: str | None = None
    requests: list[Request] = Field(min_length=1)

    @classmethod
    def outstanding(cls, folder: Folder) -> Iterator[Self]:
        for path in folder.batches():
            try:
                yield cls.model_validate(json.loads(path.read_bytes()) | {"name": path.stem})
            except (ValueError, TypeError):
                raise InputError(
                    f"{path} is damaged. Restore it, or delete it to pay for its calls again."
                ) from None

    @property
    def model(self) -> ModelSpec:
        return self.requests[0].model

    def by_custom_id(self) -> dict[str, Request]:
        return {f"{self.name}-{n}": request for n, request in enumerate(self.requests)}

    def path(self, folder: Folder) -> Path:
        return folder.path / "batches" / f"{self.name}.json"

    def save(self, folder: Folder) -> None:
        write_atomically(self.path(folder), as_json(self.model_dump()))
