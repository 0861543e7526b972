"""Users' classes and objects, and references to them that can cross a socket.

A reference is text: "/path/file.py:Name", an entry point's name, or a token for an object from a
script or notebook. Only the reference is ever sent; the objects behind tokens reach local
processes through their parent's pipe.
"""

import hashlib
import importlib.util
import inspect
import linecache
import marshal
import re
import sys
import traceback
from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from gossipnet.errors import InputError, unknown

HANDED: dict[str, Any] = {}
FILE_MODULE = "gossipnet_user_"
"""How the name of a "file.py:Name" reference's module begins."""
_IN_FILE = re.compile(r"(.+\.py):(\w+)")
_TOKEN = "object:"
_REFERENCE = "$reference"
_LIBRARIES = (str(Path(__file__).parent), str(Path(np.__file__).parents[1]), "<frozen")


def refer(thing: Any, folder: Path) -> str:
    """The reference for a name, a "file.py:Name" relative to `folder`, or a Python object."""
    if not isinstance(thing, str):
        token = f"{_TOKEN}{name_of(thing)}@{id(thing)}"
        HANDED[token] = thing
        return token
    if in_file := _IN_FILE.fullmatch(thing):
        return f"{(folder / Path(in_file[1]).expanduser()).resolve()}:{in_file[2]}"
    return thing


def name_of(thing: Any) -> str:
    if isinstance(thing, str):
        return in_file[2] if (in_file := _IN_FILE.fullmatch(thing)) else thing
    return getattr(thing, "__name__", type(thing).__name__)


def file_of(reference: str) -> Path | None:
    in_file = _IN_FILE.fullmatch(reference)
    return Path(in_file[1]) if in_file else None


def resolve(reference: str, kind: str = "object", built_in: Mapping[str, Any] = {}) -> Any:
    """The object behind a reference. `built_in` maps names to objects or to "module:Name"."""
    if reference in built_in:
        found = built_in[reference]
        if isinstance(found, str):
            module, name = found.split(":")
            return getattr(import_module(module), name)
        return found
    if reference.startswith(_TOKEN):
        if reference not in HANDED:
            raise InputError(only_local(reference))
        return HANDED[reference]
    if in_file := _IN_FILE.fullmatch(reference):
        names = vars(_import_file(Path(in_file[1])))
        if in_file[2] not in names:
            public = (name for name in names if not name.startswith("_"))
            raise InputError(f"{in_file[1]}: {unknown('name', in_file[2], public)}")
        return names[in_file[2]]
    installed = entry_points(kind)
    if reference not in installed:
        raise InputError(unknown(kind, reference, [*built_in, *installed]))
    return installed[reference]()


def only_local(token: str) -> str:
    return (
        f"{token.removeprefix(_TOKEN).split('@')[0]} is defined in a script, which only local "
        'workers can receive; put it in a file and name it as "file.py:Name"'
    )


def entry_points(kind: str) -> dict[str, Callable[[], Any]]:
    from importlib import metadata

    group = f"gossipnet.{'losses' if kind == 'loss' else kind + 's'}"
    return {point.name: point.load for point in metadata.entry_points(group=group)}


def _import_file(path: Path) -> Any:
    try:
        source = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    # Named by content, so that an edited file is read again in a long-lived interpreter.
    name = f"{FILE_MODULE}{hashlib.sha256(bytes(path) + source).hexdigest()[:16]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        try:
            exec(compile(source, path, "exec"), vars(module))
        except Exception as error:
            del sys.modules[name]
            raise InputError(f"cannot import {path}: {blame(error)}") from None
    return sys.modules[name]


def portable(value: Any, folder: Path) -> Any:
    """`value` as plain data, with references in place of code and other objects."""
    if isinstance(value, dict) and all(isinstance(key, str | int | float) for key in value):
        return {key: portable(item, folder) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [portable(item, folder) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if hasattr(type(value), "model_fields"):
        return portable(dict(value), folder)
    is_code = isinstance(value, str) and _IN_FILE.fullmatch(value)
    if is_code or not isinstance(value, str | int | float | None):
        return {_REFERENCE: refer(value, folder)}
    return value


def revive_code(compiled: bytes, lines: list[str]) -> Any:
    """A function's code from the parent's pipe, with the source that tracebacks show."""
    code = marshal.loads(compiled)
    linecache.cache[code.co_filename] = (0, None, lines, code.co_filename)
    return code


def replaced(value: Any, replace: Callable[[str], Any]) -> Any:
    """A `portable` value with `replace(reference)` for each of its references."""
    if isinstance(value, dict):
        if _REFERENCE in value:
            return replace(value[_REFERENCE])
        return {key: replaced(item, replace) for key, item in value.items()}
    return [replaced(item, replace) for item in value] if isinstance(value, list) else value


def restored(value: Any) -> Any:
    """The inverse of `portable`."""
    return replaced(value, resolve)


def references_in(value: Any) -> set[str]:
    found: set[str] = set()
    replaced(value, found.add)
    return found


def described(value: Any) -> Any:
    """A `portable` value for the record, each reference as a name and a digest of its code."""
    return replaced(value, describe)


def describe(reference: str) -> str:
    """Stored folders hold this text, so it must stay as it is. fingerprint.py notices more."""
    if in_file := _IN_FILE.fullmatch(reference):
        name, code = f"{Path(in_file[1]).name}:{in_file[2]}", Path(in_file[1]).read_bytes()
    elif reference in HANDED:
        thing = HANDED[reference]
        kind = thing if inspect.isclass(thing) else type(thing)
        own = [base for base in kind.__mro__ if base.__module__ == kind.__module__]
        members = [member for base in own for member in vars(base).values()]
        bodies = [member.__code__ for member in (thing, *members) if inspect.isfunction(member)]
        numbers = [c for body in bodies for c in body.co_consts if isinstance(c, int | float)]
        steps = [(body.co_code, body.co_names) for body in bodies]
        name, code = name_of(thing), repr((steps, numbers)).encode()
    else:
        return reference
    return f"{name} (code {hashlib.sha256(code).hexdigest()[:8]})"


def blame(error: BaseException) -> str:
    """An exception in one line, with the deepest line of the user's code that it passed."""
    text = f"{type(error).__name__}: {error}"
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        standard = frame.filename.startswith(str(Path(traceback.__file__).parent))
        if not standard and not frame.filename.startswith(_LIBRARIES):
            return f"{text} ({frame.filename}, line {frame.lineno}: {frame.line})"
    return text
