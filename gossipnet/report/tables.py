"""The answer as a table for a page, a paper or a spreadsheet."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from gossipnet.analysis.answer import Answer, Cell
from gossipnet.analysis.wording import SHORT_NAMES, title_of
from gossipnet.errors import InputError, unknown
from gossipnet.store.csv_views import as_cell

MOST_ROWS = 200
_OPEN_NOTES = 12
COLUMN_NAMES = {short: column for column, short in SHORT_NAMES.items()}
"""As the closing table has them."""
_POWER = re.compile(r"(-?[\d.]+)e(?:(-)|\+)0*(\d+)")
_GREEK = re.compile("[\u03b1-\u03c9]")
_LATEX = str.maketrans(
    {letter: "\\" + letter for letter in "#$%&_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # At the start of a row, these would be read as arguments of the line break before.
        "[": "{[}",
        "*": "{*}",
        "\u00b1": r"$\pm$",
        "\u00b5": r"$\mu$",
        "\u2026": r"\dots{}",
        "\n": " ",
    }
)
TEMPLATES = Environment(
    loader=PackageLoader(__package__, "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def _header(answer: Answer) -> dict[str, Cell]:
    """By the names of `Results.summary`'s columns, in the order of `Answer.rows`."""
    names = {"algorithm": "Method"} | {key: key for key in answer.comparison.swept}
    numbers = {axis: title_of(axis) for axis in answer.curves.axes}
    numbers["final"] = f"Final {answer.metric_name}"
    numbers |= {answer.accuracy: title_of(answer.accuracy)} if answer.accuracy else {}
    header = {key: Cell(title) for key, title in names.items()}
    header |= {key: Cell(title, number=True) for key, title in numbers.items()}
    return header | {"verdict": Cell("Verdict"), "status": Cell("Status")}


def as_latex(
    answer: Answer,
    columns: Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    order: Sequence[str] | None = None,
) -> str:
    """`labels` are LaTeX, for methods or columns. The rows follow the `order` of methods."""
    header, labels = _header(answer), labels or {}
    wanted = [COLUMN_NAMES.get(column, column) for column in columns or header]
    wanted = list(dict.fromkeys(["algorithm", *answer.comparison.swept, *wanted]))
    for column in set(wanted) - header.keys():
        raise InputError(unknown("column", column, [*header, *COLUMN_NAMES]))
    titles = {COLUMN_NAMES.get(key, key): title for key, title in labels.items()}

    def line(cells: Iterable[Cell], given: Mapping[str, str | None]) -> str:
        own = dict(zip(header, cells, strict=True))
        return " & ".join(given.get(key) or _latex_cell(own[key]) for key in wanted) + r" \\"

    rows = list(zip(answer.standings.rows, answer.rows(), strict=True))
    if order:
        rows.sort(key=lambda row: (row[0].point, order.index(row[0].label)))
    goal = f"Cost of reaching {answer.metric!a} = {answer.target:g}"
    lines = [
        f"% {goal if answer.has_target else 'No progress was made'}. Needs the booktabs package.",
        r"\begin{tabular}{" + "".join("r" if header[key].number else "l" for key in wanted) + "}",
        *(r"\toprule", line(header.values(), titles), r"\midrule"),
        *(line(cells, {"algorithm": labels.get(standing.label)}) for standing, cells in rows),
        *(r"\bottomrule", r"\end{tabular}", ""),
    ]
    return "\n".join(lines)


def _latex_cell(cell: Cell) -> str:
    text = escaped_for_latex(cell.text)
    if cell.number:
        text = _POWER.sub(r"$\1{\\times}10^{\2\3}$", text)
    return rf"\textbf{{{text}}}" if cell.best else text


def escaped_for_latex(text: str) -> str:
    return _GREEK.sub(_greek, text.translate(_LATEX).replace("--", "-{}-{}"))


def _greek(letter: re.Match[str]) -> str:
    """pdflatex has none in text."""
    name = unicodedata.name(letter[0]).split()[-1].lower().replace("lamda", "lambda")
    return "$o$" if name == "omicron" else f"$\\{name}$"


def as_csv(answer: Answer) -> str:
    table = answer.standings.summary.assign(metric=answer.metric, target=answer.target)
    safe = table.map(lambda cell: as_cell(cell) if isinstance(cell, str) else cell)
    return safe.to_csv(index=False, lineterminator="\n")


def as_html(answer: Answer) -> str:
    return TEMPLATES.get_template("answer.html").render(
        answer=answer,
        header=_header(answer).values(),
        rows=answer.rows(),
        most_rows=MOST_ROWS,
        notes=answer.comparison.notes,
        open_notes=_OPEN_NOTES,
    )
