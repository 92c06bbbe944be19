"""The suite's guard. Python's audit events are raised by hand, so no socket is ever opened."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.loopback.sitecustomize import NOTES


@pytest.fixture
def notes(monkeypatch):
    monkeypatch.setenv(NOTES, str(path := Path("notes").resolve()))
    return path


@pytest.mark.parametrize("host", ["127.0.0.1", "127.1.2.3", "::1", "localhost", b"localhost", None])
def test_loopback_is_let_through(host, notes):
    sys.audit("socket.getaddrinfo", host, 80, 0, 0, 0)
    sys.audit("socket.connect", None, (host, 80))
    assert not notes.exists()


@pytest.mark.parametrize("host", ["192.0.2.1", "2001:db8::1", "localhost.example.invalid"])
def test_any_other_host_is_refused_and_noted(host, notes):
    with pytest.raises(ConnectionRefusedError):
        sys.audit("socket.connect", None, (host, 80))
    assert host in notes.read_text()


def test_a_child_process_is_guarded_too(notes):
    program = "import sys; sys.audit('socket.getaddrinfo', 'example.invalid', 80, 0, 0, 0)"
    done = subprocess.run([sys.executable, "-c", program], env=os.environ, capture_output=True)
    assert done.returncode and "example.invalid" in notes.read_text()
