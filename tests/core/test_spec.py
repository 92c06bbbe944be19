"""A spec's keys, the names in it, and settings that change while a process runs."""

import os
from pathlib import Path

import pytest

from memtrial import Spec
from memtrial.core import spec as parts
from memtrial.core.spec.options import OPTIONS
from memtrial.probes.fact_files import read_probes
from memtrial.trial.setup.request import PRESETS, read_request
from tests.running import dataset, resume, rows

KINDS = ("Spec", "SystemSpec", "ModelSpec", "Price", "Limits", "Workload", "Fees", "Patience")
MINE = """
import os, memtrial, my_settings
KEY = os.environ["MY_KEY"]

class Mine(memtrial.System):
    def add(self, session): pass
    def drop(self): pass
    def search(self, query):
        return [memtrial.Memory(f"{KEY} {my_settings.KEY} {os.environ['MY_KEY']}")]
"""


def test_every_key_that_a_user_writes_is_described_and_its_option_says_the_same():
    fields = [each for kind in KINDS for each in getattr(parts, kind).model_fields.items()]
    written_by_memtrial = {*parts.FINISHING_FIELDS, "sweep_of", "swept", "given", "given_runs"}
    assert {name for name, field in fields if not field.description} == written_by_memtrial
    for name, option in OPTIONS.items():
        assert option.help.startswith(Spec.model_fields[name].description)


@pytest.mark.parametrize("content", [None, b"", b"to do: buy milk", b'{"rows": 1}', b"\xff\0\x01"])
def test_a_stray_file_or_folder_takes_the_place_of_no_built_in_name(content):
    def read():
        presets = [read_request(name, {}).spec for name in PRESETS]
        return (
            presets,
            read_request(None, {"dataset": "demo", "systems": "bm25"}).spec,
            read_probes([]),
        )

    before = read()
    for name in (*PRESETS, "demo", "locomo", "bm25", "drop"):
        Path(name).mkdir() if content is None else Path(name).write_bytes(content)
    assert read() == before


def test_a_spec_file_may_have_a_presets_name_and_a_dataset_a_built_in_ones():
    Path("smoke").write_text("# Mine\nruns: 3\ndataset: ./demo")
    spec = read_request("smoke", {"dataset": f"./{dataset(path='demo')}"}).spec
    assert (spec.runs, spec.reader, spec.dataset) == (3, None, str(Path("demo").resolve()))


def test_a_servers_program_is_a_file_beside_the_spec_only_if_it_is_not_on_the_path():
    def command(text):
        entry = {"name": "mcp", "options": {"command": text}}
        return read_request(None, {"systems": entry}).spec.systems[0].options["command"]

    for name in ("sh", "my-server", "server.py", "notes"):
        Path(name).touch()
    assert command("sh server.py notes") == ["sh", str(Path("server.py").absolute()), "notes"]
    assert command("./sh") + command("my-server") == [
        str(Path.cwd() / n) for n in ("sh", "my-server")
    ]


@pytest.mark.parametrize("system", ["mine.py:Mine", "mine:Mine"])
def test_a_key_that_is_corrected_between_two_trials_of_one_process_is_used(system):
    Path("mine.py").write_text(MINE)
    Path("my_settings.py").write_text("import os; KEY = os.environ['MY_KEY']")
    for key in ("bad", "new"):
        Path(".env").write_text(f"MY_KEY={key}")
        resume(key, dataset=dataset(1, 1), systems=[system])
        assert rows(key)[0]["context"] == f"{key} {key} {key}" and "MY_KEY" not in os.environ
