"""The checks of a model that cost nothing."""

from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from dataclasses import replace
from datetime import date
from typing import Any

from ...core.errors import CallFailed, OperatorError, log
from ...core.remedy import Message, Option
from ...core.settings import redact
from ...core.spec import ModelSpec
from .batch_api import batch_api
from .connection import BackgroundLoop, Connection
from .providers import aws_session, endpoint, provider_named, table
from .replies import Refusal, dig, parse_json

CHECK_SECONDS = 4


def check_setup(model: ModelSpec) -> None:
    """Raise `OperatorError` for what can be seen to be wrong without a request."""
    at = endpoint(model)
    if at.speaks == "anthropic" and model.seed is not None:
        raise OperatorError(f"{model.model}: Anthropic takes no seed. Remove it from the spec.")
    if model.provider == "bedrock" and not at.key:
        _require_aws_credentials(model)


def check_model(model: ModelSpec) -> str:
    """Look the model up, which is never billed, and say what that showed."""
    check_setup(model)
    subject = provider_named(model.provider).look_up
    if subject is None:
        return "credentials found; the key and model are unconfirmed until the first call"
    known_day = shutdown_of(model) if _is_hosted(model) else None
    _check_shutdown(model, known_day)
    try:
        record = _request(model, _look_up)
    except Refusal as refusal:
        return _unconfirmed(refusal, model)
    if subject != "model":
        return "reachable, key accepted, the model was not looked up"
    if (lifecycle := dig(record, "lifecycle")) == "retired":
        raise OperatorError(f"{model.model} has been retired. Name a current model.")
    if lifecycle == "deprecated":
        # It serves for as long as it is not retired, even past the day.
        day = str(dig(record, "retires_at") or "a day to be announced").partition("T")[0]
        log.warning("%s is deprecated, and due to be retired on %s.", model.model, day)
    if not known_day:
        with suppress(TypeError, ValueError):
            _check_shutdown(model, date.fromisoformat(dig(record, "shutdown_date")))
    return "reachable, key accepted, model found"


def check_before_trial(model: ModelSpec) -> None:
    """Like `check_model`, but an outage may pass, and so is only logged."""
    try:
        check_model(model)
    except CallFailed as outage:
        log.warning("%s", outage)


def require_batches(model: ModelSpec, ask_server: bool = True) -> None:
    advice = Message("Leave out ", Option("--batch"), ", or use a model of openai or anthropic.")
    if not provider_named(model.provider).has_batches:
        raise OperatorError(f"{model.model}: memtrial has no batch API for its provider. ", advice)
    try:
        if ask_server:
            _request(model, lambda to: batch_api(to).batches.list(timeout=CHECK_SECONDS))
    except (Refusal, CallFailed) as error:
        if isinstance(error, Refusal) and error.status in (404, 501):
            lack = redact(f"{model.model}: {endpoint(model).base_url} has no batch API. ")
            raise OperatorError(lack, advice) from None


def shutdown_of(model: ModelSpec) -> date | None:
    """The day of its shutdown, if it is a model of OpenAI for which memtrial knows of one."""
    days = (day for day, names in table("shutdowns").items() if model.name in names)
    return next(days, None) if model.provider == "openai" else None


def _check_shutdown(model: ModelSpec, day: date | None) -> None:
    if day and day <= date.today():
        raise OperatorError(f"{model.model} was shut down on {day}. Name a current model.")
    if day:
        log.warning("%s will be shut down on %s.", model.model, day)


def _require_aws_credentials(model: ModelSpec) -> None:
    session = aws_session()
    from botocore.exceptions import BotoCoreError

    try:
        problem = None if session.get_credentials() else "none were found"
    except BotoCoreError as error:
        problem = redact(str(error))
    if problem:
        raise OperatorError(
            f"{model.model} needs AWS credentials ({problem}). Set AWS_BEARER_TOKEN_BEDROCK, "
            "AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )


def _request(model: ModelSpec, send: Callable[[Connection], Awaitable[Any]]) -> Any:
    """Make one request on a connection of its own. Raises `Refusal` or `CallFailed`."""
    at = endpoint(model)
    if "api-version" in at.query:
        # Azure has no such routes under a deployment.
        at = replace(at, base_url=at.base_url.partition("/deployments/")[0])
    connection = Connection(ModelSpec(model=model.model), at=at)
    with closing(BackgroundLoop()) as loop:
        loop.at_close(connection.close)
        return loop.run(connection.request(lambda: send(connection)))


async def _look_up(connection: Connection) -> Any:
    """The reply is read raw, since a compatible server may send anything."""
    model, sdk = connection.model, connection.sdk
    match provider_named(model.provider).look_up:
        case "model":
            raw = await sdk.models.with_raw_response.retrieve(model.name, timeout=CHECK_SECONDS)
            return parse_json(raw.http_response.content)
        case "list":
            return await sdk.models.with_raw_response.list(timeout=CHECK_SECONDS)
    return await sdk.get("/key", cast_to=bytes, options={"timeout": CHECK_SECONDS})


def _unconfirmed(refusal: Refusal, model: ModelSpec) -> str:
    """What a refused look-up shows. Raises if that is a wrong key or model, or an outage."""
    status, labels, name = refusal.status, refusal.labels, model.name.lower()
    # A compatible endpoint may lack the route, and a restricted key the right to use it.
    has_route = _is_hosted(model) and model.provider != "openrouter"
    named = ("model_not_found", f"model: {name}", f"model '{name}' not found")
    lacks_route = status in (404, 405) and not (has_route or any(n in labels for n in named))
    lacks_right = status == 403 or (status == 401 and "scope" in labels)
    if not (lacks_route or lacks_right) and (error := refusal.operator_error(model.model)):
        day = shutdown_of(model)
        is_gone = status == 404 and day and day <= date.today()
        raise OperatorError(error, f" OpenAI shut it down on {day}." if is_gone else "")
    if status == 400 and (model.provider == "gemini" or _is_hosted(model)):
        # A look-up has no prompt to be at fault, and these providers do have the route.
        raise refusal.blame(model.model, "its look-up was refused", "Check the key and the name")
    if status >= 500 and status != 501:
        raise CallFailed(f"{model.model}: HTTP {status}: {refusal.message}", retry=True)
    return f"reachable; the key and model are unconfirmed (the look-up got HTTP {status})"


def _is_hosted(model: ModelSpec) -> bool:
    return endpoint(model).base_url == provider_named(model.provider).default_url
