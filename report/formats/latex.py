"""The leaderboard and the categories as booktabs tables, for a paper."""

from ...scoring.summary import Summary
from .. import wording as w
from ..tables import grids
from ..tables.grids import Grid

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


def render_latex(summary: Summary) -> str:
    """Each caption has the stamp and its labels, so that a table can't be quoted without them."""
    stamp = "; ".join([summary.stamp, *summary.labels])
    tables = (grids.leaderboard(summary), grids.categories(summary))
    blocks = [_table(grid, f"{w.setting(summary)} {stamp}.") for grid in tables if grid.rows]
    failed = [f"% {w.printable(gate)}" for gate in w.failed_gates(summary.gates)]
    return "\n\n".join([r"% Needs \usepackage{booktabs}", *failed, *blocks]) + "\n"


def _table(grid: Grid, note: str) -> str:
    header, *rows = (" & ".join(map(escape, row)) + r" \\" for row in (grid.header, *grid.rows))
    columns = "l" * grid.keys + "r" * (len(grid.header) - grid.keys)
    return "\n".join(
        [
            *(r"\begin{table}", r"\centering", rf"\caption{{{escape(f'{grid.title}. {note}')}}}"),
            *(rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *rows),
            *(r"\bottomrule", r"\end{tabular}", r"\end{table}"),
        ]
    )
