"""The answer as a table for a page, a paper or a spreadsheet."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from gossipnet.analysis.answer import Answer, Cell
from gossipnet.analysis.wording import title_of
from gossipnet.store.csv_views import as_cell

MOST_ROWS = 200
_OPEN_NOTES = 12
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


def _header(answer: Answer) -> list[Cell]:
    names = ["Method", *answer.comparison.swept]
    numbers = [*map(title_of, answer.curves.axes), f"Final {answer.metric}"]
    numbers += [title_of(answer.accuracy)] if answer.accuracy else []
    titles = [Cell(title, number=True) for title in numbers]
    return [*map(Cell, names), *titles, Cell("Verdict"), Cell("Status")]


def as_latex(answer: Answer) -> str:
    header = _header(answer)
    goal = f"Cost of reaching {answer.metric!a} = {answer.target:g}"
    lines = [
        f"% {goal if answer.has_target else 'No progress was made'}. Needs the booktabs package.",
        r"\begin{tabular}{" + "".join("r" if cell.number else "l" for cell in header) + "}",
        *(r"\toprule", _latex_row(header), r"\midrule"),
        *map(_latex_row, answer.rows()),
        *(r"\bottomrule", r"\end{tabular}", ""),
    ]
    return "\n".join(lines)


def _latex_row(cells: list[Cell]) -> str:
    texts = []
    for cell in cells:
        text = cell.text.translate(_LATEX).replace("--", "-{}-{}")
        texts.append(rf"\textbf{{{text}}}" if cell.best else text)
    return " & ".join(texts) + r" \\"


def as_csv(answer: Answer) -> str:
    table = answer.standings.summary.assign(metric=answer.metric, target=answer.target)
    safe = table.map(lambda cell: as_cell(cell) if isinstance(cell, str) else cell)
    return safe.to_csv(index=False, lineterminator="\n")


def as_html(answer: Answer) -> str:
    return TEMPLATES.get_template("answer.html").render(
        answer=answer,
        header=_header(answer),
        rows=answer.rows(),
        most_rows=MOST_ROWS,
        notes=answer.comparison.notes,
        open_notes=_OPEN_NOTES,
    )
