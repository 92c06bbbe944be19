"""The checks of a model that cost nothing."""

import logging
import re
from datetime import date
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import quote

from ...core.errors import CallFailed, OperatorError
from ...core.settings import redact
from ...core.spec import ModelSpec
from ...core.trust import ssl_context
from .bodies import ANTHROPIC_SAMPLING_VERSION
from .connection import unreachable
from .providers import PROVIDERS, Endpoint, aws_region, aws_session, endpoint, provider_named
from .refusals import Refusal

CHECK_SECONDS = 4
log = logging.getLogger("memtrial")


def check_setup(model: ModelSpec) -> None:
    """Raise `OperatorError` for what can be seen to be wrong without a request."""
    at = endpoint(model)
    if at.speaks == "anthropic" and model.seed is not None:
        raise OperatorError(f"{model.model}: Anthropic takes no seed. Remove it from the spec.")
    if model.provider == "bedrock" and aws_region() and not at.key:
        _require_aws_credentials(model)


def check_model(model: ModelSpec) -> str:
    """Look the model up, which is never billed, and say what that showed."""
    check_setup(model)
    at, route = endpoint(model), provider_named(model.provider).look_up
    if _is_hosted(model, at) and (day := shutdown_of(model)):
        if day <= date.today():
            raise OperatorError(f"{model.model} was shut down on {day}. Name a current model.")
        log.warning("%s will be shut down on %s.", model.model, day)
    if route is None:
        return "credentials found; the key and model are unconfirmed until the first call"
    refusal = _get(model, at, route.format(model=quote(model.name, safe=":")))
    if refusal is None:
        found = "model found" if "{model}" in route else "the model was not looked up"
        return f"reachable, key accepted, {found}"
    if _is_conclusive(refusal, model, at) and (error := refusal.operator_error(model.model)):
        day = shutdown_of(model)
        gone = f" OpenAI shut it down on {day}." if day and day <= date.today() else ""
        raise OperatorError(f"{error}{gone if refusal.status == 404 else ''}")
    if refusal.status >= 500 and refusal.status != 501:
        raise CallFailed(f"{model.model}: HTTP {refusal.status}: {refusal.message}", retry=True)
    return f"reachable; the key and model are unconfirmed (the look-up got HTTP {refusal.status})"


def check_before_trial(model: ModelSpec) -> None:
    """As `check_model`, but an outage may pass, and so is only said."""
    try:
        check_model(model)
    except CallFailed as outage:
        log.warning("%s", outage)


def require_batches(model: ModelSpec, ask_server: bool = True) -> None:
    advice = "Leave out --batch, or use a model of openai or anthropic."
    if not provider_named(model.provider).has_batches:
        raise OperatorError(f"{model.model}: memtrial has no batch API for its provider. {advice}")
    if ask_server:
        at = endpoint(model)
        try:
            refusal = _get(model, at, "batches" if at.speaks == "openai" else "v1/messages/batches")
        except CallFailed:
            return
        if refusal and refusal.status in (404, 501):
            raise OperatorError(redact(f"{model.model}: {at.base_url} has no batch API. {advice}"))


def shutdown_of(model: ModelSpec) -> date | None:
    """The day that the installed openai SDK announces for it, if any."""
    return _shutdowns().get(model.name) if model.provider == "openai" else None


@cache
def _shutdowns() -> dict[str, date]:
    """They stand only in a docstring, which is read without importing the SDK."""
    package = find_spec("openai")
    source = Path((package and package.origin) or "").parent / "types" / "shared" / "chat_model.py"
    text = " ".join(source.read_text(encoding="utf-8").split()) if source.exists() else ""
    notices = re.findall(r'- ((?:"[^"]+",? ?)+): Announced shutdown date: ([\d-]{10})', text)
    return {
        name: date.fromisoformat(day)
        for names, day in notices
        for name in re.findall(r'"([^"]+)"', names)
    }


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


def _get(model: ModelSpec, at: Endpoint, route: str) -> Refusal | None:
    import httpx

    query, base_url = dict(at.query), at.base_url
    headers = {"Authorization": f"Bearer {at.key}"}
    if "api-version" in query:
        # Azure has no such routes under a deployment.
        headers, base_url = {"api-key": at.key}, base_url.partition("/deployments/")[0]
    if at.speaks == "anthropic":
        headers["anthropic-version"] = ANTHROPIC_SAMPLING_VERSION
    try:
        with httpx.Client(timeout=CHECK_SECONDS, verify=ssl_context()) as client:
            response = client.get(
                f"{base_url}/{route}", headers=headers, params=query, follow_redirects=True
            )
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise unreachable(model.model, at.base_url, error) from None
    return None if response.is_success else Refusal.read(response.status_code, response.content)


def _is_hosted(model: ModelSpec, at: Endpoint) -> bool:
    return model.provider in PROVIDERS and at.base_url == PROVIDERS[model.provider].default_url


def _is_conclusive(refusal: Refusal, model: ModelSpec, at: Endpoint) -> bool:
    """A compatible endpoint may lack the route, and a restricted key the right to use it."""
    if refusal.status in (401, 403):
        return refusal.status == 401 and "scope" not in refusal.labels
    if refusal.status in (404, 405):
        hosted = _is_hosted(model, at) and model.provider != "openrouter"
        named = ("model_not_found", f"model: {model.name}", f"model '{model.name}' not found")
        return hosted or any(phrase.lower() in refusal.labels for phrase in named)
    return True
