"""A Prefect server that dies or refuses in mid-trial.

The commands mostly wait, so all of them run at once.
"""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from memtrial import open_trial
from tests.commands import finish, start, until
from tests.deployments.operating import kill_server_of, own_server_environment
from tests.running import MODELS, dataset, resume
from tests.servers.models import ModelServer
from tests.servers.proxy import RefusingProxy

pytestmark = pytest.mark.slow
QUESTIONS = 20
STOPS = ("lease", "set_state", "killed")


def run(folder, env, models):
    words = ("--dataset", dataset(1, QUESTIONS, folder.with_suffix(".json")), "-s", "bm25")
    words += ("--reader", MODELS["reader"], "--concurrency", 1, "-o", folder)
    return start("run", *words, env=env | models.env, cwd=folder.parent)


def refused(folder, url):
    """The proxy refuses the paths that hold the folder's name."""
    with ModelServer() as models, RefusingProxy(url) as proxy:
        proxy.refuses = lambda path: (
            folder.name in path and (folder.name == "lease" or models.count)
        )
        proxy.retry_after = 300 if folder.name == "lease" else None
        env = {"PREFECT_API_URL": proxy.api_url, "PREFECT_CLIENT_MAX_RETRIES": "2"}
        process = run(folder, os.environ | env, models)
        until(lambda: proxy.refused, 240)
        return finish(process, 90), models.count


def killed(folder, _):
    with ModelServer(latency=2) as models:
        process = run(folder, own_server_environment(folder.parent / "home"), models)
        until(lambda: models.count >= 2, 240)
        kill_server_of(process)
        return finish(process, 90), models.count


@pytest.fixture(scope="module")
def ended(prefect_server, tmp_path_factory):
    """Gives a case's folder, its command's result, and the calls that it made."""
    home = tmp_path_factory.mktemp("lost")
    with ThreadPoolExecutor(4) as threads:
        commands = {
            name: threads.submit(
                killed if name == "killed" else refused, home / name, prefect_server
            )
            for name in ("artifacts", *STOPS)
        }
        yield lambda name: (home / name, *commands[name].result())


def test_refused_artifacts_cost_a_trial_nothing(ended):
    folder, result, calls = ended("artifacts")
    assert result.ok() and open_trial(folder).summary().verified and calls == QUESTIONS


@pytest.mark.parametrize("case", STOPS)
def test_a_lost_server_stops_the_trial_and_no_reply_is_paid_twice(ended, model_server, case):
    folder, result, calls = ended(case)
    assert "Prefect" in result.ok(1).err and f"To resume: memtrial run -o {case}" in result.err
    assert (folder / "report.html").exists()
    assert resume(folder).summary().verified and calls + model_server.count == QUESTIONS
