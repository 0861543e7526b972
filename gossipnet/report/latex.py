"""The answer as a LaTeX table."""

import math
import re
import textwrap
import unicodedata
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gossipnet import verdict
from gossipnet.analysis.answer import Answer, Cell
from gossipnet.analysis.standings import Standing
from gossipnet.analysis.wording import SHORT_NAMES
from gossipnet.errors import InputError, unknown
from gossipnet.report.tables import header_of

_COLUMN_NAMES = {short: column for column, short in SHORT_NAMES.items()}
"""As the closing table has them."""
_HEADING_LETTERS = 14
_SPREAD = re.compile(" \u00b1 [^ %]+")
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


class Layout(NamedTuple):
    """See `Results.to_latex`."""

    algorithms: Sequence[str] | None = None
    columns: Sequence[str] | None = None
    labels: Mapping[str, str] = {}
    spread: bool = True
    footer: bool = True


def as_latex(answer: Answer, layout: Layout) -> str:
    header, order = header_of(answer), layout.algorithms
    wanted = [_COLUMN_NAMES.get(column, column) for column in layout.columns or header]
    wanted = list(dict.fromkeys(["algorithm", *answer.comparison.swept, *wanted]))
    for column in set(wanted) - header.keys():
        raise InputError(unknown("column", column, [*header, *_COLUMN_NAMES]))
    titles = {_COLUMN_NAMES.get(key, key): title for key, title in layout.labels.items()}
    titles.setdefault("final", titles.get(answer.metric, ""))

    summary = answer.standings.summary.to_dict("records")
    rows = list(zip(answer.standings.rows, answer.rows(), summary, strict=True))
    if order:
        rows.sort(key=lambda row: (row[0].point, order.index(row[0].label)))
    body = [[titles.get(key) or _heading(header[key]) for key in wanted]]
    for standing, cells, numbers in rows:
        texts = {key: _cell(cell, layout.spread) for key, cell in zip(header, cells, strict=True)}
        texts["algorithm"] = layout.labels.get(standing.label, texts["algorithm"])
        if math.isfinite(numbers["final"]):
            deviation = numbers["final_std"] if layout.spread else 0
            texts["final"] = _error(answer.metric, numbers["final"], deviation)
        for axis in answer.curves.axes if _is_partial(standing) else ():
            texts[axis] += rf"\,{{\tiny({standing.reached}/{len(standing.runs)})}}"
        body.append([texts[key] for key in wanted])

    heading, *lines = (" & ".join(texts) + r" \\" for texts in body)
    alignment = "".join("r" if header[key].number else "l" for key in wanted)
    remarks = _remarks(answer) if layout.footer and set(wanted) & {*answer.curves.axes} else []
    footer = [rf"\multicolumn{{{len(wanted)}}}{{@{{}}l}}{{\footnotesize {r}}} \\" for r in remarks]
    opening = ["% Needs the booktabs package.", rf"\begin{{tabular}}{{@{{}}{alignment}@{{}}}}"]
    rules = [r"\toprule", heading, r"\midrule", *lines, r"\bottomrule"]
    return "\n".join([*opening, *rules, *footer, r"\end{tabular}", ""])


def _is_partial(standing: Standing) -> bool:
    return 0 < standing.reached < len(standing.runs)


def _remarks(answer: Answer) -> list[str]:
    if not answer.has_target:
        return ["No method made progress."]
    kind = "accuracy" if verdict.higher_is_better(answer.metric) else "error"
    remarks = [f"Costs of reaching an {kind} of {_cell(Cell(f'{answer.target:g}', True), True)}."]
    if any(map(_is_partial, answer.standings.rows)):
        remarks.append("($k$/$n$): only $k$ of $n$ trials reached it.")
    return remarks


def _heading(cell: Cell) -> str:
    lines = textwrap.wrap(cell.text, _HEADING_LETTERS, break_long_words=False)
    text = r"\\".join(map(escaped_for_latex, lines))
    return rf"\shortstack[{'r' if cell.number else 'l'}]{{{text}}}" if len(lines) > 1 else text


def _cell(cell: Cell, with_spread: bool) -> str:
    if not cell.number:
        return escaped_for_latex(cell.text)
    text = escaped_for_latex(cell.text if with_spread else _SPREAD.sub("", cell.text))
    text = _POWER.sub(r"$\1{\\times}10^{\2\3}$", text)
    return rf"\textbf{{{text}}}" if cell.best else text


def _error(metric: str, mean: float, deviation: float) -> str:
    """Errors that fall to 0 are told apart by their powers of ten, and others by their digits."""
    values = [mean, deviation] if deviation > 0 else [mean]
    if verdict.higher_is_better(metric):
        return "$" + r" \pm ".join(f"{100 * value:.1f}" for value in values) + r"$\%"
    power = int(f"{mean:.1e}".partition("e")[2])
    if not verdict.falls_to_zero(metric) and abs(power) < 4:
        return "$" + r" \pm ".join(f"{value:.{3 - power}f}" for value in values) + "$"
    digits = 1 if verdict.falls_to_zero(metric) else 3
    text = r" \pm ".join(f"{value / 10.0**power:.{digits}f}" for value in values)
    if power:
        text = (f"({text})" if len(values) > 1 else text) + rf"{{\times}}10^{{{power}}}"
    return f"${text}$"


def escaped_for_latex(text: str) -> str:
    return _GREEK.sub(_greek, text.translate(_LATEX).replace("--", "-{}-{}"))


def _greek(letter: re.Match[str]) -> str:
    """pdflatex has none in text."""
    name = unicodedata.name(letter[0]).split()[-1].lower().replace("lamda", "lambda")
    return "$o$" if name == "omicron" else f"$\\{name}$"
