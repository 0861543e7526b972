"""Edge lists and square matrices in delimited text."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from gossipnet import units
from gossipnet.delimited import (
    NO_VALUE,
    NUMBER,
    Row,
    is_number,
    plain_numbers,
    read_table,
    split_rows,
)
from gossipnet.errors import InputError
from gossipnet.topology.attributes import UNNAMED, add_link_values, describes_times
from gossipnet.topology.matrices import from_matrix
from gossipnet.topology.sketch import Sketch, number_nodes, require_size, whole_number
from gossipnet.topology.table import TopologyTable

MAX_TITLE_ROWS = 10
_ENDS = (
    {"src", "source", "from", "sender", "origin", "node1", "u", "i"},
    {"dst", "dest", "destination", "target", "to", "receiver", "node2", "v", "j"},
)
# networkx.write_edgelist appends a dictionary such as {'delay': 3} to each link.
_DICTIONARY = re.compile(r"""[ \t,;|]"?(\{(?:['"].*)?\})"?""")
_ENTRY = re.compile(r"""['"]([^'"]+)['"]: (?:np\.\w+\()?(?:['"](.*?)['"]|([^,)}]*))""")
_LAST_OPENING_COMMENT = re.compile(r"(?:\d+\n|[\s,;|]*(?:#|%|//)[# \t%/]*(.*)\n)*")
_SAYS_DIRECTED = re.compile(r"(?im)^[#%]\s*(?:directed|asym)\b|[,;\t]directed(?:[,;\t]|$)")
_LIKE_A_LINK = re.compile(r"(?m)^#(\w+)[ \t,;|](#?\w+)")

Square = tuple[list[Row], list[str] | None]
"""A matrix's rows of numbers, and the names of its nodes."""


def from_text(text: str, table: TopologyTable, timed: bool) -> Sketch:
    text = re.sub("  +", " ", text)
    lines = enumerate(text.splitlines(), 1) if "{" in text else ()
    dictionaries = {at: found[1] for at, line in lines if (found := _DICTIONARY.search(line))}
    rows, separator = read_table(_DICTIONARY.sub("", text), _joins_nodes)
    count = _take_count(rows)
    if not rows:
        raise InputError("is empty")
    comment = _LAST_OPENING_COMMENT.findall(text[:4096])[0]  # numpy writes its header as one.
    for heading in split_rows([comment], separator):
        ends = _end_columns(heading.cells)
        if ends == [0, 1] or (ends and len(heading.cells) == len(rows[-1].cells)):
            rows.insert(0, heading)
    if table.format != "edges" and not dictionaries:
        if square := _square(rows, sure=table.format == "matrix"):
            body, labels = square
            if count not in (None, len(body)):
                raise InputError(f"states {count} nodes, but its matrix has {len(body)} rows")
            plain_numbers(body, separator)
            places, names = number_nodes(labels or [*map(str, range(len(body)))], distinct=True)
            order = np.argsort(places)
            matrix = _numbers(body)[np.ix_(order, order)]
            return from_matrix(matrix, names, table, timed, _caption(text, body))
        if table.format == "matrix":
            raise InputError("is not a square matrix")
    header = _take_header(rows)
    if not rows:
        raise InputError("lists no links")
    if header is None and table.format is None:
        _refuse_other_layouts(rows, has_values=timed or table.weights == "given")
    if header and separator == " ":  # The unit in "latency (us)" is no column.
        header = re.split(r"\n(?![(\[])", "\n".join(header))
    sketch, columns, links = _edge_list(rows, header, separator, count, dictionaries)
    sketch.directed = bool(table.directed)
    if table.directed is None and _SAYS_DIRECTED.search(text[:4096]):
        sketch.notes.append("the file speaks of a directed graph, but directed = true is not set")
    if skipped := [
        found[0] for found in _LIKE_A_LINK.finditer(text) if not _end_columns(found.groups())
    ]:
        sketch.notes.append(f"lines that begin with # are comments, such as {skipped[0]!r:.40}")
    add_link_values(sketch, columns, lambda link: f"line {links[link].line}", table, timed)
    return sketch


