"""A flow run's page in Prefect's UI: its log, its artifacts and the message that it ends with."""

import json
import logging
import os
import re
from collections.abc import Callable, Mapping
from concurrent.futures import wait
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from uuid import UUID

from prefect import State, get_run_logger
from prefect.client.orchestration import get_client
from prefect.client.schemas.actions import ArtifactCreate
from prefect.client.schemas.filters import FlowRunFilter
from prefect.runtime import deployment, flow_run
from prefect.settings import get_current_settings
from prefect.states import Failed

from ..core.digest import digest
from ..core.errors import InputError, MemtrialError, describe_os_error, log
from ..core.remedy import Message, Remedy, Wording, worded, worded_summary
from ..core.settings import redact
from ..kinds import compare_trials
from ..report.comparison_text import render_comment
from ..report.markdown import artifacts, escape
from ..report.page import AnySummary
from ..report.terminal import log_text
from ..trial.folder.shards import write_atomically
from ..trial.read.results import Results
from .server_watch import in_background
from .ui_wording import UiWording, with_a_way_on

SECONDS_FOR_ARTIFACTS = 10
# The characters that fit on a line of the UI's log.
LOG_WIDTH = 75
_PREFECTS_LOG = logging.getLogger("prefect.flow_runs")
_PREFECTS_LAST_LINES = ("Finished in state", "Engine execution exited", "Flow run was cancelled")
_current: ContextVar["RunPage"] = ContextVar("page")
# The work that a command has begun, which takes the place of its flow's body. It can't be a
# parameter, because Prefect stores those. It is set only on the thread that calls the flow.
handover: ContextVar[Callable[[], State[Any]] | None] = ContextVar("handover", default=None)
# A linked folder's own pages, and the report of each night beside a history.
_SERVED_PAGE = re.compile(r"/([0-9a-f]{16})/((?:history|questions|(?:[^/]+/)?report)\.html)")


class RunPage:
    """The page of the run that was started. Its subflows write here, where the operator looks."""

    def __init__(self) -> None:
        self.id, self.log = UUID(flow_run.get_id()), get_run_logger()
        self.has_deployment = deployment.get_id() is not None
        self.wording = UiWording(str(flow_run.get_flow_name()))
        self._word: Wording = self.wording if self.has_deployment else str

    def advise(self, text: str | Remedy) -> str:
        """The text, with its remedies worded for where the run was started.

        Call it before a message goes into a state or a log, which keep only a plain string.
        """
        return worded(text, self._word)

    def begin_again(self) -> None:
        """After Retry or Resume, no result of an earlier attempt may pass for the current one."""
        self.log.info("Attempt %d begins here. Lines above are older.", flow_run.get_run_count())
        of_this_run = FlowRunFilter.model_validate({"id": {"any_": [self.id]}})
        with suppress(Exception), get_client(sync_client=True) as client:
            for artifact in client.read_artifacts(flow_run_filter=of_this_run):
                client.delete_artifact(artifact.id)

    def take_record(self, record: logging.LogRecord) -> bool:
        """A filter that moves memtrial's own log to the page, with its remedies worded."""
        values = (record.msg, *record.args) if isinstance(record.args, tuple) else (record.msg,)
        texts = (each.message if isinstance(each, MemtrialError) else each for each in values)
        shown = (self.advise(x) if isinstance(x, Message | Remedy) else x for x in texts)
        self.log.log(record.levelno, *shown)
        return False

    def end(self, level: int, message: str) -> None:
        """Write the log's last line, and drop Prefect's repeat of it with a traceback."""

        def is_news(record: logging.LogRecord) -> bool:
            repeats = str(record.msg).startswith(_PREFECTS_LAST_LINES)
            if not repeats or getattr(record, "flow_run_id", None) != str(self.id):
                return True
            # A deployment's run has a process of its own, and there a second line follows.
            if not self.has_deployment:
                _PREFECTS_LOG.removeFilter(is_news)
            return False

        self.log.log(level, "%s", message)
        _PREFECTS_LOG.addFilter(is_news)

    def show_results(self, results: Results[Any], summary: AnySummary) -> None:
        """The main table and a link to the report, both in the log and as artifacts."""
        summary = worded_summary(summary, self._word)
        laid_out = results.as_page(summary)
        if shown := log_text(laid_out, LOG_WIDTH):
            self.log.info("%s: %s", summary.stamp, shown)
        for warning in summary.warnings:
            self.log.warning("%s", warning)
        link = self.link("report", results.report_path(summary))
        self.publish(artifacts(laid_out), link)

    def show_comparison(self, before: Path, after: Path, min_drop: float = 0) -> None:
        try:
            comparison = compare_trials([before, after], force=True, min_drop=min_drop)
        except InputError as error:
            self.log.warning("Not compared with %s: %s", before, self.advise(error.message))
            return
        lines = filter(None, (comparison.stamp, comparison.verdict))
        self.log.info("What moved against %s: %s", before, " ".join(lines))
        about = f"What moved against {escape(str(before))}"
        self.publish({"comparison": render_comment(comparison)}, about)

    def link(self, name: str, page: Path) -> str:
        """Log where a page is, and give that as Markdown."""
        url = link_to(page)
        self.log.info("The %s: %s", name, f"{url} (the file {page})" if url else page)
        return f"[Open the {name}]({url})" if url else f"The {name} is {escape(str(page))}"

    def publish(self, contents: Mapping[str, str | list[dict[str, str]]], about: str = "") -> None:
        """Markdown and tables, by key. `about` is Markdown for the card of each."""

        def send() -> None:
            create = partial(ArtifactCreate, description=about, flow_run_id=self.id)
            with get_client(sync_client=True) as client:
                for key, content in contents.items():
                    kind = "markdown" if isinstance(content, str) else "table"
                    data = content if kind == "markdown" else json.dumps(content)
                    if content:
                        client.create_artifact(create(type=kind, key=key, data=data))

        # Only the UI needs them, so they hold up no trial for long, and their failure fails none.
        wait([in_background(send)], SECONDS_FOR_ARTIFACTS)


