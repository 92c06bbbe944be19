"""Refuse every connection and name look-up that would leave this machine, and note it in a file.

Python imports this as it starts, in each process that has this folder on its PYTHONPATH. The note
fails the test even where a library swallows the error.
"""

import os
import sys
from ipaddress import ip_address

NOTES = "MEMTRIAL_TEST_OUTSIDE"
# For each event, the place of the address or name among its arguments.
PLACES = {
    "socket.connect": 1,
    "socket.sendto": 1,
    "socket.getaddrinfo": 0,
    "socket.gethostbyname": 0,
}


def is_local(host):
    host = os.fsdecode(host or "localhost")
    try:
        address = ip_address(host)
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback or address.is_unspecified


def refuse_outside(event, arguments):
    if (place := PLACES.get(event)) is None:
        return
    target = arguments[place]
    # An address that is no tuple is a Unix socket's.
    host = target if place == 0 else target[0] if isinstance(target, tuple) else None
    if not is_local(host):
        if notes := os.environ.get(NOTES):
            with open(notes, "a") as file:  # noqa: PTH123
                print(f"{event} {host} by {sys.orig_argv[1:4]}", file=file)
        raise ConnectionRefusedError(f"A test may not reach {host}")


sys.addaudithook(refuse_outside)
