"""Datasets: a file for each benchmark, their registry, and opening one by name or path."""

import os
from pathlib import Path

from ...core.errors import InputError, suggest
from ...core.text import at_home
from ..io.files import data_files
from .dataset import Dataset
from .registry import BENCHMARKS, load_benchmark, named_datasets

__all__ = ["Dataset", "open_dataset"]


def open_dataset(name_or_path: str) -> Dataset:
    """A named dataset, a file, a folder of files, or `turns.csv,questions.csv`."""
    if name_or_path not in (named := named_datasets()):
        paths = _paths(name_or_path)
        name = ",".join(path.absolute().name for path in paths)
        for benchmark in BENCHMARKS:
            if (layout := load_benchmark(benchmark).layout) and (files := layout.find(paths)):
                return Dataset(name, files, benchmark, layout=layout)
        return Dataset(name, [file for path in paths for file in _files(path)])
    benchmark, source = named[name_or_path]
    if isinstance(source.place, Path):
        return Dataset(name_or_path, _files(source.place), benchmark)
    from ..io.pins import Pin, fetch

    hashes = {source.place: source.sha256, **source.further}
    files = [fetch(Pin(url, sha256, url.rpartition("/")[2])) for url, sha256 in hashes.items()]
    layout = load_benchmark(benchmark).layout
    return Dataset(name_or_path, files, benchmark, list(hashes.values()), layout)


def _paths(text: str) -> list[Path]:
    """The files or folders that the name of a user's dataset stands for."""
    for names in ([text], text.split(",")):
        paths = [at_home(name.strip()) for name in names if name.strip()]
        if not (missing := [path for path in paths if not os.path.exists(path)]) and paths:  # noqa: PTH110
            return paths
    hint = suggest(text, named_datasets()) or " See memtrial list datasets."
    raise InputError(f'"{missing[0] if missing else text}" is not a file or a named dataset.{hint}')


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if not (files := data_files(path)):
        raise InputError(f"{path} holds no JSON, JSONL, CSV or xlsx file.")
    return files