def _caption(text: str, body: list[Row]) -> str:
    """What a matrix's titles and corner cell say of its unit, and of round trips."""
    *titles, header = text.splitlines()[: body[0].line - 1] or [""]
    corner = re.split(r"[\t;|,]", header)[0]
    return " ".join(filter(describes_times, units.words(" ".join([*titles, corner]))))


def _take_count(rows: list[Row]) -> int | None:
    """Remove the opening lines of one cell: titles, and then perhaps the number of nodes."""
    while len(rows) > 1 and not any(rows[0].cells[1:]):
        if len(parts := rows[0].cells[0].split()) > 1 and all(map(is_number, parts)):
            rows[0].cells[:] = parts  # Numbers are no title, whatever separates them.
        elif (count := whole_number(rows.pop(0).cells[0])) is not None:
            return count
    return None


def _joins_nodes(rows: list[Row]) -> bool:
    """Whether rows look rightly split: they have a header, or names that recur at both ends."""
    pairs = [cells for _, cells in rows if len(cells) > 1]
    recurring = {cells[0] for cells in pairs} & {cells[1] for cells in pairs}
    if 2 * len(pairs) <= len(rows):
        return False
    return bool(recurring - {""}) or any(map(_end_columns, pairs[:MAX_TITLE_ROWS]))


def _is_number_or_gap(cell: str) -> bool:
    return cell.lower() in NO_VALUE or is_number(cell)


def _numbers(body: list[Row]) -> Any:
    matrix = np.empty((len(body), len(body)))
    for place, (line, cells) in enumerate(body):
        try:
            matrix[place] = [math.nan if x.lower() in NO_VALUE else float(x) for x in cells]
        except ValueError as error:
            raise InputError(f"line {line}: {error!s:.80}") from None
    return matrix


def _square(rows: list[Row], sure: bool) -> Square | None:
    """The matrix, if the file is one and not an edge list."""
    if any(_end_columns(row.cells) for row in rows[:MAX_TITLE_ROWS]):
        return None
    width = len(rows[-1].cells)

    def ends_with(n: int) -> bool:
        fits = 0 < n <= len(rows) <= n + MAX_TITLE_ROWS
        return fits and all(len(row.cells) == width for row in rows[-n:])

    if ends_with(width - 1) and (square := _labelled_square(rows[: 1 - width], rows[1 - width :])):
        return square
    return _bare_square(rows[:-width], rows[-width:], sure) if ends_with(width) else None


def _labelled_square(above: list[Row], body: list[Row]) -> Square | None:
    """A matrix whose first column names its rows."""
    n = len(body)
    header = above[-1].cells if above else []
    labels = [row.cells[0] for row in body]
    column = {name.casefold(): place for place, name in enumerate(header[-n:], 1)}
    cornered = len(header) == n or (header and not is_number(header[0]))
    if n > 1 and cornered and sorted(column) == sorted(map(str.casefold, labels)):
        order = [column[name.casefold()] for name in labels]
        return [Row(line, [cells[place] for place in order]) for line, cells in body], labels
    named = not any(map(_is_number_or_gap, labels))
    if named and n > 3 and len(header) >= n:
        odd = min({*labels} ^ {*header[-n:]}, default="")
        raise InputError(f"its rows and columns name different nodes, such as {odd!r}")
    if named and n > 2 and not above and all(_is_number_or_gap(row.cells[1]) for row in body):
        return [Row(line, cells[1:]) for line, cells in body], labels
    return None


