"""`memtrial serve`."""

from typing import Annotated

from typer import Option

from ..streams import write_data


def serve(
    port: Annotated[int, Option(metavar="N", help="The server's port.")] = 4200,
    report_port: Annotated[
        int | None,
        Option(metavar="N", help="The port for reports. Default: the last one, or a free one."),
    ] = None,
) -> None:
    """Start Prefect's server and UI on loopback, with every deployment and the runs' reports.

    If PREFECT_API_URL names a server, the deployments are served from that one.
    """
    from ...deployments.serve import serve

    def ready(url: str) -> None:
        write_data(f"memtrial is serving at {url} (Ctrl-C stops it)\n")

    serve(port, ready, report_port)
