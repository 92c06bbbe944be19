"""`memtrial serve`."""

from typing import Annotated

from typer import Option

from .streams import write_data


def serve(port: Annotated[int, Option(metavar="N", help="The server's port.")] = 4200) -> None:
    """Start Prefect's server and UI on loopback, with every deployment.

    If PREFECT_API_URL names a server, the deployments are served from that one.
    """
    from ..deployments.serve import serve

    serve(port, lambda url: write_data(f"memtrial is serving at {url} (Ctrl-C stops it)\n"))
