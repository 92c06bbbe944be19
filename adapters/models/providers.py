"""Where each provider is, what a model is sent, and the checks that cost nothing."""

import re
from dataclasses import dataclass, field
from urllib.parse import quote, urlsplit

from pydantic import SecretStr

from ...core.errors import CallFailed, OperatorError
from ...core.settings import Environment, redact
from ...core.spec import ModelSpec
from .refusals import Refusal

HOSTED = {
    "openai": "https://api.openai.com/v1",
    "anthropic": "https://api.anthropic.com",
    "openrouter": "https://openrouter.ai/api/v1",
}
# The last version of Anthropic's API that takes a temperature.
ANTHROPIC_SAMPLING_VERSION = "2023-06-01"
OLLAMA_PORT = 11434
CHECK_SECONDS = 4

TOKEN_CAP = 2048
# Hidden reasoning counts against the cap, and has been seen to use up 4,000 tokens.
REASONING_TOKEN_CAP = 16384
OPENAI_REASONING = re.compile(r"(^|/)(o\d|gpt-[5-9])")
OTHER_REASONING = re.compile(
    r"claude-[a-z]+-[5-9]|gemini-(2\.5|[3-9])|grok-[3-9]|deepseek-r|qwen[3-9]|qwq|gpt-oss"
    r"|magistral|think|reason"
)


class Variables(Environment):
    openai_api_key: SecretStr | None = None
    openai_base_url: str = HOSTED["openai"]
    anthropic_api_key: SecretStr | None = None
    anthropic_auth_token: SecretStr | None = None
    anthropic_base_url: str = HOSTED["anthropic"]
    openrouter_api_key: SecretStr | None = None
    openrouter_base_url: str = HOSTED["openrouter"]
    # The SDK insists on a key; a local Ollama ignores it.
    ollama_api_key: SecretStr = SecretStr("ollama")
    ollama_base_url: str | None = None
    ollama_host: str = "127.0.0.1"

    def base_url(self, provider: str) -> str:
        if provider != "ollama":
            return str(getattr(self, f"{provider}_base_url")).strip().rstrip("/")
        url = (self.ollama_base_url or self.ollama_host).strip().rstrip("/").removesuffix("/v1")
        if "://" not in url:
            url = f"http://{url}" if re.search(r":\d+$", url) else f"http://{url}:{OLLAMA_PORT}"
        return f"{url}/v1"


@dataclass(frozen=True)
class Endpoint:
    base_url: str
    key: str = field(repr=False)


def endpoint(model: ModelSpec) -> Endpoint:
    """The address and key of a model's provider."""
    variables, provider = Variables(), model.provider
    name = f"{provider}_api_key"
    if provider == "anthropic" and variables.anthropic_auth_token and not getattr(variables, name):
        name = "anthropic_auth_token"
    key, url = variables.require(name, model.model), variables.base_url(provider)
    if not (key and key.isascii() and key.isprintable()):
        raise OperatorError(f"{name.upper()} is blank or holds a stray character. Copy it again.")
    if not _is_web_address(url):
        problem = redact(f'{provider.upper()}_BASE_URL: "{url}" is not an http or https address')
        raise OperatorError(f"{problem}. Correct it in the environment or .env.")
    return Endpoint(url, key)


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        named = bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return named and parts.scheme in ("http", "https") and url.isprintable() and " " not in url


def reasons_like_openai(model: ModelSpec) -> bool:
    """Such a model refuses a temperature and the older name of the token cap."""
    asked = model.provider == "openai" and model.reasoning_effort is not None
    return asked or bool(OPENAI_REASONING.search(model.name.lower()))


def settings_sent(model: ModelSpec) -> dict[str, str | float | int]:
    """PROVIDER:MODEL, and every setting that goes with each of its calls."""
    name = model.name.lower()
    reasons = reasons_like_openai(model) or model.reasoning_effort or OTHER_REASONING.search(name)
    takes_zero = not (
        reasons_like_openai(model) or model.provider == "anthropic" or "claude" in name
    )
    settings: dict[str, str | float | int | None] = {
        "model": model.model,
        "max_tokens": model.max_tokens or (REASONING_TOKEN_CAP if reasons else TOKEN_CAP),
        "temperature": 0.0 if model.temperature is None and takes_zero else model.temperature,
        "reasoning_effort": model.reasoning_effort,
        "seed": model.seed,
    }
    return {setting: value for setting, value in settings.items() if value is not None}


def check_setup(model: ModelSpec) -> None:
    """Raise `OperatorError` for what can be seen to be wrong without a request."""
    endpoint(model)
    if model.provider == "anthropic" and model.seed is not None:
        raise OperatorError(f"{model.model}: Anthropic takes no seed. Remove it from the spec.")


def check_model(model: ModelSpec) -> str:
    """Look the model up, which is never billed, and say what that showed."""
    check_setup(model)
    at = endpoint(model)
    if model.provider == "openrouter":
        # Its models routes are public, so only this one tests the key.
        refusal = _look_up(model, at, "key")
    else:
        version = "v1/" if model.provider == "anthropic" else ""
        refusal = _look_up(model, at, f"{version}models/{quote(model.name, safe=':')}")
    if refusal is None:
        found = "the model was not looked up" if model.provider == "openrouter" else "model found"
        return f"reachable, key accepted, {found}"
    if _is_conclusive(refusal, model, at) and (error := refusal.operator_error(model.model)):
        raise error
    if refusal.status >= 500 and refusal.status != 501:
        raise CallFailed(f"{model.model}: HTTP {refusal.status}: {refusal.message}", retry=True)
    return f"reachable; the key and model are unconfirmed (the look-up got HTTP {refusal.status})"


def _look_up(model: ModelSpec, at: Endpoint, route: str) -> Refusal | None:
    import httpx

    headers = {"Authorization": f"Bearer {at.key}"}
    if model.provider == "anthropic":
        headers["anthropic-version"] = ANTHROPIC_SAMPLING_VERSION
    try:
        with httpx.Client(timeout=CHECK_SECONDS, follow_redirects=True) as client:
            response = client.get(f"{at.base_url}/{route}", headers=headers)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise unreachable(model.model, at.base_url, error) from None
    return None if response.is_success else Refusal.read(response.status_code, response.content)


def _is_conclusive(refusal: Refusal, model: ModelSpec, at: Endpoint) -> bool:
    """A compatible endpoint may lack the route, and a restricted key the right to use it."""
    if refusal.status in (401, 403):
        return refusal.status == 401 and "scope" not in refusal.labels
    if refusal.status in (404, 405):
        hosted = at.base_url == HOSTED.get(model.provider) and model.provider != "openrouter"
        named = ("model_not_found", f"model: {model.name}", f"model '{model.name}' not found")
        return hosted or any(phrase.lower() in refusal.labels for phrase in named)
    return True


def unreachable(model: str, base_url: str, error: BaseException) -> CallFailed:
    reason = str(error) or type(error).__name__
    return CallFailed(redact(f"{model}: no reply from {base_url}: {reason}"), retry=True)
