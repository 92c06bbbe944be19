"""What each job can be given, declared once for its command and for its deployment's form."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any, Literal, TypeVar

from . import Spec

T = TypeVar("T")
REQUIRED = inspect.Parameter.empty


@dataclass(frozen=True)
class Parameter:
    """`flags` are needed only where they are not the name itself, as `--max-cost` is.

    A switch that has them gets no `--no-` form.
    """

    type: Any
    metavar: str
    help: str
    flags: tuple[str, ...] = ()
    default: object = None
    positional: bool = False


Parameters = Mapping[str, Parameter]
_MODEL = "PROVIDER:MODEL"
_OUTPUT = ("-o", "--output")

# The keys of a spec that a command or a form can set: the type, the metavar and any flags.
_KEYS: dict[str, tuple[Any, ...]] = {
    "dataset": (str, "NAME|FILE"),
    "systems": (list[str], "SYSTEM", "-s", "--system"),
    "budgets": (list[int | Literal["vendor"]], "N|vendor", "--budget"),
    **dict.fromkeys(("runs", "limit", "offset", "questions"), (int, "N")),
    "categories": (list[str], "C", "--category"),
    **dict.fromkeys(("reader", "judge"), (str, _MODEL)),
    "panel": (list[str], _MODEL),
    "protocol": (str, "P"),
    "max_cost": (float, "USD"),
    "dask": (str, "ADDRESS|local"),
    **dict.fromkeys(("concurrency", "tokens_per_minute", "requests_per_minute"), (int, "N")),
    **dict.fromkeys(("batch", "until_settled", "tools"), (bool, "")),
    "margin": (float, "X"),
    "max_tool_calls": (int, "N"),
}


def _of_key(name: str, kind: Any, metavar: str, *flags: str) -> Parameter:
    """Its help is its description in the spec, and its default."""
    field = Spec.model_fields[name]
    default = field.default[0] if name == "budgets" else field.default
    shown = f" Default: {default}." if default and isinstance(default, str | int | float) else ""
    return Parameter(kind, metavar, f"{field.description}{shown}", flags)


OPTIONS = {name: _of_key(name, *how) for name, how in _KEYS.items()}


def of_spec(*names: str) -> dict[str, Parameter]:
    return {name: OPTIONS[name] for name in names}


MODELS = of_spec("judge", "panel", "protocol", "reader")
SPENDING = of_spec("max_cost", "batch", "concurrency", "tokens_per_minute", "requests_per_minute")
SPEC = Parameter(str, "[SPEC|PRESET]", "A YAML spec or a preset.", positional=True)
FOLDER = Parameter(
    Path, "DIR", "The results folder, new or to be resumed. Default: one under results/.", _OUTPUT
)
_RETRY = Parameter(bool, "", "Ask again where a system itself failed.", ("--retry-failed",), False)
_SYSTEMS_SPEC = Parameter(str, "[SPEC]", "A YAML spec, for systems with options.", positional=True)

RUN = {
    "spec": SPEC,
    "output": FOLDER,
    **OPTIONS,
    "retry_failed": _RETRY,
    "from_folders": Parameter(
        list[Path], "DIR", "A trial to begin from. All that still holds is kept.", ("--from",)
    ),
    "redo": Parameter(
        list[str], "LABEL", "A system to measure anew and not carry over from an earlier trial."
    ),
}
RESCORE = {
    "folder": Parameter(Path, "DIR", "A trial's folder.", default=REQUIRED, positional=True),
    **MODELS,
    "output": Parameter(Path, "NEW", "A new folder to replay into. Default: in place.", _OUTPUT),
    "fallback_judge": Parameter(str, _MODEL, "Judges only the rows without a verdict, in place."),
    "verdicts": Parameter(Path, "FILE", "Your own verdicts, as system, question_id and score."),
    "set_aside": Parameter(list[str], "QUESTION_ID", "A question to leave out for every system."),
    "put_back": Parameter(list[str], "QUESTION_ID", "A question set aside, to count again."),
    **SPENDING,
}
RANK = {
    **of_spec("systems"),
    "spec": _SYSTEMS_SPEC,
    "corpus": Parameter(Path, "FILE", "The facts. Default: the bundled ones."),
    "gold": Parameter(Path, "FILE", "The queries and their answers."),
    "k": Parameter(int, "N", "Hits for each query. Default: 10.", ("-k",)),
    "repeat": Parameter(int, "N", "How often to ask every query, on one ingest. Default: 1."),
    "wait": Parameter(float, "SECONDS", "Seconds that a write may take to show. Default: 30."),
    **of_spec("max_cost"),
    "output": FOLDER,
    "retry_failed": _RETRY,
}
PROBE = {
    **of_spec("systems"),
    "spec": _SYSTEMS_SPEC,
    "probes": Parameter(
        list[str], "FILE|NAME", "A probe's file or name. Default: all bundled ones.", ("--probe",)
    ),
    "writers": Parameter(int, "N", "Have N clients write to one store at once, and count losses."),
    "wait": Parameter(float, "SECONDS", "Seconds that a write or deletion may take. Default: 30."),
    **of_spec("max_cost"),
    "output": FOLDER,
    "retry_failed": _RETRY,
}
GENERATE = {
    "logs": Parameter(
        list[str], "LOGS...", "Chat log files, folders or datasets.", (), REQUIRED, positional=True
    ),
    "writer": Parameter(
        str, _MODEL, "The model that writes the questions. It is sent the logs.", default=REQUIRED
    ),
    "output": Parameter(
        Path, "FILE", "The dataset: .jsonl, .json or, for review, .xlsx.", _OUTPUT, REQUIRED
    ),
    "questions": Parameter(int, "N", "Questions per conversation. Default: 10."),
    "users": Parameter(int, "N", "The size of the sample of users. Default: 100."),
    "checker": Parameter(str, _MODEL, "The model that checks the questions. Default: the writer."),
    **of_spec("max_cost", "concurrency"),
    "spec": Parameter(str, "FILE", "A YAML spec, for its prices, patience and limits."),
    "seed": Parameter(int, "N", "Chooses the sample. Default: 0."),
    "min_sessions": Parameter(int, "N", "Take only users with this many sessions. Default: 1."),
    "max_history": Parameter(int, "N", "Keep a user's latest tokens up to this. Default: 1000000."),
    "one_user": Parameter(bool, "", "Take all the chats as one user's.", ("--one-user",), False),
    "user_field": Parameter(str, "FIELD", "The field that names the user, such as metadata.id."),
    "session_field": Parameter(str, "FIELD", "The field that names the chat."),
    "date_field": Parameter(str, "FIELD", "The field that holds the date."),
    "speaker_field": Parameter(str, "FIELD", "The field that says who speaks."),
    "text_field": Parameter(str, "FIELD", "The field that holds a message's text."),
    "timezone": Parameter(str, "ZONE", "The users' time zone, if the log has none: Europe/Paris."),
    "tries": Parameter(int, "N", "The most drafts for each question. Default: 3."),
    "window": Parameter(int, "N", "The most tokens of history in one prompt. Default: 3000."),
    "max_tokens": Parameter(int, "N", "The token cap of each reply."),
    "unmasked": Parameter(
        bool, "", "Send and save contact details and keys as they are.", ("--unmasked",), False
    ),
    "plan": Parameter(bool, "", "Only say what it would take and cost. Free.", ("--plan",), False),
}


def with_parameters(
    function: Callable[..., T], added: Parameters, annotation: Callable[[str, Parameter], object]
) -> Callable[..., T]:
    """Add parameters to a function's signature, before its keyword-only ones.

    They reach its `**` parameter: the keys of a spec only if they are set, and the others always.
    """
    declared = inspect.signature(function).parameters.values()
    own = [each for each in declared if each.kind is not each.VAR_KEYWORD]
    ordinary = inspect.Parameter.POSITIONAL_OR_KEYWORD
    more = [
        inspect.Parameter(name, ordinary, default=each.default, annotation=annotation(name, each))
        for name, each in added.items()
    ]
    signature = inspect.Signature(sorted(own + more, key=lambda each: each.kind))
    spec_keys = added.keys() & OPTIONS.keys()

    @wraps(function)
    def call(*args: object, **kwargs: object) -> T:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        unset = {name for name in spec_keys if bound.arguments[name] in (None, "", [])}
        return function(**{k: v for k, v in bound.arguments.items() if k not in unset})

    call.__signature__ = signature  # type: ignore[attr-defined]
    call.__annotations__ = {name: each.annotation for name, each in signature.parameters.items()}
    return call
