"""A page's main tables in LaTeX with booktabs, for a paper."""

from . import wording as w
from .page import Format, Page, Table

_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # After the end of a row, LaTeX would take these for its options.
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        "–": "--",
        "—": "---",
    }
)


def escape(text: str) -> str:
    return w.printable(text).replace("--", "-\0-").translate(_ESCAPES).replace("\0", "{}")


def latex_tables(page: Page) -> str:
    """Each caption has the stamp and its labels, so that a table can't be quoted without them."""
    note = f"{page.setting} {'; '.join([page.summary.stamp, *page.labels])}."
    tables = [_table(table, note) for table in page.tables_in(Format.LATEX)]
    failed = [f"% {w.printable(gate)}" for gate in page.failed_gates]
    return "\n\n".join([r"% Needs \usepackage{booktabs}", *failed, *tables]) + "\n"


def _table(table: Table, note: str) -> str:
    header, *rows = (" & ".join(map(escape, row)) + r" \\" for row in (table.header, *table.rows))
    columns = "l" * table.keys + "r" * (len(table.header) - table.keys)
    opening = r"\begin{table}", r"\centering", rf"\caption{{{escape(f'{table.title}. {note}')}}}"
    body = rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *rows
    return "\n".join([*opening, *body, r"\bottomrule", r"\end{tabular}", r"\end{table}"])
