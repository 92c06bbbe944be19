"""The `memtrial` command. Each command imports its work when it runs, so that --help is quick."""

import atexit
import gc
import logging
import os
import sys
from collections.abc import Callable

import typer

from .. import __version__
from ..core.computing import collect_garbage_seldom
from ..core.errors import InputError, MemtrialError, describe_os_error, log
from .process import exit_within, report_sudden_ends, runs_adapters, take_over_streams
from .result_commands import compare, export, recommend, replay, report, sql
from .setup_commands import audit_judge, check, clean, listing, serve
from .trial_commands import generate, import_, probe, rank, rescore, run, synthesize

# How long Prefect and adapters get to tidy up once a command has ended, and once it has failed.
EXIT_SECONDS = 30
EXIT_SECONDS_AFTER_ERROR = 5

app = typer.Typer(
    help="Put AI memory systems on trial.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_RUN = "Run a trial, or resume the one in DIR. With no argument: the offline demo."
_PLAN = "Say what `run` would take: calls, dollars and time. Free."
app.command("run", help=_RUN)(runs_adapters(run))
app.command("plan", help=_PLAN)(runs_adapters(run))
app.command("import")(runs_adapters(import_))
command: Callable[..., None]
for command in (rescore, rank, probe, check, clean, serve):
    app.command()(runs_adapters(command))
for command in (report, compare, recommend, export, sql, replay, generate, synthesize, audit_judge):
    app.command()(command)
app.command("list")(listing)


@app.callback(invoke_without_command=True)
def _root(version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
    if version:
        print(f"memtrial {__version__}")
        raise typer.Exit


def main() -> None:
    # Arrow's own allocator keeps memory for each thread, and a trial has dozens.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    # A program that has replaced standard output and calls this needs its process back.
    if own_process := sys.stdout is sys.__stdout__:
        collect_garbage_seldom()
        atexit.register(gc.freeze)
        take_over_streams()
        report_sudden_ends()
        # Otherwise Prefect prints every failure to send its log.
        logging.raiseExceptions = False
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)
    status, seconds = 0, EXIT_SECONDS
    try:
        app(prog_name="memtrial")
    except SystemExit as exit:
        if not isinstance(exit.code, int):
            raise
        status = exit.code
    except (MemtrialError, OSError) as cause:
        error = InputError(describe_os_error(cause)) if isinstance(cause, OSError) else cause
        print(f"memtrial: {error}", file=sys.stderr)
        status, seconds = error.exit_status, EXIT_SECONDS_AFTER_ERROR
    if own_process:
        exit_within(seconds, status)
    sys.exit(status)
