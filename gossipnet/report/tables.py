"""The answer as a table for a page or a spreadsheet."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from gossipnet.analysis.answer import Answer, Cell
from gossipnet.analysis.wording import title_of
from gossipnet.store.csv_views import as_cell

MOST_ROWS = 200
_OPEN_NOTES = 12
TEMPLATES = Environment(
    loader=PackageLoader(__package__, "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def header_of(answer: Answer) -> dict[str, Cell]:
    """By the names of `Results.summary`'s columns, in the order of `Answer.rows`."""
    names = {"algorithm": "Method"} | {key: key for key in answer.comparison.swept}
    numbers = {axis: title_of(axis) for axis in answer.curves.axes}
    numbers["final"] = f"Final {answer.metric_name}"
    numbers |= {answer.accuracy: title_of(answer.accuracy)} if answer.accuracy else {}
    header = {key: Cell(title) for key, title in names.items()}
    header |= {key: Cell(title, number=True) for key, title in numbers.items()}
    return header | {"verdict": Cell("Verdict"), "status": Cell("Status")}


def as_csv(answer: Answer) -> str:
    table = answer.standings.summary.assign(metric=answer.metric, target=answer.target)
    safe = table.map(lambda cell: as_cell(cell) if isinstance(cell, str) else cell)
    return safe.to_csv(index=False, lineterminator="\n")


def as_html(answer: Answer) -> str:
    return TEMPLATES.get_template("answer.html").render(
        answer=answer,
        header=header_of(answer).values(),
        rows=answer.rows(),
        most_rows=MOST_ROWS,
        notes=answer.comparison.notes,
        open_notes=_OPEN_NOTES,
    )
