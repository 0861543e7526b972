"""Which source files are the user's own, found without running any of them."""

import dis
import functools
import hashlib
import importlib.util
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import CodeType

from gossipnet.plugins import FILE_MODULE

_SCRIPTS = ("__main__", "__mp_main__")


def instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Those of the functions and classes inside it too."""
    yield from (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from instructions(constant)


class Sources:
    """Collects the user's files, and those that they import."""

    def __init__(self) -> None:
        self.plugin_packages: set[str] = set()
        """Installed like libraries, but the user's own."""
        self._files: dict[Path, tuple[str, str]] = {}
        self._folders: list[Path] = []
        self._place_of = functools.cache(_place_of)

    def digests(self) -> list[tuple[str, str]]:
        """With names that stay the same when the folder moves."""
        return sorted(self._files.values())

    def is_library(self, module: str) -> bool:
        package = module.partition(".")[0]
        if package == "gossipnet" or package in sys.builtin_module_names:
            return True
        if package in {*_SCRIPTS, *self.plugin_packages} or package.startswith(FILE_MODULE):
            return False
        place = self._place_of(package)
        if place is None:
            return package in sys.stdlib_module_names
        installed = {"site-packages", "dist-packages"} & set(place.parts)
        is_in_target = any(place.parent.glob(f"{package}-*.dist-info"))  # As by pip's --target.
        return bool(installed) or is_in_target or place.is_relative_to(sysconfig.get_path("stdlib"))

    def add_file(self, path: Path) -> None:
        self._folders.append(path.parent)
        self._read(path, path.parent)

    def add_module(self, module: str) -> None:
        package, *inner = module.split(".")
        if not package or package in _SCRIPTS or self.is_library(module):
            return
        roots = self._folders[-1:]
        if place := self._place_of(package):
            roots.append(place.parent)
        for root in roots:
            stems = [root.joinpath(package, *inner[:depth]) for depth in range(len(inner) + 1)]
            paths = [stem / "__init__.py" for stem in stems] + [Path(f"{s}.py") for s in stems]
            if found := [path for path in paths if path.is_file()]:
                for path in found:
                    self._read(path, root)
                return

    def add_imports(self, code: CodeType, package: str) -> None:
        steps = list(instructions(code))
        if any(step.argval in ("import_module", "__import__") for step in steps):
            for text in sorted(texts_in(steps)):
                if text.replace(".", "_").isidentifier():
                    self.add_module(text)
        for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname != "IMPORT_NAME":
                continue
            try:
                module = importlib.util.resolve_name("." * level.argval + step.argval, package)
            except ImportError:
                continue
            self.add_module(module)
            for member in members.argval or ():
                self.add_module(f"{module}.{member}")

    def _read(self, path: Path, root: Path) -> None:
        if path in self._files:
            return
        name = path.relative_to(root)
        try:
            source = path.read_bytes()
            self._files[path] = name.as_posix(), hashlib.sha256(source).hexdigest()
            code = compile(source, path, "exec")
        except (OSError, SyntaxError, ValueError):  # If it is ever imported, that will say so.
            return
        self.add_imports(code, ".".join(name.parent.parts))


def texts_in(steps: list[dis.Instruction]) -> set[str]:
    return {
        step.argval for step in steps if step.opname == "LOAD_CONST" and type(step.argval) is str
    }


def _place_of(package: str) -> Path | None:
    """The file or folder of a top-level module."""
    try:
        spec = importlib.util.find_spec(package)
    except (ImportError, ValueError):
        return None
    if spec is None:
        return None
    if spec.submodule_search_locations:
        return Path(next(iter(spec.submodule_search_locations)))
    return Path(spec.origin) if spec.origin and spec.has_location else None
