"""The datasets that have a name, and opening any dataset."""

import os
from pathlib import Path

from ...core.errors import InputError, suggest
from ...core.text import at_home
from ..io.files import data_files
from .dataset import Dataset

__all__ = ["NAMED", "Dataset", "open_dataset"]

NAMED = {
    "demo": "Bundled, model-written conversations with questions in LoCoMo's five categories",
    "locomo": "LoCoMo: 10 long conversations, 1,986 questions (3 MB download)",
    "longmemeval-s": "LongMemEval: 500 questions, each with about 48 sessions (277 MB download)",
    "longmemeval-m": "LongMemEval: 500 questions, each with about 500 sessions (2.7 GB download)",
    "longmemeval-oracle": "LongMemEval: 500 questions, evidence sessions only (15 MB download)",
}
_LOCOMO = (
    "https://raw.githubusercontent.com/snap-research/locomo/"
    "3eb6f2c585f5e1699204e3c3bdf7adc5c28cb376/data/"
)
_LONGMEMEVAL = (
    "https://huggingface.co/datasets/xiaowu0162/longmemeval-cleaned/resolve/"
    "98d7416c24c778c2fee6e6f3006e7a073259d48f/"
)
DOWNLOADS = {
    "locomo": (
        _LOCOMO + "locomo10.json",
        "79fa87e90f04081343b8c8debecb80a9a6842b76a7aa537dc9fdf651ea698ff4",
    ),
    "longmemeval-s": (
        _LONGMEMEVAL + "longmemeval_s_cleaned.json",
        "d6f21ea9d60a0d56f34a05b609c79c88a451d2ae03597821ea3d5a9678c3a442",
    ),
    "longmemeval-m": (
        _LONGMEMEVAL + "longmemeval_m_cleaned.json",
        "9d79e5524794a2e6900a3aa9cb7d9152c5a3e8319c9a87c25494ba1eacee495f",
    ),
    "longmemeval-oracle": (
        _LONGMEMEVAL + "longmemeval_oracle.json",
        "821a2034d219ab45846873dd14c14f12cfe7776e73527a483f9dac095d38620c",
    ),
}


def open_dataset(name_or_path: str) -> Dataset:
    """A named dataset, a file, a folder of files, or `turns.csv,questions.csv`."""
    if name_or_path == "demo":
        return Dataset("demo", _files(Path(__file__).parents[1] / "demo"))
    if name_or_path in DOWNLOADS:
        from ..io.pins import Pin, fetch

        url, sha256 = DOWNLOADS[name_or_path]
        return Dataset(name_or_path, [fetch(Pin(url, sha256, url.rpartition("/")[2]))], sha256)
    paths = _paths(name_or_path)
    name = ",".join(path.absolute().name for path in paths)
    return Dataset(name, [file for path in paths for file in _files(path)])


def _paths(text: str) -> list[Path]:
    """The files or folders that the name of a user's dataset stands for."""
    for names in ([text], text.split(",")):
        paths = [at_home(name.strip()) for name in names if name.strip()]
        if not (missing := [path for path in paths if not os.path.exists(path)]) and paths:  # noqa: PTH110
            return paths
    hint = suggest(text, NAMED) or " See memtrial list datasets."
    raise InputError(f'"{missing[0] if missing else text}" is not a file or a named dataset.{hint}')


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if not (files := data_files(path)):
        raise InputError(f"{path} holds no JSON, JSONL, CSV or xlsx file.")
    return files
