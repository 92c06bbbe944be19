"""memtrial sql"""

import sys
from typing import Annotated

from typer import Argument, Option

from ..options import Folder


def sql(
    folder: Folder,
    query: Annotated[str, Argument(metavar="QUERY", help='Such as "FROM rows LIMIT 5".')],
    json: Annotated[bool, Option("--json", help="Print a line of JSON for each row.")] = False,
    csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
) -> None:
    """Query a trial with DuckDB: rows, calls, questions and more."""
    from ...kinds import open_results
    from ...report.formats.export import write_csv, write_jsonl
    from ...report.formats.terminal import print_table

    table = open_results(folder).sql(query)
    if json or csv:
        (write_jsonl if json else write_csv)(table.to_reader(256), sys.stdout.buffer)
    else:
        print_table(table)
