import socket
from http.client import HTTPConnection
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from memtrial.core.errors import InputError
from memtrial.deployments.serve import serving_reports
from memtrial.flows.run_page import link_to


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    names = ("history.html", "één 1/report.html", "één 1/trial.json", ".env", "a/b/report.html")
    for path in (*(Path("nights", name) for name in names), Path("report.html")):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(path.name)
    home = SimpleNamespace(home=tmp_path / "home")
    monkeypatch.setattr("memtrial.flows.run_page.get_current_settings", lambda: home)


def get(url, **headers):
    """Unlike a browser, it sends the path as it is."""
    parts = urlsplit(url)
    connection = HTTPConnection(parts.netloc)
    connection.request("GET", parts.path, headers=headers)
    reply = connection.getresponse()
    return reply.status, reply.read().decode()


def test_a_linked_page_and_the_reports_beside_it_are_served_on_loopback():
    assert link_to(Path("nights/history.html")) is None
    with serving_reports() as address:
        url = link_to(Path("nights/history.html"))
        assert address.startswith("http://127.0.0.1:")
        assert get(url) == (200, "history.html")
        night = url.replace("history.html", "%C3%A9%C3%A9n%201/report.html")
        assert get(night) == (200, "report.html")
        assert get(url, Host="elsewhere.test")[0] == 403


def test_nothing_else_is_served():
    Path("nights/report.html").symlink_to(".env")
    Path("nights/up").symlink_to("..")
    others = (
        *("", ".env", "%C3%A9%C3%A9n%201/trial.json", "a/b/report.html", "report.html"),
        *("../report.html", "%2e%2e/report.html", "up/report.html", "%00/report.html"),
    )
    with serving_reports() as address:
        base = link_to(Path("nights/history.html")).removesuffix("history.html")
        urls = [base + name for name in others]
        urls += [f"{address}/{name}" for name in ("", "report.html", f"{'0' * 16}/report.html")]
        assert [url for url in urls if get(url)[0] != 404] == []


def test_links_outlast_a_restart_unless_their_port_is_taken():
    with serving_reports() as address:
        url = link_to(Path("report.html"))
    with serving_reports():
        assert get(url)[0] == 200
    port = urlsplit(address).port
    with socket.create_server(("127.0.0.1", port)):
        with serving_reports() as other:
            assert other != address and get(link_to(Path("report.html")))[0] == 200
        with pytest.raises(InputError, match="--report-port"), serving_reports(port):
            pass
