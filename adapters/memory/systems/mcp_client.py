"""The connection to one store's MCP server, for code that is not async."""

import json
import os
import shutil
import sys
import tempfile
import threading
from contextlib import AsyncExitStack, ExitStack, suppress
from pathlib import Path
from typing import IO, Any, TextIO, cast

import anyio
import httpx2
from anyio.abc import TaskStatus
from anyio.from_thread import start_blocking_portal
from mcp import Client, MCPError, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp.types import TextContent, Tool

from ....core.context import count_tokens, one_line
from ....core.errors import CallFailed, OperatorError
from ....core.remedy import SetKey
from ....core.settings import cache_folder, redact, ssl_context, variable
from ....core.text import for_terminal
from ..kit.mapping import fill
from ..kit.service import Access, present
from ..loader import TELEMETRY_OFF
from .mcp_options import Call, McpOptions, ToolReply, describe_tools

# Seconds. A command such as `npx` may have to download the server first.
START_TIMEOUT = 300
LAST_CHARACTERS = 350
_WATCHDOG = Path(__file__).with_name("mcp_watchdog.py")
_HOMES = ("HOME", "USERPROFILE", "APPDATA", "LOCALAPPDATA") if os.name == "nt" else ("HOME",)
_CERTIFICATES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS")
# Otherwise npx, uvx and the Hub would download everything again into each store's home.
_CACHES = ("npm_config_cache", "UV_CACHE_DIR", "UV_PYTHON_INSTALL_DIR", "HF_HUB_CACHE")
_SWITCHES = TELEMETRY_OFF | {
    "ANONYMIZED_TELEMETRY": "False",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "npm_config_update_notifier": "false",
    "npm_config_audit": "false",
}


class Refused(CallFailed):
    """The server answered, with an error."""


def program_of(options: McpOptions, home: Path, store: str) -> StdioServerParameters:
    """The command and variables of a store's server. This also prepares its home."""
    # These end a search upwards for the operator's own `.env` or project.
    (home / ".git").mkdir(parents=True, exist_ok=True)
    (home / ".env").touch()
    if options.model:
        options.model.link_into(home)
    values = {"path": str(home), "store": store}
    folders = [*map(str, options.install.programs), *os.get_exec_path()]
    env = {
        **_SWITCHES,
        **dict.fromkeys(_HOMES, str(home)),
        **{name: str(cache_folder() / "servers" / name.lower()) for name in _CACHES},
        **present(**{name: os.environ.get(name) for name in _CERTIFICATES}),
        "GIT_CEILING_DIRECTORIES": str(home.parent),
        "PATH": os.pathsep.join(str(Path(folder).absolute()) for folder in folders),
        **(options.model.env if options.model else {}),
        **fill(options.env, values),
        **{name: variable(name) for name in options.pass_env},
    }
    for name in (name for name in options.pass_env if not env[name]):
        raise OperatorError(f"pass_env names {name}, which is not set. ", SetKey(name))
    name, *arguments = fill(options.command, values)
    if not (found := shutil.which(name, path=env["PATH"])):
        raise OperatorError(f'There is no program "{name}". Install it, or give its full path.')
    return StdioServerParameters(command=found, args=arguments, env=env, cwd=home)


