import sys

import pytest

from memtrial import open_trial
from tests.commands import finish, free_port, start
from tests.running import MODELS, PRICES, dataset, paid, results, spec_file, work

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("prefect_server")]
QUESTIONS = 12
TWINS = ["bm25", {"name": "bm25", "label": "twin"}]


def connect(address):
    from distributed import Client

    return Client(address, timeout=90, set_as_default=False)


def profiling(cluster):
    with connect(cluster) as client:
        running = client.run(
            lambda dask_worker: dask_worker.periodic_callbacks["profile"].is_running()
        )
    return set(running.values())


@pytest.fixture
def cluster(model_server, tmp_path_factory):
    """A scheduler and two worker processes, as on other machines."""
    address = f"tcp://127.0.0.1:{(port := free_port())}"
    quiet = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    elsewhere = tmp_path_factory.mktemp("cluster")
    with (elsewhere / "log").open("w") as log:
        options = {"module": "dask", "cwd": elsewhere, "stdout": log, "stderr": log}
        processes = [start("scheduler", "--port", port, *quiet, **options)] + [
            start("worker", address, "--nthreads", 8, "--no-nanny", *quiet, **options)
            for _ in range(2)
        ]
        try:
            with connect(address) as client:
                client.wait_for_workers(2, 90)
            yield address
        finally:
            for process in processes:
                process.kill()
                process.wait()


def test_two_local_workers_give_the_same_rows_keep_one_limit_and_ask_once(model_server):
    spec = {"dataset": dataset(4, 3), "systems": TWINS, "reader": "openai:reader"}
    work("inline", **spec)
    model_server.reset()
    command = ("run", spec_file(**spec), "--requests-per-minute", 120, "--dask", "local", "-o", "t")
    finish(start(*command), 280).ok()
    times = [call.time for call in model_server.calls]
    # Each worker may make its first call at once, and then one a second.
    assert len(times) == QUESTIONS and times[-1] - times[0] > 4.5
    unpaid = [
        [{k: v for k, v in row.items() if not k.startswith("reader_")} for row in results(folder)]
        for folder in ("t", "inline")
    ]
    assert unpaid[0] == unpaid[1]


def test_a_cluster_holds_the_limits_and_a_worker_without_memtrial_is_named(
    memtrial, model_server, cluster
):
    model_server.latency = 0.05
    assert profiling(cluster) == {True}
    spec = spec_file(dataset=dataset(4, 3), prices=PRICES, concurrency=2, **MODELS)
    command = ("run", spec, "--dask", cluster, "-o", "t", "--max-cost")
    assert "cost cap" in memtrial(*command, 2).ok(1).err
    assert profiling(cluster) == {sys.version_info >= (3, 12)}
    query = "SELECT sum(dollars) AS spent, max(dollars) AS most FROM calls"
    [found] = open_trial("t").sql(query).to_pylist()
    assert 2 <= found["spent"] < 2 + 2 * found["most"]
    memtrial(*command, 100).ok()
    assert model_server.peak <= 2
    assert paid(model_server) == {"reader": QUESTIONS, "judge": QUESTIONS}

    with connect(cluster) as client:
        worker = min(client.nthreads())
        client.run(
            lambda: [sys.modules.update({n: None}) for n in [*sys.modules] if "memtrial" in n],
            workers=[worker],
        )
    failed = memtrial("run", spec, "--dask", cluster, "-o", "other").ok(2)
    assert f"{worker} cannot run memtrial" in failed.err and not model_server.calls
