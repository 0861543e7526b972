"""A class and its fields, chosen by a name, a table, the class itself or an instance."""

from pathlib import Path
from typing import Any

from gossipnet import plugins
from gossipnet.errors import InputError


def find_class(reference: Any, base: Any, kind: str, built_in: dict[str, Any]) -> Any:
    found = plugins.resolve(reference, kind, built_in) if isinstance(reference, str) else reference
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(f"{plugins.name_of(found)} is not a gossipnet.{base.__name__} class")
    if missing := ", ".join(sorted(found.__abstractmethods__)):  # type: ignore[attr-defined]
        raise InputError(f"{found.__name__} does not define {missing}")
    return found


def spelled_out(
    given: Any, base: Any, kind: str, built_in: dict[str, Any], folder: Path
) -> dict[str, Any] | None:
    """The `name` and every field, checked. None if nothing was chosen."""
    if isinstance(given, base):
        given = dict(given) | {"name": type(given)}
    fields = dict(given) if isinstance(given, dict) else {"name": given}
    if "name" not in fields:
        raise InputError(f"{kind}: needs a name")
    if (name := fields.pop("name")) in (None, "none"):
        return None
    found = find_class(plugins.refer(name, folder), base, kind, built_in)
    return {"name": name} | dict(found.parse(fields, kind))


def built(chosen: dict[str, Any] | None, base: Any, kind: str, built_in: dict[str, Any]) -> Any:
    """The instance for what was `spelled_out`, with any references restored."""
    if chosen is None:
        return None
    fields = dict(chosen)
    return find_class(fields.pop("name"), base, kind, built_in).parse(fields, kind)