def _bare_square(above: list[Row], body: list[Row], sure: bool) -> Square | None:
    n = len(body)
    header = above[-1].cells if above else []
    # pandas numbers the columns, and no row of a matrix above 3 by 3 plausibly does.
    numbered = n > 3 and header == [*map(str, range(n))]
    titles = above[:-1] if numbered else above
    if any(_is_number_or_gap(row.cells[0]) for row in titles):
        return None
    if all(_is_number_or_gap(row.cells[0]) for row in body) and (
        sure or n > 4 or _reads_as_matrix(body)
    ):
        return body, header if len(header) == n and all(header) else None
    return None


def _reads_as_matrix(body: list[Row]) -> bool:
    """A small square table could also be as many links, each with its values."""
    if not all(_is_number_or_gap(cell) for row in body for cell in row.cells):
        return False
    whole = [[*map(whole_number, row.cells)] for row in body]
    if len(body) == 1 or any(None in row[:2] for row in whole):
        return True
    if all({*row} <= {0, 1} for row in whole) or all(row[i] == 0 for i, row in enumerate(whole)):
        return True
    if len(body) == 2:
        return False
    raise InputError('could be a matrix or an edge list; set format = "matrix" or "edges"')


def _end_columns(cells: Sequence[str]) -> list[int] | None:
    """Where a header puts the two ends of a link."""
    headings = [units.words(cell) for cell in cells]
    found = []
    for names in _ENDS:
        for column, parts in enumerate(headings):
            qualified = len(parts) == 2 and len(parts[0]) > 1 and parts[0].lower() in names
            if qualified or "".join(parts).lower() in names:
                found.append(column)
                break
    if len(found) < 2 or (found != [0, 1] and len(cells[found[0]]) == 1):
        return None
    return found


def _take_header(rows: list[Row]) -> list[str] | None:
    """Remove the header, and any title above it."""
    for place, (_, cells) in enumerate(rows[:MAX_TITLE_ROWS]):
        if (ends := _end_columns(cells)) is None:
            continue
        # u and v, or source and target, are also names of nodes, but then they recur apart.
        names = {cells[end] for end in ends}
        others = (row.cells[min(ends) : max(ends) + 1] for row in rows if row.cells != cells)
        if all(map(names.isdisjoint, others)):
            rows[:] = [row for row in rows[place:] if row.cells != cells]
            return cells

    def numbered(row: Row) -> list[bool]:
        return [whole_number(cell) is not None for cell in row.cells[:2]]

    titles = next((place for place, row in enumerate(rows) if any(numbered(row))), 0)
    if not (0 < titles <= MAX_TITLE_ROWS and all(all(numbered(row)) for row in rows[titles:])):
        first, last = ("".join(row.cells[2:3]) for row in (rows[0], rows[-1]))
        titles = first[:1].isalpha() and last[:1].isdigit() and not _is_number_or_gap(first)
    header = rows[titles - 1].cells if titles else []
    del rows[:titles]
    return header if len(header) == len(rows[0].cells) else None


def _refuse_other_layouts(rows: list[Row], has_values: bool) -> None:
    """Rows of integers with no header also make up files that are no edge lists."""
    first, *rest = (row.cells for row in rows)
    sizes = [size for size in map(whole_number, first) if size]
    if len(first) == len(sizes) == 2 and len(rest) in (*sizes, sum(sizes)) and sizes[0] > 2:
        nodes = {node for cells in rest for node in cells[:2]}
        if len(rest[0]) > 2 or (len(rest), len(nodes)) == (sizes[1], sizes[0]):
            raise InputError(
                f"line {rows[0].line} may count nodes and links, as in Inet and METIS files, which "
                'are not read; leave only the links, or set format = "edges" if it is one'
            )
    heads = {row.cells[0] for row in rows}
    if has_values or len(heads) < len(rows) or all(len(row.cells) <= 2 for row in rows):
        return
    if all(len(heads.intersection(cells)) == len(cells) for _, cells in rows):
        raise InputError('could be an adjacency list; set format = "adjacency-list" or "edges"')