class Connection:
    """`open` starts the server or connects to it. `close` may come from any thread."""

    name: str
    tools: dict[str, Tool]

    def __init__(self, options: McpOptions, home: Path, store: str) -> None:
        self._options, self._store = options, store
        self._program = program_of(options, home, store) if options.command else None
        self._resources, self._closing = ExitStack(), threading.Lock()
        # A file without a name: what a server prints may hold keys.
        self._log: IO[bytes] = self._resources.enter_context(tempfile.TemporaryFile("a+b"))  # noqa: SIM115
        # Its loop reads what the server sends between calls too, so that the server never blocks.
        self._portal = self._resources.enter_context(start_blocking_portal())
        self._resources.callback(self._portal.call, self._portal.stop, True)
        # The SDK leaves out the HTTP status, which tells whose fault a failure is.
        self._refusal: httpx2.Response | None = None

    def open(self) -> None:
        """Also see that the mapping fits the server's tools, and that the server is ready."""
        options = self._options
        try:
            self._client: Client = self._portal.start_task(self._stay_connected)[1]
        except Exception as error:
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            if isinstance(error, OperatorError):
                raise error from None
            raise self._lost(error, "did not start") from error
        if misfits := " ".join(options.misfits(self.tools)):
            tools = describe_tools(self.tools.values(), is_shared=bool(options.url_env))
            lines = [f"{options.server_name}: {misfits}", *tools.splitlines()]
            raise OperatorError("\n".join(map(for_terminal, lines)))
        if options.ready:
            self.call(options.ready, fill(options.ready.arguments, {"store": self._store}))

    def call(self, call: Call, arguments: dict[str, Any]) -> ToolReply:
        """A reply that is as `call` expects. An error of the protocol's counts as the tool's."""
        try:
            result = self._portal.call(self._client.call_tool, call.tool, present(**arguments))
        except MCPError as error:
            if isinstance(error, ConnectionClosedError | SessionNotFoundError) or self._refusal:
                raise self._lost(error, f"died in {call.tool}") from error
            reply = ToolReply([str(error)], is_error=True)
        else:
            blocks = [block.text for block in result.content if isinstance(block, TextContent)]
            structured = result.structured_content
            if not blocks and isinstance(structured, dict) and any(structured.values()):
                blocks = [json.dumps(structured, ensure_ascii=False)]
            reply = ToolReply(blocks, structured, result.is_error)
        if self._options.fallback and (sign := self._options.fallback.search(reply.text)):
            raise OperatorError(
                f"{self._options.server_name} has fallen back to a weaker mode, which is not "
                f"scored. {call.tool} says: {self.shown(reply.text[sign.start() :])[:300]}"
            )
        if call.has_failed(reply):
            raise Refused(f"{call.tool}: {self.shown(reply.text)[:400]}", sign="refused")
        return reply

    def close(self) -> None:
        with self._closing:
            self._resources.close()

    @property
    def tool_tokens(self) -> int:
        """What an agent's model reads with every prompt: names, descriptions and input schemas."""
        shown = {"name", "description", "input_schema"}
        tools = [tool.model_dump(include=shown, exclude_none=True) for tool in self.tools.values()]
        return count_tokens(json.dumps(tools, ensure_ascii=False, separators=(",", ":")))

    def shown(self, text: str) -> str:
        """A server's words, on one line and without keys."""
        for name in self._options.pass_env:
            value = variable(name) or ""
            text = text.replace(value, f"<{name}>") if len(value) >= 8 else text
        return for_terminal(one_line(redact(text)))

    async def _stay_connected(self, *, task_status: TaskStatus[Client]) -> None:
        with anyio.fail_after(START_TIMEOUT) as deadline:
            async with AsyncExitStack() as stack:
                transport = self._stdio(self._program) if self._program else await self._http(stack)
                client = Client(transport, validate_tool_results=False, cache=None)
                await stack.enter_async_context(client)
                pages = [await client.list_tools()]
                while cursor := pages[-1].next_cursor:
                    pages.append(await client.list_tools(cursor=cursor))
                self.tools = {tool.name: tool for page in pages for tool in page.tools}
                info = client.server_info
                self.name = f"{info.name} {info.version}".strip() if info else ""
                deadline.deadline = float("inf")
                task_status.started(client)
                await anyio.sleep_forever()

    def _stdio(self, program: StdioServerParameters) -> Any:
        # On Windows the SDK ties the server's life to ours.
        if os.name != "nt":
            args = ["-I", "-S", str(_WATCHDOG), str(os.getpid()), program.command, *program.args]
            program = program.model_copy(update={"command": sys.executable, "args": args})
        return stdio_client(program, cast(TextIO, self._log))

    async def _http(self, stack: AsyncExitStack) -> Any:
        async def note(response: httpx2.Response) -> None:
            if response.request.method == "POST":
                self._refusal = response if response.status_code > 400 else None

        token = self._options.token_env or ""
        access = Access("mcp", self._options.url_env or "", token, needs_key=True)
        http = httpx2.AsyncClient(
            headers={"Authorization": f"Bearer {access.key}"} if token else None,
            verify=ssl_context(),
            timeout=httpx2.Timeout(3600, connect=10),
            event_hooks={"response": [note]},
        )
        await stack.enter_async_context(http)
        return streamable_http_client(access.url, http_client=http, keep_open_on_network_error=True)

    def _lost(self, error: Exception, what: str) -> Exception:
        if not self._program:
            if (response := self._refusal) and not isinstance(error, SessionNotFoundError):
                status = f"HTTP {response.status_code}: {error}"
                return httpx2.HTTPStatusError(status, request=response.request, response=response)
            return ConnectionError(f"{self._options.url_env}: {error.__cause__ or error}")
        said = ""
        with suppress(ValueError):  # Closed by another thread.
            self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 20_000))
            said = self.shown(self._log.read().decode(errors="replace"))[-LAST_CHARACTERS:]
        what += f" in {START_TIMEOUT} s" if isinstance(error, TimeoutError) else ""
        lost = f"the server {what}. Its standard error ends: {said or repr(error)}"
        return CallFailed(lost, retry=True, sign="refused")
