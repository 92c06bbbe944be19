import hashlib
import io
import tarfile
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from memtrial.core.errors import InputError
from memtrial.data.datasets import open_dataset
from memtrial.data.datasets.benchmark import named_datasets
from memtrial.data.io.downloads import Pin, fetch
from tests.data.samples import memora_folder, save

PIN = Pin("https://example.invalid/a/file.txt", hashlib.sha256(b"pinned").hexdigest(), "file.txt")


@pytest.fixture
def mirror(monkeypatch, tmp_path):
    """Serves the folder `mirror`, and lists the paths that were asked for."""

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            server.asked.append(self.path)

    server = HTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path / "mirror"))
    server.asked = []
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("MEMTRIAL_MIRROR_URL", f"http://127.0.0.1:{server.server_port}/")
    monkeypatch.setenv("MEMTRIAL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield server
    server.shutdown()
    server.server_close()


def test_a_file_is_downloaded_once(mirror):
    save("mirror/file.txt", b"pinned")
    assert fetch(PIN).read_bytes() == fetch(PIN).read_bytes() == b"pinned"
    assert mirror.asked == ["/file.txt"]


def test_a_damaged_copy_is_downloaded_again(mirror):
    save("mirror/file.txt", b"pinned")
    save("cache/file.txt", b"pin")
    assert fetch(PIN).read_bytes() == b"pinned"


def test_a_download_with_another_hash_is_not_kept(mirror):
    save("mirror/file.txt", b"other")
    with pytest.raises(InputError, match="does not have the pinned SHA-256"):
        fetch(PIN)
    assert not list(Path("cache").iterdir())


def test_offline_the_message_says_what_to_fetch_and_where_to_put_it(mirror, tmp_path):
    mirror.shutdown()
    mirror.server_close()
    with pytest.raises(InputError) as caught:
        fetch(PIN)
    assert f"Fetch {PIN.url} and save it as {tmp_path / 'cache' / 'file.txt'}" in str(caught.value)
    save("cache/file.txt", b"pinned")
    assert fetch(PIN).read_bytes() == b"pinned"


def test_a_local_file_is_checked_instead(mirror):
    assert fetch(PIN, save("mine.txt", b"pinned")) == Path("mine.txt")
    with pytest.raises(InputError, match="is not the pinned file"):
        fetch(PIN, save("mine.txt", b"other"))
    assert mirror.asked == []


@pytest.fixture
def memora_archive(mirror, monkeypatch):
    """Pins memora-weekly to a small folder, and gives a function that puts that on the mirror."""
    source = named_datasets()["memora-weekly"]
    [url] = source.files
    pinned = replace(source, files={url: open_dataset(memora_folder()).sha256})
    monkeypatch.setitem(named_datasets(), "memora-weekly", pinned)

    def publish(level=9, extra="Memora/README.md"):
        path = Path(save(f"mirror/{url.rpartition('/')[2]}", b""))
        with tarfile.open(path, "w:gz", compresslevel=level) as tar:
            tar.addfile(tarfile.TarInfo(extra), io.BytesIO())
            tar.add("weekly", "Memora/data/weekly")
        return path

    return publish


@pytest.mark.parametrize("level", [1, 9])
def test_an_archive_is_pinned_by_its_files_and_a_changed_one_is_restored(
    mirror, memora_archive, level
):
    memora_archive(level, extra="Memora/data/weekly/../../../outside.json")
    named, own = open_dataset("memora-weekly"), open_dataset("weekly")
    named.files[0].write_text("{}")
    named = open_dataset("memora-weekly")
    assert (named.sha256, list(named.conversations())) == (own.sha256, list(own.conversations()))
    assert len(mirror.asked) == 1
    assert not list(Path().rglob("outside.json"))


@pytest.mark.parametrize("fault", ["more files", "cut", "no archive"])
def test_an_archive_with_other_files_is_not_kept(memora_archive, fault):
    path = memora_archive(extra="Memora/data/weekly/x.json" if fault == "more files" else "x")
    whole = path.read_bytes()
    path.write_bytes({"cut": whole[: len(whole) // 2], "no archive": b"<html>"}.get(fault, whole))
    with pytest.raises(InputError, match="does not have the pinned SHA-256"):
        open_dataset("memora-weekly")
    assert not list(Path("cache").iterdir())


def test_locomo_by_name_is_the_published_file(mirror, public_data):
    save("mirror/locomo10.json", (public_data / "locomo10.json").read_bytes())
    dataset = open_dataset("locomo")
    assert (dataset.name, dataset.format) == ("locomo", "locomo")
    assert dataset.sha256 == open_dataset(str(public_data / "locomo10.json")).sha256
