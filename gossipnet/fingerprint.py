"""Digests of the user's code and of all that it reads, so that resuming can tell experiments apart.

Nothing that differs between processes may enter: ids, the order of sets, line numbers, the
scenario's folder, or what a run leaves behind. Library code counts by its name only.
"""

import copyreg
import dis
import enum
import functools
import hashlib
import inspect
import logging
import os
import sys
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any, get_args

import numpy as np
from pydantic import BaseModel

from gossipnet import plugins
from gossipnet.sources import Sources, instructions, texts_in

_PLAIN = {type(None), bool, int, float, complex, str, bytes}
_CONTAINERS = (dict, list, set, deque, np.ndarray)
_FILLERS = {"add", "append", "clear", "extend", "pop", "setdefault", "update"}
_OF_PYDANTIC = {"model_config", "model_fields", "model_computed_fields", "__hash__"}
_SURROUNDINGS = (logging.Logger, logging.LoggerAdapter, type(os.environ))


class Fingerprints:
    def __init__(self, folder: Path) -> None:
        self._sources = Sources()
        self._folders = {str(folder.resolve())}
        self._of_references: dict[str, str] = {}
        # By id. Each entry holds its object, so that no other takes the id.
        self._digests: dict[int, tuple[Any, str]] = {}
        self._contents: dict[int, tuple[Any, list[Any]]] = {}
        self._filled: dict[int, Any] = {}
        self._assigned: set[tuple[int, str]] = set()

    def of(self, classes: Iterable[tuple[str, str]], tables: Iterable[Any]) -> dict[str, str]:
        """By name, for (kind, reference) pairs and for the objects in `portable` tables."""
        found = defaultdict(list)
        for kind, reference in classes:
            name = plugins.name_of(plugins.HANDED.get(reference, reference))
            found[name].append(self._of_reference(reference, kind))
        for table in tables:
            for key, value in table.items():
                if plugins.references_in(value):
                    found[f"the value of {key}"].append(plugins.replaced(value, self._of_reference))
        files = defaultdict(list)
        for name, digest in self._sources.digests():
            files[name].append(digest)
        # Files come first: a refusal names the first difference, and theirs is the most exact.
        return {name: _hashed(digests) for name, digests in (files | found).items()}

    def _of_reference(self, reference: str, kind: str = "object") -> str:
        if reference not in self._of_references:
            thing = plugins.resolve(reference, kind)
            if path := plugins.file_of(reference):
                self._sources.add_file(path)
            elif reference not in plugins.HANDED:
                self._sources.plugin_packages.add(thing.__module__.partition(".")[0])
            known = len(self._filled), len(self._assigned)
            digest = self._digest(thing)
            if known != (len(self._filled), len(self._assigned)):
                self._digests.clear()  # A cache may have been read before the code that fills it.
                digest = self._digest(thing)
            self._of_references[reference] = digest
        return self._of_references[reference]

    def _digest(self, thing: Any) -> str:
        """Depth first, without recursion: a chain of objects may be of any length."""
        todo: list[tuple[Any, list[Any] | None]] = [(thing, None)]
        while todo:
            value, parts = todo.pop()
            if parts is not None:
                texts = [self._text(part) for part in parts]
                in_order = sorted(texts) if isinstance(value, set | frozenset) else texts
                self._digests[id(value)] = value, _hashed(in_order)
            elif id(value) not in self._digests:
                self._digests[id(value)] = value, "a cycle"
                parts = self._parts(value)
                todo.append((value, parts))
                todo += [(part, None) for part in parts if type(part) not in _PLAIN]
        return self._text(thing)

    def _text(self, part: Any) -> str:
        if type(part) not in _PLAIN:
            return self._digests[id(part)][1]
        if isinstance(part, str) and os.path.isabs(part):
            holders = [folder for folder in self._folders if Path(part).is_relative_to(folder)]
            part = part.removeprefix(max(holders, key=len, default=""))
        return hex(part) if type(part) is int else repr(part)  # repr refuses very long integers.

    def _parts(self, value: Any) -> list[Any]:
        """What a value consists of."""
        kind = type(value)
        if id(value) in self._filled or isinstance(value, _SURROUNDINGS):
            return []
        if kind in (list, tuple):
            return [kind, *value]
        if kind in (dict, MappingProxyType):
            return [kind, *value.keys(), *value.values()]
        if isinstance(value, set | frozenset):
            return [kind, *sorted(value, key=repr)]  # Cycles are then cut at the same place.
        if isinstance(value, CodeType):
            steps = dis.get_instructions(value)
            used = [value.co_consts[s.arg or 0] for s in steps if s.opcode in dis.hasconst]
            return [value.co_code, value.co_exceptiontable, value.co_names, used]
        if isinstance(value, ModuleType):
            self._sources.add_module(value.__name__)
            return [value.__name__]
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, type):
            return self._class(value)
        is_own = not self._sources.is_library(kind.__module__)
        try:
            return self._instance(value, is_own)
        except Exception:  # Locks, open files and the like have no value to compare.
            return [kind, vars(value) if is_own and hasattr(value, "__dict__") else None]

    def _instance(self, value: Any, is_own: bool) -> list[Any]:
        kind = type(value)
        if id(value) not in self._contents and (contents := _contents(value)):
            self._contents[id(value)] = value, contents
        if id(value) in self._contents:
            return [kind, *self._contents[id(value)][1]]
        if not is_own and hasattr(value, "__wrapped__"):
            return [value.__wrapped__]  # Not what lru_cache or numba have gathered around it.
        return [kind, *_state(value)]

    def _class(self, kind: type) -> list[Any]:
        module = kind.__module__
        # A class that a call made claims the module of its metaclass or factory.
        made = module in ("abc", "types") and not hasattr(sys.modules[module], kind.__name__)
        if self._sources.is_library(module) and not made:
            return [module.partition(".")[0], kind.__qualname__]
        self._sources.add_module(module)
        members = {}
        for name, member in vars(kind).items():
            bookkeeping = name.startswith("_") and name.endswith("_") and not callable(member)
            if isinstance(member, classmethod) or not (bookkeeping or name in _OF_PYDANTIC):
                members[name] = member
        if issubclass(kind, enum.Enum):
            members |= kind.__members__
        if issubclass(kind, BaseModel):
            members |= _declared_by(kind)
        return [kind.__name__, kind.__bases__, _without_caches(members)]

    def _function(self, function: FunctionType) -> list[Any]:
        code, namespace = function.__code__, function.__globals__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        values = {name: _held_by(cell) for name, cell in cells.items()}
        module = namespace.get("__name__", "__main__")
        if self._sources.is_library(module):
            inner = getattr(function, "__wrapped__", list(values.values()))
            overloads = getattr(function, "registry", None)  # Those of singledispatch.
            return [module.partition(".")[0], function.__name__, inner, overloads]
        self._sources.add_module(module)
        self._sources.add_imports(code, namespace.get("__package__") or "")
        if file := namespace.get("__file__"):
            self._folders.add(os.path.dirname(os.path.abspath(file)))

        steps = list(instructions(code))
        variables = {name: (id(cell), name) for name, cell in cells.items()}
        for step in steps:
            is_global = step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL")
            if is_global and step.argval not in ("__name__", "__file__"):
                values[step.argval] = namespace.get(step.argval)
                variables[step.argval] = id(namespace), step.argval
            if step.opname in ("STORE_GLOBAL", "STORE_DEREF") and step.argval in variables:
                self._assigned.add(variables[step.argval])
        if "globals" in values:  # Then any text in the code may be a variable's name.
            for name in namespace.keys() & texts_in(steps):
                values[name], variables[name] = namespace[name], (id(namespace), name)
        for name in _filled_by(steps):
            if isinstance(values.get(name), _CONTAINERS):
                self._filled[id(values[name])] = values[name]
        values = {name: values[name] for name in values if variables[name] not in self._assigned}
        attributes = {step.argval for step in steps if step.opname in ("LOAD_ATTR", "LOAD_METHOD")}
        values |= self._read_from_modules(values, attributes)

        arguments = code.co_varnames[: code.co_argcount]
        defaults = dict(zip(arguments[::-1], (function.__defaults__ or ())[::-1], strict=False))
        tables = values, defaults, function.__kwdefaults__ or {}, vars(function)
        return [code, arguments, *map(_without_caches, tables)]

    def _read_from_modules(self, values: dict[str, Any], attributes: set[str]) -> dict[str, Any]:
        """Such as `config.RATE`, which a script may have set to other than the file says."""
        found, seen, todo = {}, set(), list(values.values())
        for module in todo:
            if not isinstance(module, ModuleType) or self._sources.is_library(module.__name__):
                continue
            for name in sorted(attributes & vars(module).keys()):
                if (key := (id(module.__dict__), name)) not in seen and key not in self._assigned:
                    seen.add(key)
                    found[f"{module.__name__}.{name}"] = vars(module)[name]
                    todo.append(vars(module)[name])
        return found