def _edge_list(
    rows: list[Row],
    header: list[str] | None,
    separator: str,
    count: int | None,
    dictionaries: dict[int, str],
) -> tuple[Sketch, dict[str, list[Any]], list[Row]]:
    """The links, their values by name, and the row of each."""
    ends = (header and _end_columns(header)) or [0, 1]
    width = len(header) if header else Counter(len(row.cells) for row in rows).most_common(1)[0][0]
    binary = width > 2 and len(rows) > 2 and all({*row.cells} <= {"0", "1", ""} for row in rows)
    if header is None and (width > 4 or binary):
        raise InputError(
            f"has {len(rows)} rows of {width} columns: "
            "a matrix must be square, and an edge list this wide needs a header"
        )
    # A line that is repeated exactly is one link, not two parallel ones.
    rows = [*{(*row.cells, dictionaries.get(row.line)): row for row in rows}.values()]
    source, target = ends
    for line, cells in rows:
        if len(cells) <= max(ends) or not (cells[source] and cells[target]):
            raise InputError(f"line {line}: a link needs two nodes, not {' '.join(cells)!r:.60}")
        if any(cells[2 if line in dictionaries and not header else width :]):
            raise InputError(f"line {line} has too many columns; names with spaces need quotes")
        cells += [""] * (width - len(cells))
    plain_numbers(rows, separator, ends)
    places, names = number_nodes([row.cells[end] for row in rows for end in ends], count)
    n = len(names) if names else count or int(places.max()) + 1
    require_size(n, len(rows))
    _refuse_doubtful_names(names or [])

    entries = (_ENTRY.findall(dictionaries.get(row.line, "")) for row in rows if dictionaries)
    links = [{key: quoted or bare for key, quoted, bare in found} for found in entries]
    keys = dict.fromkeys(key for link in links for key in link)
    columns: dict[str, list[Any]] = {key: [link.get(key) for link in links] for key in keys}
    # Words beside the two ends may be the rest of a name that holds the separator.
    inside_names = separator == " " or (separator == "," and not _joins_nodes(rows[:100]))
    maybe_cut = inside_names and not all(map(is_number, names or []))
    for column in sorted({*range(width)} - {*ends}):
        cells = [row.cells[column] for row in rows]
        name = header[column] if header else _guess_name(cells, column, maybe_cut)
        if name and name in columns:
            raise InputError(f"has two columns of {name!r}")
        columns[name] = cells
    return Sketch(n, places[::2], places[1::2], names=names), columns, rows


def _refuse_doubtful_names(names: list[str]) -> None:
    """A slip in a name would otherwise add an agent without a word."""
    words_in_use = not all(map(_is_number_or_gap, names))
    seen: dict[str, str] = {}
    for name in names:
        no_word = NUMBER.fullmatch(name) or not words_in_use or re.fullmatch("#.*[!?]", name)
        if no_word and whole_number(name) is None:
            raise InputError(f"{name!r} is neither a node's name nor an integer id")
        if name.count("(") != name.count(")"):
            raise InputError(f"{name!r} is part of a name; names with separators need quotes")
        plain = name.casefold().rstrip(".,;:")
        if len(name) > 1 and seen.setdefault(plain, name) != name:
            raise InputError(f"nodes {seen[plain]!r} and {name!r} differ only in case or a stop")


def _guess_name(cells: list[str], column: int, maybe_cut: bool) -> str:
    """Without a header, only a unit tells what a column holds."""
    odd = [cell for cell in dict.fromkeys(cells) if not _is_number_or_gap(cell)]
    for cell in odd:
        if quantity := units.QUANTITY.fullmatch(cell):
            return "bandwidth" if "b" in quantity[2].lower() else "latency"
    if odd and maybe_cut:
        raise InputError(f"{odd[0]!r:.40} is no value: quote the names, or add a header")
    return UNNAMED if column == 2 else "fourth column"