def page() -> RunPage:
    return _current.get()


def on_a_page(body: Callable[[], State[Any]]) -> State[Any]:
    """Run a flow's body. An expected failure ends it with its cause and no traceback."""
    if _current.get(None):
        return _final_state(body)
    token = _current.set(opened := RunPage())
    # A command prints these lines itself. A deployment's run has only its page.
    if opened.has_deployment:
        log.setLevel(logging.INFO)
        log.addFilter(opened.take_record)
    try:
        if flow_run.get_run_count() > 1:
            opened.begin_again()
        state = _final_state(handover.get() or body)
        opened.end(logging.INFO if state.is_completed() else logging.ERROR, state.message or "")
        return state
    finally:
        log.removeFilter(opened.take_record)
        _current.reset(token)


def _final_state(body: Callable[[], State[Any]]) -> State[Any]:
    try:
        return body()
    except (MemtrialError, OSError) as error:
        return failed(error)


def failed(error: MemtrialError | OSError) -> State[Any]:
    text = redact(describe_os_error(error)) if isinstance(error, OSError) else error.message
    text = with_a_way_on(Message(text)) if page().has_deployment else text
    return Failed(message=page().advise(text), data=error)


def reports_address_file() -> Path:
    """Where `memtrial serve` leaves its reports' address. Beside it, a file notes each link."""
    return get_current_settings().home / "memtrial-reports" / "address"


def link_to(page: Path) -> str | None:
    """Allow the page to be served, and give its address. None unless `serve` has run here."""
    try:
        address = reports_address_file().read_text(encoding="utf-8")
        folder = page.parent.resolve()
        key = digest(folder)[:16]
        write_atomically(reports_address_file().with_name(key), os.fsencode(folder))
    except OSError:
        return None
    return f"{address}/{key}/{page.name}"


def page_at(url_path: str) -> Path:
    """The file for an address. Raises OSError or ValueError for all but a linked folder's pages."""
    if found := _SERVED_PAGE.fullmatch(unquote(url_path)):
        noted = reports_address_file().with_name(found[1])
        page = Path(os.fsdecode(noted.read_bytes())) / found[2]
        # Neither ".." nor a symbolic link may lead elsewhere.
        if page.resolve() == page:
            return page
    raise FileNotFoundError(url_path)
