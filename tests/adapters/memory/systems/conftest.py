from contextlib import ExitStack

import pytest


@pytest.fixture
def serve(monkeypatch):
    with ExitStack() as stack:
        yield lambda fake: stack.enter_context(fake()).export(monkeypatch)
