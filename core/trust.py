"""The one set of certificates that every connection trusts."""

import os
import ssl
from functools import cache


def ssl_context() -> ssl.SSLContext:
    """Those in SSL_CERT_FILE or SSL_CERT_DIR if one is set, and otherwise the system's."""
    return _made_for(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@cache
def _made_for(*_variables: str | None) -> ssl.SSLContext:
    import httpx2

    return httpx2.create_ssl_context()
