"""Exporting a trial's rows to a file."""

from pathlib import Path
from typing import Any

from ...core.errors import InputError
from ..folder.shards import replacing
from .kind import Results, RowFilter


def export_to(trial: Results[Any], format: str, path: Path, only: RowFilter) -> None:
    """An export that fails leaves an existing file as it was."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file after -o.")
    if path.exists() and not path.is_file():
        with path.open("wb") as file:
            return trial.export(format, file, only)
    path, home = path.resolve(), trial.path.resolve()
    own = path.name in ("trial.json", "material.json") or path.suffix == ".parquet"
    own = own or home / "calls" in path.parents
    if own and home in path.parents:
        raise InputError(f"{path} belongs to the trial. Name another file after -o.")
    try:
        with replacing(path) as file:
            trial.export(format, file, only)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}.") from None
    return None
