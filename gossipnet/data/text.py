"""Texts as rows for a model of characters."""

from pathlib import Path

import numpy as np

from gossipnet.data.sources import paths_of
from gossipnet.data.table import DataTable
from gossipnet.errors import InputError
from gossipnet.files import open_text, reading
from gossipnet.limits import require_memory

DEFAULT_CONTEXT = 64


def as_passages(table: DataTable, folder: Path) -> tuple[DataTable, str]:
    """The table with rows in place of its texts, and the characters that their numbers stand for.

    A row begins every `context` characters and holds twice that, so that a passage may begin
    anywhere. `test_fraction` takes each text's end, since neighbouring rows overlap.
    """
    idle = table.changed(("scale", "intercept", "classes"))
    if idle or table.partition in ("sorted", "dirichlet"):
        key = idle[0] if idle else f"partition = {table.partition!r}"
        raise InputError(f"data.{key} does not apply to a text")
    context = table.context or DEFAULT_CONTEXT
    if table.name == "pydoc":
        texts = [("pydoc", _language_reference())]
    else:
        texts = _read(table.source, "data.source", folder)
    tests = _read(table.test, "data.test", folder) if table.test else []
    if table.test_fraction:
        cuts = [round((1 - table.test_fraction) * len(text)) for _, text in texts]
        pairs = list(zip(texts, cuts, strict=True))
        tests = [(f"the end of {name}", text[cut:]) for (name, text), cut in pairs]
        texts = [(name, text[:cut]) for (name, text), cut in pairs]
    characters = "".join(sorted(set().union(*(text for _, text in texts + tests))))

    def rows(named: list[tuple[str, str]]) -> list[tuple[np.ndarray, None]] | None:
        return [(_rows(name, text, characters, context), None) for name, text in named] or None

    changes = {"source": rows(texts), "test": rows(tests), "test_fraction": 0.0, "context": None}
    return table.model_copy(update=changes), characters


def _language_reference() -> str:
    from pydoc_data.topics import topics

    paragraphs = (part for name in sorted(topics) for part in topics[name].split("\n\n"))
    return "\n\n".join(dict.fromkeys(paragraphs))  # Topics repeat each other.


def _read(source: object, key: str, folder: Path) -> list[tuple[str, str]]:
    texts = []
    for item in source if isinstance(source, list) else [source]:
        if not isinstance(item, str):
            raise InputError(f"{key}: with data.context it should name text files")
        for path in paths_of(item, key, folder):
            require_memory(20 * path.stat().st_size, f"reading {path}")
            with reading(path), open_text(path) as stream:
                texts.append((str(path), stream.read()))
            if "\0" in texts[-1][1]:
                raise InputError(f"{path}: not UTF-8 text; save it as UTF-8")
    return texts


def _rows(name: str, text: str, characters: str, context: int) -> np.ndarray:
    if len(text) < 2 * context:
        raise InputError(
            f"{name} has {len(text):,} characters, and data.context = {context} needs twice that"
        )
    known = [ord(character) for character in characters]
    numbers = np.zeros(known[-1] + 1, np.min_scalar_type(len(known)))
    numbers[known] = np.arange(len(known))
    tokens = numbers[np.frombuffer(text.encode("utf-32-le"), "<u4")]
    return np.lib.stride_tricks.sliding_window_view(tokens, 2 * context)[::context]
