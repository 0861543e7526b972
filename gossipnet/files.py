"""Users' files: opening them, and naming their format before any reader sees them."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from zipfile import BadZipFile

from gossipnet.delimited import LineError
from gossipnet.errors import InputError

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_DAMAGE = (OSError, EOFError, ValueError, OverflowError, zlib.error, lzma.LZMAError, BadZipFile)
_COMMENTS = rb"(?:\s|(?:#|%|//).*\n)*?"
_FORMATS = {
    # Name: its suffixes, and how its content starts.
    "npz": (".npz", None),
    "npy": (".npy", rb"\x93NUMPY"),
    "IDX": ("", rb"\0\0[\x08\x09\x0b-\x0e][^\0]"),
    "Parquet": (".parquet", rb"PAR1\x15"),
    "GraphML": (".graphml", rb"(?s:<.*)?<graphml"),
    "GML": (".gml", rb"(?:(?:Creator|Version) .*\n|\s)*graph\s*\["),
    "Matrix Market": (".mtx", rb"%%MatrixMarket"),
    "JSON": ("", rb'\{\s*["}]|\[\s*[\[{]'),
    "adjacency list": (".adjlist .multiline-adjlist .multiline_adjlist", rb"# GMT .*:\d\d \d+\s+#"),
    "ARFF": (".arff", rb"@relation\s"),
    "Arrow": (".arrow .feather", rb"ARROW1\0"),
    "DIMACS": ("", rb"(?:c\b.*\n)*p (?:edge|col|sp|max|min) +\d+ +\d+"),
    "DOT": (".dot .gv", rb"(?:strict )?(?:di)?graph\b[^{\n]*\s*\{(?![}'])"),
    "GEXF": (".gexf", rb"(?s:<.*)?<gexf"),
    "graph6 or sparse6": (".g6 .s6", rb">>(?:graph|sparse)6<<|:?[?-~]*\|[?-~]*\s*\Z"),
    "HDF5": (".h5 .hdf5", rb"\x89HDF"),
    "LaTeX": (".tex", rb"\\(?:documentclass|begin)"),
    "LGL": (".lgl", None),
    "MATLAB": ("", rb"MATLAB \d\.\d MAT-file"),
    "networkx's drawing in text": ("", "╙── |╟── |\\+-- ".encode()),
    "Pajek": (".paj", rb"\*(?:vertices|network)\s"),
    "pickle": (".pkl .pickle .gpickle .pt .pth", rb"\x80[\x02-\x05]"),
    "spreadsheet": (".xlsx .xls .ods", rb"\xd0\xcf\x11\xe0"),
    "Trivial Graph Format": (".tgf", None),
    "Vowpal Wabbit": (".vw", rb"-?[\d.]+ [^|\n]*\|\w* \w+:"),
    "XML or HTML": ("", rb"<(?:\?xml|!doctype|html|table)"),
    "zip or tar": (".zip .tar .tgz", rb"PK\x03\x04"),
    "compressed, with no .gz, .bz2 or .xz in its name": ("", rb"\x1f\x8b|BZh\d1AY|\xfd7zXZ"),
}


def open_bytes(path: Path) -> IO[bytes]:
    return _OPENERS.get(path.suffix.lower(), open)(path, "rb")


def open_text(path: Path) -> IO[str]:
    return io.TextIOWrapper(open_bytes(path), encoding="utf-8-sig")


def first_bytes(path: Path) -> bytes:
    with open_bytes(path) as stream:
        return stream.read(2**16).removeprefix(codecs.BOM_UTF8)


@contextmanager
def reading(path: Path | str, damage: tuple[type[Exception], ...] = _DAMAGE) -> Iterator[None]:
    """Report a damaged or unreadable file as bad input."""
    try:
        yield
    except LineError as error:
        raise InputError(f"{path}, {error}") from None
    except InputError:
        raise
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except damage as error:
        reason = getattr(error, "strerror", None) or f"cannot be read ({error!s:.200})"
        raise InputError(f"{path}: {reason}") from None


def file_format(path: Path, readable: Collection[str]) -> str:
    """The format that the suffix or the content shows, else "text". It must be in `readable`."""
    start = first_bytes(path)
    if not start.strip():
        raise InputError(f"{path}: the file is empty")
    plain_name = path.stem if path.suffix.lower() in _OPENERS else path.name
    suffix = Path(plain_name).suffix.lower()
    found = [name for name, (suffixes, _) in _FORMATS.items() if suffix in suffixes.split()]
    for name, (_, opening) in _FORMATS.items():
        if opening and re.match(b"(?i)%b(?:%b)" % (_COMMENTS, opening), start[:4096]):
            found.append(name)
    found.append("binary, or text that is not UTF-8" if b"\0" in start else "text")
    if found[0] not in readable:
        choices = ", ".join(readable)
        raise InputError(f"{path}: its format ({found[0]}) is not read here; use one of: {choices}")
    return found[0]
