"""Repeating, inside the server, a request that found Prefect's SQLite database busy.

Prefect answers such a request with 503, and its client then waits 2 s or more. Starting a tagged
task makes one, so every task that met another's write would stand still for that long.
"""

import asyncio

from starlette.types import ASGIApp, Message, Receive, Scope, Send

TRIES = 20
PAUSE = 0.02


def retry_when_busy(app: ASGIApp) -> ASGIApp:
    async def handle(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] == "GET":
            return await app(scope, receive, send)
        request = [await receive()]
        while request[-1].get("more_body"):
            request.append(await receive())
        for left in reversed(range(TRIES)):
            if await _answered(app, scope, request, receive, send, may_retry=left > 0):
                break
            await asyncio.sleep(PAUSE)
        return None

    return handle


async def _answered(
    app: ASGIApp,
    scope: Scope,
    request: list[Message],
    receive: Receive,
    send: Send,
    may_retry: bool,
) -> bool:
    unread, busy = request[::-1], False

    async def receive_again() -> Message:
        return unread.pop() if unread else await receive()

    async def unless_busy(message: Message) -> None:
        nonlocal busy
        busy = busy or (may_retry and message.get("status") == 503)
        if not busy:
            await send(message)

    try:
        await app(dict(scope), receive_again, unless_busy)
    except Exception:
        # Starlette raises an error again once it has answered it.
        if not busy:
            raise
    return not busy
