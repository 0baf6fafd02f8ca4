"""Tables for the terminal."""

import sys
from collections.abc import Iterable, Sequence

from framework.core.printable import escaped


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table under a title, with control characters escaped.

    A title that begins with a line break gets a blank line above it.
    """
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in header:
        table.add_column(Text(escaped(name)), overflow="fold")
    for row in rows:
        # Text keeps users' brackets from being read as markup.
        table.add_row(*(Text(escaped(cell(value))) for value in row))
    console = Console(width=None if sys.stdout.isatty() else 10_000)
    if title.startswith("\n"):
        console.line()
    console.print(Text(escaped(title.removeprefix("\n")), style="bold"), soft_wrap=True)
    if table.row_count:
        console.print(table)


def cell(value: object) -> str:
    """A value as a table shows it."""
    if value is None:
        return "-"
    return f"{value:.5g}" if isinstance(value, float) else str(value)
