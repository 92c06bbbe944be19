"""Which defaults a trial runs with, and what its report says of them."""

from pathlib import Path

import pytest

from memtrial.trial.folder.folder import Folder
from memtrial.trial.folder.upgrade import format_1
from memtrial.trial.setup.request import read_request
from memtrial.trial.setup.resolve import resolve
from tests.running import begin_from, dataset, load_system, spec_file, work
from tests.servers.memos import MemOSServer
from tests.servers.zep import ZepServer

FORMER_OPTIONS = format_1("options")
ZEP = {"systems": [{"name": "zep", "options": {"grace_seconds": 0}}]}


@pytest.mark.parametrize("name", FORMER_OPTIONS)
def test_every_former_default_is_an_option_with_another_default_now(name):
    options = load_system(name).Options
    then, now = options.parse(FORMER_OPTIONS[name], name), options()
    assert all(getattr(then, key) != getattr(now, key) for key in FORMER_OPTIONS[name])


def test_a_departure_from_the_vendors_benchmark_reaches_the_report(serve):
    server = serve(ZepServer)
    summary = work(dataset=dataset(1), **ZEP).summary()
    [listed] = (w for w in summary.warnings if "zep: differs from its vendor's own benchmark" in w)
    assert "ontology" in listed and "a document per chat session" in listed
    assert server.sent("/search/nodes") and not server.sent("/context")


def begin_in_format_1(**spec):
    trial = resolve(read_request(spec_file(dataset=dataset(1), **spec), {}), Folder(Path("t")))
    trial.metadata.format_version = 1
    trial.folder.save_metadata(trial.metadata), trial.folder.save_questions(trial.questions)


def test_a_folder_begun_with_one_store_keeps_it_and_the_report_says_so(serve):
    server = serve(MemOSServer)

    def one_store(folder):
        server.requests.clear()
        warnings = " ".join(work(folder, systems=["memos"], dataset=dataset(1)).summary().warnings)
        stores = {request.json["user_id"] for request in server.sent("/add")}
        return len(stores) == 1, "memos: ran with one store" in warnings

    # Format 1 wrote this into every entry.
    begin_in_format_1(systems=[{"name": "memos", "stores": "one"}])
    assert one_store("t") == (True, True)
    assert one_store("new") == (False, False)


def test_a_folder_begun_in_format_1_is_finished_with_the_old_search(serve):
    server = serve(ZepServer)
    begin_in_format_1(**ZEP)
    work(**ZEP)
    assert server.sent("/context") and not server.sent("/search/nodes")
    assert "document_id" not in server.sent("/episodes")[0].json
    [carried] = begin_from().metadata.spec.systems
    assert carried.options == FORMER_OPTIONS["zep"] | ZEP["systems"][0]["options"]
