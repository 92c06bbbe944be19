"""Where each provider is, which protocol it speaks, and which variables hold its key."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import parse_qsl, quote

from ...core.errors import OperatorError, needs_extra, suggest
from ...core.remedy import SetKey
from ...core.settings import checked_key, dotenv, is_address, redact, variable
from ...core.spec import ModelSpec
from ...core.text import bundled

Speaks = Literal["openai", "anthropic"]
OLLAMA_PORT = 11434
# The last dated version of Azure's API. It takes `reasoning_effort` and structured output.
AZURE_VERSION = "2025-04-01-preview"
_NAMED = re.compile(r"MEMTRIAL_ENDPOINT_(\w+)_(?:URL|KEY)")
# On Bedrock a model's name begins with its maker's, perhaps after a region's. Claude and the
# embedding models are invoked through Anthropic's client, and the others speak OpenAI's protocol.
_NOT_INVOKED = re.compile(r"(?!.*(anthropic\.|claude|embed))[\w-]+\.")


@dataclass(frozen=True)
class Provider:
    """An entry of providers.yaml. Of `keys` and of `urls`, the first variable that is set counts.

    `look_up` is what is free to ask for: the model, the list of models, or the key's own record.
    """

    keys: Sequence[str]
    urls: Sequence[str]
    default_url: str | None = None
    default_key: str | None = None
    speaks: Speaks = "openai"
    look_up: Literal["model", "list", "key"] | None = "model"
    has_batches: bool = False
    may_cut_prompts: bool = True


@dataclass(frozen=True)
class Endpoint:
    """`query` goes with every request."""

    base_url: str
    key: str = field(repr=False)
    speaks: Speaks
    query: dict[str, str]


def table(name: str) -> Any:
    """The data of a YAML file in this folder."""
    return bundled(f"adapters/models/{name}.yaml")


def provider_named(name: str) -> Provider:
    """One of providers.yaml, or an OpenAI-compatible endpoint that the environment defines."""
    prefix = f"MEMTRIAL_ENDPOINT_{name.upper().replace('-', '_')}"
    own = {"keys": [f"{prefix}_KEY"], "urls": [f"{prefix}_URL"]}
    return Provider(**table("providers").get(name, own))


def provider_names() -> list[str]:
    named = filter(None, map(_NAMED.fullmatch, (*os.environ, *dotenv())))
    return list(dict.fromkeys((*table("providers"), *(found[1].lower() for found in named))))


def require_known(name: str) -> None:
    if name.replace("-", "_") not in (known := provider_names()):
        provider = provider_named(name)
        hint = suggest(name, known) or f" Providers: {', '.join(known)}."
        raise OperatorError(
            f'unknown provider "{name}".{hint} For an endpoint of your own, set '
            f"{provider.urls[0]} and {provider.keys[0]}."
        )


def endpoint(model: ModelSpec) -> Endpoint:
    """The address and key of a model."""
    require_known(model.provider)
    provider = provider_named(model.provider)
    name, key = _first_set(provider.keys, provider.default_key, model)
    key = key if key == provider.default_key else checked_key(name, key)
    name, given = _first_set(provider.urls, provider.default_url, model)
    address, _, rest = given.partition("?")
    url, query, speaks = address.rstrip("/"), dict(parse_qsl(rest)), provider.speaks
    if model.provider == "ollama":
        url = _ollama_url(url)
    elif model.provider == "azure":
        # The portal shows the resource's address, that of its v1 API, or a whole target URI.
        resource = re.sub(r"(?<!/)/openai(/.*)?$", "", url)
        if url.startswith(f"{resource}/openai/v1"):
            url = f"{resource}/openai/v1"
        else:
            url = f"{resource}/openai/deployments/{quote(model.name, safe='')}"
            query.setdefault("api-version", variable("OPENAI_API_VERSION") or AZURE_VERSION)
    elif model.provider == "bedrock":
        url = url.removesuffix("/openai/v1").replace("{region}", aws_region())
        speaks = "openai" if _NOT_INVOKED.match(model.name) else "anthropic"
        url += "/openai/v1" if speaks == "openai" else ""
    if not is_address(url):
        problem = redact(f'{name}: "{url}" is not an http or https address')
        raise OperatorError(f"{problem}. Correct it in the environment or .env.")
    return Endpoint(url, key, speaks, query)


def providers_at(url: str) -> list[str]:
    """The providers whose address `url` lies under, the closest first."""
    roots = {}
    for name in provider_names():
        provider = provider_named(name)
        if given := next(filter(None, map(variable, provider.urls)), provider.default_url):
            address = given.partition("?")[0].rstrip("/")
            roots[name] = (_ollama_url(address) if name == "ollama" else address).removesuffix(
                "/v1"
            )
    under = (name for name, root in roots.items() if f"{url}/".startswith(f"{root}/"))
    return sorted(under, key=lambda name: -len(roots[name]))


def aws_region() -> str:
    region = variable("AWS_REGION") or variable("AWS_DEFAULT_REGION")
    if not region and variable("AWS_PROFILE"):
        region = aws_session().get_config_variable("region")
    if not region:
        raise OperatorError("bedrock needs AWS_REGION. ", SetKey("AWS_REGION"))
    return region


def aws_session() -> Any:
    """botocore's, which also knows the credentials in `.env`."""
    try:
        from botocore.session import Session
    except ImportError:
        raise needs_extra("bedrock without AWS_BEARER_TOKEN_BEDROCK", "bedrock") from None
    session = Session(profile=variable("AWS_PROFILE"))
    if (id := variable("AWS_ACCESS_KEY_ID")) and (secret := variable("AWS_SECRET_ACCESS_KEY")):
        session.set_credentials(id, secret, variable("AWS_SESSION_TOKEN"))
    return session


def _ollama_url(url: str) -> str:
    url = url.removesuffix("/v1")
    if "://" not in url:
        url = f"http://{url}" if re.search(r":\d+$", url) else f"http://{url}:{OLLAMA_PORT}"
    return f"{url}/v1"


def _first_set(names: Sequence[str], default: str | None, model: ModelSpec) -> tuple[str, str]:
    for name in names:
        if (value := variable(name)) is not None:
            return name, value
    if default is None:
        raise OperatorError(f"{model.model} needs {names[0]}. ", SetKey(names[0]))
    return names[0], default