def _hashed(texts: list[Any]) -> str:
    return hashlib.sha256(repr(texts).encode()).hexdigest()[:16]


def _declared_by(model: type[BaseModel]) -> dict[str, Any]:
    """What pydantic has taken out of the class's body. A library's bases may gain fields."""
    declared = {}
    for name in model.model_fields.keys() & inspect.get_annotations(model):
        field = model.model_fields[name]
        declared[name] = [field.default, field.default_factory, *_classes_in(field.annotation)]
    for name, private in model.__private_attributes__.items():
        declared[name] = [private.default, private.default_factory]
    return declared


def _classes_in(annotation: Any) -> Iterator[type]:
    if isinstance(annotation, type):
        yield annotation
    for inner in get_args(annotation):
        yield from _classes_in(inner)


def _held_by(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def _filled_by(steps: list[dis.Instruction]) -> Iterator[str]:
    """The global and enclosed names in `name[key] = value`, `name.append(value)` and the like."""
    names: dict[Any, str] = {}  # By where they stand, which is where those expressions begin too.
    for step in steps:
        place = step.positions and (step.positions.lineno, step.positions.col_offset)
        if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            names[place] = step.argval
        elif step.opname in ("STORE_SUBSCR", "STORE_SLICE") and place in names:
            yield names[place]
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD") and place in names:
            name = names.pop(place)
            if step.argval in _FILLERS:
                yield name


def _without_caches(variables: Mapping[str, Any], owner: type = object) -> dict[str, Any]:
    kept = {}
    for name, value in sorted(variables.items()):
        named_so = name.lower().rstrip("_").endswith(("cache", "memo"))
        lazy = isinstance(inspect.getattr_static(owner, name, None), functools.cached_property)
        if not lazy and (not named_so or callable(value) or isinstance(value, int | str)):
            kept[name] = value
    return kept


def _is(value: Any, module: str, *classes: str) -> bool:
    """`isinstance`, without the time that importing the module would take."""
    return isinstance(value, tuple(getattr(sys.modules.get(module), name, ()) for name in classes))


def _contents(value: Any) -> list[Any] | None:
    """The parts of an array of any library, with a digest in place of its numbers."""
    if isinstance(value, np.ma.MaskedArray):
        return [value.data, np.ma.getmaskarray(value)]
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.hasobject:
            items = value.ravel().tolist()
            is_plain = set(map(type, items)) <= _PLAIN
            return [value.shape, _hashed(items) if is_plain else items]
        digest = hashlib.sha256(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        return [str(value.dtype), value.shape, digest.hexdigest()]
    if _is(value, "torch", "Tensor"):
        flat = value.detach().cpu().to_dense().contiguous().reshape(-1)
        content = flat.view(sys.modules["torch"].uint8).numpy()
        return [str(value.dtype), list(value.shape), value.requires_grad, _contents(content)]
    if _is(value, "pandas", "DataFrame"):
        return [value.index, value.columns, *(column for _, column in value.items())]
    if _is(value, "pandas", "Series"):
        return [value.index, np.asarray(value.values)]
    if _is(value, "pandas", "Index"):
        return [np.asarray(value.values)]
    if _is(value, "scipy.sparse", "sparray", "spmatrix"):
        rows = value.tocsr(copy=True)
        rows.sum_duplicates()
        return [rows.shape, _contents(rows.indptr), _contents(rows.indices), _contents(rows.data)]
    return None


def _state(value: Any) -> list[Any]:
    """What sets an object apart from others of its class."""
    if isinstance(value, enum.Enum):
        return [value.name, value.value]
    if isinstance(value, PurePath):
        return [str(value)]
    if isinstance(value, property):
        return [value.fget, value.fset]
    if isinstance(value, functools.cached_property | functools.singledispatchmethod):
        return [value.func]
    if isinstance(value, np.random.Generator):
        return [value.bit_generator.seed_seq]  # Its state moves with every draw.
    if _is(value, "torch.utils.hooks", "RemovableHandle"):
        return []  # It holds a number that counts the process's hooks.
    if _is(value, "torch.nn", "Module"):
        machinery = vars(sys.modules["torch.nn"].Module())
        settings = {name: item for name, item in vars(value).items() if name not in machinery}
        inside = [*value._modules.items(), *value._parameters.items(), *value._buffers.items()]
        hooks = [*value._forward_pre_hooks.values(), *value._forward_hooks.values()]
        return [_without_caches(settings, type(value)), inside, hooks]
    reducer = copyreg.dispatch_table.get(type(value))
    recipe: Any = reducer(value) if reducer else value.__reduce_ex__(4)
    if isinstance(recipe, str):
        return [recipe]
    maker, arguments, state, items, pairs = (*recipe, None, None, None)[:5]
    if isinstance(state, dict) and all(isinstance(name, str) for name in state):
        state = _without_caches(state, type(value)) or None
    return [maker, arguments, state, list(items or ()), list(pairs or ())]
