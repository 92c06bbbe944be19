"""A model's SDK client, which knows its provider's routes, headers and signatures."""

import json
from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ...core.errors import CallFailed, OperatorError
from ...core.settings import redact, variable
from ...core.spec import ModelSpec
from ...core.trust import ssl_context
from .providers import Endpoint, aws_region, endpoint

if TYPE_CHECKING:
    import httpx2

CONNECT_SECONDS = 10


class Connection:
    """Sends ready JSON through the SDK's `post`: its typed methods cost far more CPU a call.

    With a number of `connections` it uses aiohttp, which is quicker but must be closed.
    """

    def __init__(self, model: ModelSpec, connections: int | None = None) -> None:
        import httpx2

        self.model, self.at = model, endpoint(model)
        self._module, self._response_type = import_module(self.at.speaks), httpx2.Response
        http = "DefaultAioHttpClient" if connections else "DefaultAsyncHttpxClient"
        limits = httpx2.Limits(max_connections=connections)
        self._http = getattr(self._module, http)(limits=limits, verify=ssl_context())
        # By route and headers: a request that the SDK has built, and that succeeded.
        self._built: dict[tuple[object, ...], httpx2.Request] = {}
        self.sdk = _sdk_client(
            self._module,
            model,
            self.at,
            max_retries=0,
            timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),
            http_client=self._http,
        )

    @property
    def chat_route(self) -> str:
        return "/v1/messages" if self.at.speaks == "anthropic" else "/chat/completions"

    async def post(
        self, route: str, body: Mapping[str, Any], headers: Mapping[str, str] | None = None
    ) -> "httpx2.Response":
        """The response, whatever its status. Raises `CallFailed` if there is none."""
        kind = (route, *(headers or {}).items())
        try:
            if earlier := self._built.get(kind):
                return await self._post_like(earlier, body)
            response = await self._post_by_sdk(route, body, headers or {})
            # Bedrock signs each request.
            if self.model.provider != "bedrock" and not response.history:
                self._built[kind] = response.request
        except self._module.APIStatusError as error:
            response = error.response
        except Exception as error:
            cause = error.__cause__ or error
            if type(cause).__module__.startswith("botocore"):
                raise OperatorError(redact(f"{self.model.model}: {cause}")) from None
            # Besides their own connection errors, the SDKs let some of aiohttp's through.
            raise unreachable(self.model.model, self.at.base_url, cause) from None
        return response

    async def _post_by_sdk(
        self, route: str, body: Mapping[str, Any], headers: Mapping[str, str]
    ) -> "httpx2.Response":
        # Bedrock's client moves the model from the body to the route, so it needs the fields.
        reshapes = self.model.provider == "bedrock" and route == "/v1/messages"
        content = {"body": dict(body)} if reshapes else {"content": json.dumps(body).encode()}
        options = {"headers": {"Content-Type": "application/json", **headers}}
        response: httpx2.Response = await self.sdk.post(
            route, cast_to=self._response_type, options=options, **content
        )
        return response

    async def _post_like(
        self, earlier: "httpx2.Request", body: Mapping[str, Any]
    ) -> "httpx2.Response":
        """With an earlier request's address and headers, which are a third of a call's CPU."""
        content = json.dumps(body).encode()
        request = type(earlier)(
            "POST",
            earlier.url,
            headers=earlier.headers,
            content=content,
            extensions=earlier.extensions,
        )
        request.headers["Content-Length"] = str(len(content))
        response: httpx2.Response = await self._http.send(request)
        return response

    async def close(self) -> None:
        await self.sdk.close()


def _sdk_client(sdk: Any, model: ModelSpec, at: Endpoint, **settings: Any) -> Any:
    query = dict(at.query)
    if model.provider == "bedrock":
        return _bedrock_client(sdk, at, settings)
    settings |= {"api_key": at.key, "base_url": at.base_url, "default_query": query}
    if at.speaks == "anthropic":
        return sdk.AsyncAnthropic(open_telemetry=False, **settings)
    if version := query.get("api-version"):
        return sdk.AsyncAzureOpenAI(api_version=version, **settings)
    return sdk.AsyncOpenAI(**settings)


def _bedrock_client(sdk: Any, at: Endpoint, settings: dict[str, Any]) -> Any:
    """Each SDK has its own names for the same credentials."""
    names = {
        "AWS_ACCESS_KEY_ID": ("aws_access_key", "access_key_id"),
        "AWS_SECRET_ACCESS_KEY": ("aws_secret_key", "secret_access_key"),
        "AWS_SESSION_TOKEN": ("aws_session_token", "session_token"),
    }
    if not variable("AWS_ACCESS_KEY_ID"):
        names = {"AWS_PROFILE": ("aws_profile", "profile")}
    signing = {both[at.speaks == "openai"]: variable(name) for name, both in names.items()}
    access: dict[str, Any] = {
        "base_url": at.base_url,
        **({"api_key": at.key} if at.key else signing),
    }
    if at.speaks == "anthropic":
        return sdk.AsyncAnthropicBedrock(
            aws_region=aws_region(), open_telemetry=False, **access, **settings
        )
    from openai.providers import bedrock

    provider = bedrock(endpoint="runtime", region=aws_region(), **access)
    return sdk.AsyncOpenAI(provider=provider, **settings)


def unreachable(model: str, base_url: str, error: BaseException) -> CallFailed:
    reason = str(error) or type(error).__name__
    return CallFailed(redact(f"{model}: no reply from {base_url}: {reason}"), retry=True)
