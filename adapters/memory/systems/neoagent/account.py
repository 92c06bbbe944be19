"""A store's account on a NeoAgent server. Its password is derived, and its cookie never saved."""

import hmac
from functools import cache
from http.cookiejar import CookieJar
from textwrap import wrap
from typing import Any

from .....core.digest import digest
from .....core.errors import OperatorError
from ...kit.http import Client, StatusError, expect


@cache
def _cookies_of(url: str, username: str) -> CookieJar:
    """Shared by a process's instances, since the server allows 20 sign-ins in 15 minutes."""
    return CookieJar()


class Account:
    def __init__(self, url: str, secret: str, store_name: str) -> None:
        self.username = f"memtrial-{digest(store_name)[:20]}"
        # In groups of three, because the server refuses a run such as "1234" or "abcd".
        digits = hmac.new(secret.encode(), self.username.encode(), "sha256").hexdigest()
        self._password = "-".join(["Mt", *wrap(digits[:33], 3)])
        self._client = Client(f"{url}/api", cookies=_cookies_of(url, self.username))

    def register(self) -> None:
        try:
            self._authenticate("register", email=f"{self.username}@memtrial.invalid")
        except StatusError as error:
            if error.status_code == 403:
                raise OperatorError(
                    "NeoAgent's registration is closed, and each conversation needs an account. "
                    "Start the server with NEOAGENT_ALLOW_SIGNUP=true."
                ) from None
            # An earlier try made the account, and its reply was lost.
            if error.status_code != 409:
                raise
            self._sign_in()

    def request(self, method: str, path: str, body: object = None, **params: Any) -> Any:
        """Signs in if the server does not know the session."""
        try:
            return self._client.request(method, path, body, params=params)
        except StatusError as error:
            if error.status_code != 401:
                raise
        self._sign_in()
        return self._client.request(method, path, body, params=params)

    def close(self) -> None:
        self._client.close()

    def _sign_in(self) -> None:
        try:
            self._authenticate("login")
        except StatusError as error:
            if error.status_code != 401:
                raise
            raise OperatorError(
                f"NeoAgent does not let {self.username} sign in. NEOAGENT_URL and NEOAGENT_SECRET "
                "must be those with which the store was filled."
            ) from None

    def _authenticate(self, route: str, **more: str) -> None:
        body = {"username": self.username, "password": self._password, **more}
        try:
            reply = self._client.post(f"/auth/{route}", body)
        except StatusError as error:
            # A gateway may quote the request, and `redact` knows only the environment's secrets.
            if self._password in error.response.text:
                error.args = (f"POST /api/auth/{route}: HTTP {error.status_code}",)
            raise
        if expect(dict[str, Any], reply, "NeoAgent").get("requiresEmailConfirmation"):
            raise OperatorError(
                "NeoAgent wants new accounts confirmed by email, and memtrial's have no mailbox. "
                "Switch that confirmation off on the server."
            )
