"""Exporting a trial's rows to a file or a stream."""

from pathlib import Path
from typing import IO, TYPE_CHECKING

from ...core.errors import InputError
from ...report import export
from ..folder.shards import replacing
from .trial import Selection, Trial

if TYPE_CHECKING:
    from ...probes.results import FactTrial


def export_rows(trial: "Trial | FactTrial", format: str, file: IO[bytes], only: Selection) -> None:
    if not isinstance(trial, Trial):
        return trial.export(format, file, only)
    if format == "longmemeval" and len(trial.selected(only)) > 1:
        raise InputError(
            f"{trial.path} has several answers to each question, and the official scorer would "
            "count them all. Choose with --system, --budget and --run."
        )
    rows = trial.stream_rows(only)
    if format == "xlsx":
        from ...report.xlsx import write_xlsx

        write_xlsx(trial.summary(allow_incomplete=True), rows, file)
    else:
        writers = {
            "jsonl": export.write_jsonl,
            "csv": export.write_csv,
            "longmemeval": export.write_longmemeval,
        }
        writers[format](rows, file)
    return None


def export_to(trial: "Trial | FactTrial", format: str, path: Path, only: Selection) -> None:
    """An export that fails leaves an existing file as it was."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file after -o.")
    if path.exists() and not path.is_file():
        with path.open("wb") as file:
            return export_rows(trial, format, file, only)
    path, home = path.resolve(), trial.path.resolve()
    own = path.name in ("trial.json", "material.json") or path.suffix == ".parquet"
    own = own or home / "calls" in path.parents
    if own and home in path.parents:
        raise InputError(f"{path} belongs to the trial. Name another file after -o.")
    try:
        with replacing(path) as file:
            export_rows(trial, format, file, only)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}.") from None
    return None
