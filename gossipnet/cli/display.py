"""Tables for the terminal. Users' text is never read as markup."""

import shutil
import textwrap
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gossipnet.analysis.wording import SHORT_NAMES, amount

if TYPE_CHECKING:
    from gossipnet.analysis.answer import Answer

_UNBOUNDED = 10_000


def _console() -> Console:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _UNBOUNDED
    return console


def say(line: str) -> None:
    _console().print(line, soft_wrap=True)


def _print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for title in header:
        table.add_column(Text(title), overflow="fold")
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    _console().print(table)


def closing_table(answer: "Answer") -> None:
    if answer.has_target:
        chosen = ", chosen automatically" if answer.automatic else ""
        say(
            f"Cost of reaching {answer.metric} = {answer.target:.8g}{chosen} "
            "(time is emulated; - is not reached; ? was cut short and could be the least):"
        )
    accuracy = [answer.accuracy.replace("_", " ")] if answer.accuracy else []
    numbers = [*(SHORT_NAMES[axis] for axis in answer.curves.axes), "final", *accuracy]
    header = ["algorithm", *answer.comparison.swept, *numbers, "verdict", "status"]
    _print_table(header, ([cell.text for cell in row] for row in answer.rows()))
    for sentence in (answer.sentence(), *answer.other_levels()):
        say(sentence.replace("≤", "<=").replace("≥", ">="))
    for note in answer.comparison.notes:
        say(f"Note: {note}")


def winners(tuned: Any) -> None:
    rows = tuned.winners.to_dict("records")
    _print_table(
        list(tuned.winners), ([amount(key, value) for key, value in row.items()] for row in rows)
    )
    for note in tuned.notes:
        say(f"Note: {note}")


def names(listed: dict[str, list[str]]) -> None:
    width = min(shutil.get_terminal_size().columns, 100)
    for kind, own in listed.items():
        indents: Any = {"initial_indent": f"{kind:<14}", "subsequent_indent": " " * 14}
        print(textwrap.fill(", ".join(own), width, break_on_hyphens=False, **indents))
    print("\n`gossipnet list NAME` says more about any of them.")


def sections(listed: Iterable[tuple[str, dict[str, Any]]]) -> None:
    console = _console()
    for title, facts in listed:
        console.print(title, style="bold")
        table = Table.grid(padding=(0, 0, 0, 2), pad_edge=True)
        table.add_column(overflow="fold")
        table.add_column(overflow="fold")
        for name, value in facts.items():
            table.add_row(Text(name), Text(amount(name, value)))
        with console.capture() as captured:
            console.print(table)
        print(*(line.rstrip() for line in captured.get().splitlines()), sep="\n", end="\n\n")
