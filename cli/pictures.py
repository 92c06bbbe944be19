"""Saving the picture that `--dashboard` or `--chart` asks for."""

from pathlib import Path

from ..core.errors import InputError
from ..trial.folder.shards import write_atomically


def save_picture(path: Path, picture: bytes) -> None:
    try:
        write_atomically(path, picture)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Name another file.") from None
